// A few rows times a large matrix, with the bits of gemm.cu: a thread sums one chunk of one column of
// b, in order.
//
// Set by the host: T, LONG_SUM, ROWS (m, rounded up), CHUNK, THREADS, and VECTOR, which is above 1
// when b's columns lie in aligned runs.
#include "chunked.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) few_rows(const __grid_constant__ Params p) {
    constexpr int AT_ONCE = 32;
    __shared__ alignas(16) Partial rows[CHUNK][ROWS];
    u64 item = blockIdx.x;
    const i64 column = p.tiles.split(item) * THREADS + threadIdx.x, chunk = p.chunks.split(item);
    const Coordinates<3> at(item, p.batch);
    const int length = clamp_to(p.k - chunk * CHUNK, 0, CHUNK);
    for (int i = threadIdx.x; i < ROWS * CHUNK; i += THREADS) {
        const int row = i / CHUNK, k = i % CHUNK;
        rows[k][row] = row < p.m && k < length ? cast<Partial>(*p.a.at(at, row, chunk * CHUNK + k)) : 0;
    }
    __syncthreads();
    if (column >= p.n) return;

    const T* b = p.b.at(at, chunk * CHUNK, column);
    Partial sums[ROWS] = {};
    const auto add = [&](int k, T term) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row) sums[row] = multiply_add(rows[k][row], cast<Partial>(term), sums[row]);
    };
    int k = 0;
    for (; k + AT_ONCE <= length; k += AT_ONCE) {
        Pack<T, VECTOR> terms[AT_ONCE / VECTOR];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i += VECTOR) terms[i / VECTOR] = terms[0].load(b + (k + i) * p.b.row_stride);
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) add(k + i, terms[i / VECTOR].at[i % VECTOR]);
    }
#pragma unroll 4
    for (; k < length; ++k) add(k, b[k * p.b.row_stride]);
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
        if (row < p.m) p.deliver(item, chunk, row, column, sums[row]);
}
