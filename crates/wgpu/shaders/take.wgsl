// Reads through indices. A thread takes ROUNDS runs of the output.
//
// Set by the host: what indexed.wgsl and walk.wgsl need; T, ROUNDS and THREADS.
#include "indexed.wgsl"
#include "walk.wgsl"

const INDICES = 0;
const SOURCE = 1;

struct Params {
    @size(32) axis: Indexed,
    source_stride: i32,
    // The low tracks are the output, the indices and the source.
    walk: Walk,
}

fn take(place: Place) {
    let steps = along().low;
    // Neighbours that share an index are one run.
    let together = select(1, place.count, steps.y == 0);
    for (var i = 0; i < place.count; i += together) {
        let at = place.at.low + i * steps;
        let position = position_of(p.axis, read_element(INDICES, GIVEN, at.y));
        if position >= 0 {
            write_run(T, at.x, steps.x, together, read_run(SOURCE, T, at.z + position * p.source_stride, steps.z, together));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var round = 0; round < ROUNDS; round++) {
        let step = (i32(group.x) * ROUNDS + round) * THREADS + i32(thread);
        if step >= p.walk.steps {
            break;
        }
        take(locate(step));
    }
    leave_mark(thread);
}
