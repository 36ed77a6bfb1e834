// Conv of halves on Hopper, as a product of output channels by positions. Each 64 columns of a tile are a
// run of neighbours along W, so at any tap their input is one box, whose padding the copy engine fills
// with zeros. A box that holds any other padding is put together from smaller ones. The blocks of a cluster
// take other runs, and each loads its share of the weights for all.
//
// Set by the host: what conv_epilogue.cuh and its headers need; CARRIES, THREADS, SHARED_BYTES.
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

// The input in boxes of so many lines.
struct InputMaps {
    const TensorMap &of_64, &of_32, &of_16, &of_4, &of_1;

    static DEVICE int most_lines(int count) { return count >= 64 ? 64 : count >= 32 ? 32 : count >= 16 ? 16 : count >= 4 ? 4 : 1; }
    DEVICE const TensorMap& of(int lines) const { return lines == 64 ? of_64 : lines == 32 ? of_32 : lines == 16 ? of_16 : lines == 4 ? of_4 : of_1; }
};

// This makes no call, since the producer has given up registers that one may use.
DEVICE int source_along(const Params& p, int dim, int position) { return source_of<int, false>(position, p.sampling[dim].length); }

// The lines of one run, from `first` on along W. Each copy takes the producer long, so there are as few as can be.
struct RunLines {
    // The lines up to `count` reach the output. Those from `from` to `end` come in boxes of `step`, of which the
    // last may overlap the one before. The others are padding, and come one by one.
    int first, count = BOX_WIDTH, from = 0, end = BOX_WIDTH, step = BOX_WIDTH;

    DEVICE RunLines(const Params& p, int first, int positions) : first(first) {
        const int needed = min(positions, BOX_WIDTH), length = p.sampling[2].length;
        if (!PADS_WITH_ELEMENTS || (first >= 0 && first + needed <= length)) return;
        count = needed, from = clamp_to(-first, 0, count), end = clamp_to(length - first, from, count);
        step = InputMaps::most_lines(end - from);
    }

    DEVICE u32 bytes() const { return (count - (end - from) + ((end - from + step - 1) & -step)) * LINE_BYTES; }

    DEVICE void load(const Params& p, u32 to, InputMaps x, int channel, Item item, Barrier full) const {
#pragma unroll 1
        for (int next = from; next < end; next += step) {
            const int line = min(next, end - step);
            load_box(to + line * LINE_BYTES, x.of(step), channel, first + line, item, full);
        }
#pragma unroll 1
        for (int index = 0; index < count - (end - from); ++index) {
            const int line = index < from ? index : index - from + end;
            load_box(to + line * LINE_BYTES, x.of_1, channel, source_along(p, 2, first + line), item, full);
        }
    }
};

// Each producer loads one run of every tile, since one thread could not keep up with the ends of lines. The
// first also loads the weights.
DEVICE void produce(const Params& p, InputMaps x, const TensorMap& w, Stages ring, int own) {
    for_each_tile(p, [&](int first_channel, u32 first_run) {
        // A run past the last lies past the last item, and reads zeros.
        const Coordinates<4, int> run(first_run + own, p.runs);
        const int at[3] = {run.at[1], run.at[2], run.at[3] * BOX_WIDTH}, positions = int(p.positions[3].value) - at[2];
        const auto read = [&](int dim, int tap) {
            return at[dim] * int(p.sampling[dim].step) + tap * int(p.sampling[dim].dilation) + int(p.sampling[dim].shift);
        };
        const auto load_line_of_taps = [&](int channel, int deep, int down) {
            const Item item(run.at[0], source_along(p, 0, read(0, deep)), source_along(p, 1, read(1, down)));
#pragma unroll 1
            for (int across = 0; across < int(p.taps[2].value); ++across, ring.advance()) {
                const RunLines lines(p, read(2, across), positions);
                ring.reserve(lines.bytes() + (own == 0 ? CONSUMERS * BOX_BYTES : 0));
                lines.load(p, ring.data() + (CONSUMERS + own) * BOX_BYTES, x, channel, item, ring.full());
                for (int box = rank_in_cluster(); own == 0 && box < CONSUMERS; box += CLUSTER)
                    load_box<CLUSTER>(ring.data() + box * BOX_BYTES, w, channel, first_channel + box * BOX_WIDTH, {deep, down, across}, ring.full());
            }
        };
        for (int channel = 0; channel < int(p.in_channels); channel += STEP)
            for (int deep = 0; deep < int(p.taps[0].value); ++deep)
#pragma unroll 1
                for (int down = 0; down < int(p.taps[1].value); ++down) load_line_of_taps(channel, deep, down);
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
hopper_conv(const __grid_constant__ TensorMap x_64, const __grid_constant__ TensorMap x_32, const __grid_constant__ TensorMap x_16,
            const __grid_constant__ TensorMap x_4, const __grid_constant__ TensorMap x_1,
            const __grid_constant__ TensorMap w, const __grid_constant__ TensorMap out, const __grid_constant__ Params p) {
    const u32 stages = aligned_shared_memory(), store_buffers = stages + Stages::DATA_BYTES;
    const Stages ring(stages, store_buffers + STORE_BUFFER_BYTES);
    take_roles<COLUMN_BOXES>(ring, [&](int own) { produce(p, {x_64, x_32, x_16, x_4, x_1}, w, ring, own); },
                             [&](int consumer) { consume(p, out, ring, consumer, store_buffers); });
}
