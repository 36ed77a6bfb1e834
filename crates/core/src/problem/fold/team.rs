//! A fold's chunks on a GPU.

use super::{Chunking, Folding};
use crate::KernelSpec;
use crate::problem::Problem;
use crate::wide::{product, quotient};

/// How the threads of a GPU's group share its chunks. Element `i` of the vector that member `m` takes in
/// round `r` is element `(r * members + m) * vector + i` of the chunk.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    pub members: u64,
    pub vector: u64,
    pub rounds: u64,
    /// Whether neighbouring threads take neighbouring chunks, and not neighbouring vectors of one.
    pub is_across: bool,
    pub chunking: Chunking,
}

impl Team {
    /// For a group of `threads`, which read runs in vectors of `vector` elements. Where the chunks of long
    /// rows lie side by side, a thread takes `shares` times as many elements as of a short row.
    pub fn new(problem: &Problem, folding: Folding, threads: u64, vector: u64, shares: u64) -> Self {
        /// A thread's rounds in a chunk of a long row, and in the longest row that is one chunk.
        const ROUNDS: [u64; 2] = [4, 8];
        /// Where chunks lie side by side: the threads that share one, and the elements of each.
        const ACROSS: [u64; 2] = [8, 32];
        let [chunk, most_fused] = match folding.lies_in_runs {
            true => ROUNDS.map(|rounds| product([threads, rounds, vector])),
            false => [shares, 1].map(|shares| product([ACROSS[0], ACROSS[1], shares])),
        };
        let chunking = Chunking::new(problem, most_fused, chunk);
        let each = product([ACROSS[1], if chunking.chunk > product(ACROSS) { shares } else { 1 }]);
        let vector = chunking.chunk.next_power_of_two().min(if folding.lies_in_runs { vector } else { each });
        let vectors = chunking.chunk.div_ceil(vector);
        let wanted =
            if folding.lies_in_runs { vectors.div_ceil(ROUNDS[0]).max(vectors.min(4)) } else { vectors };
        // A team that fits a warp needs no barrier, which is worth two more rounds.
        let members = wanted.next_power_of_two().min(if vectors <= 6 * 32 { 32 } else { threads });
        Self {
            members,
            vector,
            rounds: vectors.div_ceil(members),
            is_across: !folding.lies_in_runs,
            chunking,
        }
    }

    /// That of a kernel whose launches take at most `most_chunks` along each reduced axis.
    pub fn spec(self, problem: &Problem, threads: u64, state_bytes: u64, most_chunks: u64) -> KernelSpec {
        let name = if self.is_across { "fold across" } else { "fold along" };
        KernelSpec {
            tiles_per_group: quotient(threads, self.members),
            carry_bytes: self.chunking.carried_states().saturating_mul(state_bytes),
            ..KernelSpec::new(name, self.chunking.tilings(problem, most_chunks))
        }
    }
}
