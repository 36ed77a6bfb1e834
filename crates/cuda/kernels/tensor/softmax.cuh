// The streaming softmax of the attentions on tensor cores, on a thread's share of two rows.
//
// Every choice here is made row by row, so a row's bits do not depend on its neighbours. Votes only
// skip work that would change nothing.
#pragma once
#include "fragments.cuh"
#include "heads.cuh"

constexpr int SCORES = KEYS / 2, SUMS = VALUE_DEPTH / 2;

// A row's reference moves only when a score exceeds it by this many powers of two. Weights then stay
// below 2^8, which every half holds, and the sums are seldom rescaled.
constexpr float SLACK = 8.f;
// Beyond this, the scaled reference is rounded too coarsely to subtract inside a fused multiply-add.
constexpr float LARGEST_FUSED_OFFSET = 1024.f;

DEVICE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

DEVICE int row_of(int i) { return i / 2 % 2; }

// What each row's scores still have to be multiplied by. It is positive.
struct Pending { float factors[2]; };

// The greatest of a thread's scores in each row.
struct Peaks { float rows[2]; };

DEVICE Peaks peaks_of(const float (&scores)[SCORES]) {
    // Two chains for each row halve the wait between dependent steps.
    float peaks[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < SCORES; ++i) peaks[i % 4] = fmaxf(peaks[i % 4], scores[i]);
    return {fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3])};
}

struct Softmax {
    float scale;
    // The unscaled score that weights are relative to, and this thread's share of their sum.
    float references[2] = {MINUS_INFINITY, MINUS_INFINITY}, masses[2] = {};
    // What the sums must be multiplied by before the latest weights join them.
    float decays[2];
    bool moved;

    // Turns scores into weights.
    DEVICE void weigh(float (&scores)[SCORES], Peaks own, Pending pending) {
        float peaks[2], offsets[2];
        bool unusual = false;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            peaks[row] = own.rows[row] * pending.factors[row];
            offsets[row] = references[row] * scale;
            unusual |= (peaks[row] - references[row]) * scale > SLACK || fabsf(offsets[row]) > LARGEST_FUSED_OFFSET;
        }
        moved = __any_sync(~0u, unusual);
        if (moved) move_references(scores, pending, peaks, offsets);

        float sums[4];
#pragma unroll
        for (int i = 0; i < SCORES; ++i) {
            scores[i] = power_of_two(fmaf(scores[i], pending.factors[row_of(i)] * scale, -offsets[row_of(i)]));
            sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
        }
#pragma unroll
        for (int row = 0; row < 2; ++row) masses[row] += sums[2 * row] + sums[2 * row + 1];
    }

    DEVICE void move_references(float (&scores)[SCORES], Pending& pending, const float (&own_peaks)[2], float (&offsets)[2]) {
        float applied[2], subtracted[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            float peak = fmaxf(own_peaks[row], __shfl_xor_sync(~0u, own_peaks[row], 1));
            peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 2));
            const float growth = (peak - references[row]) * scale;
            decays[row] = growth > SLACK ? power_of_two(-growth) : 1.f;
            references[row] = growth > SLACK ? peak : references[row];
            masses[row] *= decays[row];
            const bool fuses = fabsf(references[row] * scale) <= LARGEST_FUSED_OFFSET;
            offsets[row] = fuses ? references[row] * scale : 0.f;
            subtracted[row] = fuses || references[row] == MINUS_INFINITY ? 0.f : references[row];
            applied[row] = fuses ? 1.f : pending.factors[row];
            pending.factors[row] = fuses ? pending.factors[row] : 1.f;
        }
#pragma unroll
        for (int i = 0; i < SCORES; ++i) scores[i] = scores[i] * applied[row_of(i)] - subtracted[row_of(i)];
    }

    DEVICE void rescale(float (&sums)[SUMS]) const {
        if (!moved) return;
#pragma unroll
        for (int i = 0; i < SUMS; ++i) sums[i] *= decays[row_of(i)];
    }

    DEVICE float whole_mass(int row) const {
        const float pair = masses[row] + __shfl_xor_sync(~0u, masses[row], 1);
        return pair + __shfl_xor_sync(~0u, pair, 2);
    }
};

// Weights as the left operand of the product with v.
DEVICE void round_weights(const float (&weights)[SCORES], u32 (&fragments)[KEYS / MMA_TERMS][4]) {
#pragma unroll
    for (int i = 0; i < SCORES; i += 2) fragments[i / 8][i / 2 % 4] = round_pair(weights[i], weights[i + 1]);
}
