// Adds one launch's counts to the tally.
#include "tally.wgsl"

fn tally_entry(entry: i32) -> Wide {
    let word = p.tally_word + 2 * entry;
    return select(Wide(), Wide(atomicLoad(&out_words[word]), atomicLoad(&out_words[word + 1])), p.resumes != 0);
}

@compute @workgroup_size(THREADS)
fn main() {
    for (var kind = 0; kind < NOT_FIRST; kind++) {
        write_element(I64, p.tally_word / 2 + kind, wide_add(tally_entry(kind), Wide(atomicLoad(&workspace[kind]), 0)));
    }
    var not_first = tally_entry(NOT_FIRST);
    let rank = ~atomicLoad(&workspace[NOT_FIRST]);
    var position = p.first_position;
    for (var dim = 0; dim < RANK; dim++) {
        let c = rank / u32(abs(p.dims[dim].rank_step)) % u32(p.dims[dim].length);
        position = wide_add(position, wide_multiply(Wide(c, 0), p.dims[dim].weight));
    }
    if rank != ~0u && is_below_unsigned(not_first, ~position) {
        not_first = ~position;
    }
    write_element(I64, p.tally_word / 2 + NOT_FIRST, not_first);
    leave_mark(0);
}
