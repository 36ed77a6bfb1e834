// What the two matrix-vector shaders share: one order of summation, whichever way the matrix lies.
//
// A chunk of K is dealt to 32 strands, VECTOR terms at a time. Each strand sums its terms in order;
// strands are added in fours, and the fours in order. Every group takes one chunk, and leaves its sums
// in the workspace, as [batch][chunk][m][n], for join_chunks.wgsl.
//
// Set by the host: T, ONE_COLUMN, CHUNK, ROUNDS, VECTOR, TILE, THREADS.
#include "product.wgsl"

const STRANDS = 32;
const ROUND = STRANDS * VECTOR;

#if ONE_COLUMN
alias Columns = f32;
const COLUMNS = 1;

fn as_columns(four: vec4<f32>) -> Columns {
    return four.x;
}
#else
alias Columns = vec4<f32>;
const COLUMNS = 4;

fn as_columns(four: vec4<f32>) -> Columns {
    return four;
}
#endif

// First a chunk of b, and then sums on their way between threads.
var<workgroup> common_values: array<Columns, CHUNK + STRANDS>;

struct Task { item_index: i32, item: vec3<i32>, chunk: i32, row: i32, column: i32, terms: i32 }

// Neighbouring groups take neighbouring chunks if `along_k`, and otherwise neighbouring rows.
fn task_of(group: u32, along_k: bool) -> Task {
    let counts = vec2(tiles_of(p.k, CHUNK), tiles_of(p.m, TILE));
    var rest = i32(group);
    let column = split(&rest, tiles_of(p.n, COLUMNS)) * COLUMNS;
    let inner = split(&rest, select(counts.y, counts.x, along_k));
    let outer = split(&rest, select(counts.x, counts.y, along_k));
    let chunk = select(outer, inner, along_k);
    return Task(rest, item_at(rest, p.batch), chunk, select(inner, outer, along_k) * TILE, column, min(p.k - chunk * CHUNK, CHUNK));
}

// Term `i` of a strand's turn in a round lies where the strands' reads do not share a bank.
fn factor(round: i32, strand: i32, i: i32) -> Columns {
    return common_values[round * ROUND + i * STRANDS + strand];
}

fn share_chunk(task: Task, thread: i32) {
    var fours: array<vec4<f32>, 4>;
    const_assert CHUNK == 4 * THREADS;
    #unroll
    for (var i = 0; i < 4; i++) {
        let k = task.chunk * CHUNK + min(thread + i * THREADS, task.terms - 1);
        let count = clamp(p.n - task.column, 1, COLUMNS);
        fours[i] = read_four(RIGHT, index_in(p.b, task.item, k, task.column), p.b.column_stride, count);
    }
    #unroll
    for (var i = 0; i < 4; i++) {
        let k = thread + i * THREADS;
        let four = select(vec4(), fours[i], k < task.terms);
        common_values[k / ROUND * ROUND + k % VECTOR * STRANDS + k % ROUND / VECTOR] = as_columns(four);
    }
    workgroupBarrier();
}

fn deliver(task: Task, row: i32, sums: Columns) {
    let first = ((task.item_index * tiles_of(p.k, CHUNK) + task.chunk) * p.m + row) * p.n + task.column;
    let bits = bitcast<vec4<u32>>(vec4(sums));
    for (var i = 0; i < select(0, min(p.n - task.column, COLUMNS), row < p.m); i++) {
        atomicStore(&workspace[first + i], bits[i]);
    }
}
