// The primitives that formulas are written in, and then the formulas.
//
// Set by the host: Number, which is float, double or i64, and FORMULAS.
#pragma once
#include "elements.cuh"

// Integers wrap.
using Wrapping = Either<is_float<Number>, Number, u64>;

DEVICE Number literal(double value) { return Number(value); }
DEVICE Number plus(Number a, Number b) { return Wrapping(a) + Wrapping(b); }
DEVICE Number minus(Number a, Number b) { return Wrapping(a) - Wrapping(b); }
DEVICE Number times(Number a, Number b) { return Wrapping(a) * Wrapping(b); }
DEVICE Number over(Number a, Number b) { return a / b; }
DEVICE Number negated(Number x) { return -Wrapping(x); }
DEVICE Number is_less(Number a, Number b) { return a < b; }
DEVICE Number is_equal(Number a, Number b) { return a == b; }
DEVICE Number choose(Number condition, Number yes, Number no) { return condition != 0 ? yes : no; }

template <class N> DEVICE N greater_of(N a, N b) { return a > b || a != a ? a : b; }
template <class N> DEVICE N lesser_of(N a, N b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
template <> DEVICE float greater_of(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

template <> DEVICE float lesser_of(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// Which of two NaNs an operation on doubles hands on may differ between variants of a kernel.
DEVICE Number canonical(Number x) { return same<Number, double> && x != x ? bit_cast<Number>(0x7ff8ull << 48) : x; }

using Real = Either<same<Number, float>, float, double>;
DEVICE Number magnitude(Number x) { return is_float<Number> ? Number(fabs(Real(x))) : x < 0 ? negated(x) : x; }
DEVICE Number times_plus(Number a, Number b, Number c) { return fma(Real(a), Real(b), Real(c)); }
DEVICE Number exponential(Number x) { return exp(Real(x)); }
DEVICE Number logarithm(Number x) { return log(Real(x)); }
DEVICE Number root(Number x) { return sqrt(Real(x)); }

DEVICE Number largest() {
    constexpr u64 BITS = same<Number, float> ? 0x7f7fffff : same<Number, double> ? 0x7fefffffffffffff : 0x7fffffffffffffff;
    return bit_cast<Number>(u64(BITS));
}

enum class Fold { Sum, Max, Min };

DEVICE Number combine(Fold fold, Number a, Number b) {
    return fold == Fold::Sum ? plus(a, b) : fold == Fold::Max ? greater_of(a, b) : lesser_of(a, b);
}

// What changes no result of a fold.
DEVICE Number neutral(Fold fold) {
    const Number beyond = is_float<Number> ? times(largest(), 2) : plus(largest(), fold == Fold::Max);
    return fold == Fold::Sum ? 0 : fold == Fold::Max && is_float<Number> ? -beyond : beyond;
}

template <int COUNT> struct Numbers {
    Number at[COUNT];

    DEVICE Number operator[](int i) const { return at[i]; }
};

FORMULAS
