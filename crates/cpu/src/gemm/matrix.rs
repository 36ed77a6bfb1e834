//! Strided matrices, and the windows that they come from.

use truespan_core::plan::Window;
use truespan_core::{Bindings, PerAxis, Result};

use crate::simd::Address;

#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub first: Address,
    /// In bytes.
    pub strides: [isize; 2],
}

impl Matrix {
    #[inline(always)]
    pub fn new(first: Address, strides: [usize; 2]) -> Self {
        Self { first, strides: [strides[0] as isize, strides[1] as isize] }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Address {
        self.first.step(row, self.strides[0]).step(column, self.strides[1])
    }

    /// The matrix that starts at this element.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { first: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Whether `extent` elements of `size` bytes along `dim` adjoin.
    #[inline(always)]
    pub fn is_run(self, dim: usize, extent: usize, size: usize) -> bool {
        self.strides[dim] == size as isize || extent == 1
    }
}

/// A window of a launch, as addresses.
pub struct Array {
    pub first: Address,
    /// In bytes; zero where the extent is 1.
    pub strides: PerAxis<isize>,
}

impl Array {
    pub fn new(window: &Window, bindings: &Bindings<'_>) -> Result<Self> {
        let size = window.dtype().size() as isize;
        let strides =
            window.dims().iter().map(|dim| if dim.extent > 1 { dim.stride as isize * size } else { 0 });
        Ok(Self { first: Address::new(bindings.address(window)?), strides: strides.collect() })
    }

    pub fn optional(window: Option<&Window>, bindings: &Bindings<'_>) -> Result<Option<Self>> {
        window.map(|window| Self::new(window, bindings)).transpose()
    }

    /// The element at these coordinates of the leading dims.
    pub fn at(&self, coordinates: &[usize]) -> Address {
        coordinates.iter().zip(&self.strides).fold(self.first, |at, (&count, &stride)| at.step(count, stride))
    }

    /// The matrix that has this vector as each of its rows.
    pub fn in_every_row(&self) -> Matrix {
        Matrix { first: self.first, strides: [0, self.strides[0]] }
    }

    /// The matrix of two dims, from the element at these coordinates of the leading dims.
    pub fn matrix(&self, coordinates: &[usize], dims: [usize; 2]) -> Matrix {
        Matrix { first: self.at(coordinates), strides: dims.map(|dim| self.strides[dim]) }
    }
}

/// Writes the coordinates of the `index`th point of a box, in row-major order.
pub fn unravel(mut index: usize, extents: &[u64], coordinates: &mut [usize]) {
    for (coordinate, &extent) in coordinates.iter_mut().zip(extents).rev() {
        let extent = extent as usize;
        (index, *coordinate) = if index < extent { (0, index) } else { (index / extent, index % extent) };
    }
}
