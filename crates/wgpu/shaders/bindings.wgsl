// What every shader is bound to. Indices count from a binding's start, and fit 31 bits.
//
// Everything is read_write because two windows may lie in one buffer.
//
// Set by the host: THREADS.

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read_write> marks: atomic<u32>;
// The output twice: whole vectors, and words that neighbouring threads may share.
@group(0) @binding(2) var<storage, read_write> out_vectors: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read_write> out_words: array<atomic<u32>>;
@group(0) @binding(4) var<storage, read_write> input0: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read_write> input1: array<vec4<u32>>;
@group(0) @binding(6) var<storage, read_write> input2: array<vec4<u32>>;
@group(0) @binding(7) var<storage, read_write> input3: array<vec4<u32>>;
@group(0) @binding(8) var<storage, read_write> second_out: array<u32>;
@group(0) @binding(9) var<storage, read_write> carry: array<u32>;
@group(0) @binding(10) var<storage, read_write> workspace: array<atomic<u32>>;
// Differs from one dispatch to the next, and arrives with its parameters and the uploads before it.
@group(0) @binding(11) var<uniform> stamp: u32;

fn input_word(input: i32, index: i32) -> u32 {
    switch input {
        case 0: { return input0[index >> 2][index & 3]; }
        case 1: { return input1[index >> 2][index & 3]; }
        case 2: { return input2[index >> 2][index & 3]; }
        default: { return input3[index >> 2][index & 3]; }
    }
}

// An index past the binding reads its last vector, so a load that may not be wanted needs no branch.
fn input_vector(input: i32, index: u32) -> vec4<u32> {
    switch input {
        case 0: { return input0[min(index, arrayLength(&input0) - 1)]; }
        case 1: { return input1[min(index, arrayLength(&input1) - 1)]; }
        case 2: { return input2[min(index, arrayLength(&input2) - 1)]; }
        default: { return input3[min(index, arrayLength(&input3) - 1)]; }
    }
}

// The 16 bytes from any byte on. Those outside the binding hold anything.
fn input_bytes(input: i32, first: i32) -> vec4<u32> {
    let low = input_vector(input, u32(first >> 4));
    let high = input_vector(input, u32(first >> 4) + 1);
    let head = select(low, vec4(low.zw, high.xy), (first & 8) != 0);
    let tail = select(high.xy, high.zw, (first & 8) != 0);
    let words = select(head, vec4(head.yzw, tail.x), (first & 4) != 0);
    let next = vec4(words.yzw, select(tail.x, tail.y, (first & 4) != 0));
    let shift = vec4(u32(first & 3) * 8);
    return (words >> shift) | (next << vec4(1) << (31 - shift));
}

// A mask of a vector's bytes from `start` to `end`, which lie in order within 0 to 16.
fn byte_mask(start: i32, end: i32) -> vec4<u32> {
    let nibbles = (vec4((1u << u32(end)) - (1u << u32(start))) >> vec4(0, 4, 8, 12)) & vec4(15);
    return ((nibbles * 0x204081) & vec4(0x1010101)) * 255;
}

// Every group ends with this. The host adds up the marks before it hands a result back.
fn leave_mark(thread: u32) {
    if thread == 0 {
        atomicAdd(&marks, stamp);
    }
}

// Replaces `n` by its quotient, and returns the remainder. Neither is negative.
fn split(n: ptr<function, i32>, divisor: i32) -> i32 {
    let whole = u32(*n);
    if (divisor & (divisor - 1)) == 0 {
        *n = i32(whole >> countTrailingZeros(u32(divisor)));
    } else {
        *n = i32(whole / u32(divisor));
    }
    return i32(whole) - *n * divisor;
}
