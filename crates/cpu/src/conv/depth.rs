//! The order in which a convolution sums: by group of input channels, then tap, then channel.

use std::iter::from_fn;
use std::ops::Range;

use truespan_core::SMALL_WINDOW;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{IN_CHANNELS, TAPS, X, footprint};

use crate::gemm::crew::product;
use crate::gemm::{CHUNK_WORDS, Order, Routines};

const LEAST_GROUP: usize = 8;

/// The channels in a group, and an order whose chunks end where groups do.
pub fn order(problem: &Problem, routines: &Routines) -> (usize, Order) {
    let extent = |axis: usize| problem.axes[axis].extent as usize;
    let longest = CHUNK_WORDS * routines.per_word;
    let reach = footprint(&problem.operands[X], TAPS.map(|axis| problem.axes[axis].extent));
    let fitting = (SMALL_WINDOW / reach) as usize / routines.element;
    // Where so few channels would fit, the taps come in blocks instead.
    let group = 1 << if fitting < LEAST_GROUP { longest } else { fitting.min(longest) }.ilog2();
    let taps = product(TAPS.map(extent));
    let chunk = if extent(IN_CHANNELS) <= group {
        longest
    } else {
        group * (1..=longest / group).rfind(|&count| taps.is_multiple_of(count)).unwrap_or(1)
    };
    // Short chunks make more of them, which the totals feel as they would a longer sum.
    let terms = product([extent(IN_CHANNELS), taps, longest / chunk]);
    (group, Order::new(problem.dtype(), chunk, terms as u64))
}

/// The reduced axes of a launch, laid end to end. Each tap's channels are padded to whole words.
#[derive(Clone, Copy)]
pub struct Depth {
    channels: usize,
    taps: [usize; 3],
    group: usize,
    per_word: usize,
}

/// Adjacent channels at one tap.
pub struct Segment {
    pub tap: [usize; 3],
    pub channels: Range<usize>,
    /// Where it starts, from the start of the range that was asked for.
    pub word: usize,
}

impl Depth {
    pub fn new(channels: usize, taps: [usize; 3], group: usize, per_word: usize) -> Self {
        Self { channels, taps, group, per_word }
    }

    pub fn len(self) -> usize {
        product(self.taps).saturating_mul(self.channels.next_multiple_of(self.per_word))
    }

    /// Channels in each tap.
    pub fn channels(self) -> usize {
        self.channels
    }

    pub fn innermost_taps(self) -> usize {
        self.taps[2]
    }

    /// The same depth with the innermost taps as further channels, if nothing comes between them.
    pub fn with_taps_joined(self) -> Option<Self> {
        let ([outer, middle, inner], is_seamless) = (self.taps, self.channels.is_multiple_of(self.per_word));
        let channels = self.channels.saturating_mul(inner);
        (is_seamless && self.channels <= self.group).then_some(Self {
            channels,
            taps: [outer, middle, 1],
            group: channels,
            ..self
        })
    }

    /// The segments of a range of whole words.
    pub fn segments(self, range: Range<usize>) -> impl Iterator<Item = Segment> {
        let [_, height, width] = self.taps;
        let period = product(self.taps).saturating_mul(self.group);
        let mut at = range.start;
        from_fn(move || {
            if at >= range.end {
                return None;
            }
            let (first, inside) = (at / period * self.group, at % period);
            let padded = self.group.min(self.channels - first).next_multiple_of(self.per_word);
            let (tap, channel) = (inside / padded, inside % padded);
            let (length, word) = ((padded - channel).min(range.end - at), (at - range.start) / self.per_word);
            at += length;
            let channels = first + channel..self.channels.min(first + channel + length);
            Some(Segment { tap: [tap / width / height, tap / width % height, tap % width], channels, word })
        })
    }
}
