// A matrix whose rows lie in runs, times a few columns. A thread is one strand of four rows.
//
// Set by the host: what matvec.wgsl needs; ALIGNED, whether every row starts on a vector; and
// EARLY_ROUNDS, those that are read while the group waits for its chunk of the columns.
#include "matvec.wgsl"

alias Turns = array<vec4<u32>, 4>;

// `rows` holds the strand's first term in each row.
fn read_round(rows: vec4<i32>, round: i32) -> Turns {
    var turns: Turns;
    #unroll
    for (var row = 0; row < 4; row++) {
        #if ALIGNED
        turns[row] = input_vector(LEFT, u32(rows[row]) / VECTOR + u32(round * STRANDS));
        #else
        turns[row] = input_bytes(LEFT, (rows[row] + round * ROUND) * size_of(T));
        #endif
    }
    return turns;
}

// Adds the first `left` terms of each turn.
fn add_round(sums: ptr<function, array<Columns, 4>>, turns: Turns, round: i32, strand: i32, left: i32) {
    #unroll
    for (var i = 0; i < VECTOR; i++) {
        #unroll
        for (var row = 0; row < 4; row++) {
            let term = select(0.0, real_in(turns[row][i * 4 / VECTOR], i), i < left);
            (*sums)[row] = fma(Columns(term), factor(round, strand, i), (*sums)[row]);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = i32(local);
    let task = task_of(group.x, true);
    let strand = thread % STRANDS;
    let own_rows = thread / STRANDS * 4 + vec4(0, 1, 2, 3);
    let first = index_in(p.a, task.item, 0, 0) + task.chunk * CHUNK + strand * VECTOR;
    let rows = first + min(task.row + own_rows, vec4(p.m - 1)) * p.a.row_stride;
    var sums: array<Columns, 4>;
    let has_rows = task.row + own_rows.x < p.m;
    var early: array<Turns, EARLY_ROUNDS>;
    if has_rows && task.terms == CHUNK {
        #unroll
        for (var round = 0; round < EARLY_ROUNDS; round++) {
            early[round] = read_round(rows, round);
        }
    }
    share_chunk(task, thread);
    if has_rows && task.terms == CHUNK {
        #unroll
        for (var round = 0; round < ROUNDS; round++) {
            add_round(&sums, early[round % EARLY_ROUNDS], round, strand, VECTOR);
            if round + EARLY_ROUNDS < ROUNDS {
                early[round % EARLY_ROUNDS] = read_round(rows, round + EARLY_ROUNDS);
            }
        }
    } else if has_rows {
        for (var round = 0; round * ROUND < task.terms; round++) {
            add_round(&sums, read_round(rows, round), round, strand, task.terms - round * ROUND - strand * VECTOR);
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
