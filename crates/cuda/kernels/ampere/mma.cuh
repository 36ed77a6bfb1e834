// Tensor cores through mma.sync, and asynchronous copies to shared memory: sm_80 and later.
#pragma once
#include "fragments.cuh"
#include "index.cuh"

// Halves in one copy.
constexpr int OCTET = 8;

DEVICE u32 shared_memory() {
    extern __shared__ __align__(16) u8 dynamic_shared[];
    return __cvta_generic_to_shared(dynamic_shared);
}

// Copies the first `count` halves of an octet, and fills the rest with zeros.
DEVICE void copy_octet(u32 to, const T* from, int count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(2 * count) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until all but the last PENDING groups of every thread's copies have landed.
template <int PENDING> DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    __syncthreads();
}

// HEIGHT runs of WIDTH halves in shared memory. An octet of padding spreads a column over the banks. The
// terms of a product run along them, or else ACROSS.
template <int HEIGHT, int WIDTH, bool ACROSS> struct Panel {
    static constexpr u32 PITCH = 2 * (WIDTH + OCTET), BYTES = HEIGHT * PITCH;
    u32 first;

    DEVICE u32 at(int run, int column) const { return first + run * PITCH + 2 * column; }

    // Copies a box of `runs` runs of `length` halves, `stride` apart, with zeros around it.
    DEVICE void fill(const T* corner, i64 stride, int runs, int length) const {
        constexpr int OCTETS = WIDTH / OCTET, RUNS_AT_ONCE = THREADS / OCTETS;
        const int own_run = threadIdx.x / OCTETS, column = threadIdx.x % OCTETS * OCTET;
        if (THREADS % OCTETS != 0 && own_run >= RUNS_AT_ONCE) return;
        const auto for_each_run = [&](auto copy) {
            const T* from = corner + own_run * stride + column;
#pragma unroll
            for (int run = 0; run < HEIGHT; run += RUNS_AT_ONCE, from += RUNS_AT_ONCE * stride)
                if (run + RUNS_AT_ONCE <= HEIGHT || run + own_run < HEIGHT) copy(run + own_run, from);
        };
        if (runs >= HEIGHT && length >= WIDTH) return for_each_run([&](int run, const T* from) { copy_octet(at(run, column), from, OCTET); });
        for_each_run([&](int run, const T* from) {
            const int count = run < runs ? clamp_to(length - column, 0, OCTET) : 0;
            copy_octet(at(run, column), count ? from : corner, count);
        });
    }

    // 16 terms of 16 lines: the lower and the upper lines of the first 8 terms, and then of the rest.
    DEVICE void load(u32 (&fragment)[4], int line, int term) const {
        const int lane = threadIdx.x % 32;
        if constexpr (ACROSS)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                         : "r"(at(term + lane / 16 * 8 + lane % 8, line + lane / 8 % 2 * 8)) : "memory");
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                         : "r"(at(line + lane % 16, term + lane / 16 * 8)) : "memory");
    }
};

// Adds 16 terms to the eight sums that a thread has of 16 rows by 16 columns.
DEVICE void multiply_fragments(float* sums, const u32 (&rows)[4], const u32 (&columns)[4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half, sums += 4)
        asm("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPE "." MMA_TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[half]), "r"(columns[2 + half]));
}
