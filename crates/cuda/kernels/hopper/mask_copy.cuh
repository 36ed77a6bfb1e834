// A warpgroup's rows of one block of an additive mask, which the copy engine brings to shared memory a block ahead.
// Every block passes through the ring, but one that adds nothing comes without its bytes.
#pragma once
#include "closing.cuh"
#include "wgmma.cuh"

struct MaskCopy {
    static constexpr int BOXES = (KEYS + BOX_WIDTH - 1) / BOX_WIDTH;
    static constexpr u32 BOX_BYTES = MMA_ROWS * LINE_BYTES;
    using Stage = Ring<1, BOXES * BOX_BYTES, 1>;
    Stage ring;
    // What the block adds to a consumer thread's scores, in their order.
    u32 pairs[KEYS / MMA_TERMS][4];

    // A whole warp loads the blocks from `first` to `end`.
    DEVICE void load(const Heads& p, const TensorMap& map, const Coordinates<3>& at, int first_row, int first, int end) {
        const int lane = threadIdx.x % 32, last = int(p.queries) - 1;
        const u32* rows[2] = {p.marks.at(at, min(first_row + lane, last), 0), p.marks.at(at, min(first_row + lane + 32, last), 0)};
        const Item item(at);
        for (int block = first; block < end; ++block, ring.advance()) {
            const bool adds = __any_sync(~0u, marks_in(rows[0][block / SPAN_BLOCKS] | rows[1][block / SPAN_BLOCKS], block) & MARK_ADDS);
            if (lane != 0) continue;
            if (!adds) {
                ring.skip();
                continue;
            }
            ring.reserve();
#pragma unroll
            for (int box = 0; box < BOXES; ++box)
                load_box(ring.data() + box * BOX_BYTES, map, block * KEYS + box * BOX_WIDTH, first_row, item, ring.full());
        }
    }

    // Reads a block that came without its bytes too, since a branch would cost more.
    DEVICE void read() {
        const u32 lines = ring.data() + threadIdx.x % WARPGROUP / 32 * 16 * LINE_BYTES;
        ring.wait_until_full();
#pragma unroll
        for (int i = 0; i < KEYS / MMA_TERMS; ++i)
            load_fragment(pairs[i], lines + i * MMA_TERMS / BOX_WIDTH * BOX_BYTES, i * MMA_TERMS % BOX_WIDTH);
        // Without the fence, the next copy can overtake these reads.
        fence_copy_engine();
        __syncwarp();
        ring.release();
        ring.advance();
    }

    // What `Closing::apply` does, with the pairs that were read.
    DEVICE Peaks apply(const Closing& closing, int block, float (&scores)[SCORES]) const {
        const auto add = [&] {
#pragma unroll
            for (int i = 0; i < SCORES; ++i) closing.add(scores, i, bit_cast<T>(pairs[i / 8][i / 2 % 4] >> i % 2 * 16));
        };
        if (CAPS || !closing.mask_adds() || closing.mask_closes() || !closing.band_holds(block)) return closing.apply(block, scores, add);
        // With no branch between them, the additions and the comparisons share the time of two units.
        add();
        Peaks peaks = peaks_of(scores);
        pin(peaks.rows);
        return peaks;
    }
};
