// Reads through indices. A thread takes ROUNDS vectors of VECTOR neighbours of the output.
//
// Set by the host: T, Given (the indices' type), RANK, VECTOR, ROUNDS, THREADS, Index.
#include "indexed.cuh"

enum Track { OUT, INDICES, SOURCE };

struct Params {
    T* out;
    const Given* indices;
    const T* source;
    Indexed axis;
    i64 source_stride;
    Walk<RANK, 3> walk;
};
CHECK_PARAMS(Params);

extern "C" __global__ void __launch_bounds__(THREADS) take(const __grid_constant__ Params p) {
    const auto place_of = [&](int round) { return p.walk.place((Index(blockIdx.x) * ROUNDS + round) * THREADS + Index(threadIdx.x), VECTOR); };
    const auto position_of = [&](const auto& place, int i) {
        return i < place.count ? p.axis.position(p.indices[place.at.dot(p.walk.strides[INDICES]) + i * p.walk.step(INDICES)]) : -1;
    };
    const auto source_of = [&](const auto& place, i64 position) { return p.source + place.at.dot(p.walk.strides[SOURCE]) + position * p.source_stride; };
    const auto out_of = [&](const auto& place) { return p.out + place.at.dot(p.walk.strides[OUT]); };

    if (p.walk.step(INDICES) == 0) {
        i64 positions[ROUNDS] = {};
        Run<T, VECTOR> runs[ROUNDS];
        const auto count = [&](int round) { return positions[round] < 0 ? 0 : place_of(round).count; };
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) positions[round] = position_of(place_of(round), 0);
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) runs[round].read(source_of(place_of(round), positions[round]), p.walk.step(SOURCE), count(round));
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round)
            write_run<VECTOR>(out_of(place_of(round)), p.walk.step(OUT), count(round), [&](int i) { return runs[round][i]; });
        return;
    }
    for (int round = 0; round < ROUNDS; ++round) {
        const auto place = place_of(round);
        T values[VECTOR];
        u32 found = 0;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const i64 position = position_of(place, i);
            if (position >= 0) values[i] = source_of(place, position)[i * p.walk.step(SOURCE)], found |= 1 << i;
        }
#pragma unroll
        for (int i = 0; i < VECTOR; ++i)
            if (found >> i & 1) out_of(place)[i * p.walk.step(OUT)] = values[i];
    }
}
