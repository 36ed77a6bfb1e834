// Attention of halves on Hopper. A persistent block has one producer thread, which streams blocks of
// KEYS keys and values through two rings, and CONSUMERS warpgroups, which each take 64 queries.
//
// The tensor cores are kept busy in two ways. A warpgroup issues the scores of one block together
// with the weighted values of the block before, and does its softmax while the latter run. And the
// warpgroups take turns to issue, so that one's softmax falls in another's products.
//
// Values that are too wide for a warpgroup's registers come in SLICES. That many warpgroups then share
// their queries: each finds the scores for itself, and weighs one slice.
//
// Set by the host: what closing.cuh and dealing.cuh need; DEPTH and a slice's VALUE_DEPTH (rounded up to 16 and 8),
// SLICES, KEYS, CONSUMERS, KEY_STAGES, VALUE_STAGES, CARRIES, THREADS, SHARED_BYTES; and COPIES_MASK,
// whether an additive mask of T comes through the copy engine too. Each consumer then has a producer warp for it.
#include "attention_ends.cuh"
#include "closing.cuh"
#include "dealing.cuh"
#include "mask_copy.cuh"
#include "wgmma.cuh"

struct Params : Heads {
    Dealing dealing;
};
CHECK_PARAMS(Params);

constexpr int QUERIES = CONSUMERS / SLICES * MMA_ROWS;
constexpr int DEPTH_BOXES = (DEPTH + BOX_WIDTH - 1) / BOX_WIDTH, VALUE_BOXES = (SLICES * VALUE_DEPTH + BOX_WIDTH - 1) / BOX_WIDTH;
constexpr u32 QUERY_BOX_BYTES = QUERIES * LINE_BYTES, KEY_BOX_BYTES = KEYS * LINE_BYTES;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : COPIES_MASK ? 240 : 232;
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : COPIES_MASK ? 24 : 40;
static_assert(SLICES == 1 || VALUE_DEPTH % BOX_WIDTH == 0);

// Shared memory holds the rings' stages, each consumer's copy of the mask, and then the barriers of both.
constexpr u32 WARPS = CONSUMERS * 4, MASK_BYTES = COPIES_MASK * CONSUMERS * MaskCopy::Stage::DATA_BYTES;

struct Rings {
    using Queries = Ring<1, DEPTH_BOXES * QUERY_BOX_BYTES, 1>;
    using Keys = Ring<KEY_STAGES, DEPTH_BOXES * KEY_BOX_BYTES, CLUSTER>;
    using Values = Ring<VALUE_STAGES, VALUE_BOXES * KEY_BOX_BYTES, CLUSTER>;
    static constexpr u32 DATA_BYTES = Queries::DATA_BYTES + Keys::DATA_BYTES + Values::DATA_BYTES;
    Queries q;
    Keys k;
    Values v;

    DEVICE Rings(u32 memory)
        : q(memory, memory + DATA_BYTES + MASK_BYTES),
          k(q.stages + q.DATA_BYTES, q.barriers + q.BARRIER_BYTES),
          v(k.stages + k.DATA_BYTES, k.barriers + k.BARRIER_BYTES) {}
};
static_assert(SWIZZLE_ALIGNMENT + Rings::DATA_BYTES + MASK_BYTES + 16 * (1 + KEY_STAGES + VALUE_STAGES + CONSUMERS) <= SHARED_BYTES);

DEVICE MaskCopy mask_copy(const Rings& rings, int consumer) {
    using Stage = MaskCopy::Stage;
    return {Stage(rings.v.stages + rings.v.DATA_BYTES + consumer * Stage::DATA_BYTES,
                  rings.v.barriers + rings.v.BARRIER_BYTES + consumer * Stage::BARRIER_BYTES)};
}

struct Tile {
    u32 item;
    int first_query, segment, first_block, end_block;

    DEVICE Tile(const Params& p, u32 head, u32 query_tile) : item(head) {
        const int first_of_cluster = query_tile * CLUSTER * QUERIES;
        segment = SPLITS ? p.segments.split(item) : 0;
        first_query = first_of_cluster + rank_in_cluster() * QUERIES;
        const Keys open = open_keys(p, Coordinates<3>(item, p.batch), first_of_cluster, first_of_cluster + CLUSTER * QUERIES, segment);
        first_block = WINDOWED || SPLITS || HAS_MASK ? int(open.first) / KEYS : 0;
        end_block = divide_up(int(open.end), KEYS);
    }
};

template <class Visit> DEVICE void for_each_tile(const Params& p, Visit visit) {
    p.dealing.for_each([&](u32 head, u32 query_tile) { visit(Tile(p, head, query_tile)); });
}

// Each block of the cluster loads its share of the keys' lines for all of them.
template <int BOXES, class Stages> DEVICE void load_block(Stages& ring, const TensorMap& map, int block, Item item) {
    const int first_line = rank_in_cluster() * (KEYS / CLUSTER);
    ring.reserve();
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
        const u32 to = ring.data() + box * KEY_BOX_BYTES + first_line * LINE_BYTES;
        load_box<CLUSTER>(to, map, box * BOX_WIDTH, block * KEYS + first_line, item, ring.full());
    }
    ring.advance();
}

DEVICE void produce(const Params& p, const TensorMap& q, const TensorMap& k, const TensorMap& v, Rings rings) {
    for_each_tile(p, [&](Tile tile) {
        if (tile.end_block <= tile.first_block) return;
        const Item item(Coordinates<3>(tile.item, p.batch));
        Item key_item = item;
        key_item.inner = 0;
        load_block<DEPTH_BOXES>(rings.k, k, tile.first_block, key_item);
        rings.q.reserve();
#pragma unroll
        for (int box = 0; box < DEPTH_BOXES; ++box)
            load_box(rings.q.data() + box * QUERY_BOX_BYTES, q, box * BOX_WIDTH, tile.first_query, item, rings.q.full());
        rings.q.advance();
        for (int block = tile.first_block; block < tile.end_block; ++block) {
            if (block + 1 < tile.end_block) load_block<DEPTH_BOXES>(rings.k, k, block + 1, key_item);
            load_block<VALUE_BOXES>(rings.v, v, block, key_item);
        }
    });
}

// The consumers' turns at the tensor cores, through named barriers 1 onwards.
struct Turns {
    int consumer;

    DEVICE int first_row() const { return consumer / SLICES * MMA_ROWS; }
    DEVICE int slice() const { return SLICES == 1 ? 0 : consumer % SLICES; }

    DEVICE void wait() const {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(2 * WARPGROUP) : "memory");
    }

    DEVICE void pass() const {
        const int next = consumer + 1 == CONSUMERS ? 0 : consumer + 1;
        asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * WARPGROUP) : "memory");
    }
};

DEVICE void produce_mask(const Params& p, const TensorMap& mask, const Rings& rings, int consumer) {
    MaskCopy copy = mask_copy(rings, consumer);
    for_each_tile(p, [&](Tile tile) {
        copy.load(p, mask, Coordinates<3>(tile.item, p.batch), tile.first_query + Turns{consumer}.first_row(), tile.first_block, tile.end_block);
    });
}

DEVICE void issue_scores(const Rings& rings, Turns turns, float (&scores)[SCORES]) {
    const SharedOperand<false, QUERY_BOX_BYTES> q(rings.q.data() + turns.first_row() * LINE_BYTES);
    const SharedOperand<false, KEY_BOX_BYTES> k(rings.k.data());
    rings.k.wait_until_full();
    turns.wait();
    begin_products();
#pragma unroll
    for (int i = 0; i < DEPTH / MMA_TERMS; ++i) Wgmma<KEYS>::from_shared<false, false>(scores, q.at(i), k.at(i), i > 0);
    commit_products();
}

DEVICE void issue_values(const Rings& rings, Turns turns, u32 (&weights)[KEYS / MMA_TERMS][4], float (&sums)[SUMS]) {
    const SharedOperand<true, KEY_BOX_BYTES> v(rings.v.data() + turns.slice() * (VALUE_BOXES / SLICES) * KEY_BOX_BYTES);
    rings.v.wait_until_full();
    begin_products();
#pragma unroll
    for (int i = 0; i < KEYS / MMA_TERMS; ++i) Wgmma<VALUE_DEPTH>::from_registers<true>(sums, weights[i], v.at(i), true);
    commit_products();
}

template <class Stages> DEVICE void finish_stage(Stages& ring) {
    ring.release();
    ring.advance();
}

DEVICE void attend(Rings& rings, MaskCopy& copy, Turns turns, const Tile& tile, Closing closing, Softmax& softmax, float (&sums)[SUMS]) {
    float scores[SCORES];
    u32 weights[KEYS / MMA_TERMS][4];
    const auto weigh = [&](int block) {
        pin(scores);
        finish_stage(rings.k);
        const Peaks peaks = COPIES_MASK ? copy.apply(closing, block, scores) : closing.apply(block, scores);
        const Pending pending = closing.pending();
        closing.prepare(block + 1);
        softmax.weigh(scores, peaks, pending);
    };
    const auto prepare_values = [&] {
        round_weights(scores, weights);
        softmax.rescale(sums);
        pin(weights);
        pin(sums);
    };

    closing.prepare(tile.first_block);
    rings.q.wait_until_full();
    issue_scores(rings, turns, scores);
    turns.pass();
    if (COPIES_MASK) copy.read();
    wait_for_products<0>();
    weigh(tile.first_block);
    prepare_values();
    for (int block = tile.first_block + 1; block < tile.end_block; ++block) {
        issue_scores(rings, turns, scores);
        issue_values(rings, turns, weights, sums);
        turns.pass();
        if (COPIES_MASK) copy.read();
        wait_for_products<1>();
        weigh(block);
        pin(scores);
        wait_for_products<0>();
        pin(sums);
        finish_stage(rings.v);
        prepare_values();
    }
    finish_stage(rings.q);
    issue_values(rings, turns, weights, sums);
    wait_for_products<0>();
    pin(sums);
    finish_stage(rings.v);
}

DEVICE void consume(const Params& p, Rings rings, int consumer) {
    const Turns turns{consumer};
    MaskCopy copy = mask_copy(rings, consumer);
    if (consumer == CONSUMERS - 1) turns.pass();
    for_each_tile(p, [&](Tile tile) {
        const int first_row = tile.first_query + turns.first_row(), slice = turns.slice();
        const auto item = [&] { return Coordinates<3>(tile.item, p.batch); };
        Softmax softmax{float(p.rate)};
        float sums[SUMS] = {};
        if (CARRIES && p.resumes_in(tile.segment)) resume_rows(p, item(), first_row, slice, softmax, sums);
        if (tile.first_block < tile.end_block)
            attend(rings, copy, turns, tile, Closing(p, item(), first_row, tile.first_block, tile.end_block), softmax, sums);
        if (SPLITS || (CARRIES && !p.finishes)) suspend_rows(p, item(), first_row, slice, tile.segment, softmax, sums);
        else finish_rows(p, item(), first_row, slice, softmax, sums);
    });
    // Takes the turn that the last consumer passed on.
    if (consumer == 0) turns.wait();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
hopper_attention(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
                 const __grid_constant__ TensorMap mask, const __grid_constant__ Params p) {
    const Rings rings(aligned_shared_memory());
    if (threadIdx.x == 0) {
        rings.q.init(WARPS);
        rings.k.init(WARPS);
        rings.v.init(WARPS);
        for (int consumer = 0; COPIES_MASK && consumer < CONSUMERS; ++consumer) mask_copy(rings, consumer).ring.init(4);
    }
    publish_barriers();

    const int warpgroup = warpgroup_index();
    if (warpgroup == 0) {
        give_registers<PRODUCER_REGISTERS>();
        if (threadIdx.x == 0) produce(p, q, k, v, rings);
        const int served = warp_index() - 1;
        if (COPIES_MASK && served >= 0 && served < CONSUMERS) produce_mask(p, mask, rings, served);
    } else {
        take_registers<CONSUMER_REGISTERS>();
        consume(p, rings, warpgroup - 1);
    }
    // A block must outlive the arrivals that its neighbours send it.
    if (CLUSTER > 1) sync_cluster();
}
