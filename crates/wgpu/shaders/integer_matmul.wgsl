// Matmul of integers and bools, one result for each thread. Sums wrap, so their order is free.
//
// Set by the host: T, THREADS.
#include "product.wgsl"

fn read_integer(input: i32, index: i32) -> Wide {
    return integer_to_wide(T, read_element(input, T, index));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var rest = i32(id.x);
    let column = split(&rest, p.n);
    let row = split(&rest, p.m);
    let item = item_at(rest, p.batch);
    if item.x < p.batch.x {
        let carried = index_in(p.carry, item, row, column);
        var total = Wide();
        if p.ends.resumes != 0 {
            total = Wide(carry[carried], carry[carried + 1]);
        }
        for (var k = 0; k < p.k; k++) {
            let a = read_integer(LEFT, index_in(p.a, item, row, k));
            total = wide_add(total, wide_multiply(a, read_integer(RIGHT, index_in(p.b, item, k, column))));
        }
        if p.ends.finishes == 0 {
            carry[carried] = total.x;
            carry[carried + 1] = total.y;
        } else {
            if p.ends.bias_first >= 0 {
                total = wide_add(total, read_integer(BIAS, p.ends.bias_first + column * p.ends.bias_stride));
            }
            write_element(T, index_in(p.out, item, row, column), convert(I64, T, total));
        }
    }
    leave_mark(thread);
}
