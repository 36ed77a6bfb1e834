// The parameters that every matmul kernel takes.
#pragma once
#include "totals.cuh"

struct Product {
    Divisor batch[3];
    i64 m, n, k;
    Matrices<T> out;
    Matrices<const T> a, b;
    Matrices<Total> carry;
    Ends ends;
};
