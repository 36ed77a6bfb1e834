// Matmul on cooperative matrices. Each subgroup sums ROWS × COLUMNS matrices of the group's tile. While
// one page of panels is multiplied, the next step's terms are read into registers.
//
// Set by the host: what cooperative.wgsl needs; TILE_M, TILE_N, STEP, PAGES; ROWS, COLUMNS, their
// product MATRICES, and DEPTHS; A_VECTORS and B_VECTORS, a thread's share of each panel; and A_ACROSS and B_ACROSS, whether
// K is the dim without unit stride.
#include "cooperative.wgsl"
#include "product.wgsl"

// Panels lie as their operands do.
const A_WIDTH = select(STEP, TILE_M, A_ACROSS);
const B_WIDTH = select(STEP, TILE_N, B_ACROSS);
const A_PITCH = A_WIDTH / 4 + PADDING;
const B_PITCH = B_WIDTH / 4 + PADDING;
const A_QUADS = select(TILE_M, STEP, A_ACROSS) * A_PITCH;
const PAGE_QUADS = A_QUADS + select(TILE_N, STEP, B_ACROSS) * B_PITCH;
const_assert PAGES * PAGE_QUADS <= TERM_QUADS;
// The lines that the group moves at once. A thread's vectors lie this many apart, so their places differ by constants.
const A_LINES = THREADS * VECTOR / A_WIDTH;
const B_LINES = THREADS * VECTOR / B_WIDTH;
const_assert THREADS * VECTOR % A_WIDTH == 0 && THREADS * VECTOR % B_WIDTH == 0 && THREADS % 32 == 0;

// Tiles go down a band of this many before they move right, to share their operands in the cache.
const BAND = 8;

// The tile's lines of each factor, from some term on.
struct Boxes { a: Box, b: Box }
struct Shares { a: array<vec4<u32>, A_VECTORS>, b: array<vec4<u32>, B_VECTORS> }

fn box_of(corner: i32, line_stride: i32, term_stride: i32, lines: i32, across: bool) -> Box {
    if across {
        return box_at(corner, term_stride, p.k, lines);
    }
    return box_at(corner, line_stride, lines, p.k);
}

fn one_step_on(box: Box, across: bool) -> Box {
    if across {
        return Box(box.corner + STEP * box.stride, box.stride, box.lines - STEP, box.length);
    }
    return Box(box.corner + STEP / VECTOR, box.stride, box.lines, box.length - STEP);
}

fn from_line(box: Box, line: i32) -> Box {
    return Box(box.corner + u32(line) * box.stride, box.stride, box.lines - line, box.length);
}

// Eight threads write at once. Where that is two lines, they take lines four apart, which share no bank.
fn first_vector(thread: u32, width: u32) -> u32 {
    return select(thread, (thread & ~20u) | ((thread >> 2) & 4u) | ((thread << 2) & 16u), width == 4 * VECTOR);
}

fn read_shares(thread: u32, boxes: Boxes) -> Shares {
    var shares: Shares;
    #unroll
    for (var i = 0; i < A_VECTORS; i++) {
        shares.a[i] = read_from_box(LEFT, from_line(boxes.a, i * A_LINES), first_vector(thread, A_WIDTH), A_WIDTH);
    }
    #unroll
    for (var i = 0; i < B_VECTORS; i++) {
        shares.b[i] = read_from_box(RIGHT, from_line(boxes.b, i * B_LINES), first_vector(thread, B_WIDTH), B_WIDTH);
    }
    return shares;
}

// What lies past M or N reaches only results that are never written, so only the end of K is clipped.
fn write_shares(thread: u32, page: i32, boxes: Boxes, read: Shares) {
    var shares = read;
    if select(boxes.a.length, boxes.a.lines, A_ACROSS) < STEP {
        #unroll
        for (var i = 0; i < A_VECTORS; i++) {
            shares.a[i] = clipped(from_line(boxes.a, i * A_LINES), first_vector(thread, A_WIDTH), A_WIDTH, shares.a[i]);
        }
        #unroll
        for (var i = 0; i < B_VECTORS; i++) {
            shares.b[i] = clipped(from_line(boxes.b, i * B_LINES), first_vector(thread, B_WIDTH), B_WIDTH, shares.b[i]);
        }
    }
    #unroll
    for (var i = 0; i < A_VECTORS; i++) {
        write_to_panel(page + i * A_LINES * A_PITCH, first_vector(thread, A_WIDTH), A_WIDTH, shares.a[i]);
    }
    #unroll
    for (var i = 0; i < B_VECTORS; i++) {
        write_to_panel(page + A_QUADS + i * B_LINES * B_PITCH, first_vector(thread, B_WIDTH), B_WIDTH, shares.b[i]);
    }
}

// Where the matrix that starts at `line` and term `k` lies in a panel.
fn quad_in_panel(line: i32, k: i32, pitch: i32, across: bool) -> i32 {
    return select(line * pitch + k / 4, k * pitch + line / 4, across);
}

// A subgroup's matrices, row by row: where the first lies in the result, and its own part of `sums`.
struct Place { item: vec3<i32>, corner: vec2<i32>, own_sums: i32, lane: i32 }

fn quad_of(place: Place, matrix: i32, quad: i32) -> Quad {
    let corner = place.corner + vec2(matrix / COLUMNS, matrix % COLUMNS) * MATRIX;
    return quad_at(place.item, corner.x + quad / MATRIX_QUADS, corner.y + quad % MATRIX_QUADS * 4);
}

fn start_matrix(place: Place, matrix: i32) -> Sums {
    for (var quad = place.lane; quad < MATRIX * MATRIX_QUADS; quad += SUBGROUP) {
        set_sums(place.own_sums + quad, start_totals(quad_of(place, matrix, quad)));
    }
    subgroupBarrier();
    let started = load_sums(place.own_sums, MATRIX_QUADS);
    subgroupBarrier();
    return started;
}

fn end_stored_matrix(place: Place, matrix: i32) {
    subgroupBarrier();
    for (var quad = place.lane; quad < MATRIX * MATRIX_QUADS; quad += SUBGROUP) {
        end_totals(quad_of(place, matrix, quad), get_sums(place.own_sums + quad));
    }
    subgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
) {
    let thread = subgroup * SUBGROUP + lane;
    if gives_up(lanes, thread) {
        return;
    }
    let tiles = vec2(tiles_of(p.m, TILE_M), tiles_of(p.n, TILE_N));
    var rest = i32(group.x);
    var band = split(&rest, tiles.x * tiles.y);
    var column_tile = split(&band, BAND * tiles.y);
    let row_tile = band * BAND + split(&column_tile, min(BAND, tiles.x - band * BAND));
    let tile = vec2(row_tile * TILE_M, column_tile * TILE_N);
    let item = item_at(rest, p.batch);
    const ACROSS_TILE = TILE_N / (COLUMNS * MATRIX);
    let own = vec2(i32(subgroup / ACROSS_TILE) * ROWS, i32(subgroup % ACROSS_TILE) * COLUMNS) * MATRIX;
    let place = Place(item, tile + own, i32(subgroup) * MATRIX * MATRIX_QUADS, i32(lane));

    // The two ends loop over the matrices, to keep the code small, but index them only by constants.
    var totals: array<Sums, MATRICES>;
    for (var matrix = 0; matrix < MATRICES * p.ends.resumes; matrix++) {
        let started = start_matrix(place, matrix);
        #unroll
        for (var i = 0; i < MATRICES; i++) {
            if i == matrix {
                totals[i] = started;
            }
        }
    }

    var boxes = Boxes(
        box_of(index_in(p.a, item, tile.x, 0), p.a.row_stride, p.a.column_stride, p.m - tile.x, A_ACROSS),
        box_of(index_in(p.b, item, 0, tile.y), p.b.column_stride, p.b.row_stride, p.n - tile.y, B_ACROSS),
    );
    write_shares(thread, 0, boxes, read_shares(thread, boxes));
    let own_quads = vec2(quad_in_panel(own.x, 0, A_PITCH, A_ACROSS), quad_in_panel(own.y, 0, B_PITCH, B_ACROSS));
    var page = 0;
    for (var k = 0; k < p.k; k += STEP) {
        boxes = Boxes(one_step_on(boxes.a, A_ACROSS), one_step_on(boxes.b, B_ACROSS));
        let next = read_shares(thread, boxes);
        workgroupBarrier();
        #unroll
        for (var depth = 0; depth < DEPTHS; depth++) {
            // Keeps each depth's loads beside its products, which is slightly faster on NVIDIA's cards.
            if depth > 0 {
                subgroupBarrier();
            }
            var left: array<Left, ROWS>;
            #unroll
            for (var row = 0; row < ROWS; row++) {
                let quad = own_quads.x + quad_in_panel(row * MATRIX, depth * MATRIX, A_PITCH, A_ACROSS);
                left[row] = load_left(page + quad, A_PITCH, !A_ACROSS);
            }
            #unroll
            for (var column = 0; column < COLUMNS; column++) {
                let quad = own_quads.y + quad_in_panel(column * MATRIX, depth * MATRIX, B_PITCH, B_ACROSS);
                let right = load_right(page + A_QUADS + quad, B_PITCH, B_ACROSS);
                #unroll
                for (var row = 0; row < ROWS; row++) {
                    totals[row * COLUMNS + column] = coopMultiplyAdd(left[row], right, totals[row * COLUMNS + column]);
                }
            }
        }
        if PAGES == 1 {
            workgroupBarrier();
        }
        page = (PAGES - 1) * PAGE_QUADS - page;
        write_shares(thread, page, boxes, next);
    }

    for (var matrix = 0; matrix < MATRICES; matrix++) {
        #unroll
        for (var i = 0; i < MATRICES; i++) {
            if i == matrix {
                store_sums(totals[i], place.own_sums, MATRIX_QUADS);
            }
        }
        end_stored_matrix(place, matrix);
    }
    leave_mark(thread);
}
