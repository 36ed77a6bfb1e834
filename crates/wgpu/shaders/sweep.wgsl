// What the shaders of the fold family share: a launch as a box of chunks, and their states.
//
// Set by the host: what numbers.wgsl and walk.wgsl need; OUT; and LOCATES, APPLIES and SCANS, the kind of
// reduction.
#include "numbers.wgsl"
#include "walk.wgsl"

struct Params {
    // Along the inner axis: the strides of the low tracks, the launch's extent, and a chunk's.
    steps: vec4<i32>,
    length: i32,
    chunk: i32,
    // A row's chunks, and the number of the first.
    chunks: i32,
    first_chunk: i32,
    first_position: Wide,
    epsilon: f32,
    // The chunks in the largest blocks that have been joined, or that are to be.
    block: i32,
    resumes: i32,
    ends_rows: i32,
    // The word at which the states start in the workspace, and in the carry; negative if there is none.
    workspace_first: i32,
    carry_first: i32,
    // As in the fold family's `Team`.
    members: i32,
    vector: i32,
    rounds: i32,
    is_across: i32,
    // Over the chunks, or over the rows alone. The low tracks are the output, x, the weight and the bias.
    // The high ones are the chunk's state, its row's total, and its number along the inner axis.
    walk: Walk,
}

// A state, which is empty if it counts no element. `extra` is the position of what was located, or a
// running sum: an integer, or an f32 and what its rounding dropped.
struct Kept { state: array<Number, 4>, extra: Wide }

const KEPT_WORDS = 10;

fn read_pair(is_carried: bool, word: i32) -> Wide {
    if is_carried {
        return Wide(carry[p.carry_first + word], carry[p.carry_first + word + 1]);
    }
    return Wide(atomicLoad(&workspace[p.workspace_first + word]), atomicLoad(&workspace[p.workspace_first + word + 1]));
}

fn write_pair(is_carried: bool, word: i32, bits: Wide) {
    if is_carried {
        carry[p.carry_first + word] = bits.x;
        carry[p.carry_first + word + 1] = bits.y;
    } else {
        atomicStore(&workspace[p.workspace_first + word], bits.x);
        atomicStore(&workspace[p.workspace_first + word + 1], bits.y);
    }
}

fn read_kept(is_carried: bool, index: i32) -> Kept {
    var kept = Kept(array<Number, 4>(), read_pair(is_carried, index * KEPT_WORDS + 8));
    #unroll
    for (var i = 0; i < 4; i++) {
        kept.state[i] = from_bits(read_pair(is_carried, index * KEPT_WORDS + 2 * i));
    }
    return kept;
}

fn write_kept(is_carried: bool, index: i32, kept: Kept) {
    write_pair(is_carried, index * KEPT_WORDS + 8, kept.extra);
    #unroll
    for (var i = 0; i < 4; i++) {
        write_pair(is_carried, index * KEPT_WORDS + 2 * i, to_bits(kept.state[i]));
    }
}

fn finish(kept: Kept) -> array<Number, 3> {
    return finished(array(kept.state[0], kept.state[1], kept.state[2], kept.state[3], literal(p.epsilon)));
}

// Writes a reduction's result.
fn conclude(at: Tracks, total: Kept) {
    write_element(OUT, at.low.x, select(element_from(OUT, finish(total)[0]), total.extra, LOCATES));
}
