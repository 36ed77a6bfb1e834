//! Proof that queued work really ran.
//!
//! Metal reports a failed command buffer as a success. So every group of every dispatch adds its
//! dispatch's stamp to one word on the device, and before a result is handed back that word is read
//! and compared with the sum that the host expects. The work between two readings is an epoch. If the
//! sum is wrong, whatever was written in that epoch or since is spoilt, and all else stays usable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use truespan_core::{Result, ensure};

#[derive(Clone, Default)]
pub(crate) struct Epoch(Arc<AtomicBool>);

impl Epoch {
    pub fn ensure_sound(&self) -> Result<()> {
        ensure!(
            !self.0.load(Ordering::Acquire),
            Device,
            "the GPU did not finish some of its work, so the tensors written since the last result are \
             spoilt; make them again"
        );
        Ok(())
    }

    fn spoil(&self) {
        self.0.store(true, Ordering::Release);
    }
}

/// A closed epoch, and how its marks will be read.
struct Closed<Reading> {
    number: u64,
    epoch: Epoch,
    expected: u32,
    reading: Reading,
}

pub(crate) struct Ledger<Reading> {
    pub epoch: Epoch,
    number: u64,
    stamp: u32,
    expected: u32,
    has_dispatches: bool,
    unread: VecDeque<Closed<Reading>>,
}

impl<Reading> Ledger<Reading> {
    pub fn new() -> Self {
        Self {
            epoch: Epoch::default(),
            number: 0,
            stamp: 1,
            expected: 0,
            has_dispatches: false,
            unread: VecDeque::new(),
        }
    }

    /// The stamp of a new dispatch. It is odd, so that no count of lost groups goes unnoticed.
    pub fn expect(&mut self, groups: u32) -> u32 {
        self.has_dispatches = true;
        self.stamp = self.stamp.wrapping_mul(0x9E37_79B1);
        self.expected = self.expected.wrapping_add(self.stamp.wrapping_mul(groups));
        self.stamp
    }

    /// Whether all the work so far has been judged.
    pub fn is_settled(&self) -> bool {
        !self.has_dispatches && self.unread.is_empty()
    }

    /// Ends the epoch, whose marks `reading` will hold, and returns it with its number.
    pub fn close(&mut self, reading: Reading) -> (Epoch, u64) {
        let (epoch, number) = (std::mem::take(&mut self.epoch), self.number);
        self.unread.push_back(Closed {
            number,
            epoch: epoch.clone(),
            expected: std::mem::take(&mut self.expected),
            reading,
        });
        (self.number, self.has_dispatches) = (number + 1, false);
        (epoch, number)
    }

    /// Judges the epochs up to `number`, whose submissions have ended.
    pub fn settle(&mut self, number: u64, mut read: impl FnMut(&Reading) -> Option<u32>) {
        while let Some(closed) = self.unread.pop_front_if(|closed| closed.number <= number) {
            if read(&closed.reading) != Some(closed.expected) {
                closed.epoch.spoil();
                // Later work may have read what this one left.
                self.unread.iter().for_each(|later| later.epoch.spoil());
                std::mem::take(&mut self.epoch).spoil();
            }
        }
    }
}
