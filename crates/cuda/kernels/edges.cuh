// What lies beyond the ends of a dim.
//
// Set by the host: EDGE.
#pragma once
#include "index.cuh"

enum class Edge { None, Constant, Edge, Reflect, Symmetric, Wrap };
constexpr bool PADS = EDGE != Edge::None, PADS_WITH_ELEMENTS = PADS && EDGE != Edge::Constant;

// The element that stands at a position beyond the ends of a dim.
template <class Index> DEVICE Index stand_in(Index position, Index length) {
    if (EDGE == Edge::Edge || length == 1) return position < 0 ? 0 : length - 1;
    using Phase = Unsigned<Index>;
    const Phase period = EDGE == Edge::Wrap ? length : 2 * Phase(length) - (EDGE == Edge::Reflect ? 2 : 0);
    const Phase phase = position < 0 ? period - 1 - Phase(-1 - position) % period : position % period;
    return phase < length ? phase : period - phase - (EDGE == Edge::Symmetric);
}

template <class Index> DEVICE bool is_inside(Index position, Index length) {
    return Unsigned<Index>(position) < Unsigned<Index>(length);
}

template <class Index> __device__ __noinline__ Index call_stand_in(Index position, Index length) { return stand_in(position, length); }

// Few positions lie outside, so those take a call, unless the kernel can make none.
template <class Index, bool CALLS = true> DEVICE Index source_of(Index position, Index length) {
    if (!PADS_WITH_ELEMENTS || is_inside(position, length)) return position;
    return CALLS ? call_stand_in(position, length) : stand_in(position, length);
}

// One spatial dim of a window. Output c at tap t reads (c * step + t * dilation + phase) / divisor + shift.
struct Sampling {
    i64 step, dilation, phase, shift, length;
    Divisor divisor;
};
