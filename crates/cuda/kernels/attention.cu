// Attention for any float dtype, head dim, strides and card. A block takes QUERIES rows, and
// streams the keys past them KEYS at a time, once for each SLICE of the value dim.
//
// Set by the host: what heads.cuh needs; QUERIES, SLICE, THREADS; and KEY_TILE, which KEYS fill
// unless the heads are very wide.
#include "heads.cuh"
#include "tile_product.cuh"

struct Params : Heads {
    Divisor query_tiles;
    i64 tiles;
};
CHECK_PARAMS(Params);

constexpr int ROWS = QUERIES / SIDE, SCORES = KEY_TILE / SIDE, VALUES = SLICE / SIDE;

struct Shared {
    Panel<Real, QUERIES> weights[KEY_TILE / STEP];
    Panel<Real, QUERIES> q;
    Panel<Real, KEY_TILE> k;
    Panel<Real, SLICE> v;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host reserves another size");

// What is carried for each query and slice.
struct State { Real peak, mass, sums[SLICE]; };

// Joins a value over the 16 threads that share a row.
template <class Join> DEVICE Real across_row(Real value, Join join) {
#pragma unroll
    for (int distance = 1; distance < SIDE; distance *= 2) value = join(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

DEVICE void compute_scores(const Params& p, const T* q_corner, int rows, const T* k_corner, int keys, Shared& shared,
                           Real (&scores)[ROWS][SCORES]) {
    Share<T, QUERIES> q(p.q.row_stride, p.q.column_stride);
    Share<T, KEY_TILE> k(p.k.row_stride, p.k.column_stride);
    const auto read = [&](i64 first) {
        const int terms = clamp_to(p.depth - first, 0, STEP);
        q.read(q_corner + first * p.q.column_stride, p.q.row_stride, p.q.column_stride, rows, terms);
        k.read(k_corner + first * p.k.column_stride, p.k.row_stride, p.k.column_stride, keys, terms);
    };
    read(0);
    for (i64 first = 0; first < p.depth; first += STEP) {
        __syncthreads();
        q.write(shared.q);
        k.write(shared.k);
        __syncthreads();
        read(first + STEP);
        multiply_panels(shared.q, shared.k, scores);
    }
}

DEVICE void weigh_values(const Params& p, const T* corner, int columns, int keys, Shared& shared, Real (&sums)[ROWS][VALUES]) {
    Share<T, SLICE> v(p.v.column_stride, p.v.row_stride);
    v.read(corner, p.v.column_stride, p.v.row_stride, columns, keys);
    for (int first = 0; first < keys; first += STEP) {
        __syncthreads();
        v.write(shared.v);
        __syncthreads();
        v.read(corner + (first + STEP) * p.v.row_stride, p.v.column_stride, p.v.row_stride, columns,
               keys - first - STEP);
        multiply_panels(shared.weights[first / STEP], shared.v, sums);
    }
}

DEVICE void attend(const Params& p, const Coordinates<3>& at, i64 first_row, i64 segment, i64 slice) {
    extern __shared__ Shared shared[];
    const int rows = clamp_to(p.queries - first_row, 0, QUERIES), columns = clamp_to(p.value_depth - slice * SLICE, 0, SLICE);
    const auto carried = [&](int row) { return reinterpret_cast<State*>(p.carry.at(at, first_row + owned_row(row), 0)) + slice; };
    const auto state_of = [&](int row) { return reinterpret_cast<State*>(p.states.at(at, first_row + owned_row(row), segment)) + slice; };

    Real peaks[ROWS];
    Real masses[ROWS], totals[ROWS][VALUES];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const bool resumes = p.resumes_in(segment) && owned_row(row) < rows;
        peaks[row] = resumes ? carried(row)->peak : Real(MINUS_INFINITY);
        masses[row] = resumes ? carried(row)->mass : 0;
#pragma unroll
        for (int i = 0; i < VALUES; ++i) totals[row][i] = resumes ? carried(row)->sums[owned_column(i)] : 0;
    }

    const Keys open = p.open_keys(first_row, first_row + QUERIES, segment, KEYS);
    for (i64 first_key = open.first; first_key < open.end; first_key += KEYS) {
        const int keys = clamp_to(open.end - first_key, 0, KEYS);
        Real scores[ROWS][SCORES] = {}, sums[ROWS][VALUES] = {}, decays[ROWS];
        compute_scores(p, p.q.at(at, first_row, 0), rows, p.k.at(at, first_key, 0), keys, *shared, scores);
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const i64 query = min(first_row + owned_row(row), p.queries - 1);
            const int from = clamp_to(query + p.trailing - first_key, 0, keys), to = clamp_to(query + p.diagonal + 1 - first_key, 0, keys);
            Real peak = peaks[row], mass = 0;
#pragma unroll
            for (int i = 0; i < SCORES; ++i) {
                const int key = owned_column(i);
                scores[row][i] = key >= from && key < to ? p.adjusted(scores[row][i], p.mask.at(at, query, first_key + key)) : Real(MINUS_INFINITY);
                peak = fmax(peak, scores[row][i]);
            }
            peak = across_row(peak, [](Real a, Real b) { return fmax(a, b); });
            const Real offset = peak == Real(MINUS_INFINITY) ? 0 : peak;
#pragma unroll
            for (int i = 0; i < SCORES; ++i) {
                const Real weight = exp2((scores[row][i] - offset) * Real(p.rate));
                shared->weights[owned_column(i) / STEP].at[owned_column(i) % STEP][owned_row(row)] = weight;
                mass += weight;
            }
            decays[row] = exp2((peaks[row] - offset) * Real(p.rate));
            peaks[row] = peak;
            mass = across_row(mass, [](Real a, Real b) { return a + b; });
            masses[row] = multiply_add(masses[row], decays[row], mass);
        }
        weigh_values(p, p.v.at(at, first_key, slice * SLICE), columns, keys, *shared, sums);
#pragma unroll
        for (int i = 0; i < ROWS * VALUES; ++i) {
            Real& total = totals[i / VALUES][i % VALUES];
            total = multiply_add(total, decays[i / VALUES], sums[i / VALUES][i % VALUES]);
        }
    }

    // Every thread of a row has read the row's state before one of them overwrites it.
    __syncwarp();
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        if (owned_row(row) >= rows) continue;
        if (p.leaves_states() && threadIdx.x % SIDE == 0) {
            state_of(row)->peak = peaks[row];
            state_of(row)->mass = masses[row];
        } else if (threadIdx.x % SIDE == 0 && slice == 0) {
            p.write_lse(at, first_row + owned_row(row), peaks[row], masses[row]);
        }
#pragma unroll
        for (int i = 0; i < VALUES; ++i) {
            const int column = owned_column(i);
            if (p.leaves_states()) state_of(row)->sums[column] = totals[row][i];
            else if (column < columns)
                *p.out.at(at, first_row + owned_row(row), slice * SLICE + column) =
                    cast<T>(masses[row] == 0 ? 0 : totals[row][i] / masses[row]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) attention(const __grid_constant__ Params p) {
    for (i64 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        i64 item = tile;
        const i64 first_row = p.query_tiles.split(item) * QUERIES, segment = p.segments.split(item);
        const Coordinates<3> at(item, p.batch);
        for (i64 slice = 0; slice * SLICE < p.value_depth; ++slice) attend(p, at, first_row, segment, slice);
    }
}
