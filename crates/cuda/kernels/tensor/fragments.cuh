// How the sums of 64 rows lie in the registers of four warps, for wgmma and mma.sync alike.
//
// Set by the host: T, which is f16 or bf16, and MMA_TYPE, its name in quotes.
#pragma once
#include "elements.cuh"

constexpr int WARPGROUP = 128, MMA_ROWS = 64, MMA_TERMS = 16;

// Where a thread's sum `i` lies among the warpgroup's 64 rows and N columns.
DEVICE int row_of_sum(int i) { return threadIdx.x % WARPGROUP / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
DEVICE int column_of_sum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

DEVICE u32 round_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn." MMA_TYPE "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}
