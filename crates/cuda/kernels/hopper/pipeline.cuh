// Barriers in shared memory, and the ring of stages that a producer fills for its consumers.
//
// Set by the host: CLUSTER, the number of blocks that fill each other's stages.
#pragma once
#include "fragments.cuh"

// Shared memory is named by 32-bit addresses throughout. Swizzled tiles must start on this.
constexpr u32 SWIZZLE_ALIGNMENT = 1024;

DEVICE u32 aligned_shared_memory() {
    extern __shared__ u8 dynamic_shared[];
    return (u32(__cvta_generic_to_shared(dynamic_shared)) + SWIZZLE_ALIGNMENT - 1) & ~(SWIZZLE_ALIGNMENT - 1);
}

// The shuffle tells the compiler that the result is the same across the warp.
DEVICE int warpgroup_index() { return __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0); }
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

DEVICE u32 rank_in_cluster() { return blockIdx.x % CLUSTER; }

DEVICE void sync_cluster() {
    if (CLUSTER == 1) return __syncthreads();
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

template <int REGISTERS> DEVICE void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS)); }
template <int REGISTERS> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS)); }

struct Barrier {
    u32 address;

    DEVICE void init(u32 arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    }

    DEVICE void wait(u32 parity) const {
        asm volatile(
            "{\n.reg .pred done;\n"
            "again:\n"
            "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again;\n}" ::"r"(address), "r"(parity) : "memory");
    }

    DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

    DEVICE void arrive_expecting(u32 bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
    }

    // Arrives on this barrier's twin in another block of the cluster.
    DEVICE void arrive_in(u32 rank) const {
        asm volatile(
            "{\n.reg .b32 remote;\n"
            "mapa.shared::cluster.u32 remote, %0, %1;\n"
            "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(address), "r"(rank) : "memory");
    }
};

// Makes new barriers visible to the whole cluster and to the copy engine.
DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
    sync_cluster();
}

// One thread's place in a ring of DEPTH stages of BYTES each, which SHARERS blocks fill together.
template <int DEPTH, u32 BYTES, int SHARERS> struct Ring {
    static constexpr u32 DATA_BYTES = DEPTH * BYTES, BARRIER_BYTES = DEPTH * 16;
    u32 stages, barriers;
    u32 stage = 0, parity = 0;

    DEVICE Ring(u32 stages, u32 barriers) : stages(stages), barriers(barriers) {}

    DEVICE Barrier full() const { return {barriers + stage * 16}; }
    DEVICE Barrier empty() const { return {barriers + stage * 16 + 8}; }
    DEVICE u32 data() const { return stages + stage * BYTES; }

    DEVICE void advance() {
        parity ^= stage == DEPTH - 1;
        stage = stage == DEPTH - 1 ? 0 : stage + 1;
    }

    DEVICE void init(int consumer_warps, int producers = 1) const {
        for (Ring ring = *this; ring.parity == 0; ring.advance()) {
            ring.full().init(producers);
            ring.empty().init(consumer_warps * SHARERS);
        }
    }

    // A producer waits until the stage is free, and announces the bytes that it will bring.
    DEVICE void reserve(u32 bytes = BYTES) const {
        empty().wait(parity ^ 1);
        full().arrive_expecting(bytes);
    }

    // Or it hands the stage on as it is.
    DEVICE void skip() const {
        empty().wait(parity ^ 1);
        full().arrive();
    }

    DEVICE void wait_until_full() const { full().wait(parity); }

    // A consumer warp has finished with the stage.
    DEVICE void release() const {
        const u32 lane = threadIdx.x % 32;
        if (SHARERS == 1 && lane == 0) empty().arrive();
        if (SHARERS > 1 && lane < SHARERS) empty().arrive_in(lane);
    }
};
