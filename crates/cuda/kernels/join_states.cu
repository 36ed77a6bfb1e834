// Joins the states of each row's chunks, in the order that the fold family lays down.
//
// Set by the host: what sweep.cuh needs; RADIX, LEVELS and THREADS; and OF_BLOCKS, for a pass that only
// joins whole blocks.
#include "sweep.cuh"

DEVICE Kept join(const Kept& earlier, const Kept& later) {
    const Numbers<4>&a = earlier.state, &b = later.state;
    if (a[0] == 0 || b[0] == 0) return a[0] == 0 ? later : earlier;
    const Numbers<8> both = {a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
    if (LOCATES) return is_better(both)[0] != 0 ? later : earlier;
    return {joined(both)};
}

DEVICE void join_blocks(const Params& p, i64 thread, i64 threads) {
    const i64 block = p.block, skipped = (block - p.first_chunk % block) % block, blocks = max(p.chunks - skipped, i64(0)) / block;
    for (i64 index = thread; index < p.rows * blocks; index += threads) {
        Kept* first = p.states + index / blocks * p.chunks + skipped + index % blocks * block;
        Kept total = {};
#pragma unroll 8
        for (int part = 0; part < RADIX; ++part) total = join(total, Kept(first[part * (block / RADIX)]));
        *first = total;
    }
}

DEVICE void join_row(const Params& p, const Coordinates<RANK>& row) {
    const Kept* states = p.states + row.dot(p.strides[STATE]);
    Kept *carried = p.totals + row.dot(p.strides[TOTAL]), levels[LEVELS];
    for (int level = 0; level < LEVELS; ++level) levels[level] = p.resumes ? carried[level] : Kept{};
    for (u64 chunk = 0; chunk < p.chunks;) {
        const auto is_edge = [&](u64 size) { return ((p.first_chunk + chunk) & (size - 1)) == 0; };
        int level = 0;
        u64 size = 1;
        for (; size < p.block && is_edge(size * RADIX) && chunk + size * RADIX <= p.chunks; ++level) size *= RADIX;
        levels[level] = join(levels[level], states[chunk]);
        for (chunk += size; level + 1 < LEVELS && is_edge(size *= RADIX); ++level) {
            levels[level + 1] = join(levels[level + 1], levels[level]);
            levels[level] = {};
        }
    }
    for (int level = 1; level < LEVELS; ++level) {
        if (p.ends_rows) levels[0] = join(levels[level], levels[0]);
        else carried[level] = levels[level];
    }
    if (p.ends_rows && !APPLIES) conclude(p, row, levels[0]);
    else carried[0] = levels[0];
}

// A warp leaves in each chunk's state the sum of all that come before it.
DEVICE void add_up_row(const Params& p, const Coordinates<RANK>& row) {
    constexpr int AHEAD = 8;
    Kept *states = p.states + row.dot(p.strides[STATE]), *carried = p.totals + row.dot(p.strides[TOTAL]);
    const int lane = threadIdx.x % 32;
    Running sum = p.resumes ? carried->sum : 0;
    for (i64 first = lane; first - lane < p.chunks; first += 32 * AHEAD) {
        Number own[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) own[i] = first + 32 * i < p.chunks ? states[first + 32 * i].state[1] : 0;
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first - lane + 32 * i >= p.chunks) break;
            Running before = 0;
#pragma unroll
            for (int other = 0; other < 32; ++other) {
                if (other == lane) before = sum;
                sum += __shfl_sync(~0u, Running(own[i]), other);
            }
            if (first + 32 * i < p.chunks) states[first + 32 * i].sum = before;
        }
    }
    if (p.carries && lane == 0) carried->sum = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) join_states(const __grid_constant__ Params p) {
    constexpr int SHARERS = SCANS ? 32 : 1;
    const i64 thread = i64(blockIdx.x) * THREADS + threadIdx.x, threads = i64(gridDim.x) * THREADS;
    if (OF_BLOCKS) return join_blocks(p, thread, threads);
    for (i64 row = thread / SHARERS; row < p.rows; row += threads / SHARERS) {
        if (SCANS) add_up_row(p, Coordinates<RANK>(row, p.extents));
        else join_row(p, Coordinates<RANK>(row, p.extents));
    }
}
