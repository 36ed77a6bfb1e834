// A matrix whose rows lie in runs, times a few columns. A lane is a strand, and a warp takes several
// rows so that it reads the columns once for all of them.
#include "matvec.cuh"

constexpr int ROWS = TILE / WARPS;
using Terms = Pack<T, VECTOR>;

template <bool WHOLE> DEVICE Terms read_terms(const T* first, int left) {
    if (ALIGNED && (WHOLE || left >= VECTOR)) return load_once<Terms>(first);
    Terms terms = {};
#pragma unroll
    for (int i = 0; i < VECTOR; ++i)
        if (WHOLE || i < left) terms.at[i] = load_once<T>(first + i);
    return terms;
}

template <bool WHOLE>
DEVICE void add_round(const T* const (&rows)[ROWS], const Partial (&columns)[COLUMNS][CHUNK], int k, int length,
                      Partial (&sums)[ROWS][COLUMNS]) {
    Terms terms[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) terms[row] = read_terms<WHOLE>(rows[row] + k, length - k);
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
        const auto factors = Pack<Partial, VECTOR>::load(&columns[column][k]);
#pragma unroll
        for (int row = 0; row < ROWS; ++row)
#pragma unroll
            for (int i = 0; i < VECTOR; ++i)
                sums[row][column] = multiply_add(cast<Partial>(terms[row].at[i]), factors.at[i], sums[row][column]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) matvec_rows(const __grid_constant__ Params p) {
    __shared__ alignas(64) Partial columns[COLUMNS][CHUNK];
    u64 item = blockIdx.x;
    const i64 chunk = p.chunks.split(item);
    const i64 first_row = p.tiles.split(item) * TILE + threadIdx.x / 32 * ROWS;
    const Coordinates<3> at(item, p.batch);
    const int length = share_chunk(p, at, chunk, columns), lane = threadIdx.x % 32;
    if (first_row >= p.m) return;

    const T* rows[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) rows[row] = p.a.at(at, min(first_row + row, p.m - 1), 0) + chunk * CHUNK;
    Partial sums[ROWS][COLUMNS] = {};
    if (length == CHUNK) {
#pragma unroll
        for (int k = 0; k < CHUNK; k += ROUND) add_round<true>(rows, columns, k + lane * VECTOR, length, sums);
    } else {
#pragma unroll 2
        for (int k = lane * VECTOR; k < length; k += ROUND) add_round<false>(rows, columns, k, length, sums);
    }

    static_assert(ROWS * COLUMNS <= 32, "each lane delivers one sum");
    Partial own = 0;
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; ++i) {
        Partial sum = sums[i / COLUMNS][i % COLUMNS];
#pragma unroll
        for (int distance = 1; distance < STRANDS; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
        if (lane == i) own = sum;
    }
    const i64 row = first_row + lane / COLUMNS, column = lane % COLUMNS;
    if (lane < ROWS * COLUMNS && row < p.m && column < p.n) p.deliver(item, chunk, row, column, own);
}
