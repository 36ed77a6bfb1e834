// A box that is walked in steps of a few elements along its innermost dim. It keeps track of eight
// offsets and of a 64-bit position. The parameters must hold it as `walk`.
//
// Set by the host: RANK, the most dims.
#include "bindings.wgsl"
#include "wide.wgsl"

struct Tracks { low: vec4<i32>, high: vec4<i32>, position: Wide }

struct Dim { strides: Tracks, extent: i32 }

struct Walk {
    first: Tracks,
    rank: i32,
    steps: i32,
    // The elements in a step, and in a row.
    width: i32,
    columns: i32,
    // The innermost comes first, and its extent counts steps.
    dims: array<Dim, RANK>,
}

// `count` is the elements that the step has; none past the end of the walk.
struct Place { at: Tracks, count: i32 }

fn along() -> Tracks {
    return p.walk.dims[0].strides;
}

fn advanced(at: Tracks, strides: Tracks, steps: i32) -> Tracks {
    let position = wide_add(at.position, wide_multiply(strides.position, widen(steps)));
    return Tracks(at.low + strides.low * steps, at.high + strides.high * steps, position);
}

fn locate(step: i32) -> Place {
    var rest = min(step, p.walk.steps - 1);
    let column = split(&rest, p.walk.dims[0].extent) * p.walk.width;
    var at = advanced(p.walk.first, along(), column);
    for (var dim = 1; dim < p.walk.rank; dim++) {
        at = advanced(at, p.walk.dims[dim].strides, split(&rest, p.walk.dims[dim].extent));
    }
    return Place(at, select(0, min(p.walk.columns - column, p.walk.width), step < p.walk.steps));
}
