// Philox4x32-10, and normal values from it. WGSL promises only 11 bits of `sin` and `cos`, and few of
// `log` near 1, so they are series here.
#include "wide.wgsl"

fn philox(seed: Wide, counter: Wide) -> vec4<u32> {
    var words = vec4(counter, 0, 0);
    var key = seed;
    for (var round = 0; round < 10; round++) {
        let first = full_product(0xD2511F53u, words.x);
        let second = full_product(0xCD9E8D57u, words.z);
        words = vec4(second.y ^ words.y ^ key.x, second.x, first.y ^ words.w ^ key.y, first.x);
        key += Wide(0x9E3779B9u, 0xBB67AE85u);
    }
    return words;
}

fn natural_log(x: f32) -> f32 {
    const ROOT_OF_A_HALF = 0x3f3504f3;
    let exponent = (bitcast<i32>(x) - ROOT_OF_A_HALF) >> 23;
    let near_one = bitcast<f32>(bitcast<i32>(x) - (exponent << 23));
    let s = (near_one - 1.0) / (near_one + 1.0);
    let z = s * s;
    return f32(exponent) * 0.6931471806 + s * (2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0)))));
}

// The cosine and sine of `steps` 2^24ths of a turn.
fn on_circle(steps: u32) -> vec2<f32> {
    let quarter = (steps + (1u << 21)) >> 22;
    let x = f32(i32(steps - (quarter << 22))) * (6.283185307179586 * 0x1p-24);
    let z = x * x;
    let cosine = 1.0 - z * (1.0 / 2.0 - z * (1.0 / 24.0 - z * (1.0 / 720.0 - z * (1.0 / 40320.0))));
    let sine = x - x * z * (1.0 / 6.0 - z * (1.0 / 120.0 - z * (1.0 / 5040.0 - z * (1.0 / 362880.0))));
    let turned = select(vec2(cosine, sine), vec2(-sine, cosine), (quarter & 1) != 0);
    return select(turned, -turned, (quarter & 2) != 0);
}

fn box_muller(words: vec2<u32>) -> vec2<f32> {
    return sqrt(max(-2.0 * natural_log(f32(words.x) * 0x1p-32 + 0x1p-33), 0.0)) * on_circle(words.y >> 8);
}

// The values at positions 4 * counter onwards.
fn normals(seed: Wide, counter: Wide) -> vec4<f32> {
    let words = philox(seed, counter);
    return vec4(box_muller(words.xy), box_muller(words.zw));
}
