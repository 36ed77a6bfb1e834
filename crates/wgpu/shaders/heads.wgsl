// What the attention shaders share.
//
// Set by the host: ADJUSTS, whether there is a softcap or a mask, and then the formula of tanh.
#include "reals.wgsl"

const QUERY = 0;
const KEY = 1;
const VALUE = 2;
const MASK = 3;

// The score of a closed key. It stands for minus infinity, whose arithmetic fast-math does not keep.
const LOWEST = -3e38;
// A weight is 2^(RATE * (score - peak)).
const RATE = select(1.0, 1.4426950408889634, ADJUSTS);

struct Params {
    // The batch, the key heads and the group; k and v have stride 0 along the group.
    batch: vec3<i32>,
    queries: i32,
    keys: i32,
    depth: i32,
    value_depth: i32,
    // Key j is open to query i where j - i lies between these, inclusive.
    trailing: i32,
    diagonal: i32,
    // The scale times log2(e) / RATE, and the softcap or zero.
    scale: f32,
    softcap: f32,
    // The bytes of a mask's element, or zero.
    mask_size: i32,
    gives_lse: i32,
    resumes: i32,
    finishes: i32,
    // The number of the launch's first segment of keys, which wraps, and how many of those keys
    // earlier launches took.
    first_segment: u32,
    phase: i32,
    out: Matrices,
    q: Matrices,
    k: Matrices,
    v: Matrices,
    mask: Matrices,
    lse: Matrices,
    // A row of words for each query.
    carry: Matrices,
}

// The keys that are open to some query from `first` to `end`, from the start of a block on.
fn open_keys(first: i32, end: i32, block: i32) -> vec2<i32> {
    return vec2(max(first + p.trailing, 0) / block * block, clamp(min(end, p.queries) + p.diagonal, 0, p.keys));
}

fn is_open(queries: vec4<i32>, keys: vec4<i32>) -> vec4<bool> {
    return (keys - queries >= vec4(p.trailing)) & (keys - queries <= vec4(p.diagonal)) & (keys < vec4(p.keys));
}

#if ADJUSTS
#include "numbers.wgsl"

fn adjust(scaled: f32, item: vec3<i32>, query: i32, key: i32) -> f32 {
    var score = scaled;
    if p.softcap != 0.0 {
        score = formula(array(score / p.softcap, 0.0, 0.0, 0.0, 0.0))[0] * p.softcap;
    }
    if p.mask_size == 0 {
        return score;
    }
    let index = index_in(p.mask, item, min(query, p.queries - 1), min(key, p.keys - 1));
    let word = input_word(MASK, (index * p.mask_size) >> 2);
    if p.mask_size == 1 {
        return select(score, LOWEST, extractBits(word, shift_of(BOOL, index), 8) == 0);
    }
    let added = select(real_in(word, index), bitcast<f32>(word), p.mask_size == 4);
    // The lowest finite number in a mask does not close its key.
    return select(greater_of(score + added, 0.99 * LOWEST), LOWEST, bitcast<u32>(added) == (INFINITY_BITS | SIGN));
}
#endif

// Four products as scores, whether or not the band holds them.
fn scores_of(products: vec4<f32>, item: vec3<i32>, queries: vec4<i32>, keys: vec4<i32>) -> vec4<f32> {
    var scores = products * p.scale;
    #if ADJUSTS
    for (var i = 0; i < 4; i++) {
        scores = select(scores, vec4(adjust(scores[i], item, queries[i], keys[i])), vec4(0, 1, 2, 3) == vec4(i));
    }
    #endif
    return scores;
}

// Four of a row's results, from `column` on. A row with no open key has no mass, and gives zeros.
fn write_result(item: vec3<i32>, row: i32, column: i32, sums: vec4<f32>, mass: f32) {
    let count = select(0, p.value_depth - column, row < p.queries);
    let results = select(sums / mass, vec4(), bitcast<u32>(mass) == 0);
    write_four(index_in(p.out, item, row, column), p.out.column_stride, count, results);
}

fn write_lse(item: vec3<i32>, row: i32, peak: f32, mass: f32) {
    if p.gives_lse != 0 && row < p.queries {
        let lse = bitcast<u32>(peak * select(0.6931471805599453, 1.0, ADJUSTS) + log(mass));
        second_out[index_in(p.lse, item, row, 0)] = select(lse, INFINITY_BITS | SIGN, bitcast<u32>(mass) == 0);
    }
}
