// Deals an attention's tiles to persistent clusters, so that all end together even under a causal mask, where
// later queries take longer.
//
// Heads go in groups of HEADS_ABREAST, so that the tiles that run at one time share keys in L2, and rows of a
// mask too. A group's tiles are ranked from the longest, and a cluster takes two at a time, one from each end, so
// that all pairs take as long. A last round of pairs would leave many clusters idle. So the last group is wide
// enough for a few rounds, and ends in single tiles, the shortest last.
//
// Set by the host: CLUSTER, HEADS_ABREAST.
#pragma once
#include "elements.cuh"

struct Dealing {
    // Those of one head and of all, each the work of a whole cluster.
    u64 query_tiles, tiles;
    // The first head of the last group, and the tiles that go in pairs, which fill whole rounds.
    u64 last_group, paired;

    // Calls `visit` with the head and the place among its tiles of each tile that this cluster takes.
    template <class Visit> DEVICE void for_each(Visit visit) const {
        const u32 clusters = gridDim.x / CLUSTER, own = blockIdx.x / CLUSTER;
        for (u32 round = 0;; ++round) {
            const bool is_paired = round * clusters < u32(paired);
            // Rounds of single tiles go there and back, so that a cluster that had a long one gets a short one.
            const u32 index = is_paired ? (round & ~1u) * clusters + 2 * own + round % 2
                                        : round * clusters + (round % 2 ? clusters - 1 - own : own);
            if (index >= u32(tiles)) return;
            const u32 first_head = min(index / u32(query_tiles) / HEADS_ABREAST * HEADS_ABREAST, u32(last_group));
            const u32 before = first_head * u32(query_tiles), within = index - before;
            const u32 heads = first_head < u32(last_group) ? HEADS_ABREAST : u32(tiles) / u32(query_tiles) - first_head;
            const u32 rank = !is_paired ? within - (u32(paired) - before) / 2
                             : within % 2 ? heads * u32(query_tiles) - 1 - within / 2
                                          : within / 2;
            visit(first_head + rank % heads, u32(query_tiles) - 1 - rank / heads);
        }
    }
};
