// A few neighbours of a tensor, moved by one instruction where they lie so, and otherwise one by one.
#pragma once
#include "index.cuh"

template <class T, int COUNT> struct Run {
    using Values = Pack<T, COUNT>;
    using Held = Either<(sizeof(Values) >= 4), Words<Values>, Values>;
    Held held;

    static DEVICE bool is_vector(const T* first, i64 stride, int count) { return count >= COUNT && stride == 1 && Values::aligns(first); }

    DEVICE void read_vector(const T* first) { held = *reinterpret_cast<const Held*>(first); }

    // The first `count`. If there are any, the last of them stands for the rest.
    DEVICE void read(const T* first, i64 stride, int count) {
        if (is_vector(first, stride, count)) return read_vector(first);
        Values values = {};
        if (count > 0 && stride == 0) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) values.at[i] = *first;
        } else if (count > 0) {
            // The last is read again in place of the rest: a branch round each load would wait for it.
#pragma unroll
            for (int i = 0; i < COUNT; first += ++i < count ? stride : 0) values.at[i] = *first;
        }
        held = bit_cast<Held>(values);
    }

    // All of a column of halves. A warp's columns fill only half a cache line, so the rest is fetched for its neighbour.
    DEVICE void read_column(const T* first, i64 stride) {
        static_assert(sizeof(T) == 2);
        Pack<u16, COUNT> values;
#pragma unroll
        for (int i = 0; i < COUNT; ++i, first += stride) asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=h"(values.at[i]) : "l"(first));
        held = bit_cast<Held>(values);
    }

    DEVICE T operator[](int i) const { return bit_cast<Values>(held).at[i]; }
};

// Writes `value_at` each of the first `count` neighbours.
template <int COUNT, class T, class ValueAt> DEVICE void write_run(T* first, i64 stride, int count, ValueAt value_at) {
    Pack<T, COUNT> values;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values.at[i] = cast<T>(value_at(i));
    if (count >= COUNT && stride == 1 && values.aligns(first)) {
        using Held = typename Run<T, COUNT>::Held;
        *reinterpret_cast<Held*>(first) = bit_cast<Held>(values);
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i, first += stride)
        if (i < count) *first = values.at[i];
}

// A box that is walked in vectors along its last dim, with the strides of several tracks.
template <int DIMS, int TRACKS> struct Walk {
    i64 vectors, columns;
    // The last counts the vectors in a row.
    Divisor extents[DIMS];
    i64 strides[TRACKS][DIMS];

    template <class Index> struct Place {
        Coordinates<DIMS, Index> at;
        // The elements that exist from here on in the row; none past the end of the walk.
        int count;
    };

    template <class Index> DEVICE Place<Index> place(Index index, int vector) const {
        Coordinates<DIMS, Index> at(index, extents);
        at.at[DIMS - 1] *= vector;
        return {at, index < Index(vectors) ? clamp_to(Index(columns) - at.at[DIMS - 1], 0, vector) : 0};
    }

    DEVICE i64 step(int track) const { return strides[track][DIMS - 1]; }
};
