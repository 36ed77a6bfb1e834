// The parameters that every attention kernel takes.
//
// Set by the host: T; Mask, and HAS_MASK; CAPS; and SPLITS, whether the keys come in segments whose states
// join_segments.cu joins.
#pragma once
#include "index.cuh"

using Real = Sum<T>;

#define MINUS_INFINITY __int_as_float(0xff800000)

struct Keys { i64 first, end; };

struct Heads {
    // The batch, the key heads and the group; k and v have stride 0 along the group.
    Divisor batch[3];
    i64 queries, keys, depth, value_depth;
    // Key j is open to query i where j - i lies between these, inclusive.
    i64 trailing, diagonal;
    // A weight is 2^(rate * (score - peak)).
    double scale, softcap, rate;
    // The compiler would otherwise convert it anew for every block of keys.
    float single_scale;
    u64 resumes, finishes;
    // The keys in a segment, and those of the first segment that earlier launches took.
    i64 segment_keys, phase;
    Divisor segments;
    Matrices<T> out;
    Matrices<const T> q, k, v;
    Matrices<const Mask> mask;
    // On tensor cores, what mask_bits.cu and mask_reach.cu make of it.
    Matrices<const u32> bits, marks;
    Matrices<const int> reaches;
    // Null if it is not wanted.
    Matrices<float> lse;
    // A row for each query: the state to resume from, and the states to leave, a column for each segment.
    Matrices<Real> carry, states;

    // The keys of a segment that are open to some query from `first` to `end`, from the start of a block on.
    DEVICE Keys open_keys(i64 first, i64 end, i64 segment, int block) const {
        const Keys open = {max(first + trailing, i64(0)) / block * block, min(min(end, queries) + diagonal, keys)};
        if (!SPLITS) return open;
        return {max(open.first, segment * segment_keys - phase), min(open.end, (segment + 1) * segment_keys - phase)};
    }

    DEVICE bool resumes_in(i64 segment) const { return SPLITS ? segment == 0 && phase > 0 : resumes; }
    DEVICE bool leaves_states() const { return SPLITS || !finishes; }

    DEVICE Real scaled(Real product) const {
        const Real score = product * Real(scale);
        return CAPS ? tanh(score * Real(1 / softcap)) * Real(softcap) : score;
    }

    // A product as a score, under the mask's element at `given`.
    DEVICE Real adjusted(Real product, const Mask* given) const {
        Real score = scaled(product);
        if constexpr (HAS_MASK) {
            // A closed key's product may be NaN.
            const Real added = cast<Real>(*given);
            if (same<Mask, boolean> ? added == 0 : added == MINUS_INFINITY) return MINUS_INFINITY;
            if (!same<Mask, boolean>) score += added;
        }
        return score;
    }

    DEVICE void write_lse(const Coordinates<3>& at, i64 row, Real peak, Real mass) const {
        constexpr double LN_2 = 0.6931471805599453;
        if (lse.first) *lse.at(at, row, 0) = mass == 0 ? MINUS_INFINITY : peak * Real(rate * LN_2) + log(mass);
    }
};
