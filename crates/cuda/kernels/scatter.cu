// Writes or adds through indices, so that each element takes its updates in order. The passes are those
// that the host's `Pass` describes.
//
// Set by the host: what sorted_updates.cuh needs; To and From, the types that are written and read; Total, what
// sorted updates are summed in; Given, the indices' type; PASS, ADDS, RANK, VECTOR and THREADS.
#include "indexed.cuh"
#include "sorted_updates.cuh"

enum Pass { COPY, COPY_NAMED, IN_ORDER, UNMARK, MARK, LAST_BY_UPDATE, LAST_BY_POSITION, SORTED };
enum Track { TO, FROM };

// Sorted updates that are loaded at a time. More would cost registers, and so the threads that hide a lone one's wait.
constexpr int FEW_AHEAD = VECTOR > 1 ? 2 : 8, MANY_AHEAD = VECTOR > 1 ? 4 : 16;

struct Params {
    To* to;
    const From* from;
    const Given* indices;
    // For each position, one more than the number of its last update, or else zero.
    u32* marks;
    const Entry* sorted;
    const u32* kept;
    Indexed axis;
    // Along the positions, and along the updates.
    i64 to_stride, from_stride, index_stride;
    // The owners are a power of two.
    i64 updates, owners;
    Divisor vectors;
    Walk<RANK, 2> columns;

    DEVICE i64 position(i64 update) const { return update < updates ? axis.position(indices[update * index_stride]) : -1; }
};
CHECK_PARAMS(Params);

// One vector of columns, at any position and in any update.
struct Columns {
    const Params& p;
    decltype(Params::columns)::Place<i64> place;

    DEVICE Columns(const Params& p, i64 vector) : p(p), place(p.columns.place(vector, VECTOR)) {}

    DEVICE To* to(i64 position) const { return p.to + place.at.dot(p.columns.strides[TO]) + position * p.to_stride; }

    DEVICE Run<To, VECTOR> earlier(i64 position) const {
        Run<To, VECTOR> run;
        run.read(to(position), p.columns.step(TO), place.count);
        return run;
    }

    DEVICE Run<From, VECTOR> given(i64 update) const {
        Run<From, VECTOR> run;
        run.read(p.from + place.at.dot(p.columns.strides[FROM]) + update * p.from_stride, p.columns.step(FROM), place.count);
        return run;
    }

    template <class ValueAt> DEVICE void write(i64 position, ValueAt value_at) const {
        write_run<VECTOR>(to(position), p.columns.step(TO), place.count, value_at);
    }
};

template <class T> DEVICE T plus(T total, From update) { return cast<T>(cast<Sum<T>>(total) + cast<Sum<T>>(update)); }

DEVICE void land(const Columns& columns, i64 position, i64 update) {
    const auto given = columns.given(update);
    const auto earlier = ADDS ? columns.earlier(position) : Run<To, VECTOR>{};
    columns.write(position, [&](int i) { return ADDS ? plus(earlier[i], given[i]) : cast<To>(given[i]); });
}

// The sum of one position's sorted updates.
struct Summing {
    const Columns& columns;
    Entry head;
    u32 at, end;
    Total totals[VECTOR];

    // Adds up to AHEAD more, whose loads overlap, and tells whether there were so many.
    template <int AHEAD> DEVICE bool add() {
        Entry entries[AHEAD];
        Run<From, VECTOR> given[AHEAD];
        int count = 0;
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn) entries[turn] = columns.p.sorted[min(at + turn, end - 1)];
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn) {
            const bool is_own = at + turn < end && entries[turn].position() == head.position();
            // The head is read again in place of another's: a branch round each load would wait for it.
            given[turn] = columns.given((is_own ? entries[turn] : head).update());
            count += is_own;
        }
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn)
#pragma unroll
            for (int i = 0; i < VECTOR; ++i)
                if (turn < count) totals[i] = plus(totals[i], given[turn][i]);
        at += AHEAD;
        return count == AHEAD;
    }
};

// The first of a position's updates lands them all.
DEVICE void land_sorted(const Params& p, const Columns& columns, u32 at, u32 end) {
    Summing sum = {columns, p.sorted[at], at, end, {}};
    const i64 position = sum.head.position();
    const bool is_first = p.sorted[max(at, 1u) - 1].position() != position || at == 0;
    const bool is_last = p.sorted[min(at + 1, end - 1)].position() != position || at + 1 == end;
    if (!is_first) return;
    // One addition has the same bits without a wider total.
    if (VECTOR > 1 && is_last) return land(columns, position, sum.head.update());
    const auto earlier = columns.earlier(position);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) sum.totals[i] = cast<Total>(earlier[i]);
    // Most positions have few updates.
    if (sum.add<FEW_AHEAD>())
        while (sum.add<MANY_AHEAD>()) {}
    columns.write(position, [&](int i) { return sum.totals[i]; });
}

// A warp owns 32 vectors of columns at every position that leaves one remainder by the count of owners. It
// looks through all the indices for those.
DEVICE void land_in_order(const Params& p, i64 warp) {
    constexpr int AHEAD = 4;
    const int lane = threadIdx.x % 32;
    const Columns columns(p, warp / p.owners * 32 + lane);
    for (i64 first = 0; first < p.updates; first += 32 * AHEAD) {
        i64 positions[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) positions[i] = p.position(first + 32 * i + lane);
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            const bool is_own = positions[i] >= 0 && ((positions[i] ^ warp) & (p.owners - 1)) == 0;
            for (u32 own = __ballot_sync(~0u, is_own); own; own &= own - 1)
                land(columns, __shfl_sync(~0u, positions[i], __ffs(own) - 1), first + 32 * i + __ffs(own) - 1);
        }
    }
}

DEVICE void mark(const Params& p, i64 update) {
    const i64 position = p.position(update);
    if (position < 0) return;
    if (PASS == UNMARK) p.marks[position] = 0;
    else atomicMax(p.marks + position, u32(update + 1));
}

DEVICE void land_row(const Params& p, const Columns& columns, i64 row, i64 rows) {
    if constexpr (PASS == SORTED) {
        land_sorted(p, columns, row, rows);
    } else if (PASS == COPY) {
        land(columns, row, row);
    } else if (PASS == LAST_BY_POSITION) {
        if (p.marks[row] > 0) land(columns, row, p.marks[row] - 1);
    } else if (const i64 position = p.position(row); position >= 0) {
        // Every update of a position copies it, and so writes the same value.
        if (PASS == COPY_NAMED) land(columns, position, position);
        else if (p.marks[position] == row + 1) land(columns, position, row);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) scatter(const __grid_constant__ Params p) {
    const i64 thread = i64(blockIdx.x) * THREADS + threadIdx.x, threads = i64(gridDim.x) * THREADS, vectors = p.vectors.value;
    if (PASS == UNMARK || PASS == MARK) {
        for (i64 update = thread; update < p.updates; update += threads) mark(p, update);
    } else if (PASS == IN_ORDER) {
        for (i64 warp = thread / 32; warp < divide_up(vectors, 32) * p.owners; warp += threads / 32) land_in_order(p, warp);
    } else {
        const i64 rows = PASS == SORTED ? *p.kept : PASS == COPY || PASS == LAST_BY_POSITION ? p.axis.held : p.updates;
        for (i64 index = thread; index < vectors * rows; index += threads) {
            i64 row = index;
            const Columns columns(p, p.vectors.split(row));
            land_row(p, columns, row, rows);
        }
    }
}
