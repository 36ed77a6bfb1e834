// Sets part of one word, which a buffer write cannot.
#include "bindings.wgsl"

struct Params { word: i32, mask: u32, bits: u32 }

@compute @workgroup_size(THREADS)
fn main() {
    atomicStore(&out_words[p.word], (atomicLoad(&out_words[p.word]) & ~p.mask) | p.bits);
    leave_mark(0);
}
