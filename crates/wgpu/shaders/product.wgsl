// The parameters that every matmul shader takes.
#include "ends.wgsl"

const LEFT = 0;
const RIGHT = 1;

struct Params {
    batch: vec3<i32>,
    m: i32,
    n: i32,
    k: i32,
    // The number, from logical index 0, of the launch's first chunk of K. It wraps.
    first_chunk: u32,
    @align(16) ends: Ends,
    out: Matrices,
    a: Matrices,
    b: Matrices,
    carry: Matrices,
}

fn quad_at(item: vec3<i32>, row: i32, column: i32) -> Quad {
    let out = vec2(index_in(p.out, item, row, column), p.out.column_stride);
    let carried = vec2(index_in(p.carry, item, row, column), p.carry.column_stride);
    return Quad(column, select(0, p.n - column, row < p.m), out, carried);
}

fn tiles_of(extent: i32, tile: i32) -> i32 {
    return (extent + tile - 1) / tile;
}
