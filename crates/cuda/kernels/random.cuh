// Philox4x32-10, and normal values from it.
#pragma once
#include "elements.cuh"

DEVICE Pack<u32, 4> philox(u64 seed, u64 counter) {
    u32 a = u32(counter), b = u32(counter >> 32), c = 0, d = 0;
    u32 key_low = u32(seed), key_high = u32(seed >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const u64 first = u64(0xD2511F53u) * a, second = u64(0xCD9E8D57u) * c;
        a = u32(second >> 32) ^ b ^ key_low;
        b = u32(second);
        c = u32(first >> 32) ^ d ^ key_high;
        d = u32(first);
        key_low += 0x9E3779B9u;
        key_high += 0xBB67AE85u;
    }
    return {{a, b, c, d}};
}

template <class Real> struct Normals { Real at[4]; };

// The values at positions 4 * counter onwards, by the Box-Muller transform.
template <class Real> __device__ __noinline__ Normals<Real> normals(u64 seed, u64 counter) {
    const Pack<u32, 4> words = philox(seed, counter);
    Normals<Real> values;
#pragma unroll
    for (int pair = 0; pair < 4; pair += 2) {
        const Real uniform = fmaf(float(words.at[pair]), 0x1p-32f, 0x1p-33f);
        const Real radius = sqrt(Real(-2) * log(uniform));
        const Real half_turns = Real(words.at[pair + 1] >> 8) * Real(0x1p-23);
        Real sine, cosine;
        if constexpr (same<Real, double>) sincospi(half_turns, &sine, &cosine);
        else sincospif(half_turns, &sine, &cosine);
        values.at[pair] = radius * cosine;
        values.at[pair + 1] = radius * sine;
    }
    return values;
}
