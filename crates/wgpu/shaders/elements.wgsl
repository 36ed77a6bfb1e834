// Elements of 1 to 8 bytes in arrays of words, and conversions between their types.
//
// WGSL has no bytes, no bf16 and no 64-bit types, and Metal compiles with fast-math. So an element is
// its bits, and every conversion here is done on integers.
#include "bindings.wgsl"
#include "wide.wgsl"

// A dtype's constant ends in its size in bytes.
const BOOL = 0x11;
const U8 = 0x21;
const I8 = 0x31;
const I32 = 0x44;
const I64 = 0x58;
const F16 = 0x62;
const BF16 = 0x72;
const F32 = 0x84;
const BITS8 = 0x01;
const BITS16 = 0x02;
const BITS32 = 0x04;
const BITS64 = 0x08;

const SIGN = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;

fn size_of(dtype: i32) -> i32 {
    return dtype & 15;
}

fn is_float(dtype: i32) -> bool {
    return dtype >= F16;
}

// The word that holds an element's first byte, and that byte's first bit in it.
fn word_of(dtype: i32, index: i32) -> i32 {
    return (index * size_of(dtype)) >> 2;
}

fn shift_of(dtype: i32, index: i32) -> u32 {
    return u32((index * size_of(dtype)) & 3) * 8;
}

fn bits_in(dtype: i32) -> u32 {
    return u32(min(size_of(dtype), 4)) * 8;
}

fn element_of(vector: vec4<u32>, dtype: i32, index: i32) -> Wide {
    let word = word_of(dtype, index);
    let high = select(0u, vector[word | 1], size_of(dtype) == 8);
    return Wide(extractBits(vector[word], shift_of(dtype, index), bits_in(dtype)), high);
}

fn with_element(vector: vec4<u32>, dtype: i32, index: i32, bits: Wide) -> vec4<u32> {
    let word = word_of(dtype, index);
    let low = insertBits(vector[word], bits.x, shift_of(dtype, index), bits_in(dtype));
    let with_low = select(vector, vec4(low), vec4(0, 1, 2, 3) == vec4(word));
    return select(with_low, vec4(bits.y), vec4(0, 1, 2, 3) == vec4(select(-1, word + 1, size_of(dtype) == 8)));
}

fn read_element(input: i32, dtype: i32, index: i32) -> Wide {
    let word = word_of(dtype, index);
    if size_of(dtype) == 8 {
        return Wide(input_word(input, word), input_word(input, word + 1));
    }
    return Wide(extractBits(input_word(input, word), shift_of(dtype, index), bits_in(dtype)), 0);
}

// Another thread may be writing the rest of the word, so a narrow element is cleared and then set.
fn write_element(dtype: i32, index: i32, bits: Wide) {
    let word = word_of(dtype, index);
    if size_of(dtype) < 4 {
        atomicAnd(&out_words[word], insertBits(~0u, 0u, shift_of(dtype, index), bits_in(dtype)));
        atomicOr(&out_words[word], insertBits(0u, bits.x, shift_of(dtype, index), bits_in(dtype)));
        return;
    }
    atomicStore(&out_words[word], bits.x);
    if size_of(dtype) == 8 {
        atomicStore(&out_words[word + 1], bits.y);
    }
}

// `value / 2^distance`, to the nearest even. The sum must not overflow.
fn round_off(value: u32, distance: u32) -> u32 {
    return (value + (1u << (distance - 1)) - 1 + ((value >> distance) & 1)) >> distance;
}

fn float_to_f32_bits(dtype: i32, bits: u32) -> u32 {
    if dtype != F16 {
        return select(bits, bits << 16, dtype == BF16);
    }
    let magnitude = bits & 0x7fff;
    let normal = (magnitude << 13) + select(112u << 23, 224u << 23, magnitude >= 0x7c00);
    return ((bits & 0x8000) << 16) | select(normal, bitcast<u32>(f32(magnitude) * 0x1p-24), magnitude < 0x400);
}

fn f32_bits_to_float(dtype: i32, bits: u32) -> u32 {
    let magnitude = bits & ~SIGN;
    if dtype == F32 {
        return bits;
    }
    if magnitude > INFINITY_BITS {
        return 0x7fff;
    }
    if dtype == BF16 {
        return round_off(bits, 16);
    }
    let exponent = magnitude >> 23;
    var rounded = min(round_off(magnitude - (112u << 23), 13), 0x7c00);
    if exponent <= 112 {
        rounded = round_off((magnitude & 0x7fffff) | 0x800000, min(126 - exponent, 26));
    }
    return ((bits & SIGN) >> 16) | rounded;
}

fn integer_to_wide(dtype: i32, bits: Wide) -> Wide {
    switch dtype {
        case BOOL: { return Wide(u32(bits.x != 0), 0); }
        case I8: { return widen(extractBits(i32(bits.x), 0, 8)); }
        case I32: { return widen(i32(bits.x)); }
        default: { return bits; }
    }
}

fn wide_to_float(dtype: i32, value: Wide) -> u32 {
    let magnitude = select(value, wide_negate(value), value.y >= SIGN);
    if all(magnitude == Wide()) {
        return 0;
    }
    let zeros = select(countLeadingZeros(magnitude.y), 32 + countLeadingZeros(magnitude.x), magnitude.y == 0);
    let leading = wide_shift_left(magnitude, zeros);
    // 31 bits, the last marking whatever was dropped. Halves keep such a mark through f32, to round once.
    let marked = (leading.y >> 1) | u32((leading.y & 1) != 0 || leading.x != 0);
    let fraction = select((marked >> 7) | u32((marked & 127) != 0), round_off(marked, 7), dtype == F32);
    return f32_bits_to_float(dtype, (value.y & SIGN) | (((189 - zeros) << 23) + fraction));
}

// Truncates and saturates; NaN gives zero.
fn f32_bits_to_integer(dtype: i32, bits: u32) -> Wide {
    let exponent = (bits & ~SIGN) >> 23;
    if (bits & ~SIGN) > INFINITY_BITS || exponent < 127 || (dtype == U8 && bits >= SIGN) {
        return Wide();
    }
    let value_bits = u32(size_of(dtype) * 8 - i32(dtype != U8));
    if exponent - 127 >= value_bits {
        let least = wide_negate(wide_shift_left(Wide(1, 0), value_bits));
        return select(~least, least, bits >= SIGN);
    }
    let fraction = (bits & 0x7fffff) | 0x800000;
    let magnitude = wide_shift_left(Wide(fraction >> (150 - min(exponent, 150)), 0), max(exponent, 150) - 150);
    return select(magnitude, wide_negate(magnitude), bits >= SIGN);
}

// The bits above the result's size are unspecified.
fn convert(source: i32, result: i32, bits: Wide) -> Wide {
    if source == result {
        return bits;
    }
    if is_float(source) {
        let single = float_to_f32_bits(source, bits.x);
        if result == BOOL {
            return Wide(u32((single & ~SIGN) != 0), 0);
        }
        if is_float(result) {
            return Wide(f32_bits_to_float(result, single), 0);
        }
        return f32_bits_to_integer(result, single);
    }
    let value = integer_to_wide(source, bits);
    if is_float(result) {
        return Wide(wide_to_float(result, value), 0);
    }
    return select(value, Wide(u32(any(value != Wide())), 0), result == BOOL);
}
