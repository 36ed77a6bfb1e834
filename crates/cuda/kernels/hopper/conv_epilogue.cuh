// How a warpgroup's sums leave the Hopper conv. A box of 64 channels by 64 positions passes through shared
// memory, so that the output is written in whole lines.
//
// Set by the host: CHANNELS_LAST, whether a line holds the channels of one position, and not the positions of
// one channel; STORES_BOXES, whether the copy engine can write the output.
#pragma once
#include "images.cuh"
#include "ring_product.cuh"

// Two boxes, which take turns.
constexpr u32 STORE_BYTES_PER_CONSUMER = 2 * BOX_BYTES;

struct RunWriter {
    u32 buffers;
    int consumer;
    u32 turn = 0;

    DEVICE void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(WARPGROUP) : "memory"); }

    // `run` is the first position of the 64 whose `sums` these are.
    DEVICE void write(const Images& p, const TensorMap& map, int first_channel, const Coordinates<4, int>& run, const float* sums) {
        const u32 buffer = buffers + turn * BOX_BYTES, warp = threadIdx.x % WARPGROUP / 32;
        const bool leads = STORES_BOXES && threadIdx.x % WARPGROUP == 0;
        turn ^= 1;
        if (leads) wait_for_stores<1>();
        sync();
#pragma unroll
        for (int position = 0; position < BOX_WIDTH; position += 16) {
            const float* s = sums + position / 2;
            const u32 pairs[4] = {round_pair(s[0], s[1]), round_pair(s[2], s[3]), round_pair(s[4], s[5]), round_pair(s[6], s[7])};
            if (CHANNELS_LAST) store_fragment<true>(buffer + position * LINE_BYTES, 16 * warp, pairs);
            else store_fragment(buffer + 16 * warp * LINE_BYTES, position, pairs);
        }
        fence_copy_engine();
        sync();
        const int along = CHANNELS_LAST ? first_channel : run.at[3], line = CHANNELS_LAST ? run.at[3] : first_channel;
        if (leads) store_box(buffer, map, along, line, Item(run.at[0], run.at[1], run.at[2]));
        if (!STORES_BOXES) write_elements(p, buffer, first_channel, run);
    }

    static DEVICE void write_elements(const Images& p, u32 buffer, int first_channel, const Coordinates<4, int>& run) {
        T* corner = p.out.first + run.dot(p.out.strides) + first_channel * p.out.channel_stride;
        const int channels = int(p.out_channels) - first_channel, positions = int(p.positions[3].value) - run.at[3];
        const int along = threadIdx.x % BOX_WIDTH;
#pragma unroll 8
        for (int line = threadIdx.x % WARPGROUP / BOX_WIDTH; line < BOX_WIDTH; line += WARPGROUP / BOX_WIDTH) {
            const int channel = CHANNELS_LAST ? along : line, position = CHANNELS_LAST ? line : along;
            const T value = *static_cast<const T*>(__cvta_shared_to_generic(swizzled(buffer, line, along / 8) + along % 8 * sizeof(T)));
            if (channel < channels && position < positions) corner[channel * p.out.channel_stride + position * p.out.strides[3]] = value;
        }
    }
};
