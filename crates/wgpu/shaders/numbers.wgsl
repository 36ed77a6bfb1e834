// The primitives that formulas are written in. Fast-math keeps neither NaN nor the smallest numbers, so
// floats are compared by their bits.
//
// Set by the host: the type Number; WHOLE, whether that is a 64-bit integer and not f32; and the formulas.
#include "elements.wgsl"
#include "logarithm.wgsl"

#if WHOLE
const NUMBER = I64;

fn from_bits(bits: Wide) -> Number { return bits; }
fn to_bits(x: Number) -> Wide { return x; }
fn counted(count: i32) -> Number { return widen(count); }
fn literal(value: f32) -> Number { return widen(i32(value)); }
fn largest() -> Number { return Wide(~0u, ~SIGN); }
fn extreme(is_least: bool) -> Number { return select(largest(), ~largest(), is_least); }

fn plus(a: Number, b: Number) -> Number { return wide_add(a, b); }
fn minus(a: Number, b: Number) -> Number { return wide_add(a, wide_negate(b)); }
fn times(a: Number, b: Number) -> Number { return wide_multiply(a, b); }
fn negated(x: Number) -> Number { return wide_negate(x); }
fn magnitude(x: Number) -> Number { return select(x, wide_negate(x), x.y >= SIGN); }

// Only floats are divided, but a shader that serves both must name it.
fn over(a: Number, b: Number) -> Number { return a; }

fn is_nan(x: Number) -> bool { return false; }
fn precedes(a: Number, b: Number) -> bool { return is_below(a, b); }
fn is_zero(x: Number) -> bool { return all(x == Wide()); }
fn is_equal(a: Number, b: Number) -> Number { return counted(i32(all(a == b))); }
#else
const NUMBER = F32;

fn from_bits(bits: Wide) -> Number { return bitcast<f32>(bits.x); }
fn to_bits(x: Number) -> Wide { return Wide(bitcast<u32>(x), 0); }
fn counted(count: i32) -> Number { return f32(count); }
fn literal(value: f32) -> Number { return value; }
fn largest() -> Number { return 0x1.fffffep127; }
fn extreme(is_least: bool) -> Number { return bitcast<f32>(select(INFINITY_BITS, INFINITY_BITS | SIGN, is_least)); }

// No stamp is zero. A compiler cannot know that, so it cannot reorder the arithmetic on either side.
fn kept_apart(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ u32(stamp == 0)); }

fn plus(a: Number, b: Number) -> Number { return a + b; }
fn minus(a: Number, b: Number) -> Number { return kept_apart(a - b); }
fn times(a: Number, b: Number) -> Number { return a * b; }
fn times_plus(a: Number, b: Number, c: Number) -> Number { return fma(a, b, c); }
fn negated(x: Number) -> Number { return bitcast<f32>(bitcast<u32>(x) ^ SIGN); }
fn magnitude(x: Number) -> Number { return bitcast<f32>(bitcast<u32>(x) & ~SIGN); }
fn exponential(x: Number) -> Number { return exp(x); }
fn root(x: Number) -> Number { return sqrt(x); }

// A device may divide by way of a reciprocal, and the largest numbers have none.
fn over(a: Number, b: Number) -> Number {
    let scale = select(1.0, 0.25, abs(b) > 0x1p125);
    return a / kept_apart(b * scale) * scale;
}

fn logarithm(x: Number) -> Number {
    let bits = bitcast<u32>(x);
    let is_tiny = bits < 0x800000;
    let finite = natural_log(select(x, f32(bits), is_tiny)) - select(0.0, 149 * LN_2, is_tiny);
    let other = select(select(~SIGN, INFINITY_BITS, bits == INFINITY_BITS), INFINITY_BITS | SIGN, is_zero(x));
    return bitcast<f32>(select(other, bitcast<u32>(finite), bits - 1 < INFINITY_BITS - 1));
}

// An integer that is in the order of the floats.
fn rank_of(x: f32) -> i32 {
    let size = bitcast<i32>(magnitude(x));
    return select(size, -size, bitcast<i32>(x) < 0);
}

fn is_nan(x: Number) -> bool { return bitcast<u32>(magnitude(x)) > INFINITY_BITS; }
fn precedes(a: Number, b: Number) -> bool { return rank_of(a) < rank_of(b) && !is_nan(a) && !is_nan(b); }
fn is_zero(x: Number) -> bool { return rank_of(x) == 0; }
fn is_equal(a: Number, b: Number) -> Number { return f32(rank_of(a) == rank_of(b) && !is_nan(a)); }
#endif

fn is_less(a: Number, b: Number) -> Number { return counted(i32(precedes(a, b))); }
fn choose(condition: Number, yes: Number, no: Number) -> Number { return select(yes, no, is_zero(condition)); }
fn greater_of(a: Number, b: Number) -> Number { return select(b, a, precedes(b, a) || is_nan(a)); }
fn lesser_of(a: Number, b: Number) -> Number { return select(b, a, precedes(a, b) || is_nan(a)); }

fn number_of(dtype: i32, bits: Wide) -> Number { return from_bits(convert(dtype, NUMBER, bits)); }

// Which of two NaNs an operation hands on may differ from lane to lane, so all are written alike.
fn element_from(dtype: i32, x: Number) -> Wide {
    return convert(NUMBER, dtype, select(to_bits(x), Wide(0x7fc00000, 0), is_nan(x)));
}

const SUM = 0;
const MAX = 1;

fn combine(fold: i32, a: Number, b: Number) -> Number {
    if fold == SUM {
        return plus(a, b);
    }
    return select(lesser_of(a, b), greater_of(a, b), fold == MAX);
}

// What changes no result of a fold.
fn neutral(fold: i32) -> Number {
    return select(extreme(fold == MAX), Number(), fold == SUM);
}
