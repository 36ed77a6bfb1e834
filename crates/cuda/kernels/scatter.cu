// Writes or adds through indices, so that each element takes its updates in order. The passes are those
// that the host's `Pass` describes.
//
// Set by the host: To and From, the types of the totals and of the updates; Given, that of the indices;
// PASS; MARKED, whether the positions have marks; ADDS, RANK, VECTOR and THREADS.
#include "indexed.cuh"

enum Pass { COPY, UNMARK, MARK, ALONE, LISTED, IN_ORDER, COPY_REPEATED };
enum Track { TO, FROM };

struct Params {
    To* to;
    const From* from;
    const Given* indices;
    // For each position, its last update, or if they are added their count. After them, whether any has two,
    // and whether any has more than `few`.
    u32* marks;
    // If they are added, a list of each position's updates in no order: its first, and for each update the next.
    u32 *heads, *links;
    Indexed axis;
    // Along the positions, and along the updates.
    i64 to_stride, from_stride, index_stride;
    // The owners are a power of two.
    i64 updates, owners, few;
    Divisor vectors;
    Walk<RANK, 2> columns;

    DEVICE i64 position(i64 update) const { return update < updates ? axis.position(indices[update * index_stride]) : -1; }
    DEVICE bool is_repeated(i64 position) const { return !MARKED || marks[position] > 1; }
    DEVICE bool is_crowded(i64 position) const { return !MARKED || marks[position] > few; }
};
CHECK_PARAMS(Params);

using Place = decltype(Params::columns)::Place<i64>;

DEVICE void land(const Params& p, const Place& place, i64 position, i64 update) {
    To* to = p.to + place.at.dot(p.columns.strides[TO]) + position * p.to_stride;
    Run<From, VECTOR> given;
    Run<To, VECTOR> earlier;
    given.read(p.from + place.at.dot(p.columns.strides[FROM]) + update * p.from_stride, p.columns.step(FROM), place.count);
    if (ADDS) earlier.read(to, p.columns.step(TO), place.count);
    write_run<VECTOR>(to, p.columns.step(TO), place.count, [&](int i) {
        return ADDS ? cast<To>(cast<Sum<To>>(earlier[i]) + cast<Sum<To>>(given[i])) : cast<To>(given[i]);
    });
}

DEVICE void mark(const Params& p, i64 update) {
    const i64 position = p.position(update);
    if (PASS == UNMARK && update == 0) p.marks[p.axis.held] = p.marks[p.axis.held + 1] = 0;
    if (position < 0) return;
    if (PASS == UNMARK) {
        p.marks[position] = 0;
    } else if (!ADDS) {
        atomicMax(p.marks + position, u32(update));
    } else {
        const u32 earlier = atomicAdd(p.marks + position, 1);
        // The count says where the list ends, so its head needs no clearing.
        if (earlier < p.few) p.links[update] = atomicExch(p.heads + position, u32(update));
        if (earlier == 1) p.marks[p.axis.held] = 1;
        if (earlier == p.few) p.marks[p.axis.held + 1] = 1;
    }
}

// The update at the head of a short list lands them all, and walks the list to find each in its turn.
DEVICE void land_listed(const Params& p, const Place& place, i64 position, u32 head) {
    if (!p.is_repeated(position) || p.is_crowded(position) || p.heads[position] != head) return;
    const u32 count = p.marks[position];
    for (u32 turn = 0, least = 0; turn < count; ++turn) {
        u32 next = ~0u;
        for (u32 i = 0, update = head; i < count; ++i, update = p.links[update])
            if (update >= least) next = min(next, update);
        land(p, place, position, next);
        least = next + 1;
    }
}

// A warp owns 32 vectors of columns at every position that leaves one remainder by the count of owners. It
// looks through all the indices for those.
DEVICE void land_in_order(const Params& p, i64 warp) {
    constexpr int AHEAD = 4;
    const int lane = threadIdx.x % 32;
    const Place place = p.columns.place(warp / p.owners * 32 + lane, VECTOR);
    for (i64 first = 0; first < p.updates; first += 32 * AHEAD) {
        i64 positions[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) positions[i] = p.position(first + 32 * i + lane);
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            const bool is_own = positions[i] >= 0 && ((positions[i] ^ warp) & (p.owners - 1)) == 0 && p.is_crowded(positions[i]);
            for (u32 own = __ballot_sync(~0u, is_own); own; own &= own - 1)
                land(p, place, __shfl_sync(~0u, positions[i], __ffs(own) - 1), first + 32 * i + __ffs(own) - 1);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const __grid_constant__ Params p) {
    const i64 thread = i64(blockIdx.x) * THREADS + threadIdx.x, threads = i64(gridDim.x) * THREADS, vectors = p.vectors.value;
    if (MARKED && !p.marks[p.axis.held + (PASS == IN_ORDER)]) return;
    if (PASS == UNMARK || PASS == MARK) {
        for (i64 update = thread; update < p.updates; update += threads) mark(p, update);
    } else if (PASS == IN_ORDER) {
        for (i64 warp = thread / 32; warp < divide_up(vectors, 32) * p.owners; warp += threads / 32) land_in_order(p, warp);
    } else {
        for (i64 index = thread; index < vectors * (PASS == COPY ? p.axis.held : p.updates); index += threads) {
            i64 row = index;
            const Place place = p.columns.place(p.vectors.split(row), VECTOR);
            const i64 position = PASS == COPY ? row : p.position(row);
            if (position < 0) continue;
            if (PASS == COPY || (PASS == ALONE && p.marks[position] == (ADDS ? 1 : row))) land(p, place, position, row);
            if (PASS == LISTED) land_listed(p, place, position, row);
            // Every update of the position copies it, and so writes the same value.
            if (PASS == COPY_REPEATED && p.is_repeated(position)) land(p, place, position, position);
        }
    }
}
