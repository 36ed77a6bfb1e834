// Packs a bool mask for the attentions on tensor cores. Each block of KEYS keys of a row becomes four
// words, one for each thread that shares the row, with a bit for each of that thread's keys.
//
// Set by the host: KEYS, THREADS.
#include "index.cuh"

struct Params {
    u32* words;
    Matrices<const u8> mask;
    // Those along which the mask does not repeat.
    Divisor batch[3], rows, row_words;
    i64 count, keys;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_bits(const __grid_constant__ Params p) {
    for (i64 index = i64(blockIdx.x) * THREADS + threadIdx.x; index < p.count; index += i64(gridDim.x) * THREADS) {
        i64 item = index;
        const i64 word = p.row_words.split(item), row = p.rows.split(item), first = word / 4 * KEYS + word % 4 * 2;
        const u8* mask = p.mask.at(Coordinates<3>(item, p.batch), row, 0);
        u32 bits = 0;
#pragma unroll
        for (int i = 0; i < KEYS / 4; ++i) bits |= u32(mask[min(first + i / 2 * 8 + i % 2, p.keys - 1) * p.mask.column_stride] != 0) << i;
        p.words[index] = bits;
    }
}
