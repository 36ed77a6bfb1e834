// Attention for any float dtype, head dim, strides and adapter. A group takes 64 queries, and streams the
// keys past them 64 at a time, once for each slice of 128 values.
//
// Set by the host: what heads.wgsl needs; T, THREADS, and LEVELS, which is 2 for so many keys that the totals are themselves
// summed in runs.
#include "heads.wgsl"
#include "panels.wgsl"

const SLICE = 2 * TILE;
const BLOCKS_IN_A_RUN = 256;
// A slice's carried row is the peak, and for each level the mass and the sums.
const LEVEL_WORDS = 1 + SLICE;
const SLICE_WORDS = 1 + LEVELS * LEVEL_WORDS;

// For each key, the weights of 16 quads of queries.
var<workgroup> weights: array<vec4<f32>, TILE * PITCH>;

// Four rows of one level: their masses, and their sums for two quads of values, 64 apart.
struct Totals { masses: vec4<f32>, low: mat4x4<f32>, high: mat4x4<f32> }

fn decay_and_add(sums: mat4x4<f32>, decays: vec4<f32>, added: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(
        fma(sums[0], decays.xxxx, added[0]),
        fma(sums[1], decays.yyyy, added[1]),
        fma(sums[2], decays.zzzz, added[2]),
        fma(sums[3], decays.wwww, added[3]),
    );
}

fn join(totals: Totals, decays: vec4<f32>, added: Totals) -> Totals {
    let masses = fma(totals.masses, decays, added.masses);
    return Totals(masses, decay_and_add(totals.low, decays, added.low), decay_and_add(totals.high, decays, added.high));
}

// This thread's scores, indexed by key first.
fn compute_scores(thread: i32, item: vec3<i32>, first_row: i32, first_key: i32, keys: i32) -> mat4x4<f32> {
    let q = share_of(thread, p.q.row_stride, p.q.column_stride);
    let k = share_of(thread, p.k.row_stride, p.k.column_stride);
    var scores = mat4x4<f32>();
    for (var first = 0; first < p.depth; first += STEP) {
        let corners = vec2(index_in(p.q, item, first_row, first), index_in(p.k, item, first_key, first));
        let left = read_share(QUERY, q, corners.x, p.q.row_stride, p.q.column_stride, p.queries - first_row, p.depth - first);
        let right = read_share(KEY, k, corners.y, p.k.row_stride, p.k.column_stride, keys, p.depth - first);
        fill_panels(q, left, k, right);
        scores = multiply_panels(thread, scores);
    }
    scores = transpose(scores);
    let queries = first_row + thread / SIDE * 4 + vec4(0, 1, 2, 3);
    #unroll
    for (var i = 0; i < 4; i++) {
        let key = vec4(first_key + thread % SIDE * 4 + i);
        scores[i] = select(vec4(LOWEST), scores_of(scores[i], item, queries, key), is_open(queries, key));
    }
    return scores;
}

// Leaves the block's weights in workgroup memory, and returns the rows' new peaks.
fn weigh(thread: i32, scores: mat4x4<f32>, earlier_peaks: vec4<f32>) -> vec4<f32> {
    let first_key = thread % SIDE * 4;
    var peaks = earlier_peaks;
    #unroll
    for (var i = 0; i < 4; i++) {
        peaks = select(peaks, scores[i], scores[i] > peaks);
    }
    workgroupBarrier();
    left_panel[thread % SIDE * PITCH + thread / SIDE] = peaks;
    workgroupBarrier();
    #unroll
    for (var other = 0; other < 16; other++) {
        peaks = max(peaks, left_panel[other * PITCH + thread / SIDE]);
    }
    #unroll
    for (var i = 0; i < 4; i++) {
        let is_closed = bitcast<vec4<u32>>(scores[i]) == bitcast<vec4<u32>>(vec4<f32>(LOWEST));
        weights[(first_key + i) * PITCH + thread / SIDE] = select(exp2((scores[i] - peaks) * RATE), vec4(), is_closed);
    }
    return peaks;
}

fn weigh_values(thread: i32, corner: i32, columns: i32, keys: i32) -> Totals {
    let v = share_of(thread, p.v.column_stride, p.v.row_stride);
    var sums = Totals();
    for (var first = 0; first < keys; first += STEP) {
        let corners = corner + first * p.v.row_stride + vec2(0, TILE * p.v.column_stride);
        let low = read_share(VALUE, v, corners.x, p.v.column_stride, p.v.row_stride, columns, keys - first);
        let high = read_share(VALUE, v, corners.y, p.v.column_stride, p.v.row_stride, columns - TILE, keys - first);
        fill_panels(v, low, v, high);
        #unroll
        for (var k = 0; k < 16; k++) {
            let rows = weights[(first + k) * PITCH + thread / SIDE];
            sums.masses += rows;
            sums.low = add_outer_product(sums.low, rows, left_panel[k * PITCH + thread % SIDE]);
            sums.high = add_outer_product(sums.high, rows, right_panel[k * PITCH + thread % SIDE]);
        }
    }
    return sums;
}

// `first` is the level's first word in the first of `rows` rows; `column` is the thread's in the slice.
fn resume_level(first: i32, rows: i32, column: i32) -> Totals {
    var totals = Totals(read_carried(first, p.carry.row_stride, rows), mat4x4<f32>(), mat4x4<f32>());
    #unroll
    for (var row = 0; row < 4; row++) {
        totals.low[row] = read_carried(first + row * p.carry.row_stride + 1 + column, 1, 4 * (rows - row));
        totals.high[row] = read_carried(first + row * p.carry.row_stride + 1 + TILE + column, 1, 4 * (rows - row));
    }
    return totals;
}

fn suspend_level(first: i32, rows: i32, column: i32, totals: Totals) {
    write_carried(first, p.carry.row_stride, select(0, rows, column == 0), totals.masses);
    #unroll
    for (var row = 0; row < 4; row++) {
        write_carried(first + row * p.carry.row_stride + 1 + column, 1, 4 * (rows - row), totals.low[row]);
        write_carried(first + row * p.carry.row_stride + 1 + TILE + column, 1, 4 * (rows - row), totals.high[row]);
    }
}

fn attend(thread: i32, item: vec3<i32>, first_row: i32, slice: i32) {
    let own = vec2(first_row + thread / SIDE * 4, thread % SIDE * 4);
    let state = index_in(p.carry, item, own.x, 0) + slice * SLICE_WORDS;
    let resumed_rows = (p.queries - own.x) * p.resumes;
    var peaks = select(vec4(LOWEST), read_carried(state, p.carry.row_stride, resumed_rows), p.resumes != 0);
    var near = resume_level(state + 1, resumed_rows, own.y);
    var far = resume_level(state + 1 + LEVEL_WORDS, resumed_rows * (LEVELS - 1), own.y);

    let open = open_keys(first_row, first_row + TILE, TILE);
    for (var first_key = open.x; first_key < open.y; first_key += TILE) {
        let keys = min(open.y - first_key, TILE);
        let new_peaks = weigh(thread, compute_scores(thread, item, first_row, first_key, keys), peaks);
        let decays = select(exp2((peaks - new_peaks) * RATE), vec4(1.0), peaks == new_peaks);
        peaks = new_peaks;
        let corner = index_in(p.v, item, first_key, slice * SLICE);
        near = join(near, decays, weigh_values(thread, corner, p.value_depth - slice * SLICE, keys));
        if LEVELS > 1 {
            far = join(far, decays, Totals());
            if (p.first_block + u32(first_key / TILE) + 1) % BLOCKS_IN_A_RUN == 0 {
                far = join(far, vec4(1.0), near);
                near = Totals();
            }
        }
    }

    if p.finishes == 0 {
        // Every thread of a row has read the row's state before one of them overwrites it.
        storageBarrier();
        write_carried(state, p.carry.row_stride, select(0, p.queries - own.x, own.y == 0), peaks);
        suspend_level(state + 1, p.queries - own.x, own.y, near);
        suspend_level(state + 1 + LEVEL_WORDS, (p.queries - own.x) * (LEVELS - 1), own.y, far);
        return;
    }
    let totals = join(far, vec4(1.0), near);
    #unroll
    for (var row = 0; row < 4; row++) {
        write_result(item, own.x + row, slice * SLICE + own.y, totals.low[row], totals.masses[row]);
        write_result(item, own.x + row, slice * SLICE + TILE + own.y, totals.high[row], totals.masses[row]);
        if slice == 0 && own.y == 0 {
            write_lse(item, own.x + row, peaks[row], totals.masses[row]);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var rest = i32(group.x);
    let first_row = split(&rest, (p.queries + TILE - 1) / TILE) * TILE;
    for (var slice = 0; slice * SLICE < p.value_depth; slice++) {
        attend(i32(thread), item_at(rest, p.batch), first_row, slice);
    }
    leave_mark(thread);
}
