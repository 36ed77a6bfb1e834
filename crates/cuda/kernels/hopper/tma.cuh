// The tensor copy engine. A map has five dims: the one with unit stride, the other dim of the
// matrix, and three of batch. Its boxes are 64 halves wide and swizzled in 128-byte lines. Loads
// give zeros beyond a tensor's ends, and stores drop what lies there.
#pragma once
#include "index.cuh"
#include "pipeline.cuh"

constexpr int BOX_WIDTH = 64;
constexpr u32 LINE_BYTES = 128;

struct alignas(64) TensorMap { u64 opaque[16]; };

// A batch item, innermost dim first.
struct Item {
    int inner, middle, outer;

    DEVICE Item(const Coordinates<3>& at) : inner(at.at[2]), middle(at.at[1]), outer(at.at[0]) {}
    DEVICE Item(int outer, int middle, int inner) : inner(inner), middle(middle), outer(outer) {}
};

// With several SHARERS, the box lands in every block of the cluster.
template <int SHARERS = 1>
DEVICE void load_box(u32 to, const TensorMap& map, int along, int line, Item item, Barrier full) {
    if constexpr (SHARERS == 1)
        asm volatile(
            "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to), "l"(&map), "r"(full.address),
            "r"(along), "r"(line), "r"(item.inner), "r"(item.middle), "r"(item.outer) : "memory");
    else
        asm volatile(
            "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
            " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(to), "l"(&map), "r"(full.address),
            "r"(along), "r"(line), "r"(item.inner), "r"(item.middle), "r"(item.outer),
            "h"(u16((1 << SHARERS) - 1)) : "memory");
}

DEVICE void store_box(u32 from, const TensorMap& map, int along, int line, Item item) {
    asm volatile(
        "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];\n"
        "cp.async.bulk.commit_group;" ::"r"(from), "l"(&map),
        "r"(along), "r"(line), "r"(item.inner), "r"(item.middle), "r"(item.outer) : "memory");
}

// Waits until all but this thread's last PENDING stores have read their shared memory.
template <int PENDING> DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// Orders this thread's reads and writes of shared memory before the copy engine's.
DEVICE void fence_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Where eight halves of a line lie in a swizzled box.
DEVICE u32 swizzled(u32 lines, u32 line, u32 octet) { return lines + line * LINE_BYTES + (octet ^ line % 8) * 16; }

// Moves 16 × 16 halves from the registers of a warp to `column` of the 16 swizzled `lines`. Each line takes one
// of their rows, or if TRANSPOSED one of their columns.
template <bool TRANSPOSED = false> DEVICE void store_fragment(u32 lines, int column, const u32 (&pairs)[4]) {
    const u32 lane = threadIdx.x % 32, address = swizzled(lines, lane % 16, column / 8 + lane / 16);
    if constexpr (TRANSPOSED)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                     "r"(pairs[0]), "r"(pairs[2]), "r"(pairs[1]), "r"(pairs[3]) : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                     "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

// The reverse, untransposed.
DEVICE void load_fragment(u32 (&pairs)[4], u32 lines, int column) {
    const u32 lane = threadIdx.x % 32;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(swizzled(lines, lane % 16, column / 8 + lane / 16)) : "memory");
}
