// Matmul of halves on mma.sync.
//
// Set by the host: what staged_product.cuh and product.cuh need.
#include "product.cuh"
#include "staged_product.cuh"

struct Params : Product {
    Divisor tiles;
    u64 row_tiles, column_tiles;
};
CHECK_PARAMS(Params);

// Tiles go down a band of this many before they move right, to share their operands in L2.
constexpr u32 BAND = 8;

extern "C" __global__ void __launch_bounds__(THREADS, 2) ampere_gemm(const __grid_constant__ Params p) {
    u32 item = blockIdx.x;
    const u32 index = p.tiles.split(item), band = index / (BAND * u32(p.column_tiles)), inside = index % (BAND * u32(p.column_tiles));
    const u32 height = min(BAND, u32(p.row_tiles) - band * BAND);
    const i64 first_row = i64(band * BAND + inside % height) * TILE, first_column = i64(inside / height) * TILE;
    const Coordinates<3> at(item, p.batch);
    const int rows = clamp_to(p.m - first_row, 0, TILE), columns = clamp_to(p.n - first_column, 0, TILE);
    const auto carry = [&](int row, int column) { return p.carry.at(at, first_row + row, first_column + column); };

    Tile tile = {};
    if (p.ends.resumes) tile.for_each(rows, columns, [&](float& total, int row, int column) { total = *carry(row, column); });
    const T *a = p.a.at(at, first_row, 0), *b = p.b.at(at, 0, first_column);
    int terms = p.k;
    tile.add(divide_up(terms, STEP), [&](Left left, Right right) {
        if (A_ACROSS) left.fill(a, p.a.column_stride, terms, rows);
        else left.fill(a, p.a.row_stride, rows, terms);
        if (B_ACROSS) right.fill(b, p.b.row_stride, terms, columns);
        else right.fill(b, p.b.column_stride, columns, terms);
        a += STEP * p.a.column_stride, b += STEP * p.b.row_stride, terms -= STEP;
    });
    tile.for_each(rows, columns, [&](float total, int row, int column) {
        p.ends.end(total, first_column + column, carry(row, column), p.out.at(at, first_row + row, first_column + column));
    });
}
