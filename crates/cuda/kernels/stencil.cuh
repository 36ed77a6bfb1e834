// What the kernels of the stencil family are given.
//
// Set by the host: what numbers.cuh and edges.cuh need; T; and ALONG_CHANNELS, whether the output's
// neighbours in memory are channels and not positions of W.
#pragma once
#include "edges.cuh"
#include "numbers.cuh"
#include "runs.cuh"

// The strides of the last three are zero along the spatial dims.
enum Track { OUT, X, W, BIAS };

struct Params {
    T* out;
    const T *x, *w, *bias;
    Sampling sampling[3];
    i64 height, width, taps[3], x_strides[3], tap_strides[3];
    // The batch and space, with the channels last or else second.
    Walk<5, 4> walk;
};
CHECK_PARAMS(Params);

// The walk's first spatial dim.
constexpr int SPACE = ALONG_CHANNELS ? 1 : 2;
