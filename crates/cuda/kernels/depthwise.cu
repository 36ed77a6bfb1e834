// Depthwise conv with a small window. A thread takes LINES by COLUMNS outputs of one channel, and reads each
// element under them once. Taps are summed in row-major order, and constant padding counts as zeros.
//
// Set by the host: what stencil.cuh needs; LINES, COLUMNS, THREADS, Index; TAPS_H, TAPS_W, STEP_H, STEP_W,
// DILATION_H, DILATION_W; and
//   PACKED  in each line, the COLUMNS * STEP_W elements from the BEFORE-th on exist, adjoin and are aligned.
#include "stencil.cuh"

constexpr int HEIGHT = SPACE + 1, WIDTH = SPACE + 2;
constexpr int LINES_READ = (LINES - 1) * STEP_H + (TAPS_H - 1) * DILATION_H + 1;
constexpr int REACH = (COLUMNS - 1) * STEP_W + (TAPS_W - 1) * DILATION_W + 1, PACKS_END = BEFORE + COLUMNS * STEP_W;
constexpr int SLOTS = REACH > PACKS_END ? REACH : PACKS_END;
using Packed = Pack<T, 16 / sizeof(T)>;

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

DEVICE Numbers<SLOTS> read_line(const T* line, bool exists, const Source (&columns)[SLOTS]) {
    constexpr int IN_A_PACK = sizeof(Packed) / sizeof(T);
    Numbers<SLOTS> elements;
    Packed pack;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        const T* address = line + columns[slot].offset;
        if (PACKED && slot >= BEFORE && slot < PACKS_END) {
            const int place = (slot - BEFORE) % IN_A_PACK;
            if (place == 0) pack = read_or_zero<Packed>(address, exists);
            elements.at[slot] = number(pack.at[place]);
        } else {
            elements.at[slot] = number(read_or_zero<T>(address, exists & columns[slot].exists));
        }
    }
    return elements;
}

// Asking for only one block lets the compiler spend registers on loading every line early.
extern "C" __global__ void __launch_bounds__(THREADS, 1) depthwise(const __grid_constant__ Params p) {
    auto place = p.walk.place(Index(blockIdx.x) * THREADS + Index(threadIdx.x), 1);
    if (place.count == 0) return;
    auto& at = place.at;
    const Index top = at.at[HEIGHT] *= LINES, left = at.at[WIDTH] *= COLUMNS;
    const T *x = p.x + at.dot(p.walk.strides[X]), *w = p.w + at.dot(p.walk.strides[W]);
    Source columns[SLOTS];
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) columns[slot] = source(p, 2, left * STEP_W + slot);

    Number totals[LINES][COLUMNS] = {};
#pragma unroll 1
    for (int d = 0; d < int(p.taps[0]); ++d, w += p.tap_strides[0]) {
        const Source plane = source(p, 0, at.at[SPACE] * Index(p.sampling[0].step) + d * Index(p.sampling[0].dilation));
        Number weights[TAPS_H][TAPS_W];
#pragma unroll
        for (int tap = 0; tap < TAPS_H * TAPS_W; ++tap)
            weights[tap / TAPS_W][tap % TAPS_W] = number(w[tap / TAPS_W * p.tap_strides[1] + tap % TAPS_W * p.tap_strides[2]]);
#pragma unroll
        for (int row = 0; row < LINES_READ; ++row) {
            const Source line = source(p, 1, top * STEP_H + row);
            const Numbers<SLOTS> elements = read_line(x + plane.offset + line.offset, plane.exists & line.exists, columns);
#pragma unroll
            for (int own = 0; own < LINES; ++own) {
                const int below = row - own * STEP_H, h = below / DILATION_H;
                if (below < 0 || below % DILATION_H != 0 || h >= TAPS_H) continue;
#pragma unroll
                for (int tap = 0; tap < TAPS_W; ++tap)
#pragma unroll
                    for (int i = 0; i < COLUMNS; ++i)
                        totals[own][i] = times_plus(elements[i * STEP_W + tap * DILATION_W], weights[h][tap], totals[own][i]);
            }
        }
    }
    const Number bias = number(read_or_zero<T>(p.bias + at.dot(p.walk.strides[BIAS]), p.bias));
    const auto& strides = p.walk.strides[OUT];
    T* out = p.out + at.dot(strides);
    const int count = clamp_to(Index(p.width) - left, 0, COLUMNS);
#pragma unroll
    for (int own = 0; own < LINES; ++own, out += strides[HEIGHT])
        if (top + own < Index(p.height)) write_run<COLUMNS>(out, strides[WIDTH], count, [&](int i) { return plus(totals[own][i], bias); });
}
