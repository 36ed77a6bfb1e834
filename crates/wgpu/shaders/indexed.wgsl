// The part of an indexed axis that a launch holds.
//
// Set by the host: GIVEN, the indices' dtype.
#include "runs.wgsl"

struct Indexed { length: Wide, first: Wide, held: Wide }

// Where an index lies among the held positions; negative if it is not one of them. Only a broadcast axis
// holds more than 31 bits of them.
fn position_of(axis: Indexed, given: Wide) -> i32 {
    let index = integer_to_wide(GIVEN, given);
    let position = wide_add(wide_add(index, select(Wide(), axis.length, index.y >= SIGN)), wide_negate(axis.first));
    return select(-1, i32(position.x & ~SIGN), is_below_unsigned(position, axis.held));
}
