//! Checks anyone's result of an op.

use truespan_core::problem::View;
use truespan_core::{DType, Damage, Error, Result, ensure};
use truespan_oracle::{Source, Value};

use super::frame::frames;
use super::judge::Judge;
use super::reader::Reader;
use super::{Given, Located, Point, Sample, damage, points};
use crate::access::Access;
use crate::{Call, Op, Tensor};

/// TF32 keeps 10 bits, and may drop the rest of both factors.
const TF32_ROUNDOFF: f64 = 1.0 / 512.0;

/// Reads the elements of a result at some points.
pub type Seen<'a> = &'a dyn Fn(&[Point]) -> Result<Vec<Value>>;

/// A call and a result to hold against it. Nothing happens until [`run`](Self::run).
#[must_use = "nothing is verified until this is run"]
pub struct Verify<'a, O> {
    call: Call<'a, O>,
    result: &'a Tensor,
    second: Option<&'a Tensor>,
    roundoff: f64,
}

/// What was recomputed of one result.
pub struct Report {
    pub samples: Vec<Sample>,
    pub damage: Option<Located>,
}

impl<'a, O: Op> Call<'a, O> {
    /// Checks a `result` of this call, whoever computed it, by recomputing chosen elements in f64.
    ///
    /// They lie on both sides of each 2^16, 2^24, 2^31 and 2^32 boundary of every operand and of what a
    /// framework would build inside, at the ends of each axis, in every batch item and head, and at random.
    ///
    /// ```
    /// use truespan::{ErrorKind, Tensor};
    ///
    /// let a = Tensor::from_slice(&[1f32, 2., 3., 4.], &[2, 2])?;
    /// let theirs = Tensor::from_slice(&[7f32, 10., 15., 0.], &[2, 2])?;
    /// let mismatch = truespan::matmul(&a, &a).verify(&theirs).run().unwrap_err();
    /// assert_eq!(mismatch.kind(), ErrorKind::Mismatch);
    /// assert_eq!(mismatch.damage().unwrap().index, [1, 1]);
    /// # Ok::<(), truespan::Error>(())
    /// ```
    pub fn verify(self, result: &'a Tensor) -> Verify<'a, O> {
        Verify { call: self, result, second: None, roundoff: 0.0 }
    }
}

impl<'a, O: Op> Verify<'a, O> {
    /// Checks the op's second result too.
    pub fn second(self, second: &'a Tensor) -> Self {
        Self { second: Some(second), ..self }
    }

    /// Allows for f32 factors that were cut to TF32.
    pub fn tf32(self, allowed: bool) -> Self {
        Self { roundoff: if allowed { TF32_ROUNDOFF } else { 0.0 }, ..self }
    }

    /// Gives the number of elements that were recomputed, or an error whose [`damage`](Error::damage) says
    /// where the result goes wrong. It waits for the tensors' devices.
    pub fn run(&self) -> Result<u64> {
        self.check().map_err(|cause| self.call.site.blame(&self.call.op, cause))
    }

    fn check(&self) -> Result<u64> {
        let (site, results) = (&self.call.site, [Some(self.result), self.second]);
        let output = site.output(&self.call.op)?;
        ensure!(self.call.op.takes_out(), DType, "it computes no result to verify; call it instead");
        let outputs = [Some((output.layout, output.dtype)), output.second];
        for (given, output) in
            results.iter().zip(&outputs).filter_map(|(given, output)| Some(((*given)?, output)))
        {
            let (layout, dtype) = output
                .as_ref()
                .ok_or_else(|| truespan_core::error!(Shape, "this call has one result; give no second"))?;
            ensure!(
                given.shape() == layout.shape(),
                Shape,
                "the result is {given}, but should have shape {:?}",
                layout.shape()
            );
            ensure!(
                given.dtype() == *dtype,
                DType,
                "the result is {given}, but should be of {dtype}; cast it"
            );
        }
        let tensors: Vec<&Tensor> =
            site.inputs.iter().copied().chain(results.into_iter().flatten()).collect();
        ensure!(
            tensors.iter().all(|tensor| tensor.shared.storage.is_backed()),
            Device,
            "a placeholder has no data to verify"
        );
        let _access = Access::take(&tensors, [None; 2])?;
        self.call.op.admit(&site.inputs, &site.setting)?;
        let readers: Vec<Reader> =
            tensors.iter().map(|tensor| Reader::new(tensor, site.setting.context.stream)).collect();
        let (inputs, held) = readers.split_at(site.inputs.len());
        let sources: Vec<&(dyn Source + Sync)> = inputs.iter().map(|reader| reader as _).collect();
        let mut count = 0;
        for (number, reader) in held.iter().enumerate() {
            let report = self.audit(
                &sources,
                &|points| Ok(points.iter().map(|at| reader.at(at)).collect()),
                number > 0,
            );
            readers.iter().try_for_each(Reader::outcome)?;
            count += report?.conclude(if number > 0 { "the second result" } else { "the result" })?;
        }
        Ok(count)
    }

    /// Judges a result whose elements, like the inputs', are read through the caller. The tensors only give
    /// their layouts.
    #[doc(hidden)]
    pub fn audit(&self, sources: &[&(dyn Source + Sync)], seen: Seen<'_>, is_second: bool) -> Result<Report> {
        let (op, site, result) = (&self.call.op, &self.call.site, self.result.view());
        if result.layout.is_empty() {
            return Ok(Report { samples: Vec::new(), damage: None });
        }
        let views: Vec<View<'_>> = site.inputs.iter().map(|input| input.view()).collect();
        let (shape, given) = (result.layout.shape(), Given::new(&views, sources, result));
        let anatomy = op.anatomy(&views, shape)?;
        let roundoff = if result.dtype == DType::F32 { self.roundoff } else { 0.0 };
        let expect = |at: &[u64]| {
            let (index, expected) = if is_second {
                op.expected_second(&given, at)?
            } else {
                (at.to_vec(), op.expected(&given, at)?)
            };
            Ok((index, expected.of_any_library(anatomy.terms, roundoff)))
        };
        let (context, stopped) = (&site.setting.context, &given.stopped);
        let judge = Judge { expect: &expect, seen, cost: anatomy.cost, context, stopped };
        let frames = frames(&anatomy, &views, result);
        let samples = judge.examine(points::choose(shape, &anatomy, &frames, &op.landmarks(&given)?))?;
        Ok(Report { damage: damage::locate(&judge, shape, &frames, &samples)?, samples })
    }
}

impl Report {
    /// The number of samples, or the mismatch in the result of this `name`.
    fn conclude(self, name: &str) -> Result<u64> {
        let (count, wrong) =
            (self.samples.len(), self.samples.iter().filter(|sample| sample.is_wrong()).count());
        let Some(Located { first: Sample { index, expected, seen, .. }, boundaries, .. }) = self.damage
        else {
            return Ok(count as u64);
        };
        let place = match &boundaries[..] {
            [] => "at no boundary of size".to_owned(),
            named => format!("at {}", named.join(", which is also ")),
        };
        let message = format!(
            "{name} is wrong in {wrong} of {count} recomputed elements. The damage starts {place}: index {index:?} is \
             {seen}, but should be {expected}; compute it with truespan instead"
        );
        let mut damage = Damage::default();
        (damage.index, damage.expected, damage.seen) = (index, expected.value.real(), seen.real());
        damage.boundaries = boundaries;
        Err(Error::mismatch(damage, message))
    }
}
