// The elementwise family. A thread takes ROUNDS vectors of VECTOR neighbours.
//
// Set by the host: what numbers.cuh needs; Out, and In1 to In4; ARGUMENTS, the kind of each as a digit in
// base 8; RANK, VECTOR, ROUNDS, THREADS; and Index, the type of a coordinate.
#include "numbers.cuh"
#include "random.cuh"
#include "runs.cuh"

// Operand n is kind n + 3.
enum Kind { CONSTANT, POSITION, UNIFORM, INTEGER };
constexpr int OUT = 0, POSITIONS = 5;

struct Params {
    Out* out;
    const void* inputs[4];
    u64 first_position, words[5][2];
    Walk<RANK, 6> walk;
};
CHECK_PARAMS(Params);

using Place = decltype(Params::walk)::Place<Index>;

DEVICE u64 wide(u32 low, u32 high) { return u64(high) << 32 | low; }
DEVICE u64 position_of(const Params& p, const Place& place) { return p.first_position + place.at.dot(p.walk.strides[POSITIONS]); }

template <int AT> struct Argument {
    static constexpr int KIND = ARGUMENTS >> 3 * AT & 7, OPERAND = KIND > INTEGER ? KIND - INTEGER : 1;
    using In = Either<OPERAND <= 2, Either<OPERAND == 1, In1, In2>, Either<OPERAND == 3, In3, In4>>;
    Run<In, VECTOR> run;
    Real fractions[VECTOR];

    DEVICE void read(const Params& p, const Place& place) {
        const In* first = static_cast<const In*>(p.inputs[OPERAND - 1]) + place.at.dot(p.walk.strides[OPERAND]);
        if (KIND > INTEGER) run.read(first, p.walk.step(OPERAND), place.count);
        if (KIND == UNIFORM) uniforms(p.words[AT][0], p.words[AT][1], position_of(p, place), p.walk.step(POSITIONS), fractions);
    }

    DEVICE Number at(const Params& p, const Place& place, int i) {
        const u64 position = position_of(p, place) + i * p.walk.step(POSITIONS);
        const u64 seed = p.words[AT][0], size = p.words[AT][1];
        if (KIND == CONSTANT) return bit_cast<Number>(seed);
        if (KIND == POSITION) return Number(i64(position));
        if (KIND == UNIFORM) return fractions[i];
        if (KIND == INTEGER) {
            const Pack<u32, 4> words = philox(seed, position);
            const u64 low = wide(words.at[0], words.at[1]), high = wide(words.at[2], words.at[3]);
            const u64 middle = high * size + __umul64hi(low, size);
            return Number(i64(size == 0 ? high : __umul64hi(high, size) + (middle < high * size)));
        }
        return cast<Number>(run[i]);
    }
};

struct Arguments {
    Argument<0> a;
    Argument<1> b;
    Argument<2> c;
    Argument<3> d;
    Argument<4> e;
};

extern "C" __global__ void __launch_bounds__(THREADS) elementwise(const __grid_constant__ Params p) {
    const auto place_of = [&](int round) { return p.walk.place((Index(blockIdx.x) * ROUNDS + round) * THREADS + Index(threadIdx.x), VECTOR); };
    Arguments all[ROUNDS];
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const Place place = place_of(round);
        auto& [a, b, c, d, e] = all[round];
        a.read(p, place), b.read(p, place), c.read(p, place), d.read(p, place), e.read(p, place);
    }
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const Place place = place_of(round);
        Arguments& own = all[round];
        write_run<VECTOR>(p.out + place.at.dot(p.walk.strides[OUT]), p.walk.step(OUT), place.count, [&](int i) {
            const auto value = [&](auto& argument) { return argument.at(p, place, i); };
            return canonical(formula({value(own.a), value(own.b), value(own.c), value(own.d), value(own.e)})[0]);
        });
    }
}
