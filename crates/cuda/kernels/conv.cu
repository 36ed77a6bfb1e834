// Conv as an implicit matmul: its rows are output positions, and its terms are the taps of one block
// of channels after another.
//
// Set by the host: what images.cuh and main_loop.cuh need, and CHANNEL_BLOCK.
#include "images.cuh"
#include "main_loop.cuh"

struct Params : Images {
    Divisor column_tiles;
    // The channels in a full block, and in the last one.
    Divisor blocks[2];
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Total) == 4 ? 2 : 1) conv(const __grid_constant__ Params p) {
    __shared__ Position positions[TILE_M];
    u64 row_tile = blockIdx.x;
    const i64 first_column = p.column_tiles.split(row_tile) * TILE_N, first_row = row_tile * TILE_M;
    const int rows = clamp_to(p.rows - first_row, 0, TILE_M), columns = clamp_to(p.out_channels - first_column, 0, TILE_N);
    if (threadIdx.x < rows) positions[threadIdx.x].locate(p, first_row + threadIdx.x);
    __syncthreads();

    Tile tile = {};
    if (p.ends.resumes)
        tile.for_each(rows, columns, [&](Total& total, int row, int column) { total = *positions[row].carried(p, first_column + column); });
    Share<T, TILE_M> x(p.x.strides[3], p.x.channel_stride);
    Share<T, TILE_N> w(0, 1);
    for (i64 first_channel = 0; first_channel < p.in_channels; first_channel += CHANNEL_BLOCK) {
        const Divisor& block = p.blocks[first_channel + CHANNEL_BLOCK > p.in_channels];
        const i64 terms = block.value * p.taps[0].value * p.taps[1].value * p.taps[2].value;
        tile.add(terms, x, w, [&](i64 k) {
            u64 tap = k + x.term;
            i64 offset = (first_channel + block.split(tap)) * p.x.channel_stride;
            const Coordinates<3> own(tap, p.taps);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                const T* source = positions[min(x.first_line + i * SIDE, rows - 1)].source(p, own);
                x.values[i] = source && k + x.term < terms ? source[offset] : T{};
            }

            tap = k + w.term;
            offset = (first_channel + block.split(tap)) * p.w.channel_stride + first_column * p.w.strides[0];
            w.read(p.w.first + offset + weight_offset(p, Coordinates<3>(tap, p.taps)), p.w.strides[0], 0, columns, clamp_to(terms - k, 0, STEP));
        });
    }
    tile.for_each(rows, columns, [&](Total total, int row, int column) { positions[row].end(p, first_column + column, total); });
}
