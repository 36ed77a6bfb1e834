// Adds each result's partial sums, in the order of their chunks. There is no f64, so the total has four
// levels: each is emptied into the next after 2^5, 2^10 and 2^20 chunks.
//
// Set by the host: T, CHUNK, THREADS.
#include "product.wgsl"

fn join(index: i32) {
    var rest = index;
    let column = split(&rest, p.n);
    let row = split(&rest, p.m);
    var quad = quad_at(item_at(rest, p.batch), row, column);
    let chunks = tiles_of(p.k, CHUNK);
    let partials = (rest * chunks * p.m + row) * p.n + column;

    var levels = read_carried(quad.carried.x, 1, 4 * p.ends.resumes);
    for (var first = -i32(p.first_chunk % 32); first < chunks; first += 32) {
        var loaded: array<u32, 32>;
        #unroll
        for (var i = 0; i < 32; i++) {
            loaded[i] = atomicLoad(&workspace[partials + clamp(first + i, 0, chunks - 1) * p.m * p.n]);
        }
        #unroll
        for (var i = 0; i < 32; i++) {
            levels.x += bitcast<f32>(select(0, loaded[i], u32(first + i) < u32(chunks)));
        }
        let done = select(1u, p.first_chunk + u32(first + 32), first + 32 <= chunks);
        levels = select(levels, vec4(0.0, levels.y + levels.x, levels.zw), done % (1 << 5) == 0);
        levels = select(levels, vec4(0.0, 0.0, levels.z + levels.y, levels.w), done % (1 << 10) == 0);
        levels = select(levels, vec4(0.0, 0.0, 0.0, levels.w + levels.z), done % (1 << 20) == 0);
    }
    if p.ends.finishes == 0 {
        write_carried(quad.carried.x, 1, 4, levels);
        return;
    }
    quad.count = 1;
    finish_totals(quad, vec4(levels.x + levels.y + levels.z + levels.w));
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(global_invocation_id) id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var index = i32(id.x); index < p.batch.x * p.batch.y * p.batch.z * p.m * p.n; index += i32(groups.x) * THREADS) {
        join(index);
    }
    leave_mark(thread);
}
