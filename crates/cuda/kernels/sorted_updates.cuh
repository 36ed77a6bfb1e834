// What a scatter sorts: the number of an update, and the position that it names.
//
// Set by the host: UPDATE_BITS. A launch holds few enough positions for the other bits, which are never all set.
#pragma once
#include "elements.cuh"

struct Entry {
    u64 bits;

    static DEVICE Entry of(i64 position, u32 update) { return {u64(position) << UPDATE_BITS | update}; }
    static DEVICE Entry none() { return {~u64(0)}; }

    DEVICE bool exists() const { return bits != ~u64(0); }
    DEVICE i64 position() const { return bits >> UPDATE_BITS; }
    DEVICE i64 update() const { return bits & ((1u << UPDATE_BITS) - 1); }
};
