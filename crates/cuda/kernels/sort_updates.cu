// One round of a radix sort of a scatter's updates by their positions, from the lowest digit. Updates with one digit
// keep their order. The first round reads the indices, and drops those that the launch does not hold.
//
// Each block takes a segment of whole tiles. The passes are those that the host's `Pass` describes.
//
// Set by the host: what sorted_updates.cuh needs; Given, the indices' type; PASS; FIRST, whether this is the first
// round; DIGIT_BITS, THREADS, and ITEMS, a thread's share of a tile.
#include "indexed.cuh"
#include "sorted_updates.cuh"

enum Pass { COUNT, SCAN, PLACE };

constexpr int DIGITS = 1 << DIGIT_BITS, WARPS = THREADS / 32, TILE = THREADS * ITEMS;
static_assert(THREADS == DIGITS, "each thread keeps the books of one digit");

struct Params {
    const Given* indices;
    const Entry* from;
    Entry* to;
    // How many entries there are in all, of each digit, and of each digit in each segment.
    u32 *kept, *totals, *counts;
    Indexed axis;
    i64 index_stride, updates, segments, shift;

    DEVICE int digit(Entry entry) const { return entry.position() >> shift & (DIGITS - 1); }

    DEVICE Entry entry(u32 at) const {
        if (!FIRST) return from[at];
        const i64 position = axis.position(indices[at * index_stride]);
        return position < 0 ? Entry::none() : Entry::of(position, at);
    }

    // Gives `visit` this thread's entries of each tile. They are in order by warp, then by item, then by lane.
    template <class Visit> DEVICE void for_each_tile(Visit visit) const {
        const u32 count = FIRST ? updates : *kept, tiles = divide_up(count, TILE);
        for (u32 tile = tiles * blockIdx.x / gridDim.x; tile < tiles * (blockIdx.x + 1) / gridDim.x; ++tile) {
            const u32 first = tile * TILE + threadIdx.x / 32 * 32 * ITEMS + threadIdx.x % 32;
            Entry entries[ITEMS];
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) {
                // The last is read in place of those past it: a branch round each load would wait for it.
                const Entry read = entry(min(first + 32 * i, count - 1));
                entries[i] = first + 32 * i < count ? read : Entry::none();
            }
            visit(entries);
        }
    }
};
CHECK_PARAMS(Params);

struct Prefix {
    // The sums over the earlier threads, and over all.
    u32 before, total;
};

DEVICE Prefix warp_prefix(u32 value) {
    u32 sum = value;
    for (int distance = 1; distance < 32; distance *= 2) {
        const u32 earlier = __shfl_up_sync(~0u, sum, distance);
        if (threadIdx.x % 32 >= distance) sum += earlier;
    }
    return {sum - value, __shfl_sync(~0u, sum, 31)};
}

DEVICE Prefix block_prefix(u32 value) {
    __shared__ u32 sums[WARPS];
    const Prefix own = warp_prefix(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = own.total;
    __syncthreads();
    Prefix all = {own.before, 0};
    for (int warp = 0; warp < WARPS; ++warp) {
        if (warp < threadIdx.x / 32) all.before += sums[warp];
        all.total += sums[warp];
    }
    return all;
}

DEVICE void count_digits(const Params& p) {
    __shared__ u32 counts[DIGITS];
    counts[threadIdx.x] = 0;
    __syncthreads();
    p.for_each_tile([&](const Entry (&entries)[ITEMS]) {
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (entries[i].exists()) atomicAdd(counts + p.digit(entries[i]), 1);
    });
    __syncthreads();
    p.counts[threadIdx.x * p.segments + blockIdx.x] = counts[threadIdx.x];
}

DEVICE void scan_counts(const Params& p) {
    for (int digit = blockIdx.x; digit < DIGITS; digit += gridDim.x) {
        u32 *counts = p.counts + digit * p.segments, total = 0;
        for (int first = 0; first < p.segments; first += THREADS) {
            const int segment = first + threadIdx.x;
            const Prefix prefix = block_prefix(segment < p.segments ? counts[segment] : 0);
            if (segment < p.segments) counts[segment] = total + prefix.before;
            total += prefix.total;
        }
        if (threadIdx.x == 0) p.totals[digit] = total;
    }
}

// How many of the warp's earlier entries have this one's digit. For each digit, `seen` counts those of the earlier
// items, and `lanes` is zero between calls.
DEVICE u32 rank_in_warp(bool exists, int digit, u32 (&seen)[DIGITS], u32 (&lanes)[DIGITS]) {
    const u32 lane = 1u << threadIdx.x % 32;
    if (exists) atomicOr(lanes + digit, lane);
    __syncwarp();
    const u32 alike = lanes[digit], earlier = seen[digit], before = __popc(alike & (lane - 1));
    __syncwarp();
    if (exists && before == 0) seen[digit] = earlier + __popc(alike), lanes[digit] = 0;
    __syncwarp();
    return earlier + before;
}

// A tile is sorted in shared memory first, so that neighbouring threads write neighbouring entries.
DEVICE void place_entries(const Params& p) {
    __shared__ Entry sorted[TILE];
    __shared__ u32 by_warp[WARPS][DIGITS], lanes[WARPS][DIGITS], moves[DIGITS];
    const int own = threadIdx.x, warp = threadIdx.x / 32;
    const Prefix of_digits = block_prefix(p.totals[own]);
    if (FIRST && blockIdx.x == 0 && own == 0) *p.kept = of_digits.total;
    u32 next = of_digits.before + p.counts[own * p.segments + blockIdx.x];
    p.for_each_tile([&](const Entry (&entries)[ITEMS]) {
        for (int each = 0; each < WARPS; ++each) by_warp[each][own] = lanes[each][own] = 0;
        __syncthreads();
        u32 ranks[ITEMS], count = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) ranks[i] = rank_in_warp(entries[i].exists(), p.digit(entries[i]), by_warp[warp], lanes[warp]);
        __syncthreads();

        // Each count becomes the place in the tile where that warp's entries of that digit start.
        for (int each = 0; each < WARPS; ++each) count += by_warp[each][own];
        const Prefix in_tile = block_prefix(count);
        for (u32 each = 0, start = in_tile.before; each < WARPS; ++each) {
            const u32 of_warp = by_warp[each][own];
            by_warp[each][own] = start;
            start += of_warp;
        }
        moves[own] = next - in_tile.before;
        next += count;
        __syncthreads();

#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (entries[i].exists()) sorted[by_warp[warp][p.digit(entries[i])] + ranks[i]] = entries[i];
        __syncthreads();
        for (u32 at = threadIdx.x; at < in_tile.total; at += THREADS) p.to[at + moves[p.digit(sorted[at])]] = sorted[at];
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) sort_updates(const __grid_constant__ Params p) {
    if (PASS == COUNT) count_digits(p);
    if (PASS == SCAN) scan_counts(p);
    if (PASS == PLACE) place_entries(p);
}
