// Writes or adds through indices. A warp owns 32 vectors of columns at every position that leaves one
// remainder by the count of owners. It looks through all the indices for those, so each element takes its
// updates in order, from one thread.
//
// Set by the host: To and From, the types of the totals and of the updates; Given, that of the indices;
// ADDS, RANK, VECTOR and THREADS. With COPIES it is instead a copy or cast of every position, which starts
// or ends the totals.
#include "indexed.cuh"

enum Track { TO, FROM };

struct Params {
    To* to;
    const From* from;
    const Given* indices;
    Indexed axis;
    // Along the positions, and along the updates.
    i64 to_stride, from_stride, index_stride;
    // The owners are a power of two.
    i64 updates, owners;
    Walk<RANK, 2> columns;
};
CHECK_PARAMS(Params);

using Place = decltype(Params::columns)::Place<i64>;

DEVICE void land(const Params& p, const Place& place, i64 position, i64 update) {
    To* to = p.to + place.at.dot(p.columns.strides[TO]) + position * p.to_stride;
    Run<From, VECTOR> given;
    Run<To, VECTOR> earlier;
    given.read(p.from + place.at.dot(p.columns.strides[FROM]) + update * p.from_stride, p.columns.step(FROM), place.count);
    if (ADDS) earlier.read(to, p.columns.step(TO), place.count);
    write_run<VECTOR>(to, p.columns.step(TO), place.count, [&](int i) {
        return ADDS ? cast<To>(cast<Sum<To>>(earlier[i]) + cast<Sum<To>>(given[i])) : cast<To>(given[i]);
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const __grid_constant__ Params p) {
    constexpr int AHEAD = 4;
    const i64 thread = i64(blockIdx.x) * THREADS + threadIdx.x, threads = i64(gridDim.x) * THREADS, vectors = p.columns.vectors;
    if (COPIES) {
        for (i64 index = thread; index < vectors * p.axis.held; index += threads)
            land(p, p.columns.place(index % vectors, VECTOR), index / vectors, index / vectors);
        return;
    }
    const int lane = threadIdx.x % 32;
    for (i64 warp = thread / 32; warp < divide_up(vectors, 32) * p.owners; warp += threads / 32) {
        const Place place = p.columns.place(warp / p.owners * 32 + lane, VECTOR);
        for (i64 first = 0; first < p.updates; first += 32 * AHEAD) {
            i64 positions[AHEAD];
#pragma unroll
            for (int i = 0; i < AHEAD; ++i) {
                const i64 update = first + 32 * i + lane;
                positions[i] = update < p.updates ? p.axis.position(p.indices[update * p.index_stride]) : -1;
            }
#pragma unroll
            for (int i = 0; i < AHEAD; ++i)
                for (u32 own = __ballot_sync(~0u, positions[i] >= 0 && ((positions[i] ^ warp) & (p.owners - 1)) == 0); own; own &= own - 1)
                    land(p, place, __shfl_sync(~0u, positions[i], __ffs(own) - 1), first + 32 * i + __ffs(own) - 1);
        }
    }
}
