// The part of an indexed axis that a launch holds.
#pragma once
#include "runs.cuh"

struct Indexed {
    i64 length, first, held;

    // Where an index lies among the held positions; negative if it is not one of them.
    DEVICE i64 position(i64 index) const {
        const u64 position = u64(index) + (index < 0 ? length : 0) - first;
        return position < u64(held) ? i64(position) : -1;
    }
};
