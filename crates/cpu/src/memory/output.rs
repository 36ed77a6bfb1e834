//! A caller's output may be pages that were never touched, and more of them than there is memory.

use std::cell::Cell;

use truespan_core::plan::Launch;
use truespan_core::problem::{Access, Operand};
use truespan_core::{Bindings, Block, Context, Kernel, KernelSpec, PerAxis, Result, Storage};

use super::{Mapping, ensure_available, system};

/// An output that dirties less than this is not worth a look.
const LEAST_GUARDED_BYTES: u64 = 16 << 20;
/// Asking which pages of a wider span are in memory would take too long.
const MOST_SURVEYED_BYTES: u64 = 4 << 40;

/// Makes `kernel` fail before its first write if memory cannot hold `output`.
pub(crate) fn guard_output<'a>(kernel: Box<dyn Kernel + 'a>, output: &Operand) -> Box<dyn Kernel + 'a> {
    match dirtied_bytes(output, system::page_bytes()) {
        ..LEAST_GUARDED_BYTES => kernel,
        bytes => Box::new(Guarded { kernel, unchecked_bytes: Cell::new(Some(bytes)) }),
    }
}

/// Fails if memory cannot hold `output`, for a caller that writes it to `storage` in small parts.
pub fn ensure_output_fits(output: &Operand, storage: &Storage) -> Result<()> {
    match (dirtied_bytes(output, system::page_bytes()), storage.segments()) {
        (bytes @ LEAST_GUARDED_BYTES.., [block]) => ensure_writable(block, bytes),
        _ => Ok(()),
    }
}

/// About how many bytes of whole pages a write to all of `output` touches.
fn dirtied_bytes(output: &Operand, page: u64) -> u64 {
    let size = output.dtype.size();
    let mut dims = PerAxis::new();
    for dim in &output.dims {
        match &dim.access {
            Access::Folded(parts) => dims.extend_from_slice(parts),
            _ => dims.push((dim.extent, dim.stride)),
        }
    }
    dims.sort_unstable_by_key(|(_, stride)| stride.unsigned_abs());
    let (mut run, mut runs) = (size, 1u64);
    for (extent, stride) in dims {
        let step = stride.unsigned_abs().saturating_mul(size);
        if step < run.saturating_add(page) {
            run = run.saturating_add(step.saturating_mul(extent - 1));
        } else {
            runs = runs.saturating_mul(extent);
        }
    }
    run.div_ceil(page).saturating_mul(page).saturating_mul(runs)
}

/// Fails if `bytes` of the block cannot be written for want of memory.
fn ensure_writable(block: &Block, bytes: u64) -> Result<()> {
    if block.owner().is::<Mapping>()
        || ensure_available(bytes).is_ok()
        || system::is_file_backed(block.address())
    {
        return Ok(());
    }
    let surveyed = block.address()..block.address().saturating_add(block.bytes().min(MOST_SURVEYED_BYTES));
    ensure_available(bytes.saturating_sub(system::resident(surveyed)))
        .map_err(|cause| cause.within("the output's pages are not yet in memory"))
}

struct Guarded<'a> {
    kernel: Box<dyn Kernel + 'a>,
    unchecked_bytes: Cell<Option<u64>>,
}

impl Kernel for Guarded<'_> {
    fn spec(&self) -> &KernelSpec {
        self.kernel.spec()
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.kernel.workspace(extents)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        // Storage in several segments is our own, and was counted when it was allocated.
        if let (Some(bytes), [block]) = (self.unchecked_bytes.take(), bindings.operands[0].segments()) {
            ensure_writable(block, bytes)?;
        }
        self.kernel.launch(launch, bindings, context)
    }
}

#[cfg(test)]
mod tests {
    use truespan_core::DType;
    use truespan_core::problem::Dim;

    use super::*;

    #[test]
    fn a_thin_view_dirties_only_its_own_pages() {
        let dirtied = |dims: &[(u64, i64)]| {
            let dims = dims.iter().enumerate().map(|(axis, &dim)| Dim::direct(axis, dim)).collect();
            dirtied_bytes(&Operand { dtype: DType::F32, offset: 0, dims }, 4096)
        };
        assert_eq!(dirtied(&[(1 << 20, 1), (1 << 20, 1 << 20)]), 4 << 40);
        assert_eq!(dirtied(&[(1 << 20, 2)]), 8 << 20);
        assert_eq!(dirtied(&[(3, -1 << 31), (64, 1)]), 3 * 4096);
    }
}
