// Copy, cast, pad, fill and random values. A thread writes one 16-byte vector at a time.
//
// Set by the host: IN, OUT, SOURCE, EDGE, RANK, VECTOR, ROUND, ROUNDS, THREADS, and SPANS_ROWS: the
// output is dense and a vector runs on into the next row. The walk then counts elements; otherwise it
// counts vectors, and a row's last one may be short. SHORT_ROWS says that each row is one step.
#include "edges.wgsl"
#include "elements.wgsl"
#include "random.wgsl"

const TENSOR = 0;
const CONSTANT = 1;
const NORMAL = 2;

struct Dim {
    // For the last dim, the steps of the walk in a row.
    extent: i32,
    out_stride: i32,
    in_stride: i32,
    // Coordinate c reads position c + shift of the input's window, which has this length.
    shift: i32,
    length: i32,
    // What a step adds to an element's row-major position.
    weight: Wide,
}

struct Params {
    // A vector of the constant; or the seed, and the first row-major position.
    value: vec4<u32>,
    out_first: i32,
    in_first: i32,
    steps: i32,
    columns: i32,
    dims: array<Dim, RANK>,
}

const LAST = RANK - 1;

// The position that coordinate `c` reads.
fn source_of(dim: Dim, c: i32) -> i32 {
    return select(stand_in(c + dim.shift, dim.length), c, EDGE == NO_EDGE);
}

// Where a step of the walk lies.
struct Place {
    column: i32,
    out: i32,
    // Where its row starts in the input, or in row-major order, and whether that row exists.
    row: i32,
    position: Wide,
    has_row: bool,
}

fn locate(step: i32) -> Place {
    var rest = step;
    var place = Place(step, p.out_first, p.in_first, p.value.zw, true);
    if SHORT_ROWS {
        place.column = 0;
    } else if RANK > 1 {
        place.column = split(&rest, p.dims[LAST].extent);
    }
    place.column *= select(VECTOR, 1, SPANS_ROWS);
    place.out += place.column * p.dims[LAST].out_stride;
    #unroll
    for (var inner = 1; inner < RANK; inner++) {
        let dim = p.dims[LAST - inner];
        var c = rest;
        if inner < LAST {
            c = split(&rest, dim.extent);
        }
        let source = source_of(dim, c);
        place.out += c * dim.out_stride;
        place.row += source * dim.in_stride;
        place.has_row &= EDGE != CONSTANT_EDGE || u32(source) < u32(dim.length);
        place.position = wide_add(place.position, wide_multiply(widen(c), dim.weight));
    }
    return place;
}

// Reads elements `start..end` of `vector`, which lie in one row and begin at `place`.
fn read_run(place: Place, start: i32, end: i32, vector: vec4<u32>) -> vec4<u32> {
    let dim = p.dims[LAST];
    let column = place.column - start;
    var inside = vec2(start, end);
    if EDGE == CONSTANT_EDGE {
        inside = clamp(vec2(0, dim.length) - (column + dim.shift), vec2(start), vec2(end));
    }
    // Ahead of every branch, so that a thread's vectors can share it.
    let mask = byte_mask(inside.x * size_of(OUT), inside.y * size_of(OUT));
    if !place.has_row || inside.x >= inside.y {
        return vector;
    }
    let source = source_of(dim, column + inside.x) - inside.x;
    if IN == OUT && dim.in_stride == 1 && source_of(dim, column + inside.y - 1) == source + inside.y - 1 {
        let first = (place.row + source) * size_of(IN);
        if (first & 15) == 0 {
            return (input0[first >> 4] & mask) | (vector & ~mask);
        }
        return (input_bytes(0, first) & mask) | (vector & ~mask);
    }
    let wanted = (1u << u32(inside.y)) - (1u << u32(inside.x));
    var read = vector;
    // Quarters that hold no wanted element are skipped whole.
    #unroll
    for (var quarter = 0; quarter < 4; quarter++) {
        if quarter * 4 < VECTOR && extractBits(wanted, u32(quarter * 4), 4) != 0 {
            #unroll
            for (var i = 0; i < 4; i++) {
                let at = quarter * 4 + i;
                if at < VECTOR && extractBits(wanted, u32(at), 1) != 0 {
                    let bits = read_element(0, IN, place.row + source_of(dim, column + at) * dim.in_stride);
                    read = with_element(read, OUT, at, convert(IN, OUT, bits));
                }
            }
        }
    }
    return read;
}

fn draw_run(place: Place, start: i32, end: i32, vector: vec4<u32>) -> vec4<u32> {
    var drawn = vec4<f32>();
    var last_counter = ~Wide();
    var filled = vector;
    for (var i = start; i < end; i++) {
        let position = wide_add(place.position, wide_multiply(widen(place.column + i - start), p.dims[LAST].weight));
        let counter = quarter_of(position);
        if any(counter != last_counter) {
            drawn = normals(p.value.xy, counter);
            last_counter = counter;
        }
        filled = with_element(filled, OUT, i, convert(F32, OUT, Wide(bitcast<u32>(drawn[position.x & 3]), 0)));
    }
    return filled;
}

// One thread's vector, between its reading and its writing.
struct Vector {
    bits: vec4<u32>,
    out: i32,
    count: i32,
}

fn with_run(vector: Vector, place: Place) -> Vector {
    var longer = Vector(vector.bits, vector.out, min(vector.count + p.columns - place.column, VECTOR));
    if SOURCE == TENSOR {
        longer.bits = read_run(place, vector.count, longer.count, vector.bits);
    } else if SOURCE == NORMAL {
        longer.bits = draw_run(place, vector.count, longer.count, vector.bits);
    }
    return longer;
}

fn read_vector(step: i32) -> Vector {
    let place = locate(min(step, p.steps - 1));
    var vector = with_run(Vector(p.value, place.out, 0), place);
    #if SPANS_ROWS
    while vector.count < VECTOR && step + vector.count < p.steps {
        vector = with_run(vector, locate(step + vector.count));
    }
    #endif
    vector.count = select(0, vector.count, step < p.steps);
    return vector;
}

fn write_vector(vector: Vector) {
    let stride = p.dims[LAST].out_stride;
    if vector.count == VECTOR && stride == 1 && u32(vector.out) % VECTOR == 0 {
        out_vectors[u32(vector.out) / VECTOR] = vector.bits;
        return;
    }
    for (var i = 0; i < vector.count; i++) {
        write_element(OUT, vector.out + i * stride, element_of(vector.bits, OUT, i));
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var round = 0; round < ROUNDS; round++) {
        const SPACING = select(1, VECTOR, SPANS_ROWS);
        let first = ((i32(group.x) * ROUNDS + round) * ROUND * THREADS + i32(thread)) * SPACING;
        if first >= p.steps {
            break;
        }
        var vectors: array<Vector, ROUND>;
        #unroll
        for (var i = 0; i < ROUND; i++) {
            vectors[i] = read_vector(first + i * THREADS * SPACING);
        }
        #unroll
        for (var i = 0; i < ROUND; i++) {
            write_vector(vectors[i]);
        }
    }
    leave_mark(thread);
}
