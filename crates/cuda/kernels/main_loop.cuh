// The main loop of the general matmul and conv: each run of up to CHUNK terms is summed in order
// from zero, and then added to the total.
//
// Set by the host: T, LONG_SUM, TILE_M, TILE_N, CHUNK, THREADS.
#pragma once
#include "tile_product.cuh"
#include "totals.cuh"

constexpr int ROWS = TILE_M / SIDE, COLUMNS = TILE_N / SIDE;

struct Tile {
    Total totals[ROWS][COLUMNS];

    // Visits the totals that lie within `rows` and `columns`, with their place in the tile.
    template <class Visit> DEVICE void for_each(int rows, int columns, Visit visit) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row)
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column)
                if (owned_row(row) < rows && owned_column(column) < columns)
                    visit(totals[row][column], owned_row(row), owned_column(column));
    }

    // Adds `length` terms. `read(k)` fills both shares with the step that starts at term k.
    template <class Read> DEVICE void add(i64 length, Share<T, TILE_M>& a, Share<T, TILE_N>& b, Read read) {
        __shared__ Panel<Partial, TILE_M> a_panel;
        __shared__ Panel<Partial, TILE_N> b_panel;
        read(0);
        for (i64 first = 0; first < length; first += CHUNK) {
            Partial sums[ROWS][COLUMNS] = {};
            for (i64 k = first; k < min(first + CHUNK, length); k += STEP) {
                __syncthreads();
                a.write(a_panel);
                b.write(b_panel);
                __syncthreads();
                if (k + STEP < length) read(k + STEP);
                multiply_panels(a_panel, b_panel, sums);
            }
#pragma unroll
            for (int i = 0; i < ROWS * COLUMNS; ++i) totals[i / COLUMNS][i % COLUMNS] += Total(sums[i / COLUMNS][i % COLUMNS]);
        }
    }
};
