// Packs a mask for the attentions on tensor cores, into the form that mask_marks.cuh describes.
//
// Set by the host: Mask, KEYS, THREADS.
#include "mask_marks.cuh"
#include "runs.cuh"

// A team of sixteen threads takes a span of one row, and eight keys each of every block.
constexpr int LANES = 16, EACH = 8;

struct Params {
    u8* bits;
    u32* marks;
    Matrices<const Mask> mask;
    // Those along which the mask does not repeat.
    Divisor batch[3], rows, spans;
    i64 count, blocks, keys;
};
CHECK_PARAMS(Params);

using Keys = Run<Mask, EACH>;

// The elements in a word are tested together, since testing each is slower than reading it. A test
// leaves its answer in each element's highest bit.
constexpr int WIDTH = 8 * sizeof(Mask), PER_WORD = 32 / WIDTH;
constexpr u32 LOWEST = ~0u / (~0u >> (32 - WIDTH)), HIGHEST = LOWEST << (WIDTH - 1);
constexpr u32 CLOSED = LOWEST * (same<Mask, boolean> ? 0 : same<Mask, f16> ? 0xfc00 : same<Mask, bf16> ? 0xff80 : 0xff800000);

DEVICE u32 has_magnitude(u32 word) { return (word & ~HIGHEST) + ~HIGHEST; }
DEVICE u32 is_open(u32 word) { return has_magnitude(word ^ CLOSED) | (word ^ CLOSED); }

DEVICE u32 marks_of(const Keys& keys) {
    u32 opens = 0, closes = 0, adds = 0;
#pragma unroll
    for (const u32 word : keys.held.at) {
        opens |= is_open(word), closes |= ~is_open(word);
        if (!same<Mask, boolean>) adds |= is_open(word) & has_magnitude(word);
    }
    return (opens & HIGHEST ? MARK_OPENS : 0) | (closes & HIGHEST ? MARK_CLOSES : 0) | (adds & HIGHEST ? MARK_ADDS : 0);
}

// Byte w has the bits of the two keys that belong to word w of the block.
DEVICE u32 bits_of(const Keys& keys) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < EACH; ++i) bits |= (is_open(keys.held.at[i / PER_WORD]) >> (i % PER_WORD * WIDTH + WIDTH - 1) & 1) << (i / 2 * 8 + i % 2);
    return bits;
}

extern "C" __global__ void __launch_bounds__(THREADS) tensor_mask_bits(const __grid_constant__ Params p) {
    constexpr int TEAMS = THREADS / LANES;
    const int lane = threadIdx.x % LANES;
    for (i64 first = i64(blockIdx.x) * TEAMS; first < p.count; first += i64(gridDim.x) * TEAMS) {
        // Teams past the end repeat the last span.
        const i64 span = min(first + threadIdx.x / LANES, p.count - 1);
        i64 line = span;
        const i64 first_block = p.spans.split(line) * SPAN_BLOCKS, first_key = first_block * KEYS + lane * EACH;
        u8* bits = p.bits + (line * p.blocks + first_block) * BLOCK_WORDS * 4;
        const i64 row = p.rows.split(line);
        const Mask* mask = p.mask.at(Coordinates<3>(line, p.batch), row, first_key);
        const int keys = lane * EACH < KEYS ? clamp_to(p.keys - first_key, 0, SPAN_BLOCKS * KEYS) : 0;
        Keys runs[SPAN_BLOCKS];
        if (Keys::is_vector(mask, p.mask.column_stride, keys - int(SPAN_BLOCKS - 1) * KEYS)) {
#pragma unroll
            for (int block = 0; block < SPAN_BLOCKS; ++block) runs[block].read_vector(mask + block * KEYS);
        } else {
#pragma unroll
            for (int block = 0; block < SPAN_BLOCKS; ++block)
                runs[block].read(mask + block * KEYS * p.mask.column_stride, p.mask.column_stride, keys - block * KEYS);
        }

        u32 marks = 0;
#pragma unroll
        for (int block = 0; block < SPAN_BLOCKS; ++block) marks |= (keys > block * KEYS ? marks_of(runs[block]) : 0) << block * MARK_BITS;
#pragma unroll
        for (int distance = 1; distance < LANES; distance *= 2) marks |= __shfl_xor_sync(~0u, marks, distance);
        if (lane == 0) p.marks[span] = marks;

#pragma unroll
        for (int block = 0; block < SPAN_BLOCKS; ++block) {
            const bool writes = has_bits(marks_in(marks, block));
            if (!__any_sync(~0u, writes)) continue;
            u32 open = bits_of(runs[block]) << lane % 4 * 2;
            open |= __shfl_xor_sync(~0u, open, 1);
            open |= __shfl_xor_sync(~0u, open, 2);
            if (writes) bits[block * BLOCK_WORDS * 4 + lane % 4 * 4 + lane / 4] = open >> lane % 4 * 8;
        }
    }
}
