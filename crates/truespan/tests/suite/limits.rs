//! Shrunk limits send small tensors down the paths of huge ones. The bits must not change.

use truespan::{DType, Error, ErrorKind, Explanation, Limits, Result, Tensor};

use crate::harness::{Arrangement, Module, Outcome, Setup, Stop, Subject, Target, Verdict, refusal};
use crate::require;
use crate::table::{Cut, Options, Row};

/// A plan of more launches than this is not run.
const MOST_LAUNCHES: u64 = 400;
/// Each limit is this many times lower than the one before.
const SHRINKING: u64 = 5;

pub fn small_limits(module: &mut Module<'_>) {
    module.for_each_row("_segments", |_| true, segmented);
    module.for_each_row("_least_window", |_| true, least_window);
}

pub fn limits(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, shrunk);
    module.for_each_row("_many_keys", |row| row.name == "attention_lse", cut_inside_segments);
}

/// The number of bytes that a refusal asks for.
pub fn bytes_asked(refusal: &Error) -> Verdict<u64> {
    let message = refusal.to_string();
    let asked = message.rsplit_once(" bytes").and_then(|(head, _)| head.rsplit(' ').next()?.parse().ok());
    asked.ok_or_else(|| Stop::Failed(format!("the error names no size: {message}")))
}

fn prime_from(least: u64) -> u64 {
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    (least.max(2)..).find(is_prime).expect("primes have no end")
}

/// One subject in one arrangement, and the plans that have given its uncut bits.
struct Sweep<'a> {
    subject: &'a Subject<'a>,
    setup: Setup,
    views: Vec<Tensor>,
    uncut: Outcome,
    plans: Vec<Explanation>,
}

impl<'a> Sweep<'a> {
    fn new(subject: &'a Subject<'a>, setup: Setup) -> Verdict<Self> {
        let views = subject.place(&setup)?.into_iter().map(|input| input.view).collect();
        Ok(Self { uncut: subject.verify(&setup)?, subject, setup, views, plans: Vec::new() })
    }

    fn explain(&self, limits: Limits) -> Result<Explanation> {
        self.subject.explain(&self.views, &self.setup.clone().under(limits))
    }

    /// The least value of a limit, as the refusal of zero gives it.
    fn least(&self, limit: impl Fn(u64) -> Limits) -> Verdict<u64> {
        match self.explain(limit(0)) {
            Ok(_) => Ok(0),
            refused => bytes_asked(&refusal(refused, ErrorKind::Limits)?),
        }
    }

    /// Runs under `limits` unless that takes too many launches.
    fn attempt(&mut self, limits: Limits) -> Verdict<Option<Explanation>> {
        let during = |cause| Stop::from(cause).during(format_args!("{} under {limits:?}", self.subject));
        if self.explain(limits).map_err(during)?.launches > MOST_LAUNCHES {
            return Ok(None);
        }
        let plan =
            self.subject.repeat(&self.setup.clone().under(limits), &self.uncut.result, "the uncut run")?;
        self.plans.push(plan.clone());
        Ok(Some(plan))
    }

    /// Lowers a limit from `most`, through primes, to `least`. `used` is how much of it a plan takes.
    fn lower(
        &mut self,
        [most, least]: [u64; 2],
        limit: impl Fn(u64) -> Limits,
        used: fn(&Explanation) -> u64,
    ) -> Verdict {
        let mut value = most;
        while value > least {
            value = prime_from(value / SHRINKING).min(value - 1).max(least);
            let Some(plan) = self.attempt(limit(value))? else { break };
            require!(used(&plan) <= value, "{} passes {:?}: {plan}", self.subject, limit(value));
        }
        Ok(())
    }

    fn lower_each(&mut self) -> Verdict {
        let (none, widest) = (Limits::NONE, self.uncut.plan.window_bytes);
        let window = self.least(|bytes| none.window(bytes))?;
        self.lower([widest, window], |bytes| none.window(bytes), |plan| plan.window_bytes)?;
        let buffer = self.least(|bytes| none.buffer(bytes))?;
        self.lower([widest, buffer], |bytes| none.buffer(bytes), |plan| plan.window_bytes)?;
        for base in [none, none.window(prime_from(widest / 3).max(window))] {
            let range = [self.explain(base)?.scratch_bytes, self.least(|bytes| base.scratch(bytes))?];
            self.lower(range, |bytes| base.scratch(bytes), |plan| plan.scratch_bytes)?;
        }
        self.attempt(
            none.window(prime_from(widest / 2).max(window)).buffer((widest / 3).max(buffer)).grid(7),
        )?;
        Ok(())
    }
}

fn shrunk(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let (mut plans, mut grid_cut) = (Vec::new(), false);
    for case in &row.cuttable {
        let subject = Subject::new(target, row, case, dtype);
        for setup in
            [subject.plain(), subject.all(&Arrangement::Transposed), subject.all(&Arrangement::Sliced)]
        {
            let mut sweep = Sweep::new(&subject, setup)?;
            sweep.lower_each()?;
            for groups in [1, 3] {
                let launches = sweep.attempt(Limits::NONE.grid(groups))?.map(|plan| plan.launches);
                grid_cut |= launches > Some(sweep.uncut.plan.launches);
            }
            plans.append(&mut sweep.plans);
        }
        let reversed = subject.all(&Arrangement::Reversed);
        let mut sweep = Sweep::new(&subject, reversed)?;
        let least = sweep.least(|bytes| Limits::NONE.window(bytes))?;
        sweep.attempt(Limits::NONE.window(prime_from(sweep.uncut.plan.window_bytes / 4).max(least)))?;
        subject.repeat(
            &subject.all(&Arrangement::Segmented),
            &subject.run(&subject.plain())?.result,
            "one block",
        )?;
    }
    require!(grid_cut, "the grid limit cut nothing");
    for cut in row.cuts {
        let is_taken = |plan: &Explanation| match cut {
            Cut::Parallel => plan.cuts.parallel,
            Cut::Reduced => plan.cuts.reduced,
            Cut::Halo => plan.cuts.halo,
            Cut::Staged => plan.cuts.staged,
        };
        require!(plans.iter().any(is_taken), "none of {} plans took a cut of kind {cut:?}", plans.len());
    }
    Ok(())
}

/// Every back end takes very many keys in segments, and a small window ends a launch inside one.
fn cut_inside_segments(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let subject = Subject::new(target, row, row.long.last().expect("the row has a long case"), dtype);
    let mut sweep = Sweep::new(&subject, subject.plain())?;
    let plan = sweep.attempt(Limits::NONE.window(prime_from(sweep.uncut.plan.window_bytes / 23)))?;
    require!(plan.is_some_and(|plan| plan.cuts.reduced), "the keys were not cut");
    Ok(())
}

/// Tensors that really lie in several buffers.
fn segmented(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let mut was_cut = false;
    for case in &row.small {
        let subject = Subject::new(target, row, case, dtype);
        let whole = subject.verify(&subject.plain())?;
        let alone = (0..subject.operands().len()).map(|at| subject.plain().with(at, Arrangement::Segmented));
        for setup in alone.chain([subject.all(&Arrangement::Segmented)]) {
            was_cut |= subject.repeat(&setup, &whole.result, "one block")?.launches > whole.plan.launches;
        }
    }
    require!(was_cut, "no operand straddled two buffers");
    Ok(())
}

/// The refusal names a window that is small whatever the shape, and that works.
fn least_window(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let cases = row.small.iter().chain(&row.edges).chain(&row.batches);
    for case in cases.filter(|case| !row.is_refused(target.device, [dtype, case.op.dtype(dtype)])) {
        let placeholder =
            |(shape, (dtype, _)): (&Vec<u64>, _)| Tensor::placeholder(shape, dtype, target.device);
        let inputs =
            case.shapes.iter().zip(row.inputs(case, dtype)).map(placeholder).collect::<Result<Vec<_>>>()?;
        let call = case.op.call(&inputs, dtype, Options::new(target.device, Limits::NONE.window(0)));
        let refused = refusal(call.explain(), ErrorKind::Limits)?;
        require!(bytes_asked(&refused)? <= row.least_window, "over {} bytes: {refused}", row.least_window);
    }
    let mut ran = false;
    for case in row.small.iter().chain(&row.degenerate) {
        let subject = Subject::new(target, row, case, dtype);
        let mut sweep = Sweep::new(&subject, subject.all(&Arrangement::Sliced))?;
        let least = sweep.least(|bytes| Limits::NONE.window(bytes))?;
        ran |= sweep.attempt(Limits::NONE.window(least))?.is_some() && least > 0;
    }
    require!(ran, "every case takes too many launches at its smallest window");
    Ok(())
}
