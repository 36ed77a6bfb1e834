// Tensor cores through mma.sync: sm_80 and later.
#pragma once
#include "panel.cuh"

DEVICE u32 shared_memory() {
    extern __shared__ __align__(16) u8 dynamic_shared[];
    return __cvta_generic_to_shared(dynamic_shared);
}

// Adds 16 terms to the eight sums that a thread has of 16 rows by 16 columns.
DEVICE void multiply_fragments(float* sums, const u32 (&rows)[4], const u32 (&columns)[4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half, sums += 4)
        asm("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPE "." MMA_TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[half]), "r"(columns[2 + half]));
}
