// Adds each output's partial sums, in the order of their chunks.
//
// Set by the host: T, LONG_SUM, THREADS.
#include "chunked.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) join_chunks(const __grid_constant__ Params p) {
    constexpr int AT_ONCE = 32;
    const u64 outputs = p.batch[0].value * p.batch[1].value * p.batch[2].value * p.m * p.n;
    for (u64 index = u64(blockIdx.x) * THREADS + threadIdx.x; index < outputs; index += u64(gridDim.x) * THREADS) {
        u64 item = index;
        const i64 column = p.columns.split(item), row = p.tiles.split(item), chunks = p.chunks.value;
        const Coordinates<3> at(item, p.batch);
        const Partial* partials = p.partials + (item * chunks * p.m + row) * p.n + column;
        Total* carried = p.carry.at(at, row, column);
        Total total = p.ends.start(carried);
        for (i64 first = 0; first < chunks; first += AT_ONCE) {
            Partial loaded[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) loaded[i] = first + i < chunks ? partials[(first + i) * p.m * p.n] : 0;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) total += Total(loaded[i]);
        }
        p.ends.end(total, column, carried, p.out.at(at, row, column));
    }
}
