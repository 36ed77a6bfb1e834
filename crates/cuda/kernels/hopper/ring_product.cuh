// The main loop of the Hopper matmul and conv. A stage of the ring holds a box of 64 terms for each
// consumer's 64 rows, and then one for each 64 of the tile's columns.
//
// Set by the host: CONSUMERS, TILE_N, STAGES, CLUSTER; and A_ACROSS and B_ACROSS, whether the terms of the
// rows and of the columns run across the lines of their boxes.
#pragma once
#include "wgmma.cuh"

constexpr int TILE_M = CONSUMERS * MMA_ROWS, STEP = BOX_WIDTH, SUMS = TILE_N / 2, COLUMN_BOXES = TILE_N / BOX_WIDTH;
constexpr u32 BOX_BYTES = BOX_WIDTH * LINE_BYTES;
using Stages = Ring<STAGES, (CONSUMERS + COLUMN_BOXES) * BOX_BYTES, CLUSTER>;

// Adds `steps` stages to the sums. One stage's products run while the next one's are issued.
DEVICE void multiply(Stages& ring, int consumer, int steps, float (&sums)[SUMS]) {
    Stages previous = ring;
    pin(sums);
    // With a second way into the loop or round it, ptxas copies the sums, and runs the products one by one.
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        const SharedOperand<A_ACROSS, BOX_BYTES> a(ring.data() + consumer * BOX_BYTES);
        const SharedOperand<B_ACROSS, BOX_BYTES> b(ring.data() + CONSUMERS * BOX_BYTES);
        ring.wait_until_full();
        begin_products();
#pragma unroll
        for (int i = 0; i < STEP / MMA_TERMS; ++i) Wgmma<TILE_N>::from_shared<A_ACROSS, B_ACROSS>(sums, a.at(i), b.at(i), true);
        commit_products();
        wait_for_products<1>();
        if (step > 0) previous.release();
        previous = ring;
        ring.advance();
    }
    wait_for_products<0>();
    pin(sums);
    previous.release();
}

// Runs one thread in each of the first PRODUCERS warps as a producer, and the later warpgroups as consumers.
template <int PRODUCERS = 1, class Produce, class Consume> DEVICE void take_roles(const Stages& ring, Produce produce, Consume consume) {
    if (threadIdx.x == 0) ring.init(CONSUMERS * 4, PRODUCERS);
    publish_barriers();
    const int warpgroup = warpgroup_index();
    if (warpgroup == 0) {
        if (CONSUMERS > 1) give_registers<PRODUCERS == 1 ? 40 : 56>();
        const int warp = PRODUCERS == 1 ? 0 : warp_index();
        if (threadIdx.x == warp * 32 && warp < PRODUCERS) produce(warp);
    } else {
        if (CONSUMERS > 1) take_registers<PRODUCERS == 1 ? 232 : 224>();
        consume(warpgroup - 1);
    }
    // A block must outlive the arrivals that its neighbours send it.
    if (CLUSTER > 1) sync_cluster();
}
