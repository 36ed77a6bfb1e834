// Matmul for any dtype, strides and card.
#include "main_loop.cuh"
#include "product.cuh"

struct Params : Product {
    Divisor row_tiles, column_tiles;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Total) == 4 ? 2 : 1) gemm(const __grid_constant__ Params p) {
    u64 item = blockIdx.x;
    const i64 first_column = p.column_tiles.split(item) * TILE_N, first_row = p.row_tiles.split(item) * TILE_M;
    const Coordinates<3> at(item, p.batch);
    const int rows = clamp_to(p.m - first_row, 0, TILE_M), columns = clamp_to(p.n - first_column, 0, TILE_N);
    const auto carry = [&](int row, int column) { return p.carry.at(at, first_row + row, first_column + column); };

    Tile tile = {};
    if (p.ends.resumes) tile.for_each(rows, columns, [&](Total& total, int row, int column) { total = *carry(row, column); });
    const T *a_corner = p.a.at(at, first_row, 0), *b_corner = p.b.at(at, 0, first_column);
    Share<T, TILE_M> a(p.a.row_stride, p.a.column_stride);
    Share<T, TILE_N> b(p.b.column_stride, p.b.row_stride);
    tile.add(p.k, a, b, [&](i64 k) {
        const int terms = clamp_to(p.k - k, 0, STEP);
        a.read(a_corner + k * p.a.column_stride, p.a.row_stride, p.a.column_stride, rows, terms);
        b.read(b_corner + k * p.b.row_stride, p.b.column_stride, p.b.row_stride, columns, terms);
    });
    tile.for_each(rows, columns, [&](Total total, int row, int column) {
        p.ends.end(total, first_column + column, carry(row, column), p.out.at(at, first_row + row, first_column + column));
    });
}
