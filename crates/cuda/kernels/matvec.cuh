// What the two matrix-vector kernels share: one order of summation, whichever way the matrix lies.
//
// A chunk is dealt to 32 strands, VECTOR terms at a time. Each strand sums its terms in order, and
// the strands are added as a binary tree of neighbours.
//
// Set by the host: T, LONG_SUM, COLUMNS (n, rounded up), CHUNK, VECTOR, ALIGNED, TILE, THREADS.
#pragma once
#include "chunked.cuh"

constexpr int STRANDS = 32, WARPS = THREADS / 32;
constexpr int ROUND = STRANDS * VECTOR;

// Fills `columns` with one chunk of b, and zeros past its end. Returns the chunk's length.
DEVICE int share_chunk(const Params& p, const Coordinates<3>& item, i64 chunk, Partial (&columns)[COLUMNS][CHUNK]) {
    const int length = clamp_to(p.k - chunk * CHUNK, 0, CHUNK);
    const T* b = p.b.at(item, chunk * CHUNK, 0);
#pragma unroll
    for (int first = 0; first < CHUNK; first += THREADS) {
        const int k = first + threadIdx.x;
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            const bool exists = k < length && column < p.n;
            columns[column][k] = exists ? cast<Partial>(b[k * p.b.row_stride + column * p.b.column_stride]) : 0;
        }
    }
    __syncthreads();
    return length;
}

// Loads terms of the matrix, which is read once, so that the cache keeps the columns and the partial sums.
template <class Terms> DEVICE Terms load_once(const T* first) {
    constexpr int BYTES = sizeof(Terms);
    using Bits = Either<BYTES == 16, uint4, Either<BYTES == 8, u64, Either<BYTES == 4, u32, Either<BYTES == 2, u16, u8>>>>;
    static_assert(sizeof(Bits) == BYTES, "one instruction loads them");
    return bit_cast<Terms>(__ldcs(reinterpret_cast<const Bits*>(first)));
}
