// Finds, for each group of GROUP rows of a packed mask, the first block with an open key and the end of the last.
//
// Set by the host: GROUP, THREADS.
#include "index.cuh"
#include "mask_marks.cuh"

struct Params {
    int* reaches;
    const u32* marks;
    // Those of one item.
    Divisor groups, spans;
    i64 rows, count;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_reach(const __grid_constant__ Params p) {
    __shared__ int reach[2];
    constexpr u32 EVERY_BLOCK = ~0u / ((1 << MARK_BITS) - 1);
    const int spans = p.spans.value, blocks = spans * SPAN_BLOCKS;
    for (i64 group = blockIdx.x; group < p.count; group += gridDim.x) {
        if (threadIdx.x == 0) reach[0] = blocks, reach[1] = 0;
        __syncthreads();
        i64 item = group;
        const i64 first_row = p.groups.split(item) * GROUP, start = (item * p.rows + first_row) * spans;
        int first = blocks, end = 0;
#pragma unroll 4
        for (i64 index = threadIdx.x; index < min(p.rows - first_row, i64(GROUP)) * spans; index += THREADS) {
            const u32 open = p.marks[start + index] & EVERY_BLOCK * MARK_OPENS;
            i64 row = index;
            const int block = p.spans.split(row) * SPAN_BLOCKS;
            if (!open) continue;
            first = min(first, block + int((__ffs(open) - 1) / MARK_BITS));
            end = max(end, block + int(SPAN_BLOCKS - __clz(open) / MARK_BITS));
        }
        atomicMin(reach, first);
        atomicMax(reach + 1, end);
        __syncthreads();
        if (threadIdx.x == 0) p.reaches[2 * group] = reach[0], p.reaches[2 * group + 1] = reach[1];
    }
}
