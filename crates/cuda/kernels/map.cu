// Copy, cast, pad, fill and random values. A thread writes VECTOR neighbours at a time.
//
// Set by the host: In, Out, SOURCE, EDGE, RANK, VECTOR, VECTORS_PER_THREAD, THREADS, and
//   SPANS_ROWS   the output is dense and a vector runs on into the next row. The walk then counts
//                elements; otherwise it counts vectors, and a row's last one may be short.
//   FULL         every vector is whole and aligned in the output.
//   UNIT_STRIDE  the source's rows lie in runs.
//   Index        the type of a coordinate. Offsets are 64 bits wide whatever it is.
#include "edges.cuh"
#include "random.cuh"

enum class Source { Tensor, Constant, Normal };

struct Params {
    Out* out;
    // The address that position 0 of every dim would have; for Normal, the first row-major position.
    const In* origin;
    // The constant's bits, or the seed.
    u64 value;
    i64 steps, columns;
    // The last counts the steps of the walk in a row.
    Divisor extents[RANK];
    i64 out_strides[RANK], in_strides[RANK];
    // Coordinate c of the output reads position c + shift of a dim that has this length.
    i64 shifts[RANK], lengths[RANK];
};
CHECK_PARAMS(Params);

constexpr int LAST = RANK - 1;
using Values = Pack<In, VECTOR>;
using Held = Words<Values>;

// Where a step of the walk lies.
struct Place {
    Index column;
    i64 out;
    // The offset of its row in the source, and whether that row exists.
    i64 row = 0;
    bool has_row = true;

    DEVICE Place(const Params& p, Index step) {
        Coordinates<RANK, Index> coordinates(step, p.extents);
        column = coordinates.at[LAST] *= SPANS_ROWS ? 1 : VECTOR;
        out = SPANS_ROWS ? step : coordinates.dot(p.out_strides);
#pragma unroll
        for (int dim = 0; dim < LAST; ++dim) {
            const Index position = coordinates.at[dim] + (PADS ? Index(p.shifts[dim]) : 0);
            if (EDGE == Edge::Constant) has_row &= is_inside<Index>(position, p.lengths[dim]);
            row += i64(Unsigned<Index>(source_of<Index>(position, p.lengths[dim]))) * p.in_strides[dim];
        }
    }
};

// Replaces values `from..to` by `value_at` each. Words that hold none of them are skipped whole.
template <class ValueAt> DEVICE void replace(Held& held, int from, int to, ValueAt value_at) {
    constexpr int PER_WORD = VECTOR < 8 ? VECTOR : 4;
    const u32 wanted = (1u << to) - (1u << from);
#pragma unroll
    for (int first = 0; first < VECTOR; first += PER_WORD) {
        if ((wanted >> first) % (1 << PER_WORD) == 0) continue;
        Values values = bit_cast<Values>(held);
#pragma unroll
        for (int i = first; i < first + PER_WORD; ++i)
            if (wanted >> i & 1) values.at[i] = value_at(i);
        held = bit_cast<Held>(values);
    }
}

// Reads values `from..to`, which lie in one row and start at `place`.
DEVICE void read_run(const Params& p, const Place& place, int from, int to, Held& held) {
    if (!place.has_row) return;
    const i64 stride = UNIT_STRIDE ? 1 : p.in_strides[LAST];
    const Index position = place.column - from + (PADS ? Index(p.shifts[LAST]) : 0), length = p.lengths[LAST];
    const int low = PADS ? clamp_to(-position, from, to) : from, high = PADS ? clamp_to(length - position, low, to) : to;
    const In *row = p.origin + place.row, *first = row + position * stride;
    if (high - low == VECTOR && UNIT_STRIDE && Values::aligns(first)) {
        held = *reinterpret_cast<const Held*>(first);
    } else if (high - low == VECTOR) {
        replace(held, 0, VECTOR, [&](int i) { return first[i * stride]; });
    } else if (PADS_WITH_ELEMENTS) {
        replace(held, from, to, [&](int i) { return row[source_of(position + i, length) * stride]; });
    } else {
        replace(held, low, high, [&](int i) { return first[i * stride]; });
    }
}

template <class T> DEVICE void draw_run(const Params& p, const Place& place, int from, int to, Held& held) {
    Normals<Sum<T>> drawn;
    u64 counter = ~0ull;
    replace(held, from, to, [&](int i) {
        const u64 position = u64(p.origin) + place.row + (place.column + i - from) * p.in_strides[LAST];
        if (position >> 2 != counter) drawn = normals<Sum<T>>(p.value, counter = position >> 2);
        const bool odd = position & 1;
        return cast<T>(position & 2 ? (odd ? drawn.at[3] : drawn.at[2]) : (odd ? drawn.at[1] : drawn.at[0]));
    });
}

// One thread's vector, between its reading and its writing.
struct Vector {
    Held held = {};
    i64 out;
    int count = 0;

    template <Source FROM> DEVICE void read(const Params& p, Index step) {
        if (step >= Index(p.steps)) return;
        Place place(p, step);
        out = place.out;
        replace(held, 0, VECTOR, [&](int) { return bit_cast<In>(p.value); });
        while (true) {
            const int end = FULL ? VECTOR : count + clamp_to(Index(p.columns) - place.column, 0, VECTOR - count);
            if constexpr (FROM == Source::Tensor) read_run(p, place, count, end, held);
            if constexpr (FROM == Source::Normal) draw_run<In>(p, place, count, end, held);
            count = end;
            if (!SPANS_ROWS || count == VECTOR || step + count >= Index(p.steps)) return;
            place = Place(p, step + count);
        }
    }

    DEVICE void write(const Params& p) const {
        if (count == 0) return;
        const Values values = bit_cast<Values>(held);
        Pack<Out, VECTOR> results;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) results.at[i] = cast<Out>(values.at[i]);
        Out* first = p.out + out;
        if (FULL || (count == VECTOR && p.out_strides[LAST] == 1 && results.aligns(first))) {
            if constexpr (same<In, Out>) *reinterpret_cast<Held*>(first) = held;
            else results.store(first);
            return;
        }
#pragma unroll
        for (int i = 0; i < VECTOR; ++i)
            if (i < count) first[i * p.out_strides[LAST]] = results.at[i];
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) map(const __grid_constant__ Params p) {
    const Index first = Index(blockIdx.x) * THREADS * VECTORS_PER_THREAD + threadIdx.x;
    Vector vectors[VECTORS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < VECTORS_PER_THREAD; ++i) vectors[i].read<SOURCE>(p, (first + i * THREADS) * (SPANS_ROWS ? VECTOR : 1));
#pragma unroll
    for (int i = 0; i < VECTORS_PER_THREAD; ++i) vectors[i].write(p);
}
