// Packs a mask for the attentions on tensor cores. Each block of KEYS keys of a row becomes four words, one
// for each thread that shares the row, with a bit for each of that thread's keys that is open. An additive
// mask has four more, which are zero if it adds nothing to any open key.
//
// Set by the host: Mask, KEYS, WORDS, THREADS.
#include "runs.cuh"

// Sixteen threads take a block, eight keys each.
constexpr int LANES = 16, EACH = 8, ROUNDS = 4;

struct Params {
    u8* packed;
    Matrices<const Mask> mask;
    // Those along which the mask does not repeat.
    Divisor batch[3], rows, blocks;
    i64 count, keys;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_bits(const __grid_constant__ Params p) {
    constexpr int TEAMS = THREADS / LANES;
    const int lane = threadIdx.x % LANES;
    for (i64 first = i64(blockIdx.x) * ROUNDS * TEAMS; first < p.count; first += i64(gridDim.x) * ROUNDS * TEAMS) {
        Run<Mask, EACH> runs[ROUNDS];
        int counts[ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            i64 item = min(first + round * TEAMS + threadIdx.x / LANES, p.count - 1);
            const i64 key = p.blocks.split(item) * KEYS + lane * EACH, row = p.rows.split(item);
            counts[round] = lane * EACH < KEYS ? clamp_to(p.keys - key, 0, EACH) : 0;
            runs[round].read(p.mask.at(Coordinates<3>(item, p.batch), row, key), p.mask.column_stride, counts[round]);
        }
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            // Byte w has the two keys that belong to word w.
            u32 open = 0, adds = 0;
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
                const float value = cast<float>(runs[round][i]);
                const bool is_open = i < counts[round] && value != (same<Mask, boolean> ? 0 : __int_as_float(0xff800000));
                open |= u32(is_open) << (i / 2 * 8 + i % 2);
                adds |= is_open && value != 0;
            }
            open <<= lane % 4 * 2;
            open |= __shfl_xor_sync(~0u, open, 1);
            open |= __shfl_xor_sync(~0u, open, 2);
            const i64 block = first + round * TEAMS + threadIdx.x / LANES;
            if (block >= p.count) continue;
            p.packed[block * WORDS * 4 + lane % 4 * 4 + lane / 4] = open >> lane % 4 * 8;
            if (WORDS > 4) p.packed[block * WORDS * 4 + LANES + lane] = adds;
        }
    }
}
