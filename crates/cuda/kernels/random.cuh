// Philox4x32-10, and uniform and normal values from it.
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

// The values at COUNT positions, `step` apart from `first` on: the top `bits` bits of a word, as a fraction of one.
template <class Real, int COUNT> DEVICE void uniforms(u64 seed, u32 bits, u64 first, i64 step, Real (&values)[COUNT]) {
    using Word = Either<same<Real, double>, u64, u32>;
    constexpr int IN_A_DRAW = 16 / sizeof(Word);
    const Word kept = ~Word(0) << (8 * sizeof(Word) - bits);
    const auto fraction = [&](Word word) { return Real(word & kept) * Real(same<Real, double> ? 0x1p-64 : 0x1p-32); };
    const auto draw = [&](u64 position) { return bit_cast<Pack<Word, IN_A_DRAW>>(philox(seed, position / IN_A_DRAW)); };
    Pack<Word, IN_A_DRAW> drawn;
    if (step == 1 && first % IN_A_DRAW == 0) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            if (i % IN_A_DRAW == 0) drawn = draw(first + i);
            values[i] = fraction(drawn.at[i % IN_A_DRAW]);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const u64 position = first + i * step;
        if (i == 0 || position / IN_A_DRAW != (position - step) / IN_A_DRAW) drawn = draw(position);
        // An index that is known only now would move the words out of their registers.
        Word word = drawn.at[0];
#pragma unroll
        for (int lane = 1; lane < IN_A_DRAW; ++lane) word = position % IN_A_DRAW == lane ? drawn.at[lane] : word;
        values[i] = fraction(word);
    }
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
