// Matmul on cooperative matrices. Each subgroup sums ROWS × COLUMNS matrices of the group's tile. While
// one page of panels is multiplied, the next step's terms are read into registers.
//
// Set by the host: what cooperative.wgsl needs; TILE_M, TILE_N, STEP, PAGES; ROWS, COLUMNS and DEPTHS,
// in matrices; A_OCTETS and B_OCTETS, a thread's share of each panel; and A_ACROSS and B_ACROSS, whether
// K is the dim without unit stride.
#include "cooperative.wgsl"
#include "product.wgsl"

// Panels lie as their operands do. Their widths count octets.
const A_WIDTH = select(STEP, TILE_M, A_ACROSS) / 8;
const B_WIDTH = select(STEP, TILE_N, B_ACROSS) / 8;
const A_PITCH = A_WIDTH * 2 + PADDING;
const B_PITCH = B_WIDTH * 2 + PADDING;
const A_QUADS = select(TILE_M, STEP, A_ACROSS) * A_PITCH;
const PAGE_QUADS = A_QUADS + select(TILE_N, STEP, B_ACROSS) * B_PITCH;
const_assert PAGES * PAGE_QUADS <= TERM_QUADS;

// Tiles go down a band of this many before they move right, to share their operands in the cache.
const BAND = 8;

struct Shares { a: array<Octet, A_OCTETS>, b: array<Octet, B_OCTETS> }

fn box_of(corner: i32, line_stride: i32, term_stride: i32, lines: i32, k: i32, across: bool) -> Box {
    if across {
        return Box(corner + k * term_stride, term_stride, p.k - k, lines);
    }
    return Box(corner + k, line_stride, lines, p.k - k);
}

fn read_shares(thread: i32, item: vec3<i32>, tile: vec2<i32>, k: i32) -> Shares {
    let a = box_of(index_in(p.a, item, tile.x, 0), p.a.row_stride, p.a.column_stride, p.m - tile.x, k, A_ACROSS);
    let b = box_of(index_in(p.b, item, 0, tile.y), p.b.column_stride, p.b.row_stride, p.n - tile.y, k, B_ACROSS);
    var shares: Shares;
    #unroll
    for (var i = 0; i < A_OCTETS; i++) {
        shares.a[i] = read_from_box(LEFT, a, thread + i * THREADS, A_WIDTH);
    }
    #unroll
    for (var i = 0; i < B_OCTETS; i++) {
        shares.b[i] = read_from_box(RIGHT, b, thread + i * THREADS, B_WIDTH);
    }
    return shares;
}

fn write_shares(thread: i32, page: i32, shares: Shares) {
    #unroll
    for (var i = 0; i < A_OCTETS; i++) {
        write_to_panel(page, thread + i * THREADS, A_WIDTH, shares.a[i]);
    }
    #unroll
    for (var i = 0; i < B_OCTETS; i++) {
        write_to_panel(page + A_QUADS, thread + i * THREADS, B_WIDTH, shares.b[i]);
    }
}

// Where the matrix that starts at `line` and term `k` lies in a panel.
fn quad_in_panel(line: i32, k: i32, pitch: i32, across: bool) -> i32 {
    return select(line * pitch + k / 4, k * pitch + line / 4, across);
}

// One of a subgroup's matrices: where it lies in the result, and the subgroup's own part of `sums`.
struct Place { item: vec3<i32>, corner: vec2<i32>, own_sums: i32, lane: i32 }

fn quad_of(place: Place, quad: i32) -> Quad {
    return quad_at(place.item, place.corner.x + quad / MATRIX_QUADS, place.corner.y + quad % MATRIX_QUADS * 4);
}

fn start_matrix(place: Place) -> Sums {
    for (var quad = place.lane; quad < MATRIX * MATRIX_QUADS; quad += SUBGROUP) {
        set_sums(place.own_sums + quad, start_totals(quad_of(place, quad)));
    }
    subgroupBarrier();
    let started = load_sums(place.own_sums, MATRIX_QUADS);
    subgroupBarrier();
    return started;
}

fn end_matrix(place: Place, totals: Sums) {
    store_sums(totals, place.own_sums, MATRIX_QUADS);
    subgroupBarrier();
    for (var quad = place.lane; quad < MATRIX * MATRIX_QUADS; quad += SUBGROUP) {
        end_totals(quad_of(place, quad), get_sums(place.own_sums + quad));
    }
    subgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let thread = i32(subgroup * SUBGROUP + lane);
    let tiles = vec2(tiles_of(p.m, TILE_M), tiles_of(p.n, TILE_N));
    var rest = i32(group.x);
    var band = split(&rest, tiles.x * tiles.y);
    var column_tile = split(&band, BAND * tiles.y);
    let row_tile = band * BAND + split(&column_tile, min(BAND, tiles.x - band * BAND));
    let tile = vec2(row_tile * TILE_M, column_tile * TILE_N);
    let item = item_at(rest, p.batch);
    const ACROSS_TILE = TILE_N / (COLUMNS * MATRIX);
    let own = vec2(i32(subgroup / ACROSS_TILE) * ROWS, i32(subgroup % ACROSS_TILE) * COLUMNS) * MATRIX;
    let own_sums = i32(subgroup) * MATRIX * MATRIX_QUADS;

    var totals: array<array<Sums, COLUMNS>, ROWS>;
    if p.ends.resumes != 0 {
        #unroll
        for (var row = 0; row < ROWS; row++) {
            #unroll
            for (var column = 0; column < COLUMNS; column++) {
                totals[row][column] = start_matrix(Place(item, tile + own + vec2(row, column) * MATRIX, own_sums, i32(lane)));
            }
        }
    }

    write_shares(thread, 0, read_shares(thread, item, tile, 0));
    var page = 0;
    for (var k = 0; k < p.k; k += STEP) {
        let next = read_shares(thread, item, tile, k + STEP);
        workgroupBarrier();
        #unroll
        for (var depth = 0; depth < DEPTHS; depth++) {
            var left: array<Left, ROWS>;
            #unroll
            for (var row = 0; row < ROWS; row++) {
                let quad = quad_in_panel(own.x + row * MATRIX, depth * MATRIX, A_PITCH, A_ACROSS);
                left[row] = load_left(page + quad, A_PITCH, !A_ACROSS);
            }
            #unroll
            for (var column = 0; column < COLUMNS; column++) {
                let quad = quad_in_panel(own.y + column * MATRIX, depth * MATRIX, B_PITCH, B_ACROSS);
                let right = load_right(page + A_QUADS + quad, B_PITCH, B_ACROSS);
                #unroll
                for (var row = 0; row < ROWS; row++) {
                    totals[row][column] = coopMultiplyAdd(left[row], right, totals[row][column]);
                }
            }
        }
        if PAGES == 1 {
            workgroupBarrier();
        }
        page = (PAGES - 1) * PAGE_QUADS - page;
        write_shares(thread, page, next);
    }

    #unroll
    for (var row = 0; row < ROWS; row++) {
        #unroll
        for (var column = 0; column < COLUMNS; column++) {
            end_matrix(Place(item, tile + own + vec2(row, column) * MATRIX, own_sums, i32(lane)), totals[row][column]);
        }
    }
    leave_mark(u32(thread));
}
