// The parameters that both attention kernels take.
//
// Set by the host: T.
#pragma once
#include "index.cuh"

using Real = Sum<T>;

struct Heads {
    // The batch, the key heads and the group; k and v have stride 0 along the group.
    Divisor batch[3];
    i64 queries, keys, depth, value_depth;
    // Key j is open to query i where j <= i + diagonal.
    i64 diagonal;
    // The scale times log2(e).
    double scale;
    u64 resumes, finishes;
    Matrices<T> out;
    Matrices<const T> q, k, v;
    // A row for each query.
    Matrices<Real> carry;

    // How many keys are open to some query before `end`.
    DEVICE i64 keys_open_before(i64 end) const { return min(max(min(end, queries) + diagonal, i64(0)), keys); }
};

#define MINUS_INFINITY __int_as_float(0xff800000)
