// A matrix of any strides, best when its columns lie in runs, times a few columns. A thread takes four
// rows through four neighbouring strands, one after another.
//
// Set by the host: what matvec.wgsl needs, and ALIGNED, whether every column is a run that starts on a
// vector. A thread's rows are then neighbours, and otherwise 32 apart.
#include "matvec.wgsl"

fn read_rows(indices: vec4<i32>) -> vec4<f32> {
    #if ALIGNED
    let bits = input_vector(LEFT, u32(indices.x) / VECTOR);
    let words = select(select(bits.xxyy, bits.zzww, (indices.x & 4) != 0), bits, T == F32);
    return vec4(real_in(words.x, 0), real_in(words.y, 1), real_in(words.z, 2), real_in(words.w, 3));
    #else
    return vec4(read_real(LEFT, indices.x), read_real(LEFT, indices.y), read_real(LEFT, indices.z), read_real(LEFT, indices.w));
    #endif
}

fn sum_strand(task: Task, rows: vec4<i32>, strand: i32) -> array<Columns, 4> {
    var sums: array<Columns, 4>;
    for (var round = 0; round * ROUND + strand * VECTOR < task.terms; round++) {
        #unroll
        for (var i = 0; i < VECTOR; i++) {
            // A term past the end reads the last one, and counts as zero.
            let k = round * ROUND + strand * VECTOR + i;
            let terms = select(vec4(), read_rows(rows + min(k, task.terms - 1) * p.a.column_stride), k < task.terms);
            #unroll
            for (var row = 0; row < 4; row++) {
                sums[row] = fma(Columns(terms[row]), factor(round, strand, i), sums[row]);
            }
        }
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = i32(local);
    let task = task_of(group.x, false);
    share_chunk(task, thread);
    let own_rows = select(thread % 32 + vec4(0, 32, 64, 96), thread % 32 * 4 + vec4(0, 1, 2, 3), ALIGNED);
    let rows = index_in(p.a, task.item, 0, task.chunk * CHUNK) + min(task.row + own_rows, vec4(p.m - 1)) * p.a.row_stride;
    var fours: array<Columns, 4>;
    for (var strand = 0; strand < 4 && task.row + own_rows.x < p.m; strand++) {
        let sums = sum_strand(task, rows, thread / 32 * 4 + strand);
        fours = array(fours[0] + sums[0], fours[1] + sums[1], fours[2] + sums[2], fours[3] + sums[3]);
    }

    workgroupBarrier();
    #unroll
    for (var i = 0; i < 4; i++) {
        common_values[thread / 32 * TILE + own_rows[i]] = fours[i];
    }
    workgroupBarrier();
    if thread < TILE {
        var total = Columns();
        #unroll
        for (var four = 0; four < 8; four++) {
            total += common_values[four * TILE + thread];
        }
        deliver(task, task.row + thread, total);
    }
    leave_mark(local);
}
