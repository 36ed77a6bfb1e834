// How the totals of a matmul or conv start and end, when its reduced axis may be cut into launches.
#include "reals.wgsl"

const BIAS = 2;

struct Ends {
    // Whether the totals start from the carry, and whether they go to the output instead of to it.
    resumes: i32,
    finishes: i32,
    // Negative if there is no bias.
    bias_first: i32,
    bias_stride: i32,
}

// Up to four neighbouring columns of one row: where each starts, and the step between them.
struct Quad {
    column: i32,
    count: i32,
    out: vec2<i32>,
    carried: vec2<i32>,
}

fn start_totals(quad: Quad) -> vec4<f32> {
    return read_carried(quad.carried.x, quad.carried.y, select(0, quad.count, p.ends.resumes != 0));
}

fn finish_totals(quad: Quad, totals: vec4<f32>) {
    let biased = select(0, quad.count, p.ends.bias_first >= 0);
    let bias = read_four(BIAS, p.ends.bias_first + quad.column * p.ends.bias_stride, p.ends.bias_stride, biased);
    write_four(quad.out.x, quad.out.y, quad.count, totals + bias);
}

fn end_totals(quad: Quad, totals: vec4<f32>) {
    if p.ends.finishes != 0 {
        finish_totals(quad, totals);
    } else {
        write_carried(quad.carried.x, quad.carried.y, quad.count, totals);
    }
}
