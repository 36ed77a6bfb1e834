//! How large a call is for a framework, and the parts in which that framework can run it.

use std::ops::Range;

use truespan_core::plan::{Launch, Placement, Plan, Request};
use truespan_core::problem::{Access, Axis, Dim, Family, Halo, Operand, PadMode, Problem, View};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Limits, Result, Tiling, error};

use super::anatomy::{Dims, F32_BYTES};
use super::frame::frames;
use super::{Anatomy, Link};
use crate::{Call, Op};

/// A smaller call of the same op.
pub struct Part {
    /// Its box of the result.
    pub out: Vec<Range<u64>>,
    /// Its box of each input, which may reach into the padding around that.
    pub inputs: Vec<Vec<Range<i128>>>,
}

/// Stands for a framework's kernel, of which the planner needs only the granules.
struct Foreign(KernelSpec);

impl Kernel for Foreign {
    fn spec(&self) -> &KernelSpec {
        &self.0
    }

    fn launch(&self, _: &Launch, _: &Bindings<'_>, _: &Context<'_>) -> Result<()> {
        Err(error!(Internal, "only the framework can run its kernel"))
    }
}

impl<O: Op> Call<'_, O> {
    fn dissected<T: Default>(
        &self,
        work: impl FnOnce(&Anatomy, &[View<'_>], View<'_>) -> Result<T>,
    ) -> Result<T> {
        let dissect = || {
            let output = self.site.output(&self.op)?;
            if output.layout.is_empty() {
                return Ok(T::default());
            }
            let views: Vec<_> = self.site.inputs.iter().map(|input| input.view()).collect();
            work(
                &self.op.anatomy(&views, output.layout.shape())?,
                &views,
                View { layout: &output.layout, dtype: output.dtype },
            )
        };
        dissect().map_err(|cause| self.site.blame(&self.op, cause))
    }

    /// The bytes of the widest operand, result or array that a framework would build inside.
    #[doc(hidden)]
    pub fn widest_bytes(&self) -> Result<u64> {
        self.dissected(|anatomy, inputs, result| {
            let frames = frames(anatomy, inputs, result);
            let given = frames.iter().map(|frame| frame.span().saturating_mul(frame.size));
            let built = built_inside(anatomy, result)
                .map(|(size, dims)| dims.iter().fold(size, |bytes, dim| bytes.saturating_mul(dim.0)));
            Ok(given.chain(built).max().unwrap_or(0))
        })
    }

    /// Parts that cover the result, in each of which all those arrays fit `window` bytes once compacted.
    #[doc(hidden)]
    pub fn parts(&self, window: u64) -> Result<Vec<Part>> {
        self.dissected(|anatomy, inputs, result| {
            let problem = compacted_problem(anatomy, inputs, result)?;
            let tiling = |axis: usize| {
                granule(anatomy, axis)
                    .map_or(Tiling::UNCUT, |granule| Tiling { granule, ..Tiling::tiles(granule) })
            };
            let kernel =
                &Foreign(KernelSpec::new("a framework's kernel", (0..problem.axes.len()).map(tiling)));
            let (placements, limits) =
                (&vec![Placement::UNBOUNDED; problem.operands.len()], Limits { window, ..Limits::NONE });
            let part = |launch: Launch| {
                let out: Vec<_> = (0..result.layout.rank()).map(|axis| launch.piece.range(axis)).collect();
                let range = |(&extent, link): (&u64, &Option<Link>)| {
                    cut(anatomy, *link).map_or(0..extent.into(), |link| link.reads(out[link.axis].clone()))
                };
                let each = inputs.iter().zip(&anatomy.operands);
                let inputs = each
                    .map(|(input, (_, links))| input.layout.shape().iter().zip(links).map(range).collect());
                Part { inputs: inputs.collect(), out }
            };
            Plan::new(Request { problem: &problem, kernel, placements, limits })
                .map(|launch| launch.map(part))
                .collect()
        })
    }
}

/// The bytes in an element, and the dims, of each array that a framework may build.
fn built_inside(anatomy: &Anatomy, result: View<'_>) -> impl Iterator<Item = (u64, Dims)> {
    let size = result.dtype.size();
    let hidden = anatomy.hidden.iter().map(|hidden| (F32_BYTES, hidden.dims.clone()));
    hidden.chain(anatomy.mirrors.iter().cloned()).map(move |(least, dims)| (size.max(least), dims))
}

fn granule(anatomy: &Anatomy, axis: usize) -> Option<u64> {
    anatomy.cuts.iter().find(|cut| cut.0 == axis).map(|cut| cut.1)
}

/// The link, if its axis may be cut.
fn cut(anatomy: &Anatomy, link: Option<Link>) -> Option<Link> {
    link.filter(|link| granule(anatomy, link.axis).is_some())
}

/// The call with every array dense, and the axes that are best to cut outermost: the planner cuts those first.
fn compacted_problem(anatomy: &Anatomy, inputs: &[View<'_>], result: View<'_>) -> Result<Problem> {
    let axes = result.layout.shape().iter().copied().map(Axis::parallel).collect();
    let mut problem = Problem { family: Family::Matmul, axes, operands: Default::default(), position: None };
    let alike = Link::alike(result.layout.rank());
    let links = [&alike].into_iter().chain(anatomy.operands.iter().map(|operand| &operand.1));
    let arrays = [&result].into_iter().chain(inputs).zip(links).map(|(view, links)| {
        (
            view.dtype.size(),
            view.layout.shape().iter().copied().zip(links.iter().copied()).collect::<Vec<_>>(),
        )
    });
    let hidden = built_inside(anatomy, result);
    for (size, mut dims) in arrays.chain(hidden).filter(|(_, dims)| dims.iter().all(|dim| dim.0 > 0)) {
        let place = |link: &Option<Link>| {
            anatomy.cuts.iter().position(|cut| link.is_some_and(|link| link.axis == cut.0))
        };
        dims.sort_by_key(|dim| place(&dim.1).unwrap_or(usize::MAX));
        let mut operand =
            Operand { dtype: DType::opaque(0, size as u8)?, offset: 0, dims: Default::default() };
        let mut stride = 1i64;
        for (extent, link) in dims.into_iter().rev() {
            let mut whole = |extent| {
                problem.axes.push(Axis::whole(extent));
                problem.axes.len() - 1
            };
            operand.dims.insert(
                0,
                match cut(anatomy, link) {
                    None => Dim::direct(whole(extent), (extent, stride)),
                    Some(Link { axis, step, divisor, before, reach }) => {
                        let halo = Halo {
                            step,
                            tap: Some((whole(reach), divisor)),
                            before: before * divisor,
                            divisor,
                            mode: PadMode::Constant,
                        };
                        Dim { access: Access::Halo(Box::new(halo)), ..Dim::direct(axis, (extent, stride)) }
                    }
                },
            );
            stride = stride.saturating_mul(extent.try_into().unwrap_or(i64::MAX));
        }
        problem.operands.push(operand);
    }
    Ok(problem)
}

/// The window limit, in bytes.
pub fn window_of(limits: crate::Limits) -> u64 {
    limits.0.window
}
