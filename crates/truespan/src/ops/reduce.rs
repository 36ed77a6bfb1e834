//! Reductions and running sums.

use std::collections::BTreeMap;

use truespan_core::formula::Reduction;
use truespan_core::problem::fold::{self, Rows};
use truespan_core::problem::{View, map};
use truespan_core::{DType, Layout, PerAxis, Result, Scalar, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::{axis_of, common_dtype, restrided};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link, Links};
use crate::{Call, Tensor};

/// The op of [`sum`] and of the other reductions.
pub struct Reduce {
    reduction: Reduction,
    axes: Option<PerAxis<i64>>,
    keeps_dims: bool,
    dtype: Option<DType>,
}

macro_rules! ops {
    ($($(#[$doc:meta])+ $name:ident = $reduction:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name(x: &Tensor) -> Call<'_, Reduce> {
            Call::new(Reduce { reduction: Reduction::$reduction, axes: None, keeps_dims: false, dtype: None }, [x])
        }
    )+};
}

ops! {
    /// The sum of all elements. Integers and bools give i64.
    sum = Sum;
    /// The mean of all elements. Integers and bools give f64.
    mean = Mean;
    /// The greatest element; NaN if any is.
    max = Max;
    /// The least element; NaN if any is.
    min = Min;
    /// The row-major position of the first greatest element, or of the first NaN, as i64.
    argmax = ArgMax;
    /// The row-major position of the first least element, or of the first NaN, as i64.
    argmin = ArgMin;
    /// Whether any element is not zero.
    any = Any;
    /// Whether no element is zero.
    all = All;
    /// The running sum of the elements in row-major order, or along one axis. Integers and bools give i64.
    cumsum = CumSum;
}

impl Call<'_, Reduce> {
    /// Reduces only these axes. Negative ones count from the end.
    pub fn axes(mut self, axes: &[i64]) -> Self {
        self.op.axes = Some(axes.into());
        self
    }

    /// Leaves the reduced axes in the result, with length 1.
    pub fn keepdims(mut self, keeps_dims: bool) -> Self {
        self.op.keeps_dims = keeps_dims;
        self
    }

    /// The result's dtype, for `sum`, `mean`, `max`, `min` and `cumsum`. It is rounded once, or wraps.
    /// Floats give only floats, and only bools give bools.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.op.dtype = Some(dtype);
        self
    }
}

impl Reduce {
    /// Whether each axis is reduced.
    fn mask(&self, rank: usize) -> Result<PerAxis<bool>> {
        let mut mask = PerAxis::from_elem(self.axes.is_none(), rank);
        for &axis in self.axes.iter().flatten() {
            let is_new = !std::mem::replace(&mut mask[axis_of(axis, rank)?], true);
            ensure!(is_new, Shape, "axis {axis} is named twice");
        }
        let takes_one = self.reduction.locates() || self.reduction.scans();
        ensure!(
            !takes_one || self.axes.as_ref().is_none_or(|axes| axes.len() == 1),
            Shape,
            "give one axis, or none"
        );
        Ok(mask)
    }

    fn result_dtype(&self, given: DType) -> Result<DType> {
        let (natural, may_choose) = match self.reduction {
            Reduction::Any | Reduction::All => (DType::Bool, false),
            Reduction::ArgMax | Reduction::ArgMin => (DType::I64, false),
            Reduction::Mean if !given.is_float() => (DType::F64, true),
            Reduction::Sum | Reduction::CumSum if !given.is_float() => (DType::I64, true),
            _ => (given, true),
        };
        let dtype = self.dtype.unwrap_or(natural);
        ensure!(may_choose || dtype == natural, DType, "the result is always {natural}; give no dtype");
        ensure!(dtype.is_numeric(), DType, "{dtype} cannot be computed in; use i64 or a float");
        ensure!(
            self.reduction != Reduction::Mean || dtype.is_float(),
            DType,
            "a mean is no {dtype}; use a float"
        );
        // NumPy would cast each element first, which gives another answer than casting the result.
        let loses_kind = (given.is_float() && !dtype.is_float()) || (dtype == DType::Bool && given != dtype);
        ensure!(
            !may_choose || !loses_kind,
            DType,
            "{given} is not reduced as {dtype}; cast x with copy first"
        );
        Ok(dtype)
    }

    /// The result where no element is reduced, if there is one.
    fn of_nothing(&self) -> Option<Scalar> {
        match self.reduction {
            Reduction::Sum | Reduction::Any | Reduction::CumSum => Some(0.into()),
            Reduction::All => Some(1.into()),
            Reduction::Mean => Some(f64::NAN.into()),
            _ => None,
        }
    }
}

impl Definition for Reduce {
    fn name(&self) -> &'static str {
        self.reduction.name()
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (x, dtype) = (inputs[0].layout, self.result_dtype(common_dtype(inputs, DType::is_numeric)?)?);
        let axes = || Ok(x.shape().iter().copied().zip(self.mask(x.rank())?));
        let has_elements = axes()?.all(|(extent, is_reduced)| extent > 0 || !is_reduced);
        ensure!(has_elements || self.of_nothing().is_some(), Shape, "an empty axis has no {}", self.name());
        let shape: PerAxis<u64> = match (self.reduction.scans(), &self.axes) {
            (true, None) => [x.count()][..].into(),
            (true, Some(_)) => x.shape().into(),
            _ => axes()?
                .filter(|axis| self.keeps_dims || !axis.1)
                .map(|axis| if axis.1 { 1 } else { axis.0 })
                .collect(),
        };
        Output::new(&shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (x, mask) = (inputs[0], self.mask(inputs[0].layout.rank())?);
        if let Some(value) = self.of_nothing().filter(|_| x.layout.is_empty()) {
            return Ok(Work::generating(map::fill(out, value.to_bits(out.dtype)?)));
        }
        let layout = &if self.reduction.scans() {
            let flat = || truespan_core::error!(Internal, "one axis takes any shape");
            out.layout.reshape(x.layout.shape())?.ok_or_else(flat)?
        } else {
            with_unit_axes(out, &mask, self.keeps_dims)?
        };
        let axes: PerAxis<usize> = (0..mask.len()).filter(|&axis| mask[axis]).collect();
        let groups: PerAxis<PerAxis<usize>> =
            axes.chunk_by(|a, b| a + 1 == *b).map(PerAxis::from_slice).collect();
        let rows = Rows { out: View { layout, ..out }, x, weight: None, bias: None, groups: &groups };
        Ok(Work::of(fold::problem(self.reduction, 0.0, rows), [0]))
    }
}

/// A result with an axis of length 1 wherever `mask` says.
fn with_unit_axes(out: View<'_>, mask: &[bool], has_them: bool) -> Result<Layout> {
    let mut own = out.layout.dims();
    restrided(
        out,
        mask.iter().map(|&unit| if unit && !has_them { (1, 0) } else { own.next().unwrap_or((1, 0)) }),
    )
}

impl Reduce {
    /// Those of `x`.
    fn links(&self, rank: usize) -> Result<Links> {
        let (mask, keeps_axes) = (self.mask(rank)?, self.keeps_dims || self.reduction.scans());
        let axis = |dim: usize| mask[..dim].iter().filter(|&&is_reduced| keeps_axes || !is_reduced).count();
        Ok((0..rank).map(|dim| (!mask[dim]).then(|| Link::to(axis(dim)))).collect())
    }
}

impl Audited for Reduce {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (shape, links) = (inputs[0].layout.shape(), self.links(inputs[0].layout.rank())?);
        let terms = shape.iter().zip(&links).filter(|dim| dim.1.is_none()).map(|dim| dim.0).product();
        Ok(Anatomy::new(out, terms).operand("x", links))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let links = self.links(given.views[0].layout.rank())?;
        let through: Vec<u64> = links.iter().map(|link| link.map_or(0, |link| at[link.axis])).collect();
        let row = given.row(&through, |dim| links[dim].is_none());
        if !self.reduction.scans() {
            return Ok(oracle::reduce(self.name(), &row, given.format));
        }
        let end =
            1 + at[self.axes.as_ref().and_then(|_| links.iter().position(Option::is_none)).unwrap_or(0)];
        // A sum goes on from the nearest that is known.
        let nothing = || BTreeMap::from([(0, oracle::RunningSum::new(given.format))]);
        Ok(given.with_row(&row, nothing, |sums| {
            let known = sums.range(..=end).next_back().map(|(&start, sum)| sum.after(&row.part(start..end)));
            sums.extend(known.map(|sum| (end, sum)));
            sums[&end].expected()
        }))
    }
}
