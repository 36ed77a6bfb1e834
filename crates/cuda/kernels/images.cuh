// The parameters that every conv kernel takes.
//
// Set by the host: what edges.cuh and totals.cuh need.
#pragma once
#include "edges.cuh"
#include "totals.cuh"

// Dims are the batch and three of space, with the channels' stride apart.
template <class E> struct Image {
    E* first;
    i64 strides[4], channel_stride;
};

struct Images {
    Divisor positions[4], taps[3];
    i64 rows, out_channels, in_channels;
    Image<T> out;
    // The first stride of w is the output channels'.
    Image<const T> x, w;
    Image<Total> carry;
    Sampling sampling[3];
    Ends ends;
};

// What one output position needs.
struct Position {
    // Its offsets in the output and the carry, that of its item in x, and what it reads at tap zero.
    i64 out, carry, item, reads[3];

    DEVICE void locate(const Images& p, i64 row) {
        const Coordinates<4> at(row, p.positions);
        out = at.dot(p.out.strides), carry = at.dot(p.carry.strides), item = at.at[0] * p.x.strides[0];
#pragma unroll
        for (int dim = 0; dim < 3; ++dim) reads[dim] = at.at[dim + 1] * p.sampling[dim].step + p.sampling[dim].shift;
    }

    // Its first channel in x at a tap; null where that is a zero.
    DEVICE const T* source(const Images& p, const Coordinates<3>& tap) const {
        i64 offset = item;
        bool exists = true;
#pragma unroll
        for (int dim = 0; dim < 3; ++dim) {
            const i64 position = source_of(reads[dim] + tap.at[dim] * p.sampling[dim].dilation, p.sampling[dim].length);
            exists &= is_inside(position, p.sampling[dim].length);
            offset += position * p.x.strides[dim + 1];
        }
        return exists ? p.x.first + offset : nullptr;
    }

    DEVICE Total* carried(const Images& p, i64 channel) const { return p.carry.first + carry + channel * p.carry.channel_stride; }

    DEVICE void end(const Images& p, i64 channel, Total total) const {
        p.ends.end(total, channel, carried(p, channel), p.out.first + out + channel * p.out.channel_stride);
    }
};

// The offset of a tap in w.
DEVICE i64 weight_offset(const Images& p, const Coordinates<3>& tap) {
    return tap.at[0] * p.w.strides[1] + tap.at[1] * p.w.strides[2] + tap.at[2] * p.w.strides[3];
}
