// Pooling, upsampling and any depthwise conv. A thread takes VECTOR neighbours of the output.
//
// Set by the host: what stencil.cuh needs; OP, VECTOR, THREADS, Index, TAPS_IN_A_RUN; and DIVIDES, whether any
// divisor exceeds 1.
#include "stencil.cuh"

enum Op { NEAREST, LINEAR, MAX, MEAN, WEIGHTED };

constexpr Fold FOLD = OP == MAX ? Fold::Max : Fold::Sum;

// What one position of one axis reads at a tap.
struct Tap {
    Index position;
    bool exists;
    // Its weight in a linear upsample.
    Number share;

    DEVICE Tap(const Sampling& axis, Index at, Index tap) {
        position = at * Index(axis.step) + tap * Index(axis.dilation) + Index(axis.phase);
        const Index rest = DIVIDES ? axis.divisor.split(position) : 0, divisor = axis.divisor.value;
        share = over(Number(tap ? rest : divisor - rest), Number(divisor));
        position = source_of<Index>(position + Index(axis.shift), axis.length);
        exists = OP == NEAREST || PADS_WITH_ELEMENTS || is_inside<Index>(position, axis.length);
    }
};

// Shows `visit` each neighbour's element at one tap of W, if it has one, with that tap. `line` is where W starts.
template <class Visit> DEVICE void read_tap(const Params& p, const T* line, Index at, Index tap, int count, Visit visit) {
    const Sampling& axis = p.sampling[2];
    const Tap first(axis, at, tap);
    const Index start = at * Index(axis.step) + tap * Index(axis.dilation) + Index(axis.shift);
    const bool is_even = !DIVIDES && start >= 0 && start + (count - 1) * Index(axis.step) < Index(axis.length);
    const bool is_doubled = OP == NEAREST && VECTOR > 1 && axis.step == 1 && axis.divisor.value == 2 && axis.phase == 0;
    const T* pairs = line + (start & ~Index(1));
    const bool is_halved = !ALONG_CHANNELS && is_even && axis.step == 2 && p.x_strides[2] == 1 &&
                           (start | 1) + 2 * (VECTOR - 1) < Index(axis.length) && Pack<T, VECTOR>::aligns(pairs);
    if (is_halved) {
        const Pack<T, VECTOR> halves[2] = {Pack<T, VECTOR>::load(pairs), Pack<T, VECTOR>::load(pairs + VECTOR)};
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const T even = halves[2 * i / VECTOR].at[2 * i % VECTOR], odd = halves[2 * i / VECTOR].at[2 * i % VECTOR + 1];
            visit(i, start & 1 ? odd : even, first);
        }
    } else if (ALONG_CHANNELS || is_even) {
        if (!first.exists) return;
        Run<T, VECTOR> run;
        run.read(line + first.position * p.x_strides[2], ALONG_CHANNELS ? p.walk.step(X) : axis.step * p.x_strides[2], count);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) visit(i, run[i], first);
    } else if (is_doubled) {
        Run<T, (VECTOR + 1) / 2> run;
        run.read(line + first.position * p.x_strides[2], p.x_strides[2], (count + 1) / 2);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) visit(i, run[i / 2], first);
    } else {
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const Tap own(axis, at + min(i, count - 1), tap);
            if (own.exists) visit(i, line[own.position * p.x_strides[2]], own);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) stencil(const __grid_constant__ Params p) {
    const auto place = p.walk.place(Index(blockIdx.x) * THREADS + Index(threadIdx.x), VECTOR);
    const auto& at = place.at;
    const int count = place.count;
    if (count == 0) return;
    const T *x = p.x + at.dot(p.walk.strides[X]), *w = p.w + at.dot(p.walk.strides[W]);
    T moved[VECTOR];
    Number totals[VECTOR], run[VECTOR];
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) totals[i] = run[i] = neutral(FOLD);
    const auto end_run = [&](Number weight) {
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) totals[i] = combine(FOLD, totals[i], times(run[i], weight)), run[i] = neutral(FOLD);
    };
    int taken = 0;
    const auto taps = [&](int axis) { return OP == NEAREST ? 1 : Index(p.taps[axis]); };
    for (Index d = 0; d < taps(0); ++d)
        for (Index h = 0; h < taps(1); ++h) {
            const Tap plane(p.sampling[0], at.at[SPACE], d), line(p.sampling[1], at.at[SPACE + 1], h);
            if (!plane.exists || !line.exists) continue;
            for (Index tap = 0; tap < taps(2); ++tap) {
                Run<T, VECTOR> weights;
                if (OP == WEIGHTED) weights.read(w + d * p.tap_strides[0] + h * p.tap_strides[1] + tap * p.tap_strides[2], p.walk.step(W), count);
                const T* start = x + plane.position * p.x_strides[0] + line.position * p.x_strides[1];
                read_tap(p, start, at.at[SPACE + 2], tap, count, [&](int i, T element, const Tap& own) {
                    const Number weight = OP == WEIGHTED ? cast<Number>(weights[i]) : OP == LINEAR ? own.share : 1;
                    run[i] = combine(FOLD, run[i], times(cast<Number>(moved[i] = element), weight));
                });
                if ((OP == MEAN || OP == WEIGHTED) && ++taken % TAPS_IN_A_RUN == 0) end_run(1);
            }
            if (OP == LINEAR) end_run(times(plane.share, line.share));
        }
    if (OP != LINEAR) end_run(1);
    Run<T, VECTOR> biases;
    biases.read(p.bias + at.dot(p.walk.strides[BIAS]), p.walk.step(BIAS), OP == WEIGHTED && p.bias ? count : 0);
    write_run<VECTOR>(p.out + at.dot(p.walk.strides[OUT]), p.walk.step(OUT), count, [&](int i) {
        if (OP == MEAN) return cast<T>(over(totals[i], Number(p.taps[0] * p.taps[1] * p.taps[2])));
        return OP == NEAREST ? moved[i] : cast<T>(OP == WEIGHTED ? plus(totals[i], cast<Number>(biases[i])) : totals[i]);
    });
}
