//! What the matmul shaders share: `ends.wgsl` and `product.wgsl`.

use truespan_core::Result;
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::matmul::{A, B, BIAS, OUT};

use crate::dispatch::{Params, Slots};

/// Bytes in a word of the carry or the workspace.
pub(super) const WORD: u64 = 4;

/// Appends `Ends`. The bias is operand 3 of both matmul and conv.
pub(super) fn push_ends(params: &mut Params, launch: &Launch, slots: &Slots<'_>) -> Result<()> {
    let bias = launch.windows.get(BIAS);
    let first = bias.map_or(-1, |bias| (slots.first(BIAS) / bias.dtype().size()).cast_signed());
    let stride = bias.and_then(|bias| bias.extents_and_strides().next()).map_or(0, |dim| dim.1);
    params.align().numbers([launch.resumes.into(), launch.finishes.into(), first, stride]).map(drop)
}

pub(super) fn matrices_of(launch: &Launch, slots: &Slots<'_>, operand: usize) -> Matrices {
    Matrices::new(slots.first(operand), launch.windows[operand].extents_and_strides())
}

/// The `Params` of a matmul whose chunks have `chunk` terms.
pub(super) fn params(launch: &Launch, slots: &Slots<'_>, chunk: u64) -> Result<Params> {
    let (matrices, m) =
        ([OUT, A, B].map(|operand| matrices_of(launch, slots, operand)), launch.piece.extents.len() - 3);
    let mut params = Params::default();
    params.numbers(matrices[OUT].batch())?.numbers(launch.piece.extents[m..].iter().copied())?;
    params.bits([(launch.piece.start[m + 2] / chunk) as u32]);
    push_ends(&mut params, launch, slots)?;
    for matrices in &matrices {
        params.matrices(matrices, launch.windows[OUT].dtype().size())?;
    }
    let carry =
        launch.carry.as_ref().map(|carry| Matrices::new(slots.carry_first(), carry.carried_dims(WORD)));
    params.matrices(&carry.unwrap_or_default(), WORD)?;
    Ok(params)
}
