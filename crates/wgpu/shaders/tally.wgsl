// What the two shaders of `check` share. A launch has fewer than 2^31 elements, so it counts in the
// 32-bit words of its workspace, and check_end.wgsl then adds those to the 64-bit tally.
//
// Set by the host: RANK.
#include "elements.wgsl"

// The first three words count NaN, infinite and out-of-range values. This one is the complement of the
// least rank of a bad value, in the row-major order of the piece.
const NOT_FIRST = 3;

struct Dim {
    // For the last dim, the vectors in a row.
    extent: i32,
    stride: i32,
    // What a step adds to an element's rank. It is negative where the walk runs backwards.
    rank_step: i32,
    length: i32,
    // What a step forwards in row-major order adds to an element's position in the tensor.
    @size(16) weight: Wide,
}

struct Params {
    // The bounds as keys. Both are finite, so an infinity is always outside them.
    least: Wide,
    most: Wide,
    // The position of the element of rank 0.
    first_position: Wide,
    first_rank: i32,
    in_first: i32,
    tally_word: i32,
    vectors: i32,
    resumes: i32,
    @align(16) dims: array<Dim, RANK>,
}
