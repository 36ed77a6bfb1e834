// How a warpgroup's totals leave the Hopper matmul.
#pragma once
#include "product.cuh"
#include "ring_product.cuh"

// Each warp stores its 16 rows one box at a time, through two buffers in turn.
constexpr u32 STORE_BYTES = 16 * LINE_BYTES, STORE_BYTES_PER_WARP = 2 * STORE_BYTES;

// Visits the sums that lie inside the matrix, with their row and column in it.
template <class Visit>
DEVICE void for_each_inside(const Product& p, int first_row, int first_column, float (&sums)[SUMS], Visit visit) {
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
        const int row = first_row + row_of_sum(i), column = first_column + column_of_sum(i);
        if (row < int(p.m) && column < int(p.n)) visit(sums[i], row, column);
    }
}

// A tile's bias, spread over the lanes. It is read before the main loop, which hides the wait.
struct Bias {
    T pairs[COLUMN_BOXES][2];

    DEVICE Bias(const Product& p, int first_column) {
#pragma unroll
        for (int i = 0; i < COLUMN_BOXES * 2; ++i) {
            const int column = first_column + i / 2 * BOX_WIDTH + threadIdx.x % 32 * 2 + i % 2;
            pairs[i / 2][i % 2] = p.ends.bias && column < p.n ? p.ends.bias[column * p.ends.bias_stride] : T{};
        }
    }

    DEVICE void add_to(float (&sums)[SUMS]) const {
#pragma unroll
        for (int i = 0; i < SUMS; i += 4) {
            const u32 own = pairs[i / 32][0].bits | u32(pairs[i / 32][1].bits) << 16;
            const u32 pair = __shfl_sync(~0u, own, column_of_sum(i % 32) / 2);
#pragma unroll
            for (int j = 0; j < 4; ++j) sums[i + j] += number(T{u16(pair >> j % 2 * 16)});
        }
    }
};

struct BoxWriter {
    u32 buffers, turn = 0;

    DEVICE void write(const TensorMap& map, Item item, int first_row, int first_column, const float (&sums)[SUMS]) {
        const bool leads = threadIdx.x % 32 == 0;
#pragma unroll
        for (int box = 0; box < COLUMN_BOXES; ++box, turn ^= 1) {
            const u32 buffer = buffers + turn * STORE_BYTES;
            if (leads) wait_for_stores<1>();
            __syncwarp();
#pragma unroll
            for (int column = 0; column < BOX_WIDTH; column += 16) {
                const float* s = &sums[(box * BOX_WIDTH + column) / 2];
                const u32 pairs[4] = {round_pair(s[0], s[1]), round_pair(s[2], s[3]), round_pair(s[4], s[5]), round_pair(s[6], s[7])};
                store_fragment(buffer, column, pairs);
            }
            fence_copy_engine();
            __syncwarp();
            if (leads) store_box(buffer, map, first_column + box * BOX_WIDTH, first_row + row_of_sum(0), item);
        }
    }
};
