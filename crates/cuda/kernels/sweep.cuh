// What the kernels of the fold family share: a launch as a box of chunks, and their states.
//
// Set by the host: what numbers.cuh needs; Out; RANK; and LOCATES, APPLIES and SCANS, the kind of reduction.
#pragma once
#include "numbers.cuh"
#include "runs.cuh"

enum Track { OUT, X, WEIGHT, BIAS, STATE, TOTAL, CHUNK, TRACKS };

// What a running sum is kept in.
using Running = Either<is_float<Number>, double, u64>;

// A state as the workspace and the carry hold it. It is empty if it counts no element.
struct Kept {
    Numbers<4> state;
    union {
        u64 position;
        Running sum;
    };
};

struct Params {
    Out* out;
    const void* inputs[3];
    Kept *states, *totals;
    // Along the inner axis: the strides of the first four tracks, the launch's extent, and a chunk's.
    i64 steps[4], length, chunk;
    i64 rows, chunks;
    u64 first_chunk, first_position, resumes, ends_rows, carries;
    // The chunks in the largest blocks that have been joined, or that are to be.
    u64 block;
    double epsilon;
    // Of the chunks, or of the rows alone.
    Divisor extents[RANK];
    i64 strides[TRACKS][RANK];
};
CHECK_PARAMS(Params);

DEVICE Numbers<3> finish(const Params& p, const Numbers<4>& state) {
    return finished({state[0], state[1], state[2], state[3], literal(p.epsilon)});
}

// Writes a reduction's result.
DEVICE void conclude(const Params& p, const Coordinates<RANK>& row, const Kept& total) {
    p.out[row.dot(p.strides[OUT])] = LOCATES ? cast<Out>(i64(total.position)) : cast<Out>(finish(p, total.state)[0]);
}
