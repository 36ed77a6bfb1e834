// Conv of halves on Hopper, as a product of output channels by positions. Each 64 columns of a tile are a
// run of neighbours along W, so at any tap their input is one box, whose padding the copy engine fills
// with zeros. A box that holds any other padding is put together from smaller ones. The blocks of a cluster
// take other runs, and each loads its share of the weights for all.
//
// Set by the host: what conv_epilogue.cuh and its headers need; OCTET, CARRIES, THREADS, SHARED_BYTES.
#include "conv_epilogue.cuh"

struct Params : Images {
    // The batch, D, H, and the runs in a line.
    Divisor runs[4];
    u64 run_count, channel_tiles, tiles;
};
CHECK_PARAMS(Params);

constexpr u32 STORE_BUFFER_BYTES = CONSUMERS * STORE_BYTES_PER_CONSUMER;
static_assert(SWIZZLE_ALIGNMENT + Stages::DATA_BYTES + STORE_BUFFER_BYTES + Stages::BARRIER_BYTES <= SHARED_BYTES);

// `visit` takes a tile's first output channel and its first run.
template <class Visit> DEVICE void for_each_tile(const Params& p, Visit visit) {
    for (u32 index = blockIdx.x / CLUSTER; index < u32(p.tiles); index += gridDim.x / CLUSTER)
        visit(int(index % u32(p.channel_tiles) * TILE_M), (index / u32(p.channel_tiles) * CLUSTER + rank_in_cluster()) * COLUMN_BOXES);
}

// The input in boxes of a run, of OCTET positions, and of one.
struct InputMaps { const TensorMap &runs, &octets, &lines; };

// This makes no call, since the producer has given up registers that one may use.
DEVICE int source_along(const Params& p, int dim, int position) { return source_of<int, false>(position, p.sampling[dim].length); }

// Loads the lines from `first` on along W. Only `count` of them reach the output.
DEVICE void load_run(const Params& p, u32 to, InputMaps x, int channel, int first, int count, Item item, Barrier full) {
    const auto is_plain = [&](int from, int end) {
        return !PADS_WITH_ELEMENTS || from >= count || (first + from >= 0 && first + min(end, count) <= int(p.sampling[2].length));
    };
    if (is_plain(0, BOX_WIDTH)) return load_box(to, x.runs, channel, first, item, full);
#pragma unroll 1
    for (int octet = 0; octet < BOX_WIDTH; octet += OCTET) {
        if (is_plain(octet, octet + OCTET)) {
            load_box(to + octet * LINE_BYTES, x.octets, channel, first + octet, item, full);
            continue;
        }
#pragma unroll 1
        for (int line = octet; line < octet + OCTET; ++line)
            load_box(to + line * LINE_BYTES, x.lines, channel, source_along(p, 2, first + line), item, full);
    }
}

DEVICE void produce(const Params& p, InputMaps x, const TensorMap& w, Stages ring) {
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
                    const Item item(run.at[0], source_along(p, 0, read(0, run.at[1])), source_along(p, 1, read(1, run.at[2])));
                    const int column = run.at[3] * BOX_WIDTH, count = int(p.positions[3].value) - column;
                    load_run(p, ring.data() + (CONSUMERS + box) * BOX_BYTES, x, channel, read(2, column), count, item, ring.full());
                }
            }
    });
}

// Visits a tile's runs that exist, with the first position of each and this thread's sums for it.
template <class Visit> DEVICE void for_each_run(const Params& p, u32 first_run, float (&sums)[SUMS], Visit visit) {
#pragma unroll
    for (int box = 0; box < COLUMN_BOXES; ++box) {
        if (first_run + box >= p.run_count) return;
        Coordinates<4, int> run(first_run + box, p.runs);
        run.at[3] *= BOX_WIDTH;
        visit(run, sums + box * BOX_WIDTH / 2);
    }
}

// Visits the sums that lie inside the output, each with its place in the carry.
template <class Visit> DEVICE void for_each_carried(const Params& p, int first_channel, u32 first_run, float (&sums)[SUMS], Visit visit) {
    for_each_run(p, first_run, sums, [&](const Coordinates<4, int>& run, float* own) {
        float* carry = p.carry.first + run.dot(p.carry.strides) + column_of_sum(0) * p.carry.strides[3];
#pragma unroll
        for (int i = 0; i < BOX_WIDTH / 2; ++i) {
            const int channel = first_channel + row_of_sum(i), column = i / 4 * 8 + i % 2;
            if (channel < int(p.out_channels) && run.at[3] + column_of_sum(i) < int(p.positions[3].value))
                visit(own[i], carry[channel * p.carry.channel_stride + column * p.carry.strides[3]]);
        }
    });
}

DEVICE void consume(const Params& p, const TensorMap& out, Stages ring, int consumer, u32 store_buffers) {
    RunWriter writer{store_buffers + consumer * STORE_BYTES_PER_CONSUMER, consumer};
    const int steps = divide_up(int(p.in_channels), STEP) * p.taps[0].value * p.taps[1].value * p.taps[2].value;
    for_each_tile(p, [&](int first_of_tile, u32 first_run) {
        const int first_channel = first_of_tile + consumer * MMA_ROWS;
        float sums[SUMS] = {}, biases[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int channel = first_channel + row_of_sum(2 * row);
            biases[row] = p.ends.bias && channel < p.out_channels ? number(p.ends.bias[channel * p.ends.bias_stride]) : 0;
        }
        const auto for_each = [&](auto visit) { for_each_carried(p, first_channel, first_run, sums, visit); };
        if (CARRIES && p.ends.resumes) for_each([](float& sum, float carried) { sum = carried; });
        multiply(ring, consumer, steps, sums);
        if (CARRIES && !p.ends.finishes) return for_each([](float sum, float& carried) { carried = sum; });
#pragma unroll
        for (int i = 0; i < SUMS; ++i) sums[i] += biases[i / 2 % 2];
        for_each_run(p, first_run, sums, [&](const Coordinates<4, int>& run, float* own) { writer.write(p, out, first_channel, run, own); });
    });
    if (STORES_BOXES) wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
hopper_conv(const __grid_constant__ TensorMap runs, const __grid_constant__ TensorMap octets, const __grid_constant__ TensorMap lines,
            const __grid_constant__ TensorMap w, const __grid_constant__ TensorMap out, const __grid_constant__ Params p) {
    const u32 stages = aligned_shared_memory(), store_buffers = stages + Stages::DATA_BYTES;
    const Stages ring(stages, store_buffers + STORE_BUFFER_BYTES);
    take_roles(ring, [&] { produce(p, {runs, octets, lines}, w, ring); }, [&](int consumer) { consume(p, out, ring, consumer, store_buffers); });
}
