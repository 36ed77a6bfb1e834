// Conv of halves on mma.sync: an implicit matmul whose rows are output positions. A step is one tap of one
// block of channels, which lie in runs.
//
// Set by the host: what staged_product.cuh and images.cuh need.
#include "images.cuh"
#include "staged_product.cuh"

struct Params : Images {
    Divisor column_tiles;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS, 2) ampere_conv(const __grid_constant__ Params p) {
    __shared__ Position positions[TILE];
    u64 row_tile = blockIdx.x;
    const i64 first_column = p.column_tiles.split(row_tile) * TILE, first_row = row_tile * TILE;
    const int rows = clamp_to(p.rows - first_row, 0, TILE), columns = clamp_to(p.out_channels - first_column, 0, TILE);
    if (threadIdx.x < TILE) positions[threadIdx.x].locate(p, first_row + min(int(threadIdx.x), rows - 1));
    __syncthreads();

    Tile tile = {};
    if (p.ends.resumes)
        tile.for_each(rows, columns, [&](float& total, int row, int column) { total = *positions[row].carried(p, first_column + column); });
    const int taps = p.taps[0].value * p.taps[1].value * p.taps[2].value, channels = p.in_channels;
    int channel = 0, index = 0;
    tile.add(divide_up(channels, STEP) * taps, [&](Left left, Right right) {
        // A thread copies half of a row's channels.
        const Coordinates<3, int> narrow(index, p.taps);
        const Coordinates<3> tap(narrow);
        const T* source = positions[threadIdx.x / 2].source(p, tap);
#pragma unroll
        for (int octet = 0; octet < STEP / OCTET; octet += 2) {
            const int column = (octet + threadIdx.x % 2) * OCTET, count = source ? clamp_to(channels - channel - column, 0, OCTET) : 0;
            copy_octet(left.at(threadIdx.x / 2, column), count ? source + channel + column : p.w.first, count);
        }
        right.fill(p.w.first + first_column * p.w.strides[0] + weight_offset(p, tap) + channel, p.w.strides[0], columns, channels - channel);
        if (++index == taps) index = 0, channel += STEP;
    });
    tile.for_each(rows, columns, [&](float total, int row, int column) { positions[row].end(p, first_column + column, total); });
}
