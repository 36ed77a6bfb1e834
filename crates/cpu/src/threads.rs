//! Spreads tasks over the cores.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use truespan_core::{Context, Result, ensure};

use crate::Cpu;

/// How long the caller spins for the last tasks before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// How often a sleeping caller asks whether to stop.
const POLL: Duration = Duration::from_millis(20);

type Work<'a> = dyn Fn(usize, u64) + Sync + 'a;

/// One call's tasks. A helper that arrives after the last was taken leaves without touching
/// `work`, so the caller never waits for a thread that is asleep or busy with another call.
struct Job {
    /// Borrowed from the caller; valid while a helper that holds a task is counted in `helping`.
    work: *const Work<'static>,
    tasks: u64,
    next: AtomicU64,
    helping: AtomicUsize,
    panicked: AtomicBool,
    caller: Thread,
}

// SAFETY: `work` points to a `Sync` closure, and every other field is `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn take(&self) -> Option<u64> {
        Some(self.next.fetch_add(1, SeqCst)).filter(|&task| task < self.tasks)
    }

    fn cancel(&self) {
        self.next.fetch_max(self.tasks, SeqCst);
    }

    fn help(&self, worker: usize) {
        self.helping.fetch_add(1, SeqCst);
        while let Some(task) = self.take() {
            // SAFETY: we were counted before we took the task, and the caller returns only after
            // no task is left to take and the count has then fallen to zero.
            let work = unsafe { &*self.work };
            if catch_unwind(AssertUnwindSafe(|| work(worker, task))).is_err() {
                self.panicked.store(true, Relaxed);
                self.cancel();
            }
        }
        if self.helping.fetch_sub(1, SeqCst) == 1 {
            self.caller.unpark();
        }
    }

    /// Gives out no more tasks, and waits for those that are running.
    fn finish(&self, context: &Context<'_>) -> Result<()> {
        self.cancel();
        let (start, mut outcome) = (Instant::now(), Ok(()));
        while self.helping.load(SeqCst) > 0 {
            if start.elapsed() < SPIN {
                std::hint::spin_loop();
            } else {
                thread::park_timeout(POLL);
                outcome = outcome.and_then(|()| context.poll());
            }
        }
        outcome
    }
}

/// Keeps the caller's closure alive for the helpers, even if the caller unwinds.
struct Borrowed<'a>(&'a Job);

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // With no interrupt to poll, this cannot fail.
        let _ = self.0.finish(&Context::default());
    }
}

impl Cpu {
    /// Runs `work(worker, task)` for each task below `tasks`, in no fixed order. No two running
    /// tasks share a `worker`, which is below `workers`; the calling thread is worker 0.
    ///
    /// An interrupt is noticed between tasks, so each should take well under a second.
    pub fn for_each_task(
        &self,
        tasks: u64,
        workers: usize,
        context: &Context<'_>,
        work: &(dyn Fn(usize, u64) + Sync),
    ) -> Result<()> {
        let workers = workers.min(self.threads()).min(tasks as usize);
        let Some(pool) = (workers > 1).then(|| self.pool()).flatten() else {
            return (0..tasks).try_for_each(|task| {
                if task > 0 {
                    context.poll()?;
                }
                work(0, task);
                Ok(())
            });
        };
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes, and `Borrowed` outlasts every use of the pointer.
            work: unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) },
            tasks,
            next: AtomicU64::new(0),
            helping: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
        });
        let _borrowed = Borrowed(&job);
        for worker in 1..workers {
            let job = Arc::clone(&job);
            pool.spawn(move || job.help(worker));
        }
        while let Some(task) = job.take() {
            work(0, task);
            context.poll()?;
        }
        job.finish(context)?;
        ensure!(!job.panicked.load(Relaxed), Internal, "a CPU kernel panicked");
        Ok(())
    }

    /// The helper threads; none if the system refuses them, and then the caller works alone.
    fn pool(&self) -> Option<&ThreadPool> {
        let build = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads() - 1);
            builder.thread_name(|index| format!("truespan-{index}")).build().ok()
        };
        self.pool.get_or_init(build).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use truespan_core::ErrorKind;

    use super::*;
    use crate::Isa;

    fn sum_of_tasks(cpu: &Cpu, tasks: u64) -> u64 {
        let (sum, busy) = (AtomicU64::new(0), [const { AtomicBool::new(false) }; 3]);
        let work = |worker: usize, task| {
            assert!(!busy[worker].swap(true, SeqCst), "two tasks share a worker");
            sum.fetch_add(task + 1, Relaxed);
            busy[worker].store(false, SeqCst);
        };
        cpu.for_each_task(tasks, busy.len(), &Context::default(), &work).unwrap();
        sum.into_inner()
    }

    /// Whether a helper, and not only the caller, takes a task.
    fn is_helped(cpu: &Cpu) -> bool {
        let (helped, start) = (AtomicBool::new(false), Instant::now());
        let work = |worker, _| {
            helped.fetch_or(worker > 0, SeqCst);
            while !helped.load(SeqCst) && start.elapsed() < Duration::from_secs(20) {
                thread::yield_now();
            }
        };
        cpu.for_each_task(2, 2, &Context::default(), &work).is_ok() && helped.into_inner()
    }

    #[test]
    fn concurrent_callers_each_run_every_task_once() {
        let cpu = Cpu::new(Isa::Portable, 4).unwrap();
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| (0..300).for_each(|n| assert_eq!(sum_of_tasks(&cpu, n), n * (n + 1) / 2)));
            }
        });
    }

    #[test]
    fn an_interrupt_leaves_the_other_tasks_undone() {
        for threads in [1, 3] {
            let context = Context { interrupt: Some(&|| true), ..Context::default() };
            let cpu = Cpu::new(Isa::Portable, threads).unwrap();
            let stopped = cpu.for_each_task(1 << 60, threads, &context, &|_, _| ());
            assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
        }
    }

    #[test]
    fn a_helper_that_panics_gives_an_error() {
        let cpu = Cpu::new(Isa::Portable, 2).unwrap();
        let failed = cpu.for_each_task(1 << 60, 2, &Context::default(), &|worker, _| assert_eq!(worker, 0));
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::Internal);
    }

    // qemu-user, which runs the other architectures' tests, cannot start threads after a fork.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_forked_child_gets_helpers_of_its_own() {
        let cpu = Cpu::new(Isa::Portable, 2).unwrap();
        assert!(is_helped(&cpu));
        let mut status = -1;
        // SAFETY: the child only runs tasks and exits; `status` outlives the wait.
        unsafe {
            match libc::fork() {
                0 => libc::_exit((!is_helped(&cpu)).into()),
                child => libc::waitpid(child, &raw mut status, 0),
            };
        }
        assert_eq!(status, 0);
    }

    #[test]
    fn helpers_take_tasks() {
        assert!(is_helped(&Cpu::new(Isa::Portable, 2).unwrap()));
    }
}
