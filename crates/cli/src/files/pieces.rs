//! Walks a file's tensor in pieces that fit in memory.

use std::path::Path;

use truespan::Tensor;

use super::mapped;
use crate::Failure;

const LARGEST_PIECE: u64 = 64 << 20;

type Visit<'a> = dyn FnMut(&Tensor, &[u64]) -> Result<(), Failure> + 'a;

/// Calls `visit` with the values of each piece and the coordinates of its corner, in the file's order.
pub fn for_each_piece(tensor: &Tensor, is_swapped: bool, visit: &mut Visit<'_>) -> Result<(), Failure> {
    let mut waiting = vec![(tensor.clone(), vec![0; tensor.rank()])];
    while let Some((piece, corner)) = waiting.pop() {
        let outermost = (0..piece.rank()).max_by_key(|&axis| piece.strides()[axis]);
        match outermost.filter(|_| piece.count() * piece.dtype().size() > LARGEST_PIECE) {
            Some(axis) => {
                let (length, mut middle) = (piece.shape()[axis], corner.clone());
                middle[axis] += length / 2;
                waiting.push((piece.narrow(axis, length / 2, length - length / 2)?, middle));
                waiting.push((piece.narrow(axis, 0, length / 2)?, corner));
            }
            None if is_swapped => {
                let mut bytes = piece.to_bytes()?;
                bytes.chunks_exact_mut(piece.dtype().size() as usize).for_each(<[u8]>::reverse);
                visit(&Tensor::from_bytes(&bytes, piece.shape(), piece.dtype())?, &corner)?;
            }
            None => visit(&piece, &corner)?,
        }
    }
    Ok(())
}

/// The values of a big-endian tensor, in a nameless file in `folder`.
pub fn swapped_in(
    folder: &Path,
    tensor: &Tensor,
    stopped: &(dyn Fn() -> bool + Sync),
) -> Result<Tensor, Failure> {
    let values = mapped::grow(&tempfile::tempfile_in(folder)?, 0, tensor.shape(), tensor.dtype())?;
    for_each_piece(tensor, true, &mut |piece, corner| {
        let mut axes = corner.iter().zip(piece.shape()).enumerate();
        let place = axes
            .try_fold(values.clone(), |place, (axis, (&start, &length))| place.narrow(axis, start, length))?;
        Ok(truespan::copy(piece).out(&place).interrupt(stopped).run().map(drop)?)
    })?;
    Ok(values)
}
