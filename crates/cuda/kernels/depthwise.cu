// Depthwise conv with a small window. A thread takes LINES by COLUMNS outputs of CHANNELS channels, and reads
// each element under them once. Taps are summed in row-major order, and constant padding counts as zeros.
//
// Set by the host: what stencil.cuh needs; LINES, COLUMNS, THREADS, Index; TAPS_H, TAPS_W, STEP_H, STEP_W,
// DILATION_H, DILATION_W; and
//   CHANNELS  2 where pairs of channels adjoin and are aligned, in the input and in the output, and otherwise 1.
//   PACKED    in each line, the COLUMNS * STEP_W elements from the BEFORE-th on exist, adjoin and are aligned.
#include "stencil.cuh"

constexpr int HEIGHT = SPACE + 1, WIDTH = SPACE + 2;
constexpr int LINES_READ = (LINES - 1) * STEP_H + (TAPS_H - 1) * DILATION_H + 1;
constexpr int REACH = (COLUMNS - 1) * STEP_W + (TAPS_W - 1) * DILATION_W + 1, PACKS_END = BEFORE + COLUMNS * STEP_W;
constexpr int SLOTS = REACH > PACKS_END ? REACH : PACKS_END;
using Packed = Pack<T, 16 / sizeof(T)>;
using Point = Pack<T, CHANNELS>;
static_assert(CHANNELS == 1 || (ALONG_CHANNELS && !PACKED));

// What lies at `address` if it exists, or else zeros. The compiler would branch round such a load, and so wait
// for one line before it asked for the next.
template <class Values> DEVICE Values read_or_zero(const T* address, bool exists) {
    Pack<u32, 4> words = {};
    auto& [a, b, c, d] = words.at;
#define IF_IT_EXISTS(load) "{\n.reg .pred exists;\nsetp.ne.b32 exists, %5, 0;\n@exists ld.global.nc." load ", [%4];\n}" \
    : "+r"(a), "+r"(b), "+r"(c), "+r"(d) : "l"(address), "r"(int(exists))
    if constexpr (sizeof(Values) == 2) asm(IF_IT_EXISTS("u16 %0"));
    else if constexpr (sizeof(Values) == 4) asm(IF_IT_EXISTS("u32 %0"));
    else asm(IF_IT_EXISTS("v4.u32 {%0, %1, %2, %3}"));
    return bit_cast<Values>(words);
}

// A position along one spatial dim of the input.
struct Source {
    i64 offset;
    bool exists;
};

DEVICE Source source(const Params& p, int dim, Index position) {
    const Sampling& axis = p.sampling[dim];
    position = source_of<Index>(position + Index(axis.shift), axis.length);
    const i64 stride = PACKED && dim == 2 ? 1 : p.x_strides[dim];
    return {position * stride, PADS_WITH_ELEMENTS || is_inside<Index>(position, axis.length)};
}

DEVICE void read_line(const T* line, bool exists, const Source (&columns)[SLOTS], Number (&elements)[SLOTS][CHANNELS]) {
    constexpr int IN_A_PACK = sizeof(Packed) / sizeof(T);
    Packed pack;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        const T* address = line + columns[slot].offset;
        if (PACKED && slot >= BEFORE && slot < PACKS_END) {
            const int place = (slot - BEFORE) % IN_A_PACK;
            if (place == 0) pack = read_or_zero<Packed>(address, exists);
            elements[slot][0] = number(pack.at[place]);
        } else {
            const Point point = read_or_zero<Point>(address, exists & columns[slot].exists);
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c) elements[slot][c] = number(point.at[c]);
        }
    }
}

DEVICE void write_line(T* out, i64 stride, int count, const Number (&totals)[COLUMNS][CHANNELS], const Number (&biases)[CHANNELS]) {
    if (CHANNELS == 1) return write_run<COLUMNS>(out, stride, count, [&](int i) { return plus(totals[i][0], biases[0]); });
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i, out += stride) {
        Point point;
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c) point.at[c] = cast<T>(plus(totals[i][c], biases[c]));
        if (i < count) point.store(out);
    }
}

// Asking for only one block lets the compiler spend registers on loading every line early.
extern "C" __global__ void __launch_bounds__(THREADS, 1) depthwise(const __grid_constant__ Params p) {
    auto place = p.walk.place(Index(blockIdx.x) * THREADS + Index(threadIdx.x), CHANNELS);
    if (place.count == 0) return;
    auto& at = place.at;
    const Index top = at.at[HEIGHT] *= LINES, left = at.at[WIDTH] *= COLUMNS;
    const T *x = p.x + at.dot(p.walk.strides[X]), *w = p.w + at.dot(p.walk.strides[W]);
    Source columns[SLOTS];
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) columns[slot] = source(p, 2, left * STEP_W + slot);

    Number totals[LINES][COLUMNS][CHANNELS] = {};
#pragma unroll 1
    for (int d = 0; d < int(p.taps[0]); ++d, w += p.tap_strides[0]) {
        const Source plane = source(p, 0, at.at[SPACE] * Index(p.sampling[0].step) + d * Index(p.sampling[0].dilation));
        Number weights[TAPS_H][TAPS_W][CHANNELS];
#pragma unroll
        for (int tap = 0; tap < TAPS_H * TAPS_W; ++tap) {
            const T* own = w + tap / TAPS_W * p.tap_strides[1] + tap % TAPS_W * p.tap_strides[2];
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c) weights[tap / TAPS_W][tap % TAPS_W][c] = number(own[c * p.walk.step(W)]);
        }
#pragma unroll
        for (int row = 0; row < LINES_READ; ++row) {
            const Source line = source(p, 1, top * STEP_H + row);
            Number elements[SLOTS][CHANNELS];
            read_line(x + plane.offset + line.offset, plane.exists & line.exists, columns, elements);
#pragma unroll
            for (int own = 0; own < LINES; ++own) {
                const int below = row - own * STEP_H, h = below / DILATION_H;
                if (below < 0 || below % DILATION_H != 0 || h >= TAPS_H) continue;
#pragma unroll
                for (int tap = 0; tap < TAPS_W; ++tap)
#pragma unroll
                    for (int output = 0; output < COLUMNS * CHANNELS; ++output) {
                        const int i = output / CHANNELS, c = output % CHANNELS;
                        totals[own][i][c] = times_plus(elements[i * STEP_W + tap * DILATION_W][c], weights[h][tap][c], totals[own][i][c]);
                    }
            }
        }
    }
    Number biases[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) biases[c] = number(read_or_zero<T>(p.bias + at.dot(p.walk.strides[BIAS]) + c * p.walk.step(BIAS), p.bias));
    const auto& strides = p.walk.strides[OUT];
    T* out = p.out + at.dot(strides);
    const int count = clamp_to(Index(p.width) - left, 0, COLUMNS);
#pragma unroll
    for (int own = 0; own < LINES; ++own, out += strides[HEIGHT])
        if (top + own < Index(p.height)) write_line(out, strides[WIDTH], count, totals[own], biases);
}
