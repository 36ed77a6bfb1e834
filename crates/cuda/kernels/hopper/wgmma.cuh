// Warpgroup matrix products: 64 rows by N columns by 16 terms, summed in f32.
#pragma once
#include "tma.cuh"

// Wgmma<N> has `from_shared<A_ACROSS, B_ACROSS>(sums, a, b, adds)` and
// `from_registers<B_ACROSS>(sums, a, b, adds)`, where `adds` false starts the sums from zero.
// Their operand lists are long, so the host writes them.
template <int N> struct Wgmma;
#include "wgmma_widths.cuh"

// An operand in swizzled boxes. Its terms run along the lines, or else ACROSS them.
template <bool ACROSS, u32 BOX_BYTES> struct SharedOperand {
    u32 low;

    DEVICE SharedOperand(u32 address) : low((address & 0x3ffff) >> 4 | (ACROSS ? BOX_BYTES >> 4 : 1) << 16) {}

    // The descriptor of terms 16 * step onwards.
    DEVICE u64 at(int step) const {
        constexpr u32 EIGHT_LINES = 8 * LINE_BYTES, SWIZZLE_128 = 1u << 30;
        const u32 bytes = ACROSS ? step * MMA_TERMS * LINE_BYTES : step / 4 * BOX_BYTES + step % 4 * 32;
        return u64(SWIZZLE_128 | EIGHT_LINES >> 4) << 32 | (low + (bytes >> 4));
    }
};

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wait_for_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving uses of registers across the start or end of a product.
template <int COUNT> DEVICE void pin(float (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int COUNT> DEVICE void pin(u32 (&fragments)[COUNT][4]) {
#pragma unroll
    for (int i = 0; i < COUNT * 4; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
}
