// Conv as an implicit matmul: its rows are output positions, and its terms are the taps of one block
// of channels after another.
//
// Set by the host: T, EDGE, CHUNK, CHANNEL_BLOCK, THREADS.
#include "edges.wgsl"
#include "ends.wgsl"
#include "main_loop.wgsl"

// The first stride is the batch's, or for the weights the output channels'. Three of space follow.
struct Image { strides: vec4<i32>, first: i32, channel_stride: i32 }

struct Params {
    positions: vec4<i32>,
    taps: vec3<i32>,
    rows: i32,
    sampling: Sampling,
    out_channels: i32,
    in_channels: i32,
    @align(16) ends: Ends,
    out: Image,
    x: Image,
    w: Image,
    carry: Image,
}

fn position_of(row: i32) -> vec4<i32> {
    var rest = row;
    let column = split(&rest, p.positions.w);
    return vec4(item_at(rest, p.positions.xyz), column);
}

struct Factors {
    left: Share,
    right: Share,
    // What this thread's four rows read at tap zero.
    reads: array<vec4<i32>, 4>,
    first_column: i32,
    first_channel: i32,
    channels: i32,
}

// The tap and the channel of a term; the tap is past the last one if there is no such term.
fn term_at(factors: Factors, term: i32) -> vec4<i32> {
    var rest = term;
    let channel = factors.first_channel + split(&rest, factors.channels);
    return vec4(item_at(rest, p.taps), channel);
}

fn read_step(factors: Factors, k: i32) -> mat2x4<f32> {
    var values = vec4<f32>();
    let term = term_at(factors, k + factors.left.term);
    #unroll
    for (var i = 0; i < 4; i++) {
        let read = factors.reads[i];
        let at = vec4(read.x, stand_ins(read.yzw + term.xyz * p.sampling.dilations, p.sampling.lengths));
        if term.x < p.taps.x && all(vec3<u32>(at.yzw) < vec3<u32>(p.sampling.lengths)) {
            values[i] = read_real(0, p.x.first + dot(at, p.x.strides) + term.w * p.x.channel_stride);
        }
    }
    let tap = term_at(factors, k + factors.right.term);
    let column = factors.first_column + factors.right.quad * 4;
    let first = p.w.first + dot(vec4(column, tap.xyz), p.w.strides) + tap.w * p.w.channel_stride;
    return mat2x4(values, read_four(1, first, p.w.strides.x, select(0, p.out_channels - column, tap.x < p.taps.x)));
}

fn quad_at(row: i32, column: i32) -> Quad {
    let at = position_of(row);
    let out = vec2(p.out.first + dot(at, p.out.strides) + column * p.out.channel_stride, p.out.channel_stride);
    let carried = vec2(p.carry.first + dot(at, p.carry.strides) + column * p.carry.channel_stride, p.carry.channel_stride);
    return Quad(column, select(0, p.out_channels - column, row < p.rows), out, carried);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = i32(local);
    var row_tile = i32(group.x);
    var factors: Factors;
    factors.first_column = split(&row_tile, (p.out_channels + TILE - 1) / TILE) * TILE;
    factors.left = share_of(thread, p.x.strides.w, p.x.channel_stride);
    factors.right = share_of(thread, 0, 1);
    let own = vec2(row_tile * TILE + thread / SIDE * 4, factors.first_column + thread % SIDE * 4);

    var totals: mat4x4<f32>;
    #unroll
    for (var i = 0; i < 4; i++) {
        totals[i] = start_totals(quad_at(own.x + i, own.y));
        let at = position_of(min(row_tile * TILE + factors.left.quad * 4 + i, p.rows - 1));
        factors.reads[i] = at * vec4(1, p.sampling.steps) + vec4(0, p.sampling.shifts);
    }
    for (var first = 0; first < p.in_channels; first += CHANNEL_BLOCK) {
        factors.first_channel = first;
        factors.channels = min(p.in_channels - first, CHANNEL_BLOCK);
        totals = add_terms(thread, factors, factors.channels * p.taps.x * p.taps.y * p.taps.z, totals);
    }
    #unroll
    for (var i = 0; i < 4; i++) {
        end_totals(quad_at(own.x + i, own.y), totals[i]);
    }
    leave_mark(local);
}
