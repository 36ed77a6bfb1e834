// How a thread's two rows start and end in the attentions on tensor cores.
#pragma once
#include "softmax.cuh"

// What is carried for each query and slice of its values. Each of the row's four threads has its own share of the mass.
struct State { float reference, masses[4], sums[VALUE_DEPTH]; };

DEVICE void resume_rows(const Heads& p, const Coordinates<3>& at, int first_row, int slice, Softmax& softmax,
                        float (&sums)[SUMS]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const int query = first_row + row_of_sum(2 * row);
        if (query >= p.queries) continue;
        const State& state = reinterpret_cast<const State*>(p.carry.at(at, query, 0))[slice];
        softmax.references[row] = state.reference;
        softmax.masses[row] = state.masses[threadIdx.x % 4];
#pragma unroll
        for (int i = 0; i < SUMS; ++i)
            if (row_of(i) == row) sums[i] = state.sums[column_of_sum(i)];
    }
    __syncwarp();
}

DEVICE void suspend_rows(const Heads& p, const Coordinates<3>& at, int first_row, int slice, int segment,
                         const Softmax& softmax, const float (&sums)[SUMS]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const int query = first_row + row_of_sum(2 * row);
        if (query >= p.queries) continue;
        State& state = reinterpret_cast<State*>(p.states.at(at, query, segment))[slice];
        if (threadIdx.x % 4 == 0) state.reference = softmax.references[row];
        state.masses[threadIdx.x % 4] = softmax.masses[row];
#pragma unroll
        for (int i = 0; i < SUMS; ++i)
            if (row_of(i) == row) state.sums[column_of_sum(i)] = sums[i];
    }
}

DEVICE void finish_rows(const Heads& p, const Coordinates<3>& at, int first_row, int slice, const Softmax& softmax,
                        const float (&sums)[SUMS]) {
    const float masses[2] = {softmax.whole_mass(0), softmax.whole_mass(1)};
    const int columns = p.value_depth - slice * VALUE_DEPTH;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const int query = first_row + row_of_sum(2 * row);
        if (query >= p.queries) continue;
        if (threadIdx.x % 4 == 0 && slice == 0) p.write_lse(at, query, softmax.references[row], masses[row]);
        T* out = p.out.at(at, query, slice * VALUE_DEPTH + column_of_sum(0));
        const bool in_pairs = p.out.column_stride == 1 && columns >= VALUE_DEPTH && u64(out) % 4 == 0;
        const float share = __frcp_rn(masses[row]);
        u32 pairs[SUMS / 4];
#pragma unroll
        for (int i = 0; i < SUMS / 4; ++i)
            pairs[i] = masses[row] == 0 ? 0 : round_pair(sums[4 * i + 2 * row] * share, sums[4 * i + 2 * row + 1] * share);
        if (in_pairs) {
#pragma unroll
            for (int i = 0; i < SUMS / 4; ++i) *reinterpret_cast<u32*>(out + 8 * i) = pairs[i];
            continue;
        }
#pragma unroll
        for (int i = 0; i < SUMS / 2; ++i) {
            const int column = i / 2 * 8 + i % 2;
            if (column + column_of_sum(0) < columns) out[column * p.out.column_stride].bits = pairs[i / 2] >> i % 2 * 16;
        }
    }
}
