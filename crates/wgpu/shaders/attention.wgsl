// Attention for any float dtype, head dim, strides and adapter. A group takes 64 queries, and streams the
// keys past them BLOCK at a time, once for each slice of 128 values.
//
// Set by the host: what heads.wgsl and segments.wgsl need; T, THREADS and BLOCK, which is at most 64.
#include "panels.wgsl"
#include "segments.wgsl"

const_assert SLICE == 2 * TILE;

// For each key, the weights of 16 quads of queries.
var<workgroup> weights: array<vec4<f32>, TILE * PITCH>;

// Four rows: their masses, and their sums for two quads of values, 64 apart.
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
        scores[i] = select(vec4(LOWEST), scores_of(scores[i], item, queries, key), is_open(queries, key) & (key < vec4(first_key + keys)));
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

// `state` is that of the first of `rows` rows; `column` is the thread's in the slice.
fn resume(state: i32, rows: i32, column: i32) -> Totals {
    var totals = Totals(read_carried(state + MASS, p.carry.row_stride, rows), mat4x4<f32>(), mat4x4<f32>());
    #unroll
    for (var row = 0; row < 4; row++) {
        let first = state + row * p.carry.row_stride + SUMS + column;
        totals.low[row] = read_carried(first, 1, 4 * (rows - row));
        totals.high[row] = read_carried(first + TILE, 1, 4 * (rows - row));
    }
    return totals;
}

// A segment's state goes to the workspace, and that of all keys so far to the carry.
fn leave(first: i32, count: i32, values: vec4<f32>) {
    if !SPLITS {
        write_carried(first, 1, count, values);
        return;
    }
    for (var i = 0; i < min(count, 4); i++) {
        atomicStore(&workspace[first + i], bitcast<u32>(values[i]));
    }
}

fn attend(thread: i32, head: i32, first_row: i32, segment: i32, slice: i32) {
    let item = item_at(head, p.batch);
    let own = vec2(first_row + thread / SIDE * 4, thread % SIDE * 4);
    let carried = index_in(p.carry, item, own.x, 0) + slice * SLICE_WORDS;
    let resumes = select(p.resumes != 0, segment == 0 && p.phase > 0, SPLITS);
    let resumed_rows = select(0, p.queries - own.x, resumes);
    var peaks = select(vec4(LOWEST), read_carried(carried, p.carry.row_stride, resumed_rows), resumes);
    var totals = resume(carried, resumed_rows, own.y);

    let open = keys_in(segment, open_keys(first_row, first_row + TILE, BLOCK));
    for (var first_key = open.x; first_key < open.y; first_key += BLOCK) {
        let keys = min(open.y - first_key, BLOCK);
        let new_peaks = weigh(thread, compute_scores(thread, item, first_row, first_key, keys), peaks);
        let decays = select(exp2((peaks - new_peaks) * RATE), vec4(1.0), peaks == new_peaks);
        peaks = new_peaks;
        let corner = index_in(p.v, item, first_key, slice * SLICE);
        totals = join(totals, decays, weigh_values(thread, corner, p.value_depth - slice * SLICE, keys));
    }

    if SPLITS || p.finishes == 0 {
        // Every thread of a row has read the row's state before one of them overwrites it.
        storageBarrier();
        #unroll
        for (var row = 0; row < 4; row++) {
            if own.x + row < p.queries {
                let state = select(carried + row * p.carry.row_stride, state_of(head, own.x + row, segment, slice), SPLITS);
                leave(state, select(0, 2, own.y == 0), vec4(peaks[row], totals.masses[row], 0.0, 0.0));
                leave(state + SUMS + own.y, 4, totals.low[row]);
                leave(state + SUMS + TILE + own.y, 4, totals.high[row]);
            }
        }
        return;
    }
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
    // A launch that starts inside a segment may have one more of them than it has groups for.
    let groups = select(1, (p.keys + SEGMENT - 1) / SEGMENT, SPLITS);
    let first_segment = split(&rest, groups);
    for (var segment = first_segment; segment < segments(); segment += groups) {
        for (var slice = 0; slice < slices(); slice++) {
            attend(i32(thread), rest, first_row, segment, slice);
        }
    }
    leave_mark(thread);
}
