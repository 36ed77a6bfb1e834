// The inner step of the general kernels: 16 × 16 threads multiply two panels in shared memory.
//
// A thread owns rows in groups of four neighbours, 64 apart, and columns likewise.
#pragma once
#include "index.cuh"

constexpr int SIDE = 16, STEP = 16;

DEVICE int owned(int thread, int i) { return i / 4 * 64 + thread * 4 + i % 4; }
DEVICE int owned_row(int i) { return owned(threadIdx.x / SIDE, i); }
DEVICE int owned_column(int i) { return owned(threadIdx.x % SIDE, i); }

// STEP terms of WIDTH lines. The padding spreads a column over the banks.
template <class N, int WIDTH> struct alignas(32) Panel {
    N at[STEP][WIDTH + 4];

    DEVICE Pack<N, 4> four(int k, int line) const { return Pack<N, 4>::load(&at[k][line]); }
};

// One thread's share of a panel, on its way from device memory: one term of every 16th line.
// Neighbouring threads take whichever lies closer in memory, terms or lines.
template <class T, int WIDTH> struct Share {
    int term, first_line;
    T values[WIDTH / SIDE];

    DEVICE Share(i64 line_stride, i64 term_stride) {
        const bool along_terms = line_stride == 0 || (term_stride != 0 && abs(term_stride) <= abs(line_stride));
        term = along_terms ? threadIdx.x % SIDE : threadIdx.x / SIDE;
        first_line = along_terms ? threadIdx.x / SIDE : threadIdx.x % SIDE;
    }

    // Reads from a matrix whose `corner` is the panel's, with zeros past its `lines` and `terms`.
    DEVICE void read(const T* corner, i64 line_stride, i64 term_stride, int lines, int terms) {
        const T* first = corner + first_line * line_stride + term * term_stride;
#pragma unroll
        for (int i = 0; i < WIDTH / SIDE; ++i)
            values[i] = term < terms && first_line + i * SIDE < lines ? first[i * SIDE * line_stride] : T{};
    }

    DEVICE void write(Panel<Sum<T>, WIDTH>& panel) const {
#pragma unroll
        for (int i = 0; i < WIDTH / SIDE; ++i) panel.at[term][first_line + i * SIDE] = cast<Sum<T>>(values[i]);
    }
};

template <class N, int HEIGHT, int WIDTH>
DEVICE void multiply_panels(const Panel<N, HEIGHT>& a, const Panel<N, WIDTH>& b, N (&sums)[HEIGHT / SIDE][WIDTH / SIDE]) {
#pragma unroll
    for (int k = 0; k < STEP; ++k)
#pragma unroll
        for (int row = 0; row < HEIGHT / SIDE; row += 4)
#pragma unroll
            for (int column = 0; column < WIDTH / SIDE; column += 4) {
                const Pack<N, 4> left = a.four(k, owned_row(row)), right = b.four(k, owned_column(column));
#pragma unroll
                for (int i = 0; i < 16; ++i) {
                    N& sum = sums[row + i / 4][column + i % 4];
                    sum = multiply_add(left.at[i / 4], right.at[i % 4], sum);
                }
            }
}
