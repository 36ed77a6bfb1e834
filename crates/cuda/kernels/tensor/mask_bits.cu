// Packs a mask for the attentions on tensor cores. Each block of KEYS keys of a row becomes four words, one
// for each thread that shares the row, with a bit for each of that thread's keys that is open. An additive
// mask has four more, which are all zero if it adds nothing to any open key, and otherwise none is.
//
// Set by the host: Mask, KEYS, WORDS, ROUNDS, THREADS.
#include "runs.cuh"

// Sixteen threads take a span of ROUNDS blocks of one row, and eight keys each of every block.
constexpr int LANES = 16, EACH = 8;

struct Params {
    u8* packed;
    Matrices<const Mask> mask;
    // Those along which the mask does not repeat.
    Divisor batch[3], rows, spans;
    i64 count, blocks, keys;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_bits(const __grid_constant__ Params p) {
    constexpr int TEAMS = THREADS / LANES;
    const int lane = threadIdx.x % LANES;
    for (i64 first = i64(blockIdx.x) * TEAMS; first < p.count; first += i64(gridDim.x) * TEAMS) {
        // Teams past the end repeat the last span.
        i64 line = min(first + threadIdx.x / LANES, p.count - 1);
        const i64 first_block = p.spans.split(line) * ROUNDS, first_key = first_block * KEYS + lane * EACH;
        u8* packed = p.packed + (line * p.blocks + first_block) * WORDS * 4;
        const i64 row = p.rows.split(line);
        const Mask* mask = p.mask.at(Coordinates<3>(line, p.batch), row, first_key);
        const int keys = lane * EACH < KEYS ? clamp_to(p.keys - first_key, 0, ROUNDS * KEYS) : 0;
        const int blocks = clamp_to(p.blocks - first_block, 0, ROUNDS);
        Run<Mask, EACH> runs[ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round)
            runs[round].read(mask + round * KEYS * p.mask.column_stride, p.mask.column_stride, keys - round * KEYS);
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            u32 open = 0;
            bool adds = false;
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
                const float value = cast<float>(runs[round][i]);
                const bool is_open = value != (same<Mask, boolean> ? 0 : __int_as_float(0xff800000));
                open |= u32(is_open) << i;
                adds |= is_open && value != 0;
            }
            open &= (1 << clamp_to(keys - round * KEYS, 0, EACH)) - 1;
            // Byte w gets the two keys that belong to word w.
            open = ((open | open << 6 | open << 12 | open << 18) & 0x03030303) << lane % 4 * 2;
            open |= __shfl_xor_sync(~0u, open, 1);
            open |= __shfl_xor_sync(~0u, open, 2);
            const bool any_adds = WORDS > 4 && (__ballot_sync(~0u, adds) >> (threadIdx.x & LANES) & 0xffff);
            if (round >= blocks) continue;
            packed[round * WORDS * 4 + lane % 4 * 4 + lane / 4] = open >> lane % 4 * 8;
            if (WORDS > 4) packed[round * WORDS * 4 + LANES + lane] = any_adds;
        }
    }
}
