// Element types and conversions. NVRTC has no CUDA headers, so the halves are our own.
#pragma once

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using u32 = unsigned int;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
struct boolean { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

// What the host sets for this compilation. Each kernel lists the options that it reads.
#include "options.cuh"

#define DEVICE __device__ __forceinline__

// The host packs a kernel's parameters as 64-bit words, and says how many.
#define CHECK_PARAMS(Params) static_assert(sizeof(Params) == 8 * PARAM_WORDS, "the host packs other parameters")

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <bool First, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool First, class A, class B> using Either = typename Choice<First, A, B>::type;

template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || same<T, float> || same<T, double>;

// The type in which products of T are summed. Unsigned sums wrap, as integer products must.
template <class T>
using Sum = Either<is_float<T>, Either<same<T, double>, double, float>, Either<same<T, i64>, u64, u32>>;
// The type of the totals of long sums.
template <class T> using WideSum = Either<is_float<T>, double, u64>;

// An element as a number, exactly.
template <class T> DEVICE T number(T x) { return x; }
DEVICE i32 number(boolean x) { return x.bits != 0; }
DEVICE float number(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
DEVICE float number(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// Narrows to f32 and marks an inexact result in the last bit, so that rounding it again to a half
// gives what one rounding would.
template <class N> DEVICE float narrow_to_odd(N x) {
    if constexpr (same<N, float>) {
        return x;
    } else {
        float truncated;
        if constexpr (same<N, double>) truncated = __double2float_rz(x);
        else truncated = __ll2float_rz(x);
        return __uint_as_float(__float_as_uint(truncated) | (N(truncated) != x));
    }
}

template <class T> DEVICE T round_to_half(float x) {
    T rounded;
    if constexpr (same<T, f16>) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    } else {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
#else
        const u32 bits = __float_as_uint(x);
        rounded.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
    return rounded;
}

// Floats round once; they become integers by truncating and saturating, with NaN as 0. Integers wrap.
template <class To, class From> DEVICE To cast(From from) {
    if constexpr (same<To, From>) {
        return from;
    } else {
        const auto x = number(from);
        if constexpr (same<To, boolean>) {
            return boolean{x != 0};
        } else if constexpr (is_half<To>) {
            return round_to_half<To>(narrow_to_odd(x));
        } else if constexpr (is_float<To> || !is_float<From>) {
            return To(x);
        } else if constexpr (sizeof(To) == 1) {
            const i32 least = same<To, u8> ? 0 : -128;
            return To(x != x ? 0 : min(max(i32(x), least), least + 255));
        } else {
            return x != x ? To(0) : To(x);
        }
    }
}

// Kernels are compiled without contraction, so every fused step is written as this.
template <class N> DEVICE N multiply_add(N a, N b, N sum) {
    if constexpr (is_float<N>) return fma(a, b, sum);
    else return a * b + sum;
}

// The first bytes of a value, as another type.
template <class To, class From> DEVICE To bit_cast(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// Elements that one instruction loads or stores.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
    T at[N];

    static DEVICE bool aligns(const T* address) { return u64(address) % sizeof(Pack) == 0; }
    static DEVICE Pack load(const T* address) { return *reinterpret_cast<const Pack*>(address); }
    DEVICE void store(T* address) const { *reinterpret_cast<Pack*>(address) = *this; }
};

// A pack's bytes in whole registers. Held so across a branch, a load need not finish to be unpacked.
template <class Values>
using Words = Either<(sizeof(Values) > 4), Pack<u32, (sizeof(Values) + 3) / 4>, Pack<Either<sizeof(Values) == 4, u32, u16>, 1>>;
