// A matrix of any strides, best when its columns lie in runs, times a few columns. A thread takes
// several rows, and each warp takes four neighbouring strands, one after another.
#include "matvec.cuh"

constexpr int ROWS = TILE / 32;
static_assert(STRANDS / WARPS == 4 && WARPS * TILE <= CHUNK, "the tree below is written for these");
using Terms = Pack<T, ROWS>;

struct Sums {
    Partial at[ROWS][COLUMNS] = {};

    DEVICE Sums& operator+=(const Sums& other) {
#pragma unroll
        for (int i = 0; i < ROWS * COLUMNS; ++i) at[i / COLUMNS][i % COLUMNS] += other.at[i / COLUMNS][i % COLUMNS];
        return *this;
    }
};

// A thread's rows are neighbours if one load can take them, and otherwise 32 apart.
DEVICE int row_in_tile(int row) { return ALIGNED ? threadIdx.x % 32 * ROWS + row : threadIdx.x % 32 + 32 * row; }

// WHOLE says that the tile has all its rows and the chunk all its terms.
template <bool WHOLE>
DEVICE Sums sum_strand(const Params& p, const T* corner, int rows, const Partial (&columns)[COLUMNS][CHUNK], int length,
                       int strand) {
    Sums sums;
#pragma unroll 2
    for (int first = strand * VECTOR; first < (WHOLE ? CHUNK : length); first += ROUND) {
        Terms terms[VECTOR] = {};
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const T* line = corner + (first + i) * p.a.column_stride;
            if (!WHOLE && first + i >= length) continue;
            if (ALIGNED && (WHOLE || row_in_tile(ROWS - 1) < rows)) {
                terms[i] = load_once<Terms>(line + row_in_tile(0));
                continue;
            }
#pragma unroll
            for (int row = 0; row < ROWS; ++row)
                if (WHOLE || row_in_tile(row) < rows) terms[i].at[row] = line[row_in_tile(row) * p.a.row_stride];
        }
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            const auto factors = Pack<Partial, VECTOR>::load(&columns[column][first]);
#pragma unroll
            for (int i = 0; i < VECTOR * ROWS; ++i) {
                Partial& sum = sums.at[i % ROWS][column];
                sum = multiply_add(cast<Partial>(terms[i / ROWS].at[i % ROWS]), factors.at[i / ROWS], sum);
            }
        }
    }
    return sums;
}

template <bool WHOLE>
DEVICE Sums sum_four_strands(const Params& p, const T* corner, int rows, const Partial (&columns)[COLUMNS][CHUNK],
                             int length) {
    Sums four;
#pragma unroll 1
    for (int pair = 0; pair < 2; ++pair) {
        const int strand = threadIdx.x / 32 * 4 + pair * 2;
        Sums two = sum_strand<WHOLE>(p, corner, rows, columns, length, strand);
        four += two += sum_strand<WHOLE>(p, corner, rows, columns, length, strand + 1);
    }
    return four;
}

extern "C" __global__ void __launch_bounds__(THREADS) matvec_columns(const __grid_constant__ Params p) {
    __shared__ alignas(64) Partial shared[COLUMNS][CHUNK];
    u64 item = blockIdx.x;
    const i64 first_row = p.tiles.split(item) * TILE, chunk = p.chunks.split(item);
    const Coordinates<3> at(item, p.batch);
    const int length = share_chunk(p, at, chunk, shared), rows = clamp_to(p.m - first_row, 0, TILE);
    const T* corner = p.a.at(at, first_row, chunk * CHUNK);
    const Sums sums = length == CHUNK && rows == TILE ? sum_four_strands<true>(p, corner, rows, shared, length)
                                                      : sum_four_strands<false>(p, corner, rows, shared, length);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; ++i)
        shared[i % COLUMNS][threadIdx.x / 32 * TILE + row_in_tile(i / COLUMNS)] = sums.at[i / COLUMNS][i % COLUMNS];
    __syncthreads();
    for (int i = threadIdx.x; i < TILE * COLUMNS; i += THREADS) {
        const int row = i % TILE, column = i / TILE;
        const auto of_warp = [&](int warp) { return shared[column][warp * TILE + row]; };
        const auto of_four = [&](int warp) {
            return (of_warp(warp) + of_warp(warp + 1)) + (of_warp(warp + 2) + of_warp(warp + 3));
        };
        if (row < rows && column < p.n) p.deliver(item, chunk, first_row + row, column, of_four(0) + of_four(4));
    }
}
