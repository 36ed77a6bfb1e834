// A matrix whose rows lie in runs, times a few columns. A thread is one strand of four rows.
//
// Set by the host: what matvec.wgsl needs, and ALIGNED, whether every row starts on a vector.
#include "matvec.wgsl"

fn add_turn(sum: Columns, first: i32, round: i32, strand: i32, left: i32) -> Columns {
    var added = sum;
    if ALIGNED && left >= VECTOR {
        let vector = input0[u32(first) / VECTOR];
        #unroll
        for (var i = 0; i < VECTOR; i++) {
            added = fma(Columns(real_in(vector[i * 4 / VECTOR], i)), factor(round, strand, i), added);
        }
        return added;
    }
    #unroll
    for (var i = 0; i < VECTOR; i++) {
        if i < left {
            added = fma(Columns(read_real(LEFT, first + i)), factor(round, strand, i), added);
        }
    }
    return added;
}

fn add_round(sums: array<Columns, 4>, rows: vec4<i32>, round: i32, strand: i32, left: i32) -> array<Columns, 4> {
    let firsts = rows + round * ROUND + strand * VECTOR;
    return array(
        add_turn(sums[0], firsts.x, round, strand, left),
        add_turn(sums[1], firsts.y, round, strand, left),
        add_turn(sums[2], firsts.z, round, strand, left),
        add_turn(sums[3], firsts.w, round, strand, left),
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = i32(local);
    let task = task_of(group.x, true);
    share_chunk(task, thread);
    let strand = thread % STRANDS;
    let own_rows = thread / STRANDS * 4 + vec4(0, 1, 2, 3);
    let rows = index_in(p.a, task.item, 0, 0) + task.chunk * CHUNK + min(task.row + own_rows, vec4(p.m - 1)) * p.a.row_stride;
    var sums: array<Columns, 4>;
    if task.terms == CHUNK {
        #unroll
        for (var round = 0; round < ROUNDS; round++) {
            sums = add_round(sums, rows, round, strand, VECTOR);
        }
    } else {
        for (var round = 0; round * ROUND < task.terms; round++) {
            sums = add_round(sums, rows, round, strand, task.terms - round * ROUND - strand * VECTOR);
        }
    }

    workgroupBarrier();
    #unroll
    for (var i = 0; i < 4; i++) {
        common_values[own_rows[i] * (STRANDS + 1) + strand] = sums[i];
    }
    workgroupBarrier();
    if thread < TILE {
        var total = Columns();
        #unroll
        for (var four = 0; four < 8; four++) {
            let at = thread * (STRANDS + 1) + four * 4;
            total += common_values[at] + common_values[at + 1] + common_values[at + 2] + common_values[at + 3];
        }
        deliver(task, task.row + thread, total);
    }
    leave_mark(local);
}
