// Index arithmetic. Every offset is 64 bits wide.
#pragma once
#include "elements.cuh"

template <class N> using Unsigned = Either<sizeof(N) == 4, u32, u64>;

// Divides by a multiplication.
struct Divisor {
    u64 value, magic, shift;

    // Replaces `n`, whose top bit is clear, by the quotient, and returns the remainder. For a 32-bit
    // `n` the divisor must be below 2^31 too.
    template <class N> DEVICE N split(N& n) const {
        N quotient;
        if constexpr (sizeof(N) == 4) quotient = __umulhi(u32(n) << 1, u32((magic - 1) >> 32) + 1) >> u32(shift);
        else quotient = __umul64hi(u64(n) << 1, magic) >> u32(shift);
        const N remainder = n - quotient * N(value);
        n = quotient;
        return remainder;
    }
};

// The coordinates of the point that comes at `index` in a row-major walk of `extents`.
template <int DIMS, class N = i64> struct Coordinates {
    N at[DIMS];

    DEVICE Coordinates(N index, const Divisor (&extents)[DIMS]) {
#pragma unroll
        for (int dim = DIMS - 1; dim > 0; --dim) at[dim] = extents[dim].split(index);
        at[0] = index;
    }

    template <class Narrow> DEVICE explicit Coordinates(const Coordinates<DIMS, Narrow>& narrow) {
#pragma unroll
        for (int dim = 0; dim < DIMS; ++dim) at[dim] = narrow.at[dim];
    }

    DEVICE i64 dot(const i64 (&strides)[DIMS]) const {
        i64 offset = 0;
#pragma unroll
        for (int dim = 0; dim < DIMS; ++dim) offset += i64(Unsigned<N>(at[dim])) * strides[dim];
        return offset;
    }
};

// A stack of matrices with three batch dims. Strides count elements of T.
template <class T> struct Matrices {
    T* first;
    i64 batch_strides[3], row_stride, column_stride;

    DEVICE T* at(const Coordinates<3>& item, i64 row, i64 column) const {
        return first + item.dot(batch_strides) + row * row_stride + column * column_stride;
    }
};

DEVICE int clamp_to(i64 value, int least, int most) { return int(min(max(value, i64(least)), i64(most))); }
DEVICE int clamp_to(int value, int least, int most) { return min(max(value, least), most); }

template <class N> DEVICE N divide_up(N value, int divisor) { return (value + divisor - 1) / divisor; }
