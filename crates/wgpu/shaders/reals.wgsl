// Stacks of matrices of one float type, read and written as f32.
//
// Set by the host: T.
#include "elements.wgsl"

// Three batch dims, rows and columns. For the carry, these count words.
struct Matrices {
    batch_strides: vec3<i32>,
    first: i32,
    row_stride: i32,
    column_stride: i32,
}

fn index_in(matrices: Matrices, item: vec3<i32>, row: i32, column: i32) -> i32 {
    return matrices.first + dot(item, matrices.batch_strides) + row * matrices.row_stride + column * matrices.column_stride;
}

fn item_at(index: i32, batch: vec3<i32>) -> vec3<i32> {
    var rest = index;
    let inner = split(&rest, batch.z);
    let middle = split(&rest, batch.y);
    return vec3(rest, middle, inner);
}

// Element `index` of those in `word`. bf16 widens to f32, so it keeps its range.
fn real_in(word: u32, index: i32) -> f32 {
    if T == F16 {
        let pair = unpack2x16float(word);
        return select(pair.x, pair.y, (index & 1) != 0);
    }
    return bitcast<f32>(select(word, select(word << 16, word & 0xffff0000, (index & 1) != 0), T == BF16));
}

fn read_real(input: i32, index: i32) -> f32 {
    return real_in(input_word(input, word_of(T, index)), index);
}

// The first `count` of four elements, and zeros for the rest.
fn read_four(input: i32, first: i32, stride: i32, count: i32) -> vec4<f32> {
    var values = vec4<f32>();
    #unroll
    for (var i = 0; i < 4; i++) {
        if i < count {
            values[i] = read_real(input, first + i * stride);
        }
    }
    return values;
}

fn write_four(first: i32, stride: i32, count: i32, values: vec4<f32>) {
    var bits = bitcast<vec4<u32>>(values);
    #unroll
    for (var i = 0; i < 4; i++) {
        bits[i] = f32_bits_to_float(T, bits[i]);
    }
    let whole = count >= 4 && stride == 1;
    if whole && T == F32 && (first & 3) == 0 {
        out_vectors[first >> 2] = bits;
    } else if whole && T != F32 && (first & 1) == 0 {
        atomicStore(&out_words[first >> 1], bits.x | (bits.y << 16));
        atomicStore(&out_words[(first >> 1) + 1], bits.z | (bits.w << 16));
    } else {
        for (var i = 0; i < min(count, 4); i++) {
            write_element(T, first + i * stride, Wide(bits[i], 0));
        }
    }
}

fn read_carried(first: i32, stride: i32, count: i32) -> vec4<f32> {
    var bits = vec4<u32>();
    #unroll
    for (var i = 0; i < 4; i++) {
        if i < count {
            bits[i] = carry[first + i * stride];
        }
    }
    return bitcast<vec4<f32>>(bits);
}

fn write_carried(first: i32, stride: i32, count: i32, values: vec4<f32>) {
    for (var i = 0; i < min(count, 4); i++) {
        carry[first + i * stride] = bitcast<u32>(values[i]);
    }
}
