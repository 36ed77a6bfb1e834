// Conv of halves on Hopper, as a product of output channels by positions. Each 64 columns of a tile are a
// run of neighbours along W, so at any tap their input is one box, whose padding the copy engine fills
// with zeros. The blocks of a cluster take other runs, and each loads its share of the weights for all.
//
// Set by the host: what images.cuh and ring_product.cuh need; CARRIES, THREADS, SHARED_BYTES.
#include "images.cuh"
#include "ring_product.cuh"

struct Params : Images {
    // The batch, D, H, and the runs in a line.
    Divisor runs[4];
    u64 run_count, channel_tiles, tiles;
};
CHECK_PARAMS(Params);
static_assert(SWIZZLE_ALIGNMENT + Stages::DATA_BYTES + Stages::BARRIER_BYTES <= SHARED_BYTES);

// `visit` takes a tile's first output channel and its first run.
template <class Visit> DEVICE void for_each_tile(const Params& p, Visit visit) {
    for (u32 index = blockIdx.x / CLUSTER; index < u32(p.tiles); index += gridDim.x / CLUSTER)
        visit(int(index % u32(p.channel_tiles) * TILE_M), (index / u32(p.channel_tiles) * CLUSTER + rank_in_cluster()) * COLUMN_BOXES);
}

DEVICE void produce(const Params& p, const TensorMap& x, const TensorMap& w, Stages ring) {
    const int taps = p.taps[0].value * p.taps[1].value * p.taps[2].value;
    for_each_tile(p, [&](int first_channel, u32 first_run) {
        for (int channel = 0; channel < int(p.in_channels); channel += STEP)
            for (int index = 0; index < taps; ++index, ring.advance()) {
                const Coordinates<3, int> tap(index, p.taps);
                ring.reserve();
                for (int box = rank_in_cluster(); box < CONSUMERS; box += CLUSTER) {
                    const Item item(tap.at[0], tap.at[1], tap.at[2]);
                    load_box<CLUSTER>(ring.data() + box * BOX_BYTES, w, channel, first_channel + box * BOX_WIDTH, item, ring.full());
                }
#pragma unroll
                for (int box = 0; box < COLUMN_BOXES; ++box) {
                    // A run past the last lies past the last item, and reads zeros.
                    const Coordinates<4, int> run(first_run + box, p.runs);
                    const auto read = [&](int dim, int at) {
                        return at * int(p.sampling[dim].step) + tap.at[dim] * int(p.sampling[dim].dilation) + int(p.sampling[dim].shift);
                    };
                    const Item item(run.at[0], read(0, run.at[1]), read(1, run.at[2]));
                    load_box(ring.data() + (CONSUMERS + box) * BOX_BYTES, x, channel, read(2, run.at[3] * BOX_WIDTH), item, ring.full());
                }
            }
    });
}

// Visits the sums that lie inside the output, with which of the thread's two channels each has, and its
// offsets in the output and the carry.
template <class Visit> DEVICE void for_each_inside(const Params& p, int first_channel, u32 first_run, float (&sums)[SUMS], Visit visit) {
#pragma unroll
    for (int box = 0; box < COLUMN_BOXES; ++box) {
        if (first_run + box >= p.run_count) return;
        Coordinates<4, int> at(first_run + box, p.runs);
        at.at[3] = at.at[3] * BOX_WIDTH + column_of_sum(0);
        const i64 out = at.dot(p.out.strides), carry = at.dot(p.carry.strides);
#pragma unroll
        for (int i = 0; i < BOX_WIDTH / 2; ++i) {
            const int channel = first_channel + row_of_sum(i), column = i / 4 * 8 + i % 2;
            if (channel < int(p.out_channels) && at.at[3] + column < int(p.positions[3].value))
                visit(sums[box * BOX_WIDTH / 2 + i], i / 2 % 2, out + channel * p.out.channel_stride + column * p.out.strides[3],
                      carry + channel * p.carry.channel_stride + column * p.carry.strides[3]);
        }
    }
}

DEVICE void consume(const Params& p, Stages ring, int consumer) {
    const int steps = divide_up(int(p.in_channels), STEP) * p.taps[0].value * p.taps[1].value * p.taps[2].value;
    for_each_tile(p, [&](int first_of_tile, u32 first_run) {
        const int first_channel = first_of_tile + consumer * MMA_ROWS;
        float sums[SUMS] = {}, biases[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int channel = first_channel + row_of_sum(2 * row);
            biases[row] = p.ends.bias && channel < p.out_channels ? number(p.ends.bias[channel * p.ends.bias_stride]) : 0;
        }
        const auto for_each = [&](auto visit) { for_each_inside(p, first_channel, first_run, sums, visit); };
        if (CARRIES && p.ends.resumes) for_each([&](float& sum, int, i64, i64 carry) { sum = p.carry.first[carry]; });
        multiply(ring, consumer, steps, sums);
        if (CARRIES && !p.ends.finishes) for_each([&](float sum, int, i64, i64 carry) { p.carry.first[carry] = sum; });
        else for_each([&](float sum, int row, i64 out, i64) { p.out.first[out] = cast<T>(sum + biases[row]); });
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
hopper_conv(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w, const __grid_constant__ Params p) {
    const u32 stages = aligned_shared_memory();
    const Stages ring(stages, stages + Stages::DATA_BYTES);
    take_roles(ring, [&] { produce(p, x, w, ring); }, [&](int consumer) { consume(p, ring, consumer); });
}
