// What every shader is bound to. Indices count from a binding's start, and fit 31 bits.
//
// Everything is read_write because two windows may lie in one buffer.
//
// Set by the host: THREADS, and HALF_INPUTS if the inputs are read as f16 rather than as bits.

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read_write> marks: atomic<u32>;
// The output twice: whole vectors, and words that neighbouring threads may share.
@group(0) @binding(2) var<storage, read_write> out_vectors: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read_write> out_words: array<atomic<u32>>;
@group(0) @binding(4) var<storage, read_write> input0: array<InputVector>;
@group(0) @binding(5) var<storage, read_write> input1: array<InputVector>;
@group(0) @binding(6) var<storage, read_write> input2: array<InputVector>;
@group(0) @binding(7) var<storage, read_write> carry: array<u32>;
@group(0) @binding(8) var<storage, read_write> workspace: array<atomic<u32>>;
// Differs from one dispatch to the next, and arrives with its parameters and the uploads before it.
@group(0) @binding(9) var<uniform> stamp: u32;

#if HALF_INPUTS
struct InputVector { quads: array<vec4<f16>, 2> }
#else
alias InputVector = vec4<u32>;

fn input_word(input: i32, index: i32) -> u32 {
    switch input {
        case 0: { return input0[index >> 2][index & 3]; }
        case 1: { return input1[index >> 2][index & 3]; }
        default: { return input2[index >> 2][index & 3]; }
    }
}
#endif

fn input_vector(input: i32, index: i32) -> InputVector {
    switch input {
        case 0: { return input0[index]; }
        case 1: { return input1[index]; }
        default: { return input2[index]; }
    }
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
