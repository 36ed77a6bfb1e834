// Counts NaN, infinite and out-of-range values in one pass.
//
// The input is read as rows; a dense one is a single row. Each row's vectors are aligned in memory,
// so its first and last may be partial.
//
// Set by the host: In, RANK, ROW_RANK, VECTOR, VECTORS_PER_THREAD, THREADS.
#include "index.cuh"

struct Tally { u64 nan, infinite, out_of_range, not_first; };

using Number = Either<is_float<In>, Sum<In>, Either<same<In, i64>, i64, i32>>;
using Bound = Either<is_float<In>, double, i64>;

struct Params {
    Tally* tally;
    const In* in;
    // Both are finite, so an infinity is always outside them.
    Bound least, most;
    u64 vectors, first_position;
    i64 columns;
    // The last counts the vectors of a row.
    Divisor row_extents[ROW_RANK];
    i64 strides[ROW_RANK];
    // The dims as they count for an element's row-major position.
    Divisor extents[RANK];
    i64 weights[RANK];
};
CHECK_PARAMS(Params);

using Values = Pack<In, VECTOR>;

struct Vector {
    Words<Values> held = {};
    // The index of value 0 in the walk, and which values exist.
    i64 index = 0;
    u32 present = 0;

    DEVICE void read(const Params& p, u64 vector) {
        if (vector >= p.vectors) return;
        Coordinates<ROW_RANK> row(vector, p.row_extents);
        const i64 along = row.at[ROW_RANK - 1], stride = p.strides[ROW_RANK - 1];
        row.at[ROW_RANK - 1] = 0;
        const In* start = p.in + row.dot(p.strides);
        const i64 column = along * VECTOR - (stride == 1 ? u64(start) / sizeof(In) % VECTOR : 0);
        if (ROW_RANK > 1) p.row_extents[ROW_RANK - 1].split(vector);
        index = (ROW_RANK > 1 ? vector * p.columns : 0) + column;
        if (stride == 1 && column >= 0 && column + VECTOR <= p.columns) {
            held = *reinterpret_cast<const Words<Values>*>(start + column);
            present = (1u << VECTOR) - 1;
            return;
        }
        Values values = {};
        const int low = clamp_to(-column, 0, VECTOR);
        present = (1u << clamp_to(p.columns - column, low, VECTOR)) - (1u << low);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i)
            if (present >> i & 1) values.at[i] = start[(column + i) * stride];
        held = bit_cast<Words<Values>>(values);
    }

    DEVICE void judge(const Params& p, Number least, Number most, Tally& tally) const {
        const Values values = bit_cast<Values>(held);
        bool clean = true;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) clean &= number(values.at[i]) >= least && number(values.at[i]) <= most;
        if (clean) return;
        u32 bad = 0, nan = 0, infinite = 0;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const Number x = number(values.at[i]);
            bad |= u32(!(x >= least && x <= most)) << i;
            nan |= u32(x != x) << i;
            infinite |= u32(x == x && x - x != 0) << i;
        }
        bad &= present;
        tally.nan += __popc(nan);
        tally.infinite += __popc(infinite);
        tally.out_of_range += __popc(bad & ~nan & ~infinite);
        for (; bad != 0; bad &= bad - 1) {
            const Coordinates<RANK> coordinates(index + __ffs(bad) - 1, p.extents);
            tally.not_first = max(tally.not_first, ~(p.first_position + coordinates.dot(p.weights)));
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) check(const __grid_constant__ Params p) {
    constexpr u64 PER_BLOCK = THREADS * VECTORS_PER_THREAD;
    const Number least = p.least, most = p.most;
    Tally tally = {};
    for (u64 first = blockIdx.x * PER_BLOCK + threadIdx.x; first < p.vectors; first += gridDim.x * PER_BLOCK) {
        Vector vectors[VECTORS_PER_THREAD];
#pragma unroll
        for (int i = 0; i < VECTORS_PER_THREAD; ++i) vectors[i].read(p, first + i * THREADS);
#pragma unroll
        for (int i = 0; i < VECTORS_PER_THREAD; ++i) vectors[i].judge(p, least, most, tally);
    }
    if (!__any_sync(~0u, tally.not_first != 0)) return;
    for (int distance = 16; distance > 0; distance /= 2) {
        tally.nan += __shfl_xor_sync(~0u, tally.nan, distance);
        tally.infinite += __shfl_xor_sync(~0u, tally.infinite, distance);
        tally.out_of_range += __shfl_xor_sync(~0u, tally.out_of_range, distance);
        tally.not_first = max(tally.not_first, __shfl_xor_sync(~0u, tally.not_first, distance));
    }
    if (threadIdx.x % 32 != 0) return;
    atomicAdd(&p.tally->nan, tally.nan);
    atomicAdd(&p.tally->infinite, tally.infinite);
    atomicAdd(&p.tally->out_of_range, tally.out_of_range);
    atomicMax(&p.tally->not_first, tally.not_first);
}
