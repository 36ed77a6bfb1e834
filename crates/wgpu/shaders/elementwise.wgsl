// The elementwise family. A thread takes ROUNDS runs.
//
// Set by the host: what numbers.wgsl and walk.wgsl need; OUT, and IN0 to IN3; ARGUMENTS, the kind of each as
// a digit in base 8; ARITY; DRAWS, whether any depends on the position; ROUNDS and THREADS.
#include "numbers.wgsl"
#include "random.wgsl"
#include "runs.wgsl"
#include "walk.wgsl"

// Input n is kind n + INPUT.
const CONSTANT = 0;
const POSITION = 1;
const UNIFORM = 2;
const INTEGER = 3;
const INPUT = 4;

struct Params {
    // Two 64-bit words for each argument.
    words: array<vec4<u32>, 5>,
    // The output's track is the first low one, and the inputs' are the others and the first high one.
    walk: Walk,
}

fn input_tracks(tracks: Tracks) -> vec4<i32> {
    return vec4(tracks.low.yzw, tracks.high.x);
}

fn drawn(kind: i32, words: vec4<u32>, position: Wide) -> Number {
    if kind == POSITION {
        return number_of(I64, position);
    }
    if kind == UNIFORM {
        let word = philox(words.xy, quarter_of(position))[position.x & 3];
        return number_of(F32, Wide(bitcast<u32>(f32(word >> (32 - words.z) << (24 - words.z)) * 0x1p-24), 0));
    }
    let bits = philox(words.xy, position);
    let middle = wide_multiply(bits.zw, words.zw);
    let carried = is_below_unsigned(wide_add(middle, high_product(bits.xy, words.zw)), middle);
    let scaled = wide_add(high_product(bits.zw, words.zw), Wide(u32(carried), 0));
    return number_of(I64, select(scaled, bits.zw, all(words.zw == Wide())));
}

fn argument(at: u32, place: Place) -> array<Number, 4> {
    let kind = (ARGUMENTS >> (3 * at)) & 7;
    let input = max(kind - INPUT, 0);
    let dtype = vec4(IN0, IN1, IN2, IN3)[input];
    var run = Run();
    if kind >= INPUT {
        run = read_run(input, dtype, input_tracks(place.at)[input], input_tracks(along())[input], place.count);
    }
    var values: array<Number, 4>;
    #unroll
    for (var i = 0; i < 4; i++) {
        values[i] = select(number_of(dtype, element_at(run, i)), from_bits(p.words[at].xy), kind == CONSTANT);
        #if DRAWS
        if kind != CONSTANT && kind < INPUT {
            values[i] = drawn(kind, p.words[at], advanced(place.at, along(), i).position);
        }
        #endif
    }
    return values;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var round = 0; round < ROUNDS; round++) {
        let step = (i32(group.x) * ROUNDS + round) * THREADS + i32(thread);
        if step >= p.walk.steps {
            break;
        }
        let place = locate(step);
        var x: array<array<Number, 4>, 5>;
        #unroll
        for (var at = 0; at < ARITY; at++) {
            x[at] = argument(u32(at), place);
        }
        var results = Run();
        #unroll
        for (var i = 0; i < 4; i++) {
            results = replaced(results, i, element_from(OUT, formula(array(x[0][i], x[1][i], x[2][i], x[3][i], x[4][i]))[0]));
        }
        write_run(OUT, place.at.low.x, along().low.x, place.count, results);
    }
    leave_mark(thread);
}
