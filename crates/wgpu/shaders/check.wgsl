// Counts NaN, infinite and out-of-range values in one pass, by their bits, which fast-math cannot hide.
// A row's vectors are aligned in memory, so its first and last may be partial.
//
// Set by the host: IN, RANK, VECTOR, THREADS; a thread takes ROUNDS rounds of ROUND vectors; and IN_RUNS,
// whether the last dim has unit stride.
#include "tally.wgsl"

const LAST = RANK - 1;

fn magnitude_of(bits: Wide) -> u32 {
    return extractBits(bits.x, 0, bits_in(IN) - 1);
}

// A float's key is its magnitude's bits with its sign, which orders as the values do.
fn is_in_range(bits: Wide) -> bool {
    if IN == I64 {
        return !is_below(bits, p.least) && !is_below(p.most, bits);
    }
    var key = i32(integer_to_wide(IN, bits).x);
    if is_float(IN) {
        key = select(i32(magnitude_of(bits)), -i32(magnitude_of(bits)), magnitude_of(bits) != bits.x);
    }
    return key >= i32(p.least.x) & key <= i32(p.most.x);
}

struct Vector {
    bits: vec4<u32>,
    // The rank of element 0, and the range of the elements that exist.
    rank: i32,
    present: vec2<i32>,
}

fn read_vector(index: i32) -> Vector {
    let last = p.dims[LAST];
    var rest = min(index, p.vectors - 1);
    var column = rest;
    if RANK > 1 {
        column = split(&rest, last.extent);
    }
    var row = p.in_first;
    var rank = p.first_rank;
    #unroll
    for (var inner = 1; inner < RANK; inner++) {
        let c = split(&rest, p.dims[LAST - inner].extent);
        row += c * p.dims[LAST - inner].stride;
        rank += c * p.dims[LAST - inner].rank_step;
    }
    column = column * VECTOR - select(0, row & (VECTOR - 1), IN_RUNS);
    let end = select(0, min(last.length - column, VECTOR), index < p.vectors);
    var vector = Vector(vec4(), rank + column * last.rank_step, vec2(max(-column, 0), end));
    #if IN_RUNS
    vector.bits = input_vector(0, u32(row + column) / VECTOR);
    #else
    for (var i = 0; i < end; i++) {
        vector.bits = with_element(vector.bits, IN, i, read_element(0, IN, row + (column + i) * last.stride));
    }
    #endif
    return vector;
}

// Whether some float is larger than both signs allow, a word at a time: adding the room above that
// magnitude carries into the sign's bit.
fn may_be_outside(bits: vec4<u32>) -> bool {
    let each = select(1u, 0x10001u, size_of(IN) == 2);
    let sign = 1u << (bits_in(IN) - 1);
    let room = sign - 1 - u32(max(min(-i32(p.least.x), i32(p.most.x)), -1));
    let sums = (bits & vec4((sign - 1) * each)) + room * each;
    return ((sums.x | sums.y | sums.z | sums.w) & (sign * each)) != 0;
}

fn judge(vector: Vector, tally: ptr<function, vec4<u32>>) {
    if is_float(IN) && !may_be_outside(vector.bits) {
        return;
    }
    var clean = true;
    #unroll
    for (var i = 0; i < VECTOR; i++) {
        clean &= is_in_range(element_of(vector.bits, IN, i));
    }
    if clean {
        return;
    }
    let infinity = f32_bits_to_float(IN, INFINITY_BITS);
    for (var i = vector.present.x; i < vector.present.y; i++) {
        let bits = element_of(vector.bits, IN, i);
        if !is_in_range(bits) {
            let special = vec2(magnitude_of(bits) > infinity, magnitude_of(bits) == infinity) & vec2(is_float(IN));
            let not_first = max((*tally).w, ~u32(vector.rank + i * p.dims[LAST].rank_step));
            *tally = vec4((*tally).xyz + vec3<u32>(vec3(special, !any(special))), not_first);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var tally = vec4<u32>();
    for (var round = 0; round < ROUNDS; round++) {
        let first = (i32(group.x) * ROUNDS + round) * ROUND * THREADS + i32(thread);
        var vectors: array<Vector, ROUND>;
        #unroll
        for (var i = 0; i < ROUND; i++) {
            vectors[i] = read_vector(first + i * THREADS);
        }
        #unroll
        for (var i = 0; i < ROUND; i++) {
            judge(vectors[i], &tally);
        }
    }
    if tally.w != 0 {
        for (var kind = 0; kind < NOT_FIRST; kind++) {
            atomicAdd(&workspace[kind], tally[kind]);
        }
        atomicMax(&workspace[NOT_FIRST], tally.w);
    }
    leave_mark(thread);
}
