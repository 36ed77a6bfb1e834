// WGSL promises few bits of `log` near 1, so it is a series here.

const LN_2 = 0.6931471805599453;

// For a positive, normal and finite `x`.
fn natural_log(x: f32) -> f32 {
    const ROOT_OF_A_HALF = 0x3f3504f3;
    let exponent = (bitcast<i32>(x) - ROOT_OF_A_HALF) >> 23;
    let near_one = bitcast<f32>(bitcast<i32>(x) - (exponent << 23));
    let s = (near_one - 1.0) / (near_one + 1.0);
    let z = s * s;
    return f32(exponent) * LN_2 + s * (2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0)))));
}
