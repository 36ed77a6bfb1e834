// What lies beyond the ends of a dim.
//
// Set by the host: EDGE.

const NO_EDGE = 0;
const CONSTANT_EDGE = 1;
const NEAREST_EDGE = 2;
const REFLECTED_EDGE = 3;
const SYMMETRIC_EDGE = 4;
const WRAPPED_EDGE = 5;

// The element that stands at a position. Only a constant edge leaves it outside the dim. Where the edge
// repeats the dim, the position is unsigned.
fn stand_in(position: i32, length: i32) -> i32 {
    if EDGE <= CONSTANT_EDGE {
        return position;
    }
    if EDGE == NEAREST_EDGE {
        return clamp(position, 0, length - 1);
    }
    let size = u32(length);
    let period = select(max(2 * size - 2 * u32(EDGE == REFLECTED_EDGE), 1), size, EDGE == WRAPPED_EDGE);
    var phase = u32(position);
    if phase >= period {
        phase %= period;
    }
    return i32(select(period - phase - u32(EDGE == SYMMETRIC_EDGE), phase, phase < size));
}

// Output c at tap t reads (c * step + t * dilation + phase) / divisor + shift of each spatial dim.
struct Sampling {
    steps: vec3<i32>,
    dilations: vec3<i32>,
    phases: vec3<i32>,
    divisors: vec3<i32>,
    shifts: vec3<i32>,
    lengths: vec3<i32>,
}

fn stand_ins(at: vec3<i32>, lengths: vec3<i32>) -> vec3<i32> {
    return vec3(stand_in(at.x, lengths.x), stand_in(at.y, lengths.y), stand_in(at.z, lengths.z));
}
