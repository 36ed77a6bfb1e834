// A few rows times a large matrix, with the bits of gemm.cu: a thread sums one chunk of one column of
// b, in order.
//
// Set by the host: T, LONG_SUM, ROWS (m, rounded up), CHUNK, THREADS, and VECTOR, which is above 1
// when b's columns lie in aligned runs.
#include "chunked.cuh"

// Terms that a thread reads before it adds them: one line of the cache, when they lie in a run.
constexpr int AT_ONCE = VECTOR > 1 ? 8 * VECTOR : 32;
using Terms = Pack<T, VECTOR>;

// The next terms of this thread's column. `first` is where its warp's `columns` columns start.
DEVICE void read_terms(const Params& p, const T* first, int columns, Terms (&terms)[AT_ONCE / VECTOR]) {
    const int lane = threadIdx.x % 32;
    const auto column = [&](int index) { return first + min(index, columns - 1) * p.b.column_stride; };
    if constexpr (VECTOR == 1) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) terms[i].at[0] = column(lane)[i * p.b.row_stride];
    } else {
        // Eight lanes read one column's line together, and hand it to its owner.
        __shared__ Terms lines[THREADS][8 + 1];
#pragma unroll
        for (int i = 0; i < 8; ++i) terms[i] = Terms::load(column(i * 4 + lane / 8) + lane % 8 * VECTOR);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 8; ++i) lines[threadIdx.x - lane + i * 4 + lane / 8][lane % 8] = terms[i];
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 8; ++i) terms[i] = lines[threadIdx.x][i];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) few_rows(const __grid_constant__ Params p) {
    __shared__ alignas(16) Partial rows[CHUNK][ROWS];
    u64 item = blockIdx.x;
    // Neighbouring blocks read neighbouring memory.
    const i64 inner = (VECTOR > 1 ? p.chunks : p.tiles).split(item), outer = (VECTOR > 1 ? p.tiles : p.chunks).split(item);
    const i64 column = (VECTOR > 1 ? outer : inner) * THREADS + threadIdx.x, chunk = VECTOR > 1 ? inner : outer;
    const Coordinates<3> at(item, p.batch);
    const int length = clamp_to(p.k - chunk * CHUNK, 0, CHUNK);
    for (int i = threadIdx.x; i < ROWS * CHUNK; i += THREADS) {
        const int row = i / CHUNK, k = i % CHUNK;
        rows[k][row] = row < p.m && k < length ? cast<Partial>(*p.a.at(at, row, chunk * CHUNK + k)) : 0;
    }
    __syncthreads();
    const int lane = threadIdx.x % 32, columns = clamp_to(p.n - (column - lane), 0, 32);
    if (columns == 0) return;

    Partial sums[ROWS] = {};
    const auto add = [&](int k, T term) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row) sums[row] = multiply_add(rows[k][row], cast<Partial>(term), sums[row]);
    };
    int k = 0;
    for (; k + AT_ONCE <= length; k += AT_ONCE) {
        Terms terms[AT_ONCE / VECTOR];
        read_terms(p, p.b.at(at, chunk * CHUNK + k, column - lane), columns, terms);
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) add(k + i, terms[i / VECTOR].at[i % VECTOR]);
    }
    if (column >= p.n) return;
    const T* b = p.b.at(at, chunk * CHUNK, column);
#pragma unroll 4
    for (; k < length; ++k) add(k, b[k * p.b.row_stride]);
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
        if (row < p.m) p.deliver(item, chunk, row, column, sums[row]);
}
