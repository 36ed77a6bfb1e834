// Attention of halves on mma.sync. Each warp takes 16 queries. A block's values arrive while its scores are
// found, and the next block's keys while its values are weighed.
//
// Set by the host: what closing.cuh needs; DEPTH and VALUE_DEPTH, rounded up to 16; KEYS, THREADS, SHARED_BYTES.
#include "attention_ends.cuh"
#include "closing.cuh"
#include "mma.cuh"

struct Params : Heads {
    Divisor query_tiles;
    i64 tiles;
};
CHECK_PARAMS(Params);

constexpr int QUERIES = THREADS / 2;
using QueryPanel = Panel<QUERIES, DEPTH, false>;
using KeyPanel = Panel<KEYS, DEPTH, false>;
using ValuePanel = Panel<KEYS, VALUE_DEPTH, true>;
static_assert(QueryPanel::BYTES + KeyPanel::BYTES + ValuePanel::BYTES <= SHARED_BYTES);

DEVICE void attend(const Params& p, const Coordinates<3>& at, int first_query, Keys open, Softmax& softmax, float (&sums)[SUMS]) {
    const QueryPanel q{shared_memory()};
    const KeyPanel k{q.first + q.BYTES};
    const ValuePanel v{k.first + k.BYTES};
    Closing closing(p, at, first_query + threadIdx.x / WARPGROUP * MMA_ROWS);
    const int end = open.end;
    __syncthreads();
    q.fill(p.q.at(at, first_query, 0), p.q.row_stride, p.queries - first_query, p.depth);
    k.fill(p.k.at(at, open.first, 0), p.k.row_stride, end - open.first, p.depth);
    commit_copies();
    for (int key = open.first; key < end; key += KEYS) {
        closing.prepare(key / KEYS);
        wait_for_copies<0>();
        v.fill(p.v.at(at, key, 0), p.v.row_stride, end - key, p.value_depth);
        commit_copies();
        float scores[SCORES] = {};
        u32 rows[4], columns[4], weights[KEYS / MMA_TERMS][4];
#pragma unroll
        for (int term = 0; term < DEPTH; term += MMA_TERMS) {
            q.load(rows, threadIdx.x / 32 * 16, term);
#pragma unroll
            for (int i = 0; i < KEYS / 16; ++i) k.load(columns, 16 * i, term), multiply_fragments(scores + 8 * i, rows, columns);
        }
        wait_for_copies<0>();
        if (key + KEYS < end) k.fill(p.k.at(at, key + KEYS, 0), p.k.row_stride, end - key - KEYS, p.depth);
        commit_copies();
        softmax.weigh(scores, closing.apply(key / KEYS, scores));
        round_weights(scores, weights);
        softmax.rescale(sums);
#pragma unroll
        for (int step = 0; step < KEYS / MMA_TERMS; ++step)
#pragma unroll
            for (int i = 0; i < VALUE_DEPTH / 16; ++i)
                v.load(columns, 16 * i, step * MMA_TERMS), multiply_fragments(sums + 8 * i, weights[step], columns);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) ampere_attention(const __grid_constant__ Params p) {
    for (i64 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        i64 item = tile;
        // The last queries come first, as under a causal mask they take longest.
        const int first_query = (p.query_tiles.value - 1 - p.query_tiles.split(item)) * QUERIES, segment = p.segments.split(item);
        const int first_row = first_query + threadIdx.x / WARPGROUP * MMA_ROWS;
        const Coordinates<3> at(item, p.batch);
        const Keys open = open_keys(p, at, first_query, first_query + QUERIES, segment);
        Softmax softmax{float(p.rate)};
        float sums[SUMS] = {};
        if (p.resumes_in(segment)) resume_rows(p, at, first_row, 0, softmax, sums);
        if (open.first < open.end) attend(p, at, first_query, open, softmax, sums);
        if (p.leaves_states()) suspend_rows(p, at, first_row, 0, segment, softmax, sums);
        else finish_rows(p, at, first_row, 0, softmax, sums);
    }
}
