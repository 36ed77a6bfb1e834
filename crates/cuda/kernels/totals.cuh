// How the totals of a matmul or conv start and end, when its reduced axis may be cut into launches.
//
// Set by the host: T, the element type, and LONG_SUM, whether totals are kept in 64 bits.
#pragma once
#include "index.cuh"

using Partial = Sum<T>;
using Total = Either<LONG_SUM, WideSum<T>, Partial>;

struct Ends {
    // Whether the totals start from the carry, and whether they go to the output instead of to it.
    u64 resumes, finishes;
    // Null if there is none.
    const T* bias;
    i64 bias_stride;

    DEVICE Total start(const Total* carry) const { return resumes ? *carry : Total(0); }

    DEVICE void end(Total total, i64 column, Total* carry, T* out) const {
        if (!finishes) *carry = total;
        else *out = cast<T>(bias ? total + cast<Total>(bias[column * bias_stride]) : total);
    }
};
