// Finds, for each group of GROUP rows of a packed mask, the first block with an open key and the end of the last.
//
// Set by the host: WORDS, GROUP, THREADS.
#include "index.cuh"

struct Params {
    int* reaches;
    const Pack<u32, 4>* packed;
    // Those of one item.
    Divisor groups, blocks;
    i64 rows, count;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_reach(const __grid_constant__ Params p) {
    __shared__ int reach[2];
    const int blocks = p.blocks.value;
    for (i64 group = blockIdx.x; group < p.count; group += gridDim.x) {
        if (threadIdx.x == 0) reach[0] = blocks, reach[1] = 0;
        __syncthreads();
        i64 item = group;
        const i64 first_row = p.groups.split(item) * GROUP, start = (item * p.rows + first_row) * blocks;
        int first = blocks, end = 0;
#pragma unroll 4
        for (i64 index = threadIdx.x; index < min(p.rows - first_row, i64(GROUP)) * blocks; index += THREADS) {
            const Pack<u32, 4> words = p.packed[(start + index) * (WORDS / 4)];
            i64 row = index;
            const int block = p.blocks.split(row);
            if (words.at[0] | words.at[1] | words.at[2] | words.at[3]) first = min(first, block), end = max(end, block + 1);
        }
        atomicMin(reach, first);
        atomicMax(reach + 1, end);
        __syncthreads();
        if (threadIdx.x == 0) p.reaches[2 * group] = reach[0], p.reaches[2 * group + 1] = reach[1];
    }
}
