// Finds the states of chunks, or writes their elements' results, or both. A team of threads holds a chunk
// in registers, as `Team` of the fold family lays down.
//
// Set by the host: what sweep.cuh needs; In, Weight and Bias; STEPS and FOLDS; MEMBERS, VECTOR, ROUNDS,
// ACROSS and THREADS; HAS_WEIGHT and HAS_BIAS, and STEADY, whether a chunk has one value of each; GATHERS,
// SPREADS and FUSED.
#include "sweep.cuh"

constexpr int TEAMS = THREADS / MEMBERS;
// Members that share a warp speak through shuffles, and those parts of a team through shared memory.
constexpr int IN_WARP = ACROSS ? 1 : MEMBERS < 32 ? MEMBERS : 32, PARTS = MEMBERS / IN_WARP;

DEVICE int team() { return ACROSS ? threadIdx.x % TEAMS : threadIdx.x / MEMBERS; }
DEVICE int member() { return ACROSS ? threadIdx.x / TEAMS : threadIdx.x % MEMBERS; }

// Shows `visit` the value that the last member of each part of the team has.
template <class Visit> DEVICE void for_each_part(Number value, Visit visit) {
    __shared__ Number parts[PARTS][TEAMS];
    __syncthreads();
    if (member() % IN_WARP == IN_WARP - 1) parts[member() / IN_WARP][team()] = value;
    __syncthreads();
#pragma unroll
    for (int part = 0; part < PARTS; ++part) visit(part, parts[part][team()]);
}

DEVICE Number fold_team(Fold fold, Number value) {
#pragma unroll
    for (int distance = 1; distance < IN_WARP; distance *= 2) value = combine(fold, value, __shfl_xor_sync(~0u, value, distance));
    if (PARTS > 1) for_each_part(value, [&](int part, Number own) { value = part ? combine(fold, value, own) : own; });
    return value;
}

// The sum of the values of the earlier members, and that of all.
DEVICE Numbers<2> scan_team(Number value) {
    const int lane = member() % IN_WARP;
#pragma unroll
    for (int distance = 1; distance < IN_WARP; distance *= 2) {
        const Number earlier = __shfl_up_sync(~0u, value, distance, IN_WARP);
        if (lane >= distance) value = plus(earlier, value);
    }
    const Number neighbours = __shfl_up_sync(~0u, value, 1, IN_WARP);
    Number before = 0, total = 0;
    const auto add = [&](int part, Number own) {
        if (part == member() / IN_WARP) before = total;
        total = plus(total, own);
    };
    if (PARTS > 1) for_each_part(value, add);
    else total = __shfl_sync(~0u, value, IN_WARP - 1, IN_WARP);
    return {lane ? plus(before, neighbours) : before, total};
}

// WHOLE says that it fills the team's registers, and, unless chunks lie ACROSS, that `x` and the result lie in
// runs along it.
template <bool WHOLE> struct Chunk {
    Coordinates<RANK> at;
    // Zero for a team that has no chunk.
    int length;
    Run<In, VECTOR> x[ROUNDS];

    DEVICE int first(int round) const { return (round * MEMBERS + member()) * VECTOR; }
    DEVICE int count(int round) const { return WHOLE ? VECTOR : length - first(round); }
    DEVICE i64 step(const Params& p, Track track) const { return WHOLE && !ACROSS && track <= X ? 1 : p.steps[track]; }
    DEVICE i64 offset(const Params& p, Track track, int round) const { return at.dot(p.strides[track]) + first(round) * step(p, track); }

    template <class T, int COUNT> DEVICE void read(const Params& p, Track track, int round, Run<T, COUNT>& run) const {
        run.read(static_cast<const T*>(p.inputs[track - X]) + offset(p, track, round), step(p, track), count(round));
    }

    DEVICE Numbers<4> gather() const {
        Numbers<4> state = {Number(length)};
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const Fold fold = Fold(FOLDS >> 2 * step & 3);
            Number total = neutral(fold);
#pragma unroll
            for (int round = 0; round < ROUNDS; ++round) {
                Number own = neutral(fold);
#pragma unroll
                for (int i = 0; i < VECTOR; ++i) {
                    const Number term = terms({cast<Number>(x[round][i]), Number(first(round)) + i, state[0], state[1], state[2], state[3]})[step];
                    if (i < count(round)) own = i ? combine(fold, own, term) : term;
                }
                total = combine(fold, total, own);
            }
            state.at[1 + step] = settled({fold_team(fold, total), state[0]})[step];
        }
        return state;
    }

    DEVICE void apply(const Params& p, const Numbers<3>& found) const {
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            constexpr int EACH = STEADY ? 1 : VECTOR;
            Run<Weight, EACH> weights;
            Run<Bias, EACH> biases;
            if (HAS_WEIGHT) read(p, WEIGHT, round, weights);
            if (HAS_BIAS) read(p, BIAS, round, biases);
            write_run<VECTOR>(p.out + offset(p, OUT, round), step(p, OUT), count(round), [&](int i) {
                Number result = applied({cast<Number>(x[round][i]), found[0], found[1], found[2]})[0];
                if (HAS_WEIGHT) result = times(result, cast<Number>(weights[i % EACH]));
                return HAS_BIAS ? plus(result, cast<Number>(biases[i % EACH])) : result;
            });
        }
    }

    DEVICE void scan(const Params& p, Running earlier) const {
        // What the rounding of the earlier chunks' sum drops joins the small terms first.
        const Number rounded = earlier, dropped = is_float<Number> && isfinite(Real(rounded)) ? earlier - Running(rounded) : 0;
        Number before = dropped;
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            Number sums[VECTOR];
#pragma unroll
            for (int i = 0; i < VECTOR; ++i) sums[i] = plus(i ? sums[i - 1] : 0, i < count(round) ? cast<Number>(x[round][i]) : 0);
            const Numbers<2> others = scan_team(sums[VECTOR - 1]);
            const Number start = plus(before, others[0]);
            write_run<VECTOR>(p.out + offset(p, OUT, round), step(p, OUT), count(round), [&](int i) { return plus(rounded, plus(start, sums[i])); });
            before = plus(before, others[1]);
        }
    }
};

template <bool WHOLE> DEVICE void fold_chunk(const Params& p, const Coordinates<RANK>& at, i64 start, int length) {
    Chunk<WHOLE> chunk{at, length};
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        if constexpr (WHOLE && ACROSS && sizeof(In) == 2)
            chunk.x[round].read_column(static_cast<const In*>(p.inputs[0]) + chunk.offset(p, X, round), p.steps[X]);
        else
            chunk.read(p, X, round, chunk.x[round]);
    }

    Kept kept = {};
    Kept* own = p.states + chunk.at.dot(p.strides[STATE]);
    if (GATHERS) kept.state = chunk.gather();
    else if (!FUSED) kept = SCANS ? *own : p.totals[chunk.at.dot(p.strides[TOTAL])];
    if (SPREADS && SCANS) chunk.scan(p, kept.sum);
    if (SPREADS && APPLIES) chunk.apply(p, finish(p, kept.state));
    if (SPREADS || member() > 0 || chunk.length == 0) return;
    if (LOCATES) kept.position = p.first_position + start + i32(kept.state[2]);
    if (FUSED) conclude(p, chunk.at, kept);
    else *own = kept;
}

extern "C" __global__ void __launch_bounds__(THREADS) fold(const __grid_constant__ Params p) {
    const i64 index = i64(blockIdx.x) * TEAMS + team(), chunks = p.rows * p.chunks;
    const Coordinates<RANK> at(min(index, chunks - 1), p.extents);
    const i64 start = FUSED ? 0 : at.dot(p.strides[CHUNK]) * p.chunk;
    const int length = index < chunks ? min(p.length - start, p.chunk) : 0;
    // Barriers follow, so the teams of a block must all choose alike.
    const bool is_full = !FUSED && length == ROUNDS * MEMBERS * VECTOR;
    const bool lies_in_runs = p.steps[X] == 1 && (!SPREADS || p.steps[OUT] == 1);
    const bool is_whole = ACROSS ? !FUSED && __syncthreads_and(is_full) : TEAMS == 1 && lies_in_runs && is_full;
    if (is_whole) fold_chunk<true>(p, at, start, length);
    else fold_chunk<false>(p, at, start, length);
}
