// The inner step of the plain shaders: 16 × 16 threads multiply two panels in workgroup memory, and
// each sums a 4 × 4 block of a 64 × 64 tile.
#include "reals.wgsl"

const SIDE = 16;
const STEP = 16;
const TILE = 64;
// A panel holds STEP terms of 16 quads of lines. The padding spreads a column over the banks.
const PITCH = SIDE + 1;

var<workgroup> left_panel: array<vec4<f32>, STEP * PITCH>;
var<workgroup> right_panel: array<vec4<f32>, STEP * PITCH>;

// The term and the quad of lines that a thread brings to a panel. Neighbouring threads take whichever
// lies closer in memory.
struct Share { term: i32, quad: i32 }

fn share_of(thread: i32, line_stride: i32, term_stride: i32) -> Share {
    if line_stride == 0 || (term_stride != 0 && abs(term_stride) <= abs(line_stride)) {
        return Share(thread % SIDE, thread / SIDE);
    }
    return Share(thread / SIDE, thread % SIDE);
}

// From a matrix whose `corner` is the panel's, with zeros past its `lines` and `terms`.
fn read_share(input: i32, share: Share, corner: i32, line_stride: i32, term_stride: i32, lines: i32, terms: i32) -> vec4<f32> {
    let first = corner + share.quad * 4 * line_stride + share.term * term_stride;
    return read_four(input, first, line_stride, select(0, lines - share.quad * 4, share.term < terms));
}

fn fill_panels(left: Share, left_values: vec4<f32>, right: Share, right_values: vec4<f32>) {
    workgroupBarrier();
    left_panel[left.term * PITCH + left.quad] = left_values;
    right_panel[right.term * PITCH + right.quad] = right_values;
    workgroupBarrier();
}

// A block is indexed by row first.
fn add_outer_product(sums: mat4x4<f32>, rows: vec4<f32>, columns: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(
        fma(rows.xxxx, columns, sums[0]),
        fma(rows.yyyy, columns, sums[1]),
        fma(rows.zzzz, columns, sums[2]),
        fma(rows.wwww, columns, sums[3]),
    );
}

fn multiply_panels(thread: i32, start: mat4x4<f32>) -> mat4x4<f32> {
    var sums = start;
    #unroll
    for (var k = 0; k < 16; k++) {
        sums = add_outer_product(sums, left_panel[k * PITCH + thread / SIDE], right_panel[k * PITCH + thread % SIDE]);
    }
    return sums;
}
