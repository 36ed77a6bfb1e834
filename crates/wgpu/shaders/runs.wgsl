// Four neighbours of a tensor, moved as whole words where they lie so, and otherwise one by one.
#include "elements.wgsl"

// The low and the high word of each element.
struct Run { low: vec4<u32>, high: vec4<u32> }

fn element_at(run: Run, i: i32) -> Wide {
    return Wide(run.low[i], run.high[i]);
}

fn replaced(run: Run, i: i32, bits: Wide) -> Run {
    let is_it = vec4(0, 1, 2, 3) == vec4(i);
    return Run(select(run.low, bits.xxxx, is_it), select(run.high, bits.yyyy, is_it));
}

fn is_packed(first: i32, stride: i32, count: i32) -> bool {
    return count >= 4 && stride == 1 && (first & 3) == 0;
}

// The first `count` elements, and anything for the rest.
fn read_run(input: i32, dtype: i32, first: i32, stride: i32, count: i32) -> Run {
    var run = Run();
    if is_packed(first, stride, count) {
        let word = word_of(dtype, first);
        let words = input_vector(input, u32(word >> 2));
        if size_of(dtype) == 8 {
            let next = input_vector(input, u32(word >> 2) + 1);
            return Run(vec4(words.xz, next.xz), vec4(words.yw, next.yw));
        }
        let pair = select(words.xy, words.zw, (word & 2) != 0);
        switch size_of(dtype) {
            case 1: { run.low = (select(pair.xxxx, pair.yyyy, (word & 1) != 0) >> vec4(0, 8, 16, 24)) & vec4(0xff); }
            case 2: { run.low = (pair.xxyy >> vec4(0, 16, 0, 16)) & vec4(0xffff); }
            default: { run.low = words; }
        }
    } else if count > 0 && stride == 0 {
        let bits = read_element(input, dtype, first);
        run = Run(bits.xxxx, bits.yyyy);
    } else {
        for (var i = 0; i < min(count, 4); i++) {
            run = replaced(run, i, read_element(input, dtype, first + i * stride));
        }
    }
    return run;
}

fn write_run(dtype: i32, first: i32, stride: i32, count: i32, run: Run) {
    if !is_packed(first, stride, count) {
        for (var i = 0; i < min(count, 4); i++) {
            write_element(dtype, first + i * stride, element_at(run, i));
        }
        return;
    }
    let word = word_of(dtype, first);
    switch size_of(dtype) {
        case 1: { atomicStore(&out_words[word], dot(run.low & vec4(0xff), vec4(1, 1 << 8, 1 << 16, 1 << 24))); }
        case 2: {
            atomicStore(&out_words[word], insertBits(run.low.x, run.low.y, 16, 16));
            atomicStore(&out_words[word + 1], insertBits(run.low.z, run.low.w, 16, 16));
        }
        case 4: { out_vectors[word >> 2] = run.low; }
        default: {
            out_vectors[word >> 2] = vec4(element_at(run, 0), element_at(run, 1));
            out_vectors[(word >> 2) + 1] = vec4(element_at(run, 2), element_at(run, 3));
        }
    }
}
