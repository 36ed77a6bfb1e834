// Matmuls with few rows or columns give each chunk of K to another block. The blocks leave partial
// sums, which join_chunks.cu adds in order.
#pragma once
#include "product.cuh"

struct Params : Product {
    // [batch][chunk][m][n], or null if there is one chunk, which then ends the totals itself.
    Partial* partials;
    Divisor chunks;
    // The tiles of the long side; for join_chunks, its m and n.
    Divisor tiles, columns;

    DEVICE void deliver(u64 item, i64 chunk, i64 row, i64 column, Partial sum) const {
        if (partials) {
            partials[((item * chunks.value + chunk) * m + row) * n + column] = sum;
            return;
        }
        const Coordinates<3> at(item, batch);
        Total* carried = carry.at(at, row, column);
        ends.end(ends.start(carried) + Total(sum), column, carried, out.at(at, row, column));
    }
};
CHECK_PARAMS(Params);
