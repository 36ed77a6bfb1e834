// Matmul of halves on Hopper. A persistent block has one producer thread, which streams boxes of a
// and b through a ring, and CONSUMERS warpgroups, which each multiply 64 rows. The blocks of a cluster
// take neighbouring rows, and each loads its share of b for all of them.
//
// Set by the host: T, LONG_SUM (false), CONSUMERS, TILE_N, STAGES, CLUSTER, BAND, THREADS, SHARED_BYTES;
// A_ACROSS and B_ACROSS, whether K is the dim without unit stride; CHUNK_STEPS, the steps summed apart
// before they join the totals, or 0 for one level; CARRIES; STORES_BOXES.
#include "gemm_epilogue.cuh"

struct Params : Product {
    // Rows are counted in tiles of a whole cluster.
    u64 row_tiles, column_tiles, tiles;
};
CHECK_PARAMS(Params);

constexpr u32 STORE_BUFFER_BYTES = CONSUMERS * 4 * STORE_BYTES_PER_WARP;
static_assert(SWIZZLE_ALIGNMENT + Stages::DATA_BYTES + STORE_BUFFER_BYTES + Stages::BARRIER_BYTES <= SHARED_BYTES);

// Tiles go down a band of BAND rows of tiles before they move right, so that the blocks running at
// one time share their operands in L2.
struct Tile {
    u32 item;
    int row, column;

    DEVICE Tile(const Params& p, u32 index) {
        const u32 row_tiles = p.row_tiles, column_tiles = p.column_tiles;
        item = index / (row_tiles * column_tiles);
        index %= row_tiles * column_tiles;
        const u32 band = index / (BAND * column_tiles), inside = index % (BAND * column_tiles);
        const u32 height = min(u32(BAND), row_tiles - band * BAND);
        row = ((band * BAND + inside % height) * CLUSTER + rank_in_cluster()) * TILE_M;
        column = (band % 2 ? column_tiles - 1 - inside / height : inside / height) * TILE_N;
    }
};

template <class Visit> DEVICE void for_each_tile(const Params& p, Visit visit) {
    for (u32 index = blockIdx.x / CLUSTER; index < u32(p.tiles); index += gridDim.x / CLUSTER) visit(Tile(p, index));
}

template <bool ACROSS, int SHARERS>
DEVICE void load_lines(u32 to, const TensorMap& map, int line, int k, Item item, Barrier full) {
    load_box<SHARERS>(to, map, ACROSS ? line : k, ACROSS ? k : line, item, full);
}

DEVICE void produce(const Params& p, const TensorMap& a, const TensorMap& b, Stages ring) {
    for_each_tile(p, [&](Tile tile) {
        const Item item(Coordinates<3>(tile.item, p.batch));
        for (int k = 0; k < int(p.k); k += STEP, ring.advance()) {
            ring.reserve();
#pragma unroll
            for (int box = 0; box < CONSUMERS; ++box)
                load_lines<A_ACROSS, 1>(ring.data() + box * BOX_BYTES, a, tile.row + box * BOX_WIDTH, k, item, ring.full());
#pragma unroll
            for (int box = 0; box < COLUMN_BOXES; ++box) {
                if (box % CLUSTER != rank_in_cluster()) continue;
                const u32 to = ring.data() + (CONSUMERS + box) * BOX_BYTES;
                load_lines<B_ACROSS, CLUSTER>(to, b, tile.column + box * BOX_WIDTH, k, item, ring.full());
            }
        }
    });
}

DEVICE void consume(const Params& p, const TensorMap& out, Stages ring, int consumer, u32 store_buffers) {
    BoxWriter writer{store_buffers + (threadIdx.x - WARPGROUP) / 32 * STORE_BYTES_PER_WARP};
    const int steps = divide_up(int(p.k), STEP);
    for_each_tile(p, [&](Tile tile) {
        const Coordinates<3> at(tile.item, p.batch);
        const int first_row = tile.row + consumer * MMA_ROWS;
        const Bias bias(p, tile.column);
        float totals[SUMS] = {};
        const auto for_each_total = [&](auto visit) { for_each_inside(p, first_row, tile.column, totals, visit); };
        if (CARRIES && p.ends.resumes) for_each_total([&](float& total, int row, int column) { total = *p.carry.at(at, row, column); });

        if (CHUNK_STEPS == 0) multiply(ring, consumer, steps, totals);
        for (int done = 0; CHUNK_STEPS > 0 && done < steps; done += CHUNK_STEPS) {
            float sums[SUMS] = {};
            multiply(ring, consumer, min(CHUNK_STEPS, steps - done), sums);
#pragma unroll
            for (int i = 0; i < SUMS; ++i) totals[i] += sums[i];
        }

        if (CARRIES && !p.ends.finishes)
            return for_each_total([&](float total, int row, int column) { *p.carry.at(at, row, column) = total; });
        if (p.ends.bias) bias.add_to(totals);
        if (STORES_BOXES) writer.write(out, at, first_row, tile.column, totals);
        else for_each_total([&](float total, int row, int column) { *p.out.at(at, row, column) = cast<T>(total); });
    });
    if (STORES_BOXES) wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
hopper_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap out,
            const __grid_constant__ Params p) {
    const u32 stages = aligned_shared_memory(), store_buffers = stages + Stages::DATA_BYTES;
    const Stages ring(stages, store_buffers + STORE_BUFFER_BYTES);
    take_roles(ring, [&](int) { produce(p, a, b, ring); }, [&](int consumer) { consume(p, out, ring, consumer, store_buffers); });
}
