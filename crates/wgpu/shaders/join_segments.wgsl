// Joins the states that attention.wgsl left for each segment of keys, in order. A thread takes one value
// of one query. There is no f64, so the totals have two levels.
//
// Set by the host: what heads.wgsl and segments.wgsl need; T and THREADS.
#include "segments.wgsl"

const SEGMENTS_IN_A_RUN = 256;
// After the state of an unfinished segment, the carry has for each value a peak and these totals:
// the mass and the sum of the latest run of segments, and those of the earlier runs.
const VALUE_WORDS = 5;

fn left_at(index: i32) -> f32 {
    return bitcast<f32>(atomicLoad(&workspace[index]));
}

fn weight_of(score: f32, peak: f32) -> f32 {
    return select(exp2((score - peak) * RATE), 1.0, score == peak);
}

fn join(head: i32, query: i32, value: i32) {
    let item = item_at(head, p.batch);
    let slice = value / SLICE;
    let own = SUMS + value % SLICE;
    let row = index_in(p.carry, item, query, 0);
    let kept = row + slices() * SLICE_WORDS + value * VALUE_WORDS;
    var peak = select(LOWEST, read_carried(kept, 1, p.resumes).x, p.resumes != 0);
    var totals = read_carried(kept + 1, 1, 4 * p.resumes);

    let ended = select((p.phase + p.keys) / SEGMENT, segments(), p.finishes != 0);
    for (var segment = 0; segment < ended; segment++) {
        let state = state_of(head, query, segment, slice);
        let own_peak = left_at(state);
        let highest = max(peak, own_peak);
        let added = vec2(left_at(state + MASS), left_at(state + own)) * weight_of(own_peak, highest);
        totals = fma(totals, vec4(weight_of(peak, highest)), vec4(added, 0.0, 0.0));
        peak = highest;
        if (p.first_segment + u32(segment) + 1) % SEGMENTS_IN_A_RUN == 0 {
            totals = vec4(0.0, 0.0, totals.zw + totals.xy);
        }
    }
    if p.finishes != 0 {
        let mass = totals.z + totals.x;
        let result = select((totals.w + totals.y) / mass, 0.0, bitcast<u32>(mass) == 0);
        write_four(index_in(p.out, item, query, value), 1, 1, vec4(result));
        if value == 0 {
            write_lse(item, query, peak, mass);
        }
        return;
    }
    write_carried(kept, 1, 1, vec4(peak));
    write_carried(kept + 1, 1, 4, totals);
    if ended < segments() {
        let state = state_of(head, query, ended, slice);
        let carried = row + slice * SLICE_WORDS;
        write_carried(carried + own, 1, 1, vec4(left_at(state + own)));
        write_carried(carried, 1, select(0, 2, own == SUMS), vec4(left_at(state), left_at(state + MASS), 0.0, 0.0));
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(global_invocation_id) id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let count = p.batch.x * p.batch.y * p.batch.z * p.queries * p.value_depth;
    for (var index = i32(id.x); index < count; index += i32(groups.x) * THREADS) {
        var head = index;
        let value = split(&head, p.value_depth);
        let query = split(&head, p.queries);
        join(head, query, value);
    }
    leave_mark(thread);
}
