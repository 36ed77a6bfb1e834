// The parameters that both attention shaders take.
#include "reals.wgsl"

const QUERY = 0;
const KEY = 1;
const VALUE = 2;

// Stands for minus infinity, whose arithmetic fast-math does not keep.
const LOWEST = -3e38;

struct Params {
    // The batch, the key heads and the group; k and v have stride 0 along the group.
    batch: vec3<i32>,
    queries: i32,
    keys: i32,
    depth: i32,
    value_depth: i32,
    // Key j is open to query i where j <= i + diagonal.
    diagonal: i32,
    // The scale times log2(e).
    scale: f32,
    resumes: i32,
    finishes: i32,
    // The number, from logical index 0, of the launch's first block of keys. It wraps.
    first_block: u32,
    out: Matrices,
    q: Matrices,
    k: Matrices,
    v: Matrices,
    // A row of words for each query.
    carry: Matrices,
}

// How many keys are open to some query before `end`.
fn keys_open_before(end: i32) -> i32 {
    return clamp(min(end, p.queries) + p.diagonal, 0, p.keys);
}

// Four of a row's results, from `column` on. A row with no open key has no mass, and gives zeros.
fn write_result(item: vec3<i32>, row: i32, column: i32, sums: vec4<f32>, mass: f32) {
    let count = select(0, p.value_depth - column, row < p.queries);
    let results = select(sums / mass, vec4(), bitcast<u32>(mass) == 0);
    write_four(index_in(p.out, item, row, column), p.out.column_stride, count, results);
}
