// Attention of halves on mma.sync. Each warp takes 16 queries from each of BANDS bands of 64, which share what
// it loads. A block's values arrive while its scores are found, and the next block's keys while its values are weighed.
//
// Set by the host: what closing.cuh needs; DEPTH and VALUE_DEPTH, rounded up to 16; BANDS, KEYS, THREADS, SHARED_BYTES.
#include "attention_ends.cuh"
#include "closing.cuh"
#include "mma.cuh"

struct Params : Heads {
    Divisor query_tiles;
    i64 tiles;
};
CHECK_PARAMS(Params);

constexpr int QUERIES = BANDS * MMA_ROWS;
using QueryPanel = Panel<QUERIES, DEPTH, false>;
using KeyPanel = Panel<KEYS, DEPTH, false>;
using ValuePanel = Panel<KEYS, VALUE_DEPTH, true>;
static_assert(QueryPanel::BYTES + KeyPanel::BYTES + ValuePanel::BYTES <= SHARED_BYTES);
static_assert(THREADS == WARPGROUP && BANDS <= 2);

struct Band {
    Softmax softmax;
    float sums[SUMS];
};

template <class Visit> DEVICE void for_each_band(Visit visit) {
#pragma unroll
    for (int band = 0; band < BANDS; ++band) visit(band);
}

DEVICE void attend(const Params& p, const Coordinates<3>& at, int first_query, Keys open, Band (&bands)[BANDS]) {
    const QueryPanel q{shared_memory()};
    const KeyPanel k{q.first + q.BYTES};
    const ValuePanel v{k.first + k.BYTES};
    const int end = open.end, first_block = int(open.first) / KEYS, end_block = divide_up(end, KEYS);
    Closing closings[] = {{p, at, first_query, first_block, end_block}, {p, at, first_query + MMA_ROWS, first_block, end_block}};
    __syncthreads();
    q.fill(p.q.at(at, first_query, 0), p.q.row_stride, p.queries - first_query, p.depth);
    k.fill(p.k.at(at, open.first, 0), p.k.row_stride, end - open.first, p.depth);
    commit_copies();
    for (int key = open.first; key < end; key += KEYS) {
        for_each_band([&](int band) { closings[band].prepare(key / KEYS); });
        wait_for_copies<0>();
        v.fill(p.v.at(at, key, 0), p.v.row_stride, end - key, p.value_depth);
        commit_copies();
        float scores[BANDS][SCORES] = {};
        u32 rows[BANDS][4], columns[4], weights[BANDS][KEYS / MMA_TERMS][4];
#pragma unroll
        for (int term = 0; term < DEPTH; term += MMA_TERMS) {
            for_each_band([&](int band) { q.load(rows[band], band * MMA_ROWS + threadIdx.x / 32 * 16, term); });
#pragma unroll
            for (int i = 0; i < KEYS / 16; ++i) {
                k.load(columns, 16 * i, term);
                for_each_band([&](int band) { multiply_fragments(scores[band] + 8 * i, rows[band], columns); });
            }
        }
        wait_for_copies<0>();
        if (key + KEYS < end) k.fill(p.k.at(at, key + KEYS, 0), p.k.row_stride, end - key - KEYS, p.depth);
        commit_copies();
        for_each_band([&](int band) {
            const Peaks peaks = closings[band].apply(key / KEYS, scores[band]);
            bands[band].softmax.weigh(scores[band], peaks, closings[band].pending());
            round_weights(scores[band], weights[band]);
            bands[band].softmax.rescale(bands[band].sums);
        });
#pragma unroll
        for (int step = 0; step < KEYS / MMA_TERMS; ++step)
#pragma unroll
            for (int i = 0; i < VALUE_DEPTH / 16; ++i) {
                v.load(columns, 16 * i, step * MMA_TERMS);
                for_each_band([&](int band) { multiply_fragments(bands[band].sums + 8 * i, weights[band][step], columns); });
            }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) ampere_attention(const __grid_constant__ Params p) {
    for (i64 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        i64 item = tile;
        // The last queries come first, as under a causal mask they take longest.
        const int first_query = (p.query_tiles.value - 1 - p.query_tiles.split(item)) * QUERIES, segment = p.segments.split(item);
        const Coordinates<3> at(item, p.batch);
        const Keys open = open_keys(p, at, first_query, first_query + QUERIES, segment);
        Band bands[BANDS] = {};
        for_each_band([&](int band) {
            auto& [softmax, sums] = bands[band];
            softmax.scale = p.rate;
            if (p.resumes_in(segment)) resume_rows(p, at, first_query + band * MMA_ROWS, 0, softmax, sums);
        });
        if (open.first < open.end) attend(p, at, first_query, open, bands);
        for_each_band([&](int band) {
            const auto& [softmax, sums] = bands[band];
            if (p.leaves_states()) suspend_rows(p, at, first_query + band * MMA_ROWS, 0, segment, softmax, sums);
            else finish_rows(p, at, first_query + band * MMA_ROWS, 0, softmax, sums);
        });
    }
}
