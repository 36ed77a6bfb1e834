// Finds the states of chunks, or writes their elements' results, or both. A team of threads shares a chunk,
// as `Team` of the fold family lays down, and reads it again for each step.
//
// Set by the host: what sweep.wgsl needs; IN, WEIGHT and BIAS; STEPS and FOLDS; HAS_WEIGHT and HAS_BIAS;
// GATHERS, SPREADS and FUSED; and THREADS.
#include "runs.wgsl"
#include "sweep.wgsl"

// The members whose values are combined at once.
const FAN = 16;

var<workgroup> values: array<Number, THREADS>;

// A thread, its number in its team, and how many threads on the next member is.
struct Member { thread: i32, number: i32, spacing: i32 }

// `length` is zero for a team that has no chunk.
struct Chunk { member: Member, at: Tracks, length: i32 }

// The values of the earlier members, folded, and those of all.
fn fold_team(member: Member, fold: i32, value: Number) -> array<Number, 2> {
    var before = neutral(fold);
    var total = value;
    for (var apart = 1; apart < p.members; apart *= FAN) {
        workgroupBarrier();
        values[member.thread] = total;
        workgroupBarrier();
        let own = (member.number >> countTrailingZeros(u32(apart))) & (FAN - 1);
        total = neutral(fold);
        for (var part = 0; part < FAN && part * apart < p.members; part++) {
            before = select(before, combine(fold, total, before), part == own);
            total = combine(fold, total, values[member.thread + (part - own) * apart * member.spacing]);
        }
    }
    return array(before, total);
}

// Where the member's vector of a round starts and ends in the chunk.
fn vector_of(chunk: Chunk, round: i32) -> vec2<i32> {
    let first = (round * p.members + chunk.member.number) * p.vector;
    return vec2(first, min(first + p.vector, chunk.length));
}

fn read_numbers(chunk: Chunk, track: i32, dtype: i32, first: i32, end: i32) -> array<Number, 4> {
    let run = read_run(track - 1, dtype, chunk.at.low[track] + first * p.steps[track], p.steps[track], end - first);
    var numbers: array<Number, 4>;
    #unroll
    for (var i = 0; i < 4; i++) {
        numbers[i] = number_of(dtype, element_at(run, i));
    }
    return numbers;
}

fn fold_vector(chunk: Chunk, round: i32, step: i32, fold: i32, state: array<Number, 4>) -> Number {
    let vector = vector_of(chunk, round);
    var total = neutral(fold);
    for (var first = vector.x; first < vector.y; first += 4) {
        let x = read_numbers(chunk, 1, IN, first, vector.y);
        #unroll
        for (var i = 0; i < 4; i++) {
            let term = terms(array(x[i], counted(first + i), state[0], state[1], state[2], state[3]))[step];
            total = select(total, combine(fold, total, term), first + i < vector.y);
        }
    }
    return total;
}

fn gather(chunk: Chunk) -> array<Number, 4> {
    var state = array(counted(chunk.length), Number(), Number(), Number());
    #unroll
    for (var step = 0; step < STEPS; step++) {
        let fold = (FOLDS >> u32(2 * step)) & 3;
        var total = neutral(fold);
        for (var round = 0; round < p.rounds; round++) {
            total = combine(fold, total, fold_vector(chunk, round, step, fold, state));
        }
        state[1 + step] = settled(array(fold_team(chunk.member, fold, total)[1], state[0]))[step];
    }
    return state;
}

#if APPLIES
fn spread(chunk: Chunk, total: Kept) {
    let found = finish(total);
    for (var round = 0; round < p.rounds; round++) {
        let vector = vector_of(chunk, round);
        for (var first = vector.x; first < vector.y; first += 4) {
            let x = read_numbers(chunk, 1, IN, first, vector.y);
            #if HAS_WEIGHT
            let weights = read_numbers(chunk, 2, WEIGHT, first, vector.y);
            #endif
            #if HAS_BIAS
            let biases = read_run(1 + i32(HAS_WEIGHT), BIAS, chunk.at.low.w + first * p.steps.w, p.steps.w, vector.y - first);
            #endif
            var results = Run();
            #unroll
            for (var i = 0; i < 4; i++) {
                var result = applied(array(x[i], found[0], found[1], found[2]))[0];
                #if HAS_WEIGHT
                result = times(result, weights[i]);
                #endif
                #if HAS_BIAS
                result = plus(result, number_of(BIAS, element_at(biases, i)));
                #endif
                results = replaced(results, i, element_from(OUT, result));
            }
            write_run(OUT, chunk.at.low.x + first * p.steps.x, p.steps.x, vector.y - first, results);
        }
    }
}
#endif

#if SCANS
fn spread(chunk: Chunk, earlier: Kept) {
    // What the rounding of the earlier chunks' sum dropped joins the small terms first.
    var before = from_bits(select(earlier.extra.yx, Wide(), WHOLE));
    for (var round = 0; round < p.rounds; round++) {
        let others = fold_team(chunk.member, SUM, fold_vector(chunk, round, 0, SUM, earlier.state));
        let vector = vector_of(chunk, round);
        var sum = plus(before, others[0]);
        for (var first = vector.x; first < vector.y; first += 4) {
            let x = read_numbers(chunk, 1, IN, first, vector.y);
            var results = Run();
            #unroll
            for (var i = 0; i < 4; i++) {
                sum = plus(sum, x[i]);
                results = replaced(results, i, element_from(OUT, plus(from_bits(earlier.extra), sum)));
            }
            write_run(OUT, chunk.at.low.x + first * p.steps.x, p.steps.x, vector.y - first, results);
        }
        before = plus(before, others[1]);
    }
}
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let teams = THREADS / p.members;
    var slow = i32(thread);
    let fast = split(&slow, select(p.members, teams, p.is_across != 0));
    let seat = select(vec3(slow, fast, 1), vec3(fast, slow, teams), p.is_across != 0);
    let place = locate(i32(group.x) * teams + seat.x);
    let start = place.at.high.z * p.chunk;
    let chunk = Chunk(Member(i32(thread), seat.y, seat.z), place.at, min(p.length - start, p.chunk) * place.count);

    var kept = Kept();
    #if GATHERS
    kept.state = gather(chunk);
    #else
    #if !FUSED
    kept = read_kept(!SCANS && p.carry_first >= 0, select(place.at.high.y, place.at.high.x, SCANS));
    #endif
    #endif
    #if SPREADS
    spread(chunk, kept);
    #else
    if seat.y == 0 && chunk.length > 0 {
        #if LOCATES
        kept.extra = wide_add(p.first_position, wide_add(widen(start), element_from(I64, kept.state[2])));
        #endif
        #if FUSED
        conclude(place.at, kept);
        #else
        write_kept(false, place.at.high.x, kept);
        #endif
    }
    #endif
    leave_mark(thread);
}
