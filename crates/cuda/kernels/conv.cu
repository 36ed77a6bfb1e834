// Conv as an implicit matmul: its rows are output positions, and its terms are the taps of one block
// of channels after another.
//
// Set by the host: what main_loop.cuh needs, and CHANNEL_BLOCK.
#include "main_loop.cuh"

// One spatial dim of the input's window. Output c at tap t reads c * step + t * dilation + shift.
struct Sampling { i64 step, dilation, shift, length; };

// Dims are the batch and three of space, with the channels' stride apart.
template <class E> struct Image {
    E* first;
    i64 strides[4], channel_stride;
};

struct Params {
    Divisor positions[4], taps[3], column_tiles;
    // The channels in a full block, and in the last one.
    Divisor blocks[2];
    i64 rows, out_channels, in_channels;
    Image<T> out;
    // The first stride of w is the output channels'.
    Image<const T> x, w;
    Image<Total> carry;
    Sampling sampling[3];
    Ends ends;
};
CHECK_PARAMS(Params);

// What one output position needs, at tap zero.
struct Row { i64 x, out, carry, reads[3]; };

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Total) == 4 ? 2 : 1) conv(const __grid_constant__ Params p) {
    __shared__ Row places[TILE_M];
    u64 row_tile = blockIdx.x;
    const i64 first_column = p.column_tiles.split(row_tile) * TILE_N, first_row = row_tile * TILE_M;
    const int rows = clamp_to(p.rows - first_row, 0, TILE_M), columns = clamp_to(p.out_channels - first_column, 0, TILE_N);
    if (threadIdx.x < rows) {
        Coordinates<4> at(first_row + threadIdx.x, p.positions);
        Row& place = places[threadIdx.x];
        place.out = at.dot(p.out.strides) + first_column * p.out.channel_stride;
        place.carry = at.dot(p.carry.strides) + first_column * p.carry.channel_stride;
#pragma unroll
        for (int dim = 0; dim < 3; ++dim)
            place.reads[dim] = at.at[dim + 1] = at.at[dim + 1] * p.sampling[dim].step + p.sampling[dim].shift;
        place.x = at.dot(p.x.strides);
    }
    __syncthreads();
    const auto carry = [&](int row, int column) { return p.carry.first + places[row].carry + column * p.carry.channel_stride; };

    Tile tile = {};
    if (p.ends.resumes) tile.for_each(rows, columns, [&](Total& total, int row, int column) { total = *carry(row, column); });
    Share<T, TILE_M> x(p.x.strides[3], p.x.channel_stride);
    Share<T, TILE_N> w(0, 1);
    for (i64 first_channel = 0; first_channel < p.in_channels; first_channel += CHANNEL_BLOCK) {
        const Divisor& block = p.blocks[first_channel + CHANNEL_BLOCK > p.in_channels];
        const i64 terms = block.value * p.taps[0].value * p.taps[1].value * p.taps[2].value;
        tile.add(terms, x, w, [&](i64 k) {
            u64 tap = k + x.term;
            i64 offset = (first_channel + block.split(tap)) * p.x.channel_stride;
            Coordinates<3> reach(tap, p.taps);
#pragma unroll
            for (int dim = 0; dim < 3; ++dim) offset += (reach.at[dim] *= p.sampling[dim].dilation) * p.x.strides[dim + 1];
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                const int row = min(x.first_line + i * SIDE, rows - 1);
                bool inside = k + x.term < terms;
#pragma unroll
                for (int dim = 0; dim < 3; ++dim) inside &= u64(places[row].reads[dim] + reach.at[dim]) < p.sampling[dim].length;
                x.values[i] = inside ? p.x.first[places[row].x + offset] : T{};
            }

            tap = k + w.term;
            offset = (first_channel + block.split(tap)) * p.w.channel_stride + first_column * p.w.strides[0];
            const Coordinates<3> taps(tap, p.taps);
#pragma unroll
            for (int dim = 0; dim < 3; ++dim) offset += taps.at[dim] * p.w.strides[dim + 1];
            w.read(p.w.first + offset, p.w.strides[0], 0, columns, clamp_to(terms - k, 0, STEP));
        });
    }
    tile.for_each(rows, columns, [&](Total total, int row, int column) {
        p.ends.end(total, first_column + column, carry(row, column), p.out.first + places[row].out + column * p.out.channel_stride);
    });
}
