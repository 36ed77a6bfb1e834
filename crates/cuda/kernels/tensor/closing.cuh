// What comes between a block's products and its softmax: the cap, the mask and the band.
//
// Set by the host: WINDOWED.
#pragma once
#include "mask_marks.cuh"
#include "softmax.cuh"

constexpr bool ADDS = HAS_MASK && !same<Mask, boolean>;
// Most additive masks add nothing to most blocks, whose scale can then wait for the softmax.
constexpr bool DEFERS_SCALE = ADDS && !CAPS;

// The keys that the band and the mask leave to some query from `first` to `end`.
DEVICE Keys open_keys(const Heads& p, const Coordinates<3>& at, int first, int end, int segment) {
    const Keys band = p.open_keys(first, end, segment, KEYS);
    if (!HAS_MASK) return band;
    int reach[2] = {0x7fffffff, 0};
    for (int row = first; row < min(end, int(p.queries)); row += MMA_ROWS) {
        const int* own = p.reaches.at(at, row / MMA_ROWS, 0);
        reach[0] = min(reach[0], own[0]), reach[1] = max(reach[1], own[1]);
    }
    return {max(band.first, i64(reach[0]) * KEYS), min(band.end, i64(reach[1]) * KEYS)};
}

struct Closing {
    const Heads& p;
    // The warpgroup's first row. Where this thread's first starts in the mask, and in its packed form.
    int first_row, end_block;
    const Mask* mask;
    const u32 *first_bits, *first_marks;
    // Of the block that was prepared, with later blocks' marks above its own; and the spans that hold the next's.
    u32 bits[2], marks[2], spans[2];

    DEVICE Closing(const Heads& p, const Coordinates<3>& at, int first_row, int first_block, int end_block)
        : p(p), first_row(first_row), end_block(end_block), mask(p.mask.at(at, query(0), 0)),
          first_bits(p.bits.at(at, query(0), 0) + threadIdx.x % 4), first_marks(p.marks.at(at, query(0), 0)) {
        fetch_spans(first_block);
    }

    DEVICE int query(int row) const { return min(first_row + row_of_sum(2 * row), int(p.queries) - 1); }

    DEVICE i64 offset_of(int row, const Matrices<const u32>& packed) const { return i64(query(row) - query(0)) * int(packed.row_stride); }

    DEVICE void fetch_spans(int block) {
#pragma unroll
        for (int row = 0; HAS_MASK && row < 2; ++row) spans[row] = first_marks[offset_of(row, p.marks) + min(block, end_block - 1) / SPAN_BLOCKS];
    }

    // Asks for a block's bits, well before they are needed. Blocks must come one after another, from the first.
    DEVICE void prepare(int block) {
        block = min(block, end_block - 1);
#pragma unroll
        for (int row = 0; HAS_MASK && row < 2; ++row) {
            marks[row] = marks_in(spans[row], block);
            bits[row] = marks[row] & MARK_OPENS ? ~0u : 0;
            if (has_bits(marks[row])) bits[row] = first_bits[offset_of(row, p.bits) + block * BLOCK_WORDS];
        }
        fetch_spans(block + 1);
    }

    // What the mask does to a row in the prepared block, and to any of the warp's.
    DEVICE bool adds_to(int row) const { return marks[row] & MARK_ADDS; }
    DEVICE bool mask_adds() const { return ADDS && __any_sync(~0u, (marks[0] | marks[1]) & MARK_ADDS); }
    DEVICE bool mask_closes() const { return HAS_MASK && __any_sync(~0u, (marks[0] | marks[1]) & MARK_CLOSES); }

    // Most blocks lie inside the band of every row of the warpgroup.
    DEVICE bool band_holds(int block) const {
        const int first_key = block * KEYS;
        return first_key + KEYS <= min(first_row + int(p.diagonal) + 1, int(p.keys)) &&
               (!WINDOWED || first_key >= first_row + MMA_ROWS - 1 + int(p.trailing));
    }

    template <class Added> DEVICE void add(float (&scores)[SCORES], int i, Added added) const {
        scores[i] = fmaf(scores[i], DEFERS_SCALE && adds_to(row_of(i)) ? p.single_scale : 1.f, cast<float>(added));
    }

    DEVICE void add_from_memory(int first_key, float (&scores)[SCORES]) const {
        using Pair = Pack<Mask, 2>;
        const Mask* masks[2] = {mask, mask + (query(1) - query(0)) * p.mask.row_stride};
        if (p.mask.column_stride == 1 && first_key + KEYS <= p.keys && Pair::aligns(masks[0]) && Pair::aligns(masks[1])) {
#pragma unroll
            for (int i = 0; i < SCORES; i += 2) {
                const Pair pair = Pair::load(masks[row_of(i)] + first_key + column_of_sum(i));
                add(scores, i, pair.at[0]), add(scores, i + 1, pair.at[1]);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < SCORES; ++i)
            add(scores, i, masks[row_of(i)][min(first_key + column_of_sum(i), int(p.keys) - 1) * p.mask.column_stride]);
    }

    DEVICE Pending pending() const {
        const auto factor = [&](int row) { return DEFERS_SCALE && !adds_to(row) ? p.single_scale : 1.f; };
        return {factor(0), factor(1)};
    }

    DEVICE Peaks apply(int block, float (&scores)[SCORES]) const {
        return apply(block, scores, [&] { add_from_memory(block * KEYS, scores); });
    }

    template <class AddMask> DEVICE Peaks apply(int block, float (&scores)[SCORES], AddMask add_mask) const {
#pragma unroll
        for (int i = 0; CAPS && i < SCORES; ++i) scores[i] = p.scaled(scores[i]);
        if (mask_adds()) add_mask();
        if (mask_closes()) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i)
                if (!(bits[row_of(i)] >> (i / 4 * 2 + i % 2) & 1)) scores[i] = MINUS_INFINITY;
        }
        if (!band_holds(block)) close_outside_band(block * KEYS, scores);
        return peaks_of(scores);
    }

    DEVICE void close_outside_band(int first_key, float (&scores)[SCORES]) const {
        const int keys = p.keys, diagonal = p.diagonal, trailing = p.trailing;
#pragma unroll
        for (int i = 0; i < SCORES; ++i) {
            const int row = first_row + row_of_sum(i % 4), own = first_key + column_of_sum(0), column = i / 4 * 8 + i % 2;
            if (column >= min(row + diagonal + 1, keys) - own || (WINDOWED && column < row + trailing - own)) scores[i] = MINUS_INFINITY;
        }
    }
};
