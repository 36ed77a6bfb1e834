// Matmul of floats for any strides and adapter.
//
// Set by the host: T, CHUNK, THREADS.
#include "main_loop.wgsl"
#include "product.wgsl"

struct Factors { left: Share, right: Share, corners: vec2<i32>, lines: vec2<i32> }

fn read_step(factors: Factors, k: i32) -> mat2x4<f32> {
    let corners = factors.corners + k * vec2(p.a.column_stride, p.b.row_stride);
    return mat2x4(
        read_share(LEFT, factors.left, corners.x, p.a.row_stride, p.a.column_stride, factors.lines.x, p.k - k),
        read_share(RIGHT, factors.right, corners.y, p.b.column_stride, p.b.row_stride, factors.lines.y, p.k - k),
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = i32(local);
    var rest = i32(group.x);
    let first_column = split(&rest, tiles_of(p.n, TILE)) * TILE;
    let first_row = split(&rest, tiles_of(p.m, TILE)) * TILE;
    let item = item_at(rest, p.batch);
    let own = vec2(first_row + thread / SIDE * 4, first_column + thread % SIDE * 4);

    var totals: mat4x4<f32>;
    #unroll
    for (var row = 0; row < 4; row++) {
        totals[row] = start_totals(quad_at(item, own.x + row, own.y));
    }
    let factors = Factors(
        share_of(thread, p.a.row_stride, p.a.column_stride),
        share_of(thread, p.b.column_stride, p.b.row_stride),
        vec2(index_in(p.a, item, first_row, 0), index_in(p.b, item, 0, first_column)),
        vec2(p.m - first_row, p.n - first_column),
    );
    totals = add_terms(thread, factors, p.k, totals);
    #unroll
    for (var row = 0; row < 4; row++) {
        end_totals(quad_at(item, own.x + row, own.y), totals[row]);
    }
    leave_mark(local);
}
