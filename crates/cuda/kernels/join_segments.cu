// Joins the states that an attention left for each segment of keys, in order. A thread takes one value of
// one query.
//
// Set by the host: what heads.cuh needs, and THREADS. A state is one or more slices, each a peak, MASSES
// parts of the mass, and SLICE sums.
#include "heads.cuh"

struct Params : Heads {
    Divisor values, rows;
    i64 count;
    // In the carry, what follows the state of an unfinished segment.
    Matrices<double> totals;
};
CHECK_PARAMS(Params);

constexpr int SUMS = 1 + MASSES;

DEVICE void join(const Params& p, const Coordinates<3>& at, i64 row, i64 value) {
    const i64 slice = value / SLICE * (SUMS + SLICE), own = SUMS + value % SLICE;
    const i64 ended = p.finishes ? p.segments.value : (p.keys + p.phase) / p.segment_keys;
    double* totals = p.totals.at(at, row, value);
    Real peak = p.resumes ? totals[0] : MINUS_INFINITY;
    double mass = p.resumes ? totals[1] : 0, sum = p.resumes ? totals[2] : 0;
#pragma unroll 8
    for (i64 segment = 0; segment < ended; ++segment) {
        const Real* state = p.states.at(at, row, segment) + slice;
        Real part = 0;
#pragma unroll
        for (int i = 1; i < SUMS; ++i) part += state[i];
        const Real highest = fmax(peak, state[0]), offset = highest == MINUS_INFINITY ? 0 : highest;
        const double decay = exp2((peak - offset) * Real(p.rate)), weight = exp2((state[0] - offset) * Real(p.rate));
        peak = highest, mass = mass * decay + part * weight, sum = sum * decay + state[own] * weight;
    }
    if (p.finishes) {
        *p.out.at(at, row, value) = cast<T>(mass == 0 ? 0 : sum / mass);
        if (value == 0) p.write_lse(at, row, peak, mass);
        return;
    }
    totals[0] = peak, totals[1] = mass, totals[2] = sum;
    if (ended == p.segments.value) return;
    const Real* open = p.states.at(at, row, ended) + slice;
    Real* carried = p.carry.at(at, row, 0) + slice;
    carried[own] = open[own];
    for (int i = 0; i < SUMS && own == SUMS; ++i) carried[i] = open[i];
}

extern "C" __global__ void __launch_bounds__(THREADS) join_segments(const __grid_constant__ Params p) {
    for (i64 index = i64(blockIdx.x) * THREADS + threadIdx.x; index < p.count; index += i64(gridDim.x) * THREADS) {
        i64 item = index;
        const i64 value = p.values.split(item), row = p.rows.split(item);
        join(p, Coordinates<3>(item, p.batch), row, value);
    }
}
