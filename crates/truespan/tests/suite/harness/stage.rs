//! Filling and reading tensors of gigabytes, one test at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use truespan::{DType, Device, Result, Scalar, Tensor, testing};
use truespan_oracle::coordinates;

use super::target::Reservation;
use super::{Stop, Target, Verdict, format_of, upload};

const STRETCH_BYTES: u64 = 4 << 20;

/// The right to fill a device's memory, which one test has at a time.
///
/// Tensors are taken as a number of equal items, and their contents come from a function that
/// writes the bytes of the items from a given one on.
pub struct Stage {
    device: Device,
    _memory: Reservation,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    pub fn new(target: &Target, bytes: u64) -> Verdict<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { device: target.device, _memory: target.reserve(bytes)?, _turn: turn })
    }

    /// Visits the first item and the count of each stretch of a few megabytes, on all cores.
    pub fn in_stretches(
        &self,
        items: u64,
        item_bytes: u64,
        visit: impl Fn(u64, u64) -> Verdict + Sync,
    ) -> Verdict {
        let (next, length) = (AtomicU64::new(0), STRETCH_BYTES.div_ceil(item_bytes));
        let work = || loop {
            let first = next.fetch_add(length, Ordering::Relaxed);
            if first >= items {
                return Ok(());
            }
            visit(first, length.min(items - first))?;
        };
        thread::scope(|scope| {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
        })
    }

    /// Visits each stretch of `tensor`: its first element, its view, and the bytes that `contents` gives it.
    fn with_contents(
        &self,
        tensor: &Tensor,
        items: u64,
        contents: impl Fn(u64, &mut [u8]) + Sync,
        visit: impl Fn(u64, Tensor, &[u8]) -> Verdict + Sync,
    ) -> Verdict {
        let (flat, item) = (tensor.reshape(&[tensor.count()])?, tensor.count() / items);
        self.in_stretches(items, item * tensor.dtype().size(), |first, count| {
            let mut bytes = vec![0; (count * item * tensor.dtype().size()) as usize];
            contents(first, &mut bytes);
            visit(first * item, flat.narrow(0, first * item, count * item)?, &bytes)
        })
    }

    pub fn fill(&self, tensor: &Tensor, items: u64, contents: impl Fn(u64, &mut [u8]) + Sync) -> Verdict {
        self.with_contents(tensor, items, contents, |_, stretch, bytes| Ok(upload(bytes, &stretch)?))
    }

    pub fn filled(
        &self,
        shape: &[u64],
        dtype: DType,
        items: u64,
        contents: impl Fn(u64, &mut [u8]) + Sync,
    ) -> Verdict<Tensor> {
        let tensor = testing::untouched(shape, dtype, self.device)?;
        self.fill(&tensor, items, contents).map(|()| tensor)
    }

    /// A tensor with every bit set, which is NaN in every float dtype.
    pub fn poisoned(&self, shape: &[u64], dtype: DType) -> Result<Tensor> {
        truespan::full(shape, Scalar::Bits(u64::MAX >> (64 - 8 * dtype.size())), dtype).on(self.device).run()
    }

    /// Fails unless every element of `tensor` has the bits that `contents` gives.
    pub fn compare(&self, tensor: &Tensor, items: u64, contents: impl Fn(u64, &mut [u8]) + Sync) -> Verdict {
        self.with_contents(tensor, items, contents, |first, stretch, expected| {
            let seen = stretch.to_bytes()?;
            if seen == expected {
                return Ok(());
            }
            let format = format_of(tensor.dtype());
            let at = seen.iter().zip(expected).take_while(|(seen, expected)| seen == expected).count()
                / format.size();
            let [seen, expected] = [&seen, expected].map(|bytes| format.read(&bytes[at * format.size()..]));
            let (position, place) = (first + at as u64, coordinates(tensor.shape(), first + at as u64));
            Err(Stop::Failed(format!(
                "element {position} of {tensor}, at {place:?}: expected {expected}, saw {seen}"
            )))
        })
    }
}
