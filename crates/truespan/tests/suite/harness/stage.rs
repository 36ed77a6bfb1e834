//! Filling and reading tensors of gigabytes, one test at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use truespan::{DType, Device, Result, Scalar, Tensor, testing};
use truespan_oracle::coordinates;

use super::target::{Reservation, afford};
use super::{Stop, Target, Verdict, format_of, retyped, upload};

const STRETCH_BYTES: u64 = 4 << 20;
const ALIGNMENT: u64 = 256;
/// Room to align a test's few tensors.
const SPARE_BYTES: u64 = 16 * ALIGNMENT;
/// What the largest test needs.
const POOL_BYTES: u64 = 17_300_000_000;
/// What all but a few need. A smaller machine takes this much, and skips those.
const LESSER_POOL_BYTES: u64 = 9_800_000_000;

/// Memory that the tests waiting for the stage hand on, as fresh pages cost more than any of them.
struct Pool {
    block: Tensor,
    _memory: Reservation,
}

impl Pool {
    fn bytes(target: &Target) -> u64 {
        if target.budget >= 2 * POOL_BYTES { POOL_BYTES } else { LESSER_POOL_BYTES.min(target.budget) }
    }

    fn new(target: &Target) -> Verdict<Self> {
        let bytes = Self::bytes(target);
        let memory = target.reserve(bytes)?;
        Ok(Self { block: testing::untouched(&[bytes], DType::U8, target.device)?, _memory: memory })
    }
}

/// The right to fill a device's memory, which one test has at a time.
///
/// Tensors are taken as a number of equal items, and their contents come from a function that
/// writes the bytes of the items from a given one on.
pub struct Stage {
    device: Device,
    pool: Arc<Pool>,
    used: AtomicU64,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    /// For a test whose tensors take `bytes` in all.
    pub fn new(target: &Target, bytes: u64) -> Verdict<Self> {
        static POOLS: [Mutex<Weak<Pool>>; 3] = [const { Mutex::new(Weak::new()) }; 3];
        static TURN: Mutex<()> = Mutex::new(());
        afford(bytes + SPARE_BYTES, Pool::bytes(target))?;
        let pool = {
            let mut shared =
                POOLS[target.device.kind() as usize].lock().unwrap_or_else(PoisonError::into_inner);
            let pool = shared.upgrade().map_or_else(|| Pool::new(target).map(Arc::new), Ok)?;
            *shared = Arc::downgrade(&pool);
            pool
        };
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { device: target.device, pool, used: AtomicU64::new(0), _turn: turn })
    }

    /// A tensor that holds whatever an earlier test left.
    pub fn tensor(&self, shape: &[u64], dtype: DType) -> Result<Tensor> {
        let count: u64 = shape.iter().product();
        let start =
            self.used.fetch_add((count * dtype.size()).next_multiple_of(ALIGNMENT), Ordering::Relaxed);
        retyped(&self.pool.block, start, dtype)?.narrow(0, 0, count)?.reshape(shape)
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
        let tensor = self.tensor(shape, dtype)?;
        self.fill(&tensor, items, contents).map(|()| tensor)
    }

    /// A tensor with every bit set, which is NaN in every float dtype.
    pub fn poisoned(&self, shape: &[u64], dtype: DType) -> Result<Tensor> {
        truespan::full(shape, Scalar::Bits(u64::MAX >> (64 - 8 * dtype.size())), dtype)
            .on(self.device)
            .out(&self.tensor(shape, dtype)?)
            .run()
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
