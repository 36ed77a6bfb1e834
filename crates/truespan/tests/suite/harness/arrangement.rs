//! The ways in which an array can lie in memory.

use truespan::Tensor;

/// Elements left free before and after each run of an array.
pub const GUARD: u64 = 256;

#[derive(Clone, Debug)]
pub enum Arrangement {
    Dense,
    /// A box inside a larger array, whose rows are misaligned.
    Sliced,
    /// Rows that start at multiples of 64 elements.
    Pitched,
    /// Every second position of every axis.
    Stepped,
    /// The last two axes lie in each other's place.
    Transposed,
    /// Axis 1 is innermost, as in a channels-last image seen as channels-first.
    ChannelsInnermost,
    /// Axes 1 and 2 lie in each other's place, as heads and sequence may.
    MiddleSwapped,
    ColumnMajor,
    /// Every stride is negative.
    Reversed,
    /// Every stride but the last is negative.
    RowsReversed,
    /// Dense, one element past an aligned address.
    Shifted,
    /// Dense, one byte past an aligned address. Only the host takes this.
    ByteShifted,
    /// Dense, in storage of about four buffers.
    Segmented,
    /// One position of this axis, repeated. The array must be constant along it.
    Broadcast(usize),
    /// The positions of one axis lie `stride` elements apart in the bytes of `parent`.
    Thin {
        parent: Tensor,
        axis: usize,
        stride: i64,
    },
}

/// Where an array's elements lie among `length` elements, the guards included.
pub struct Geometry {
    pub strides: Vec<i64>,
    pub offset: u64,
    pub length: u64,
}

impl Arrangement {
    /// Those that any array can take, as an input or as an output.
    pub fn ordinary(on_host: bool) -> Vec<Self> {
        use Arrangement::*;
        let gapped = [Sliced, Pitched, Stepped, Shifted];
        let reordered = [Transposed, ChannelsInnermost, MiddleSwapped, ColumnMajor, Reversed, RowsReversed];
        gapped.into_iter().chain(reordered).chain(on_host.then_some(ByteShifted)).collect()
    }

    /// The elements that a thin array's run of `length` takes, with its guards.
    pub fn room_for(length: u64) -> u64 {
        length + 2 * GUARD
    }

    /// The axes from the outermost in memory to the innermost.
    fn order(&self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        match *self {
            Self::Transposed if rank >= 2 => order.swap(rank - 2, rank - 1),
            Self::ChannelsInnermost if rank >= 2 => order[1..].rotate_left(1),
            Self::MiddleSwapped if rank >= 3 => order.swap(1, 2),
            Self::ColumnMajor => order.reverse(),
            Self::Thin { axis, .. } => order[..=axis].rotate_right(1),
            _ => {}
        }
        order
    }

    /// For a thin array, this has its runs side by side, each between guards of its own.
    pub fn geometry(&self, shape: &[u64]) -> Geometry {
        let mut strides = vec![0; shape.len()];
        let (mut next, mut offset) = (1, GUARD + u64::from(matches!(self, Self::Shifted)));
        for (depth, axis) in self.order(shape.len()).into_iter().rev().enumerate() {
            let extent = shape[axis].max(1);
            // The step between positions, where the first lies, and the positions set aside.
            let (step, first, room) = match *self {
                Self::Sliced => (1, 1, extent + 3 - extent % 2),
                Self::Pitched if depth == 0 && extent > 1 => (1, 0, (extent + 1).next_multiple_of(64)),
                Self::Stepped => (2, 0, 2 * extent),
                Self::Reversed => (-1, extent - 1, extent),
                Self::RowsReversed if depth > 0 => (-1, extent - 1, extent),
                Self::Broadcast(repeated) if repeated == axis => (0, 0, 1),
                Self::Thin { axis: thin, stride, .. } if thin == axis => {
                    next = Self::room_for(next);
                    (stride.signum(), if stride < 0 { extent - 1 } else { 0 }, extent)
                }
                _ => (1, 0, extent),
            };
            strides[axis] = step * next as i64;
            offset += first * next;
            next *= room;
        }
        let guards = if matches!(self, Self::Thin { .. }) { 0 } else { 2 * GUARD };
        Geometry { strides, offset, length: next + guards }
    }
}
