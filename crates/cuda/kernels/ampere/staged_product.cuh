// The main loop of the matmul and conv on mma.sync. Each of eight warps sums 64 rows by 32 columns of a
// square tile, while the next steps' panels arrive.
//
// Set by the host: TILE, STEP, STAGES, THREADS, SHARED_BYTES; and A_ACROSS and B_ACROSS.
#pragma once
#include "mma.cuh"

using Left = Panel<A_ACROSS ? STEP : TILE, A_ACROSS ? TILE : STEP, A_ACROSS>;
using Right = Panel<B_ACROSS ? STEP : TILE, B_ACROSS ? TILE : STEP, B_ACROSS>;
constexpr u32 STAGE_BYTES = Left::BYTES + Right::BYTES;
static_assert(STAGES * STAGE_BYTES <= SHARED_BYTES && TILE == 128 && THREADS == 256);

struct Tile {
    float sums[4][16];

    static DEVICE int first_row() { return threadIdx.x / 128 * 64; }
    static DEVICE int first_column() { return threadIdx.x / 32 % 4 * 32; }

    // Visits the sums that lie within `rows` and `columns`, with their place in the tile.
    template <class Visit> DEVICE void for_each(int rows, int columns, Visit visit) {
#pragma unroll
        for (int i = 0; i < 64; ++i) {
            const int row = first_row() + i / 16 * 16 + row_of_sum(i) % 16, column = first_column() + column_of_sum(i % 16);
            if (row < rows && column < columns) visit(sums[i / 16][i % 16], row, column);
        }
    }

    // `fill` takes the panels of each step in turn.
    template <class Fill> DEVICE void add(int steps, Fill fill) {
        const auto stage = [](int step) { return shared_memory() + step % STAGES * STAGE_BYTES; };
        const auto ask = [&](int step) {
            if (step < steps) fill(Left{stage(step)}, Right{stage(step) + Left::BYTES});
            commit_copies();
        };
        for (int step = 0; step < STAGES - 1; ++step) ask(step);
        for (int step = 0; step < steps; ++step) {
            wait_for_copies<STAGES - 2>();
            ask(step + STAGES - 1);
#pragma unroll
            for (int term = 0; term < STEP; term += MMA_TERMS) {
                u32 rows[4], columns[2][4];
#pragma unroll
                for (int i = 0; i < 2; ++i) Right{stage(step) + Left::BYTES}.load(columns[i], first_column() + 16 * i, term);
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    Left{stage(step)}.load(rows, first_row() + 16 * i, term);
                    multiply_fragments(sums[i], rows, columns[0]);
                    multiply_fragments(sums[i] + 8, rows, columns[1]);
                }
            }
        }
    }
};
