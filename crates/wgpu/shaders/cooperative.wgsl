// Cooperative matrices, and the workgroup memory that they are loaded from.
//
// Set by the host: T; MATRIX, a matrix's side, and MATRIX_TYPE; SUBGROUP, a subgroup's size; HALF_INPUTS, whether terms
// are f16 rather than f32; TERM_QUADS and SUM_QUADS, the sizes of the two arrays; and CELLS_ARE_QUADS,
// which lets those hold vectors. Metal loads matrices only from arrays of scalars.
enable wgpu_cooperative_matrix;
// Matrices need only their subgroup to agree, which the uniformity analysis cannot see.
diagnostic(off, derivative_uniformity);
#include "reals.wgsl"

#if HALF_INPUTS
enable f16;
alias Term = f16;
#else
alias Term = f32;
#endif

alias Left = MATRIX_TYPE<Term, A>;
alias Right = MATRIX_TYPE<Term, B>;
alias Sums = MATRIX_TYPE<f32, C>;

// Both arrays are indexed in quads, and so are the pitches of what lies in them.
#if CELLS_ARE_QUADS
const CELLS = 1;
var<workgroup> terms: array<vec4<Term>, TERM_QUADS>;
var<workgroup> sums: array<vec4<f32>, SUM_QUADS>;

fn set_terms(quad: i32, values: vec4<Term>) {
    terms[quad] = values;
}

fn set_sums(quad: i32, values: vec4<f32>) {
    sums[quad] = values;
}

fn get_sums(quad: i32) -> vec4<f32> {
    return sums[quad];
}
#else
const CELLS = 4;
var<workgroup> terms: array<Term, TERM_QUADS * 4>;
var<workgroup> sums: array<f32, SUM_QUADS * 4>;

fn set_terms(quad: i32, values: vec4<Term>) {
    #unroll
    for (var i = 0; i < 4; i++) {
        terms[quad * 4 + i] = values[i];
    }
}

fn set_sums(quad: i32, values: vec4<f32>) {
    #unroll
    for (var i = 0; i < 4; i++) {
        sums[quad * 4 + i] = values[i];
    }
}

fn get_sums(quad: i32) -> vec4<f32> {
    return vec4(sums[quad * 4], sums[quad * 4 + 1], sums[quad * 4 + 2], sums[quad * 4 + 3]);
}
#endif

// Quads in one line of a matrix, and the padding that spreads lines over the banks.
const MATRIX_QUADS = MATRIX / 4;
const PADDING = 2;

fn load_left(quad: i32, pitch: i32, by_rows: bool) -> Left {
    if by_rows {
        return coopLoadT<Left>(&terms[quad * CELLS], u32(pitch * CELLS));
    }
    return coopLoad<Left>(&terms[quad * CELLS], u32(pitch * CELLS));
}

fn load_right(quad: i32, pitch: i32, by_rows: bool) -> Right {
    if by_rows {
        return coopLoadT<Right>(&terms[quad * CELLS], u32(pitch * CELLS));
    }
    return coopLoad<Right>(&terms[quad * CELLS], u32(pitch * CELLS));
}

// A matrix's elements cannot be indexed, so a subgroup reaches them through its own part of `sums`.
fn load_sums(quad: i32, pitch: i32) -> Sums {
    return coopLoadT<Sums>(&sums[quad * CELLS], u32(pitch * CELLS));
}

fn store_sums(matrix: Sums, quad: i32, pitch: i32) {
    // naga's SPIR-V writer needs these computed before the statement.
    let first = &sums[quad * CELLS];
    let stride = u32(pitch * CELLS);
    coopStoreT(matrix, first, stride);
}

// Eight neighbours of an input, on their way to `terms`.
alias Octet = array<vec4<Term>, 2>;

// The first `count` elements from an aligned index, and zeros for the rest.
fn read_octet(input: i32, first: i32, count: i32) -> Octet {
    #if HALF_INPUTS
    if count >= 8 {
        return input_vector(input, first >> 3).quads;
    }
    if count <= 0 {
        return Octet();
    }
    let quads = input_vector(input, first >> 3).quads;
    let positions = vec4(0, 1, 2, 3);
    return Octet(select(vec4(), quads[0], positions < vec4(count)), select(vec4(), quads[1], positions < vec4(count - 4)));
    #else
    return Octet(read_four(input, first, 1, count), read_four(input, first + 4, 1, count - 4));
    #endif
}

// A box of an input: `lines` runs of `length` elements, `stride` apart.
struct Box { corner: i32, stride: i32, lines: i32, length: i32 }

// Octet `index` of a panel that is `width` octets wide.
fn read_from_box(input: i32, box: Box, index: i32, width: i32) -> Octet {
    let at = vec2(i32(u32(index) / u32(width)), i32(u32(index) % u32(width)) * 8);
    return read_octet(input, box.corner + at.x * box.stride + at.y, select(0, box.length - at.y, at.x < box.lines));
}

fn write_to_panel(panel: i32, index: i32, width: i32, octet: Octet) {
    let quad = panel + i32(u32(index) / u32(width)) * (width * 2 + PADDING) + i32(u32(index) % u32(width)) * 2;
    set_terms(quad, octet[0]);
    set_terms(quad + 1, octet[1]);
}
