//! Descriptions of tensors for Hopper's copy engine, as `hopper/tma.cuh` expects them.

use cudarc::driver::sys;
use truespan_core::plan::Matrices;
use truespan_core::{Demand, Result};

use crate::driver::checked;

/// Halves in one line of a box.
pub(crate) const BOX_WIDTH: u64 = 64;
/// Bytes in one line of a box.
pub(crate) const LINE_BYTES: u64 = 128;
/// The longest dim for which a coordinate, plus a tile or a diagonal, stays inside 31 bits.
pub(crate) const LONGEST_DIM: u64 = 1 << 29;

/// What a tensor's address and strides must be multiples of, in bytes.
pub(crate) const ALIGNMENT: u64 = 16;
const HALF: u64 = 2;

/// Matrices of halves, moved in boxes of 64 elements by `box_lines` lines.
#[derive(Clone, Copy)]
pub(crate) struct TensorMap {
    address: u64,
    /// Innermost first.
    dims: [(u64, i64); 5],
    box_lines: u64,
}

impl TensorMap {
    /// What the copy engine needs of an operand.
    pub const fn demand(unit_dim: usize) -> Demand {
        Demand { unit_dim, alignment: ALIGNMENT }
    }

    /// Whether the copy engine can load along dim `unit`.
    pub fn can_load(matrices: &Matrices, unit: usize) -> bool {
        matrices.has_aligned_runs(unit, HALF, ALIGNMENT) && matrices.dims.iter().all(|dim| dim.1 >= 0)
    }

    /// Whether it can store along that dim too.
    pub fn can_store(matrices: &Matrices, unit: usize) -> bool {
        Self::can_load(matrices, unit) && (matrices.dims[unit].0 * HALF).is_multiple_of(ALIGNMENT)
    }

    /// `unit` is the dim with stride 1: the rows' or the columns'.
    pub fn new(matrices: &Matrices, unit: usize, box_lines: u64) -> Self {
        let other = Matrices::ROWS + Matrices::COLUMNS - unit;
        Self {
            address: matrices.first,
            dims: [unit, other, 2, 1, 0].map(|dim| matrices.dims[dim]),
            box_lines,
        }
    }

    pub fn encode(&self) -> Result<sys::CUtensorMap> {
        let extents = self.dims.map(|dim| dim.0);
        let strides = self.dims.map(|dim| dim.1.cast_unsigned() * HALF);
        let box_extents = [BOX_WIDTH as u32, self.box_lines as u32, 1, 1, 1];
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        // SAFETY: the arrays have the five entries that the rank says, or four for the strides,
        // which leave out the innermost. The address is only recorded.
        let status = unsafe {
            sys::cuTensorMapEncodeTiled(
                &mut map,
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                5,
                self.address as *mut _,
                extents.as_ptr(),
                strides[1..].as_ptr(),
                box_extents.as_ptr(),
                [1; 5].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        };
        checked(status, "describing a tensor to the copy engine").map(|()| map)
    }
}
