// Philox4x32-10, and normal values from it. WGSL promises only 11 bits of `sin` and `cos`, so they
// are series here.
#include "logarithm.wgsl"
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

// The counter whose four words serve a position.
fn quarter_of(position: Wide) -> Wide {
    return Wide((position.x >> 2) | (position.y << 30), position.y >> 2);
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
