// The states of attention.wgsl. Very many keys come in segments from logical index 0, so that a few
// queries can fill a device and no sum is long. Each segment leaves a state in the workspace.
//
// Set by the host: SPLITS, whether the keys come in segments, and SEGMENT, the keys in one.
#include "heads.wgsl"

// A state is slices of values, each a peak, a mass and the sums.
const SLICE = 128;
const MASS = 1;
const SUMS = 2;
const SLICE_WORDS = SUMS + SLICE;

fn slices() -> i32 {
    return (p.value_depth + SLICE - 1) / SLICE;
}

// How many the launch touches.
fn segments() -> i32 {
    return select(1, (p.phase + p.keys + SEGMENT - 1) / SEGMENT, SPLITS);
}

// The part of a range of keys that lies in a segment.
fn keys_in(segment: i32, keys: vec2<i32>) -> vec2<i32> {
    let first = segment * SEGMENT - p.phase;
    return select(keys, vec2(max(keys.x, first), min(keys.y, first + SEGMENT)), SPLITS);
}

fn state_of(head: i32, query: i32, segment: i32, slice: i32) -> i32 {
    return (((head * p.queries + query) * segments() + segment) * slices() + slice) * SLICE_WORDS;
}
