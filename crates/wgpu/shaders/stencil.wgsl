// Pooling, upsampling and depthwise conv. A thread takes one run of the output.
//
// Set by the host: what edges.wgsl, numbers.wgsl and walk.wgsl need; T, OP, TAPS_IN_A_RUN and THREADS;
// and DIVIDES, whether any divisor exceeds 1.
#include "edges.wgsl"
#include "numbers.wgsl"
#include "runs.wgsl"
#include "walk.wgsl"

const NEAREST = 0;
const LINEAR = 1;
const GREATEST = 2;
const MEAN = 3;
const WEIGHTED = 4;

const X = 0;
const W = 1;
const BIAS = 2;

const FOLD = select(SUM, MAX, OP == GREATEST);

struct Params {
    sampling: Sampling,
    x_strides: vec3<i32>,
    tap_strides: vec3<i32>,
    taps: vec3<i32>,
    has_bias: i32,
    // The low tracks are the output, x apart from its spatial dims, w and the bias. The high ones are the
    // three coordinates of space.
    walk: Walk,
}

// What one position reads at a tap, and the weight of each axis in a linear upsample.
struct Tap { index: i32, exists: bool, shares: vec3<f32> }

fn tap_of(at: Tracks, tap: vec3<i32>) -> Tap {
    let axes = p.sampling;
    var position = at.high.xyz * axes.steps + tap * axes.dilations + axes.phases;
    var shares = vec3(1.0);
    #if DIVIDES
    let whole = vec3<i32>(vec3<u32>(position) / vec3<u32>(axes.divisors));
    let rest = position - whole * axes.divisors;
    shares = vec3<f32>(select(rest, axes.divisors - rest, tap == vec3(0))) / vec3<f32>(axes.divisors);
    position = whole;
    #endif
    position = stand_ins(position + axes.shifts, axes.lengths);
    return Tap(at.low.y + dot(position, p.x_strides), all(vec3<u32>(position) < vec3<u32>(axes.lengths)), shares);
}

fn result_at(at: Tracks) -> Wide {
    if OP == NEAREST {
        return read_element(X, T, tap_of(at, vec3(0)).index);
    }
    var total = neutral(FOLD);
    var run = neutral(FOLD);
    var taken = 0;
    for (var line = 0; line < p.taps.x * p.taps.y; line++) {
        var plane = line;
        let height = split(&plane, p.taps.y);
        for (var tap = vec3(plane, height, 0); tap.z < p.taps.z; tap.z++) {
            let own = tap_of(at, tap);
            if own.exists {
                var term = number_of(T, read_element(X, T, own.index));
                if OP == WEIGHTED {
                    term = times(term, number_of(T, read_element(W, T, at.low.z + dot(tap, p.tap_strides))));
                } else if OP == LINEAR {
                    term = times(term, literal(own.shares.x * own.shares.y * own.shares.z));
                }
                run = combine(FOLD, run, term);
                taken++;
                if taken % TAPS_IN_A_RUN == 0 {
                    total = combine(FOLD, total, run);
                    run = neutral(FOLD);
                }
            }
        }
    }
    total = combine(FOLD, total, run);
    if OP == MEAN {
        total = over(total, counted(p.taps.x * p.taps.y * p.taps.z));
    } else if OP == WEIGHTED && p.has_bias != 0 {
        total = plus(total, number_of(T, read_element(BIAS, T, at.low.w)));
    }
    return element_from(T, total);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) index: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let place = locate(i32(index.x));
    var results = Run();
    for (var i = 0; i < place.count; i++) {
        results = replaced(results, i, result_at(advanced(place.at, along(), i)));
    }
    write_run(T, place.at.low.x, along().low.x, place.count, results);
    leave_mark(thread);
}
