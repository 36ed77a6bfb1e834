// A copy or cast whose input and output run along different dims. A square tile passes through
// shared memory, so that both sides move whole lines.
//
// Set by the host: In, Out, RANK, TILE, THREADS.
#include "index.cuh"

// The input runs along the rows' dim and the output along the columns'.
struct Params {
    Out* out;
    const In* in;
    i64 rows, columns;
    // The last two count tiles of rows and of columns.
    Divisor extents[RANK];
    i64 out_strides[RANK], in_strides[RANK];
};
CHECK_PARAMS(Params);

constexpr int ROW = RANK - 2, COLUMN = RANK - 1;
constexpr int LINES_AT_ONCE = THREADS / TILE;

extern "C" __global__ void __launch_bounds__(THREADS) transpose(const __grid_constant__ Params p) {
    // One word of padding moves each line to the next bank.
    __shared__ Out tile[TILE][TILE + (sizeof(Out) < 4 ? 4 / sizeof(Out) : 1)];
    Coordinates<RANK> corner(blockIdx.x, p.extents);
    corner.at[ROW] *= TILE;
    corner.at[COLUMN] *= TILE;
    const int rows = clamp_to(p.rows - corner.at[ROW], 0, TILE);
    const int columns = clamp_to(p.columns - corner.at[COLUMN], 0, TILE);
    const int along = threadIdx.x % TILE, first_line = threadIdx.x / TILE;

    const In* in = p.in + corner.dot(p.in_strides) + along * p.in_strides[ROW];
    In values[TILE / LINES_AT_ONCE] = {};
#pragma unroll
    for (int i = 0, column = first_line; i < TILE / LINES_AT_ONCE; ++i, column += LINES_AT_ONCE)
        if (along < rows && column < columns) values[i] = in[column * p.in_strides[COLUMN]];
#pragma unroll
    for (int i = 0; i < TILE / LINES_AT_ONCE; ++i) tile[first_line + i * LINES_AT_ONCE][along] = cast<Out>(values[i]);
    __syncthreads();

    Out* out = p.out + corner.dot(p.out_strides) + along * p.out_strides[COLUMN];
#pragma unroll
    for (int i = 0, row = first_line; i < TILE / LINES_AT_ONCE; ++i, row += LINES_AT_ONCE)
        if (along < columns && row < rows) out[row * p.out_strides[ROW]] = tile[along][row];
}
