// Joins the states of each row's chunks, in the order that the fold family lays down. A thread takes one
// row, or with OF_BLOCKS one whole block.
//
// Set by the host: what sweep.wgsl needs; RADIX, LEVELS, OF_BLOCKS and THREADS.
#include "sweep.wgsl"

fn join(earlier: Kept, later: Kept) -> Kept {
    let a = earlier.state;
    let b = later.state;
    let both = array(a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]);
    if is_zero(a[0]) || (LOCATES && !is_zero(b[0]) && !is_zero(is_better(both)[0])) {
        return later;
    }
    if is_zero(b[0]) || LOCATES {
        return earlier;
    }
    return Kept(joined(both), Wide());
}

#if OF_BLOCKS
fn work(index: i32) {
    let skipped = -p.first_chunk & (p.block - 1);
    let blocks = max(p.chunks - skipped, 0) / p.block;
    if index < p.walk.steps * blocks {
        let first = index / blocks * p.chunks + skipped + index % blocks * p.block;
        var total = Kept();
        for (var part = 0; part < RADIX; part++) {
            total = join(total, read_kept(false, first + part * (p.block / RADIX)));
        }
        write_kept(false, first, total);
    }
}
#else
#if SCANS
fn add_to(sum: Wide, term: Number) -> Wide {
    #if WHOLE
    return plus(sum, term);
    #else
    let parts = bitcast<vec2<f32>>(sum);
    let rounded = kept_apart(parts.x + term);
    let taken = minus(rounded, parts.x);
    let dropped = kept_apart(parts.y + (minus(parts.x, minus(rounded, taken)) + minus(term, taken)));
    let total = kept_apart(rounded + dropped);
    let is_finite = bitcast<u32>(magnitude(rounded)) < INFINITY_BITS;
    return bitcast<Wide>(select(vec2(rounded, 0.0), vec2(total, dropped - minus(total, rounded)), is_finite));
    #endif
}

// Leaves in each chunk's state the sum of all that come before it.
fn work(row: i32) {
    const AHEAD = 8;
    let place = locate(row);
    var sum = Wide();
    if p.resumes != 0 {
        sum = read_pair(true, place.at.high.y * KEPT_WORDS);
    }
    for (var first = 0; first < p.chunks * place.count; first += AHEAD) {
        var own: array<Wide, AHEAD>;
        #unroll
        for (var i = 0; i < 8; i++) {
            own[i] = read_pair(false, (place.at.high.x + min(first + i, p.chunks - 1)) * KEPT_WORDS + 2);
        }
        #unroll
        for (var i = 0; i < 8; i++) {
            if first + i < p.chunks {
                write_pair(false, (place.at.high.x + first + i) * KEPT_WORDS + 8, sum);
                sum = add_to(sum, from_bits(own[i]));
            }
        }
    }
    if p.carry_first >= 0 && place.count > 0 {
        write_pair(true, place.at.high.y * KEPT_WORDS, sum);
    }
}
#else
fn starts_block(chunk: i32, size: i32) -> bool {
    return ((p.first_chunk + chunk) & (size - 1)) == 0;
}

fn work(row: i32) {
    let place = locate(row);
    if place.count == 0 {
        return;
    }
    var levels: array<Kept, LEVELS>;
    for (var level = 0; level < LEVELS * p.resumes; level++) {
        levels[level] = read_kept(true, place.at.high.y + level);
    }
    for (var chunk = 0; chunk < p.chunks;) {
        var level = 0;
        var size = 1;
        for (; size < p.block && starts_block(chunk, size * RADIX) && chunk + size * RADIX <= p.chunks; level++) {
            size *= RADIX;
        }
        var later = read_kept(false, place.at.high.x + chunk);
        chunk += size;
        loop {
            later = join(levels[level], later);
            size *= RADIX;
            if level + 1 == LEVELS || !starts_block(chunk, size) {
                break;
            }
            levels[level] = Kept();
            level++;
        }
        levels[level] = later;
    }
    var total = levels[0];
    for (var level = 1; level < LEVELS; level++) {
        if p.ends_rows != 0 {
            total = join(levels[level], total);
        } else {
            write_kept(true, place.at.high.y + level, levels[level]);
        }
    }
    if p.ends_rows != 0 && !APPLIES {
        conclude(place.at, total);
    } else {
        write_kept(p.carry_first >= 0, place.at.high.y, total);
    }
}
#endif
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) index: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    work(i32(index.x));
    leave_mark(thread);
}
