//! A call of any op, with the options that every op takes.

use truespan::{Allocator, Call, Device, Explanation, Limits, Result, Tensor, testing};

/// The options that every call takes.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub device: Device,
    pub limits: Limits,
    pub out: Option<&'a Tensor>,
    pub allocator: Option<&'a dyn Allocator>,
    pub interrupt: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl<'a> Options<'a> {
    pub fn new(device: Device, limits: Limits) -> Self {
        Self { device, limits, out: None, allocator: None, interrupt: None }
    }

    pub(super) fn apply<O: truespan::Op + 'a>(self, call: Call<'a, O>) -> Box<dyn AnyCall + 'a> {
        Box::new(self.set(call, Call::out))
    }

    /// For an op with two results, of which the test sees one.
    pub(super) fn apply_to_one_of_two<O: truespan::Op + 'a>(
        self,
        sees_second: bool,
        build: impl Fn() -> Call<'a, O> + 'a,
    ) -> Box<dyn AnyCall + 'a> {
        let unseen = build().outputs().and_then(|outputs| {
            let (shape, dtype) = &outputs[usize::from(!sees_second)];
            testing::untouched(shape, *dtype, self.device)
        });
        let place = if sees_second { Call::second_out } else { Call::out };
        Box::new(OneOfTwo {
            build: Box::new(move || self.set(build(), place)),
            unseen: unseen.ok(),
            sees_second,
        })
    }

    fn set<O: truespan::Op>(
        self,
        call: Call<'a, O>,
        place: fn(Call<'a, O>, &'a Tensor) -> Call<'a, O>,
    ) -> Call<'a, O> {
        let mut call = call.on(self.device).limits(self.limits);
        if let Some(out) = self.out {
            call = place(call, out);
        }
        if let Some(allocator) = self.allocator {
            call = call.allocator(allocator);
        }
        if let Some(asked) = self.interrupt {
            call = call.interrupt(asked);
        }
        call
    }
}

struct OneOfTwo<'a, O> {
    build: Box<dyn Fn() -> Call<'a, O> + 'a>,
    /// None if the arguments are refused.
    unseen: Option<Tensor>,
    sees_second: bool,
}

impl<O: truespan::Op> OneOfTwo<'_, O> {
    fn call(&self) -> Call<'_, O> {
        match &self.unseen {
            Some(first) if self.sees_second => (self.build)().out(first),
            Some(second) => (self.build)().second_out(second),
            None => (self.build)(),
        }
    }
}

impl<O: truespan::Op> AnyCall for OneOfTwo<'_, O> {
    fn explain(&self) -> Result<Explanation> {
        self.call().explain()
    }

    fn run(&self) -> Result<Tensor> {
        self.call().run_all().map(|(first, second)| second.filter(|_| self.sees_second).unwrap_or(first))
    }

    fn verify(self: Box<Self>, result: &Tensor) -> Result<u64> {
        if !self.sees_second {
            return (self.build)().verify(result).run();
        }
        (self.build)().verify(&(self.build)().run()?).second(result).run()
    }
}

/// A [`Call`] of any op.
pub trait AnyCall {
    fn explain(&self) -> Result<Explanation>;

    fn run(&self) -> Result<Tensor>;

    fn verify(self: Box<Self>, result: &Tensor) -> Result<u64>;
}

impl<O: truespan::Op> AnyCall for Call<'_, O> {
    fn explain(&self) -> Result<Explanation> {
        Call::explain(self)
    }

    fn run(&self) -> Result<Tensor> {
        Call::run(self)
    }

    fn verify(self: Box<Self>, result: &Tensor) -> Result<u64> {
        Call::verify(*self, result).run()
    }
}
