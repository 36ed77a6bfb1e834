//! Holds chosen elements of a result against the oracle, on all cores.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use truespan_core::{Context, Result, error};
use truespan_oracle::{Expected, Value};

use super::Seen;

/// Fewer multiply-adds than this take less time than starting threads.
const LEAST_SHARED_COST: u64 = 1 << 19;
const POLL: Duration = Duration::from_millis(20);

/// The coordinates of an element.
pub type Point = Vec<u64>;

/// One element that was recomputed.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Its place in the result, or for a second result, that of its row in the first.
    pub at: Point,
    /// Its place in the array that holds it.
    pub index: Point,
    pub expected: Expected,
    pub seen: Value,
}

impl Sample {
    pub fn is_wrong(&self) -> bool {
        !self.expected.admits(self.seen)
    }
}

type Expect<'a> = dyn Fn(&[u64]) -> Result<(Point, Expected)> + Sync + 'a;

pub(super) struct Judge<'a> {
    pub expect: &'a Expect<'a>,
    pub seen: Seen<'a>,
    /// The multiply-adds that one element takes.
    pub cost: u64,
    pub context: &'a Context<'a>,
    /// Set when the caller wants the work stopped.
    pub stopped: &'a AtomicBool,
}

impl Judge<'_> {
    pub fn examine(&self, points: Vec<Point>) -> Result<Vec<Sample>> {
        self.context.poll()?;
        let (indices, expected): (Vec<Point>, Vec<Expected>) = self.expect_all(&points)?.into_iter().unzip();
        let values = expected.into_iter().zip((self.seen)(&indices)?);
        let sample = |((at, index), (expected, seen))| Sample { at, index, expected, seen };
        Ok(points.into_iter().zip(indices).zip(values).map(sample).collect())
    }

    fn expect_all(&self, points: &[Point]) -> Result<Vec<(Point, Expected)>> {
        let (expect, stopped, next) = (self.expect, self.stopped, &AtomicUsize::new(0));
        if self.cost.saturating_mul(points.len() as u64) < LEAST_SHARED_COST {
            return points.iter().map(|at| expect(at)).collect();
        }
        let work = || {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let taken = taken.take_while(|&at| at < points.len() && !stopped.load(Relaxed));
            taken.map(|at| (at, expect(&points[at]))).collect::<Vec<_>>()
        };
        let (sender, receiver) = channel();
        let (mut answers, mut outcome) = (Vec::new(), Ok(()));
        thread::scope(|scope| {
            for _ in 0..truespan_cpu::Cpu::detect().map_or(1, |cpu| cpu.threads()).min(points.len()) {
                let sender = sender.clone();
                if let Err(cause) =
                    thread::Builder::new().spawn_scoped(scope, move || sender.send(work()).is_ok())
                {
                    outcome = Err(error!(OutOfMemory, "no thread could be started ({cause}); end some"));
                }
            }
            drop(sender);
            // Only the calling thread may ask whether to stop.
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(part) => answers.extend(part),
                    Err(RecvTimeoutError::Timeout) => {
                        outcome = outcome.clone().and_then(|()| self.context.poll())
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                stopped.fetch_or(outcome.is_err(), Relaxed);
            }
        });
        outcome?;
        answers.sort_by_key(|answer| answer.0);
        answers.into_iter().map(|answer| answer.1).collect()
    }
}
