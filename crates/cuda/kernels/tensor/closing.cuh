// What comes between a block's products and its softmax: the cap, the mask and the band.
//
// Set by the host: WINDOWED; and COPIES_MASK, whether each warp copies its rows of an additive mask to shared
// memory a block ahead. They then lie in aligned runs of T.
#pragma once
#include "panel.cuh"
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

constexpr int WARP_ROWS = 16;
using MaskPanel = Panel<WARP_ROWS, KEYS, false, 32>;

struct Closing {
    const Heads& p;
    // The warpgroup's first row. Where this thread's first starts in the mask, or with COPIES_MASK its warp's,
    // and in the packed form.
    int first_row, end_block;
    const Mask* mask;
    const u32* packed;
    MaskPanel panel;
    // Of the block that was prepared, and with COPIES_MASK of the one after it.
    u32 bits[2], adds[2], later_adds[2];
    // With COPIES_MASK, what the block adds to each pair of scores.
    u32 added_pairs[SCORES / 8][4];

    DEVICE Closing(const Heads& p, const Coordinates<3>& at, int first_row, int end_block, MaskPanel panel = {})
        : p(p),
          first_row(first_row),
          end_block(end_block),
          mask(p.mask.at(at, COPIES_MASK ? query_of_warp() : query(0), 0)),
          packed(p.packed.at(at, query(0), 0) + threadIdx.x % 4),
          panel(panel) {}

    DEVICE int query(int row) const { return min(first_row + row_of_sum(2 * row), int(p.queries) - 1); }
    DEVICE int query_of_warp() const { return min(first_row + row_of_sum(0) / WARP_ROWS * WARP_ROWS, int(p.queries) - 1); }

    // Asks for a block's bits, well before they are needed.
    DEVICE void prepare(int block) {
        constexpr int WORDS = ADDS ? 8 : 4;
#pragma unroll
        for (int row = 0; HAS_MASK && row < 2; ++row) {
            const u32* own = packed + i64(query(row) - query(0)) * int(p.packed.row_stride) + min(block, end_block - 1) * WORDS;
            bits[row] = own[0];
            if (ADDS) adds[row] = own[4];
            if (COPIES_MASK) later_adds[row] = block + 1 < end_block ? own[WORDS + 4] : 0;
        }
    }

    // Starts to copy a block of the mask, if it adds something. Only such a block is waited for.
    DEVICE void copy_mask(int block, const u32 (&its_adds)[2]) const {
        if constexpr (COPIES_MASK) {
            if (!__any_sync(~0u, its_adds[0] | its_adds[1])) return;
            __syncwarp();
            const T* corner = reinterpret_cast<const T*>(mask) + block * KEYS;
            panel.fill(corner, p.mask.row_stride, int(p.queries) - query_of_warp(), int(p.keys) - block * KEYS);
            commit_copies();
        }
    }

    // Reads the prepared block's copy and starts the next, while its scores are still being computed.
    DEVICE void take_mask(int block) {
        if constexpr (COPIES_MASK) {
            // Without this, the last block's pairs would hold their registers through the softmax.
#pragma unroll
            for (int i = 0; i < SCORES / 2; ++i) added_pairs[i / 4][i % 4] = 0;
            if (__any_sync(~0u, adds[0] | adds[1])) {
                wait_for_copies<0, 32>();
#pragma unroll
                for (int i = 0; i < SCORES / 8; ++i) panel.load(added_pairs[i], 0, i * MMA_TERMS);
            }
            copy_mask(block + 1, later_adds);
        }
    }

    DEVICE void add_mask(int first_key, float (&scores)[SCORES]) const {
        using Pair = Pack<Mask, 2>;
        const Mask* masks[2] = {mask, mask + (query(1) - query(0)) * p.mask.row_stride};
        const auto add = [&](int i, Mask added) {
            scores[i] = fmaf(scores[i], DEFERS_SCALE && adds[row_of(i)] ? p.single_scale : 1.f, cast<float>(added));
        };
        if constexpr (COPIES_MASK) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i) add(i, bit_cast<Mask>(added_pairs[i / 8][i / 2 % 4] >> i % 2 * 16));
            return;
        }
        if (p.mask.column_stride == 1 && first_key + KEYS <= p.keys && Pair::aligns(masks[0]) && Pair::aligns(masks[1])) {
#pragma unroll
            for (int i = 0; i < SCORES; i += 2) {
                const Pair pair = Pair::load(masks[row_of(i)] + first_key + column_of_sum(i));
                add(i, pair.at[0]), add(i + 1, pair.at[1]);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < SCORES; ++i) add(i, masks[row_of(i)][min(first_key + column_of_sum(i), int(p.keys) - 1) * p.mask.column_stride]);
    }

    DEVICE Pending apply(int block, float (&scores)[SCORES]) const {
        close(block, scores);
        const auto factor = [&](int row) { return DEFERS_SCALE && !adds[row] ? p.single_scale : 1.f; };
        return {factor(0), factor(1)};
    }

    DEVICE void close(int block, float (&scores)[SCORES]) const {
        const int first_key = block * KEYS, keys = p.keys, diagonal = p.diagonal, trailing = p.trailing;
#pragma unroll
        for (int i = 0; CAPS && i < SCORES; ++i) scores[i] = p.scaled(scores[i]);
        if (ADDS && __any_sync(~0u, adds[0] | adds[1])) add_mask(first_key, scores);
        if (HAS_MASK && __any_sync(~0u, ~(bits[0] & bits[1]) << (32 - SCORES / 2))) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i)
                if (!(bits[row_of(i)] >> (i / 4 * 2 + i % 2) & 1)) scores[i] = MINUS_INFINITY;
        }
        // Most blocks lie inside the band of every row of the warpgroup.
        if (first_key + KEYS <= min(first_row + diagonal + 1, keys) && (!WINDOWED || first_key >= first_row + MMA_ROWS - 1 + trailing)) return;
#pragma unroll
        for (int i = 0; i < SCORES; ++i) {
            const int row = first_row + row_of_sum(i % 4), own = first_key + column_of_sum(0), column = i / 4 * 8 + i % 2;
            if (column >= min(row + diagonal + 1, keys) - own || (WINDOWED && column < row + trailing - own)) scores[i] = MINUS_INFINITY;
        }
    }
};
