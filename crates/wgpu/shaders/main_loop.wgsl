// The main loop of the plain matmul and conv: each run of up to CHUNK terms is summed in order from
// zero, and then added to the totals.
//
// The shader that includes this defines `Factors`, with the shares `left` and `right`, and
// `read_step`, which gives this thread's values for the step that starts at term k.
#include "panels.wgsl"

fn add_terms(thread: i32, factors: Factors, terms: i32, start: mat4x4<f32>) -> mat4x4<f32> {
    var totals = start;
    var next = read_step(factors, 0);
    for (var first = 0; first < terms; first += CHUNK) {
        var sums = mat4x4<f32>();
        for (var k = first; k < min(first + CHUNK, terms); k += STEP) {
            fill_panels(factors.left, next[0], factors.right, next[1]);
            next = read_step(factors, k + STEP);
            sums = multiply_panels(thread, sums);
        }
        totals += sums;
    }
    return totals;
}
