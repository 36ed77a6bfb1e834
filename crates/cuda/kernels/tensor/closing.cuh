// What comes between a block's products and its softmax: the cap, the mask and the band.
//
// Set by the host: MASK_BITS, whether a bool mask has been packed by mask_bits.cu, and WINDOWED.
#pragma once
#include "softmax.cuh"

struct Closing {
    const Heads& p;
    // The warpgroup's first row, and where this thread's two start in the mask.
    int first_row;
    const Mask* masks[2];
    u32 bits[2];

    DEVICE Closing(const Heads& p, const Coordinates<3>& at, int first_row) : p(p), first_row(first_row) {
#pragma unroll
        for (int row = 0; row < 2; ++row) masks[row] = p.mask.at(at, min(i64(first_row + row_of_sum(2 * row)), p.queries - 1), 0);
    }

    // Asks for a block's bits, well before they are needed.
    DEVICE void prepare(int block) {
        if constexpr (MASK_BITS)
            for (int row = 0; row < 2; ++row) bits[row] = cast<u32>(masks[row][block * 4 + threadIdx.x % 4]);
    }

    DEVICE void apply(int block, float (&scores)[SCORES]) const {
        const int first_key = block * KEYS, keys = p.keys, diagonal = p.diagonal, trailing = p.trailing;
        if (ADJUSTS) {
            const auto adjust = [&](auto offset_of) {
#pragma unroll
                for (int i = 0; i < SCORES; ++i)
                    scores[i] = p.adjusted(scores[i], MASK_BITS ? nullptr : masks[row_of(i)] + offset_of(first_key + column_of_sum(i)));
            };
            if (p.mask.column_stride == 1 && first_key + KEYS <= keys) adjust([](int key) { return key; });
            else adjust([&](int key) { return min(key, keys - 1) * p.mask.column_stride; });
        }
        if (MASK_BITS && __any_sync(~0u, ~(bits[0] & bits[1]) << (32 - SCORES / 2))) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i)
                if (!(bits[row_of(i)] >> (i / 4 * 2 + i % 2) & 1)) scores[i] = MINUS_INFINITY;
        }
        // Most blocks lie inside the band of every row of the warpgroup.
        if (first_key + KEYS <= min(first_row + diagonal + 1, keys) && (!WINDOWED || first_key >= first_row + MMA_ROWS - 1 + trailing)) return;
#pragma unroll
        for (int i = 0; i < SCORES; ++i) {
            const int row = first_row + row_of_sum(i % 4), own = first_key + column_of_sum(0), column = i / 4 * 8 + i % 2;
            if (column >= min(row + diagonal + 1, keys) - own || (WINDOWED && column < row + trailing - own)) scores[i] = MINUS_INFINITY;
        }
    }
};
