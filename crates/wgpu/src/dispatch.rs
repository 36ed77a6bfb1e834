//! What a launch asks of the device, as plain data.

use std::ops::Range;

use smallvec::SmallVec;
use truespan_core::plan::{Launch, Matrices, Window};
use truespan_core::{Bindings, Block, Result};

use crate::shader::Shader;

/// Bindings start on this, which every adapter accepts.
pub(crate) const BINDING_ALIGNMENT: u64 = 256;
/// Shaders read and write vectors of this many bytes, so buffers and bindings end on it.
pub(crate) const VECTOR_BYTES: u64 = 16;

/// One run of one shader.
pub(crate) struct Dispatch {
    pub shader: Shader,
    pub groups: u64,
    pub params: Params,
    pub clears_workspace: bool,
}

impl Dispatch {
    pub fn new(shader: Shader, groups: u64, params: Params) -> Self {
        Self { shader, groups, params, clears_workspace: false }
    }
}

/// The bytes of a block that a shader sees.
#[derive(Clone)]
pub(crate) struct Bound<'a> {
    pub block: &'a Block,
    pub bytes: Range<u64>,
    /// Where the window's first element lies among them.
    pub first: u64,
}

impl<'a> Bound<'a> {
    pub fn around(block: &'a Block, bytes: Range<u64>, first: u64) -> Self {
        let start = bytes.start - bytes.start % BINDING_ALIGNMENT;
        Self { block, bytes: start..bytes.end.next_multiple_of(VECTOR_BYTES), first: first - start }
    }

    fn of(window: &Window, bindings: &Bindings<'a>) -> Result<Option<Self>> {
        if window.span() == 0 {
            return Ok(None);
        }
        let (block, start) = bindings.storage(window.place()).locate(window.bytes().start)?;
        Ok(Some(Self::around(
            block,
            start..start + window.span(),
            start + (window.first() - window.bytes().start),
        )))
    }
}

/// A launch's windows, in the slots of `bindings.wgsl`.
#[derive(Default)]
pub(crate) struct Slots<'a> {
    /// The output, and then the inputs.
    pub operands: [Option<Bound<'a>>; 4],
    pub carry: Option<Bound<'a>>,
    pub workspace: Option<Bound<'a>>,
}

impl<'a> Slots<'a> {
    pub fn of(launch: &Launch, bindings: &Bindings<'a>) -> Result<Self> {
        let bound = |window: Option<&Window>| window.map_or(Ok(None), |window| Bound::of(window, bindings));
        let mut slots = Self {
            carry: bound(launch.carry.as_ref())?,
            workspace: bound(launch.workspace.as_ref())?,
            ..Self::default()
        };
        for (at, slot) in slots.operands.iter_mut().enumerate() {
            *slot = bound(launch.windows.get(at))?;
        }
        Ok(slots)
    }

    /// Bytes from the start of an operand's binding to its first element.
    pub fn first(&self, operand: usize) -> u64 {
        self.operands[operand].as_ref().map_or(0, |bound| bound.first)
    }

    pub fn carry_first(&self) -> u64 {
        self.carry.as_ref().map_or(0, |bound| bound.first)
    }
}

/// A shader's `Params` struct, word by word. A number that does not fit is an error, never a wrap.
#[derive(Clone, Default)]
pub(crate) struct Params(SmallVec<[u32; 64]>);

impl Params {
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn bits(&mut self, words: impl IntoIterator<Item = u32>) -> &mut Self {
        self.0.extend(words);
        self
    }

    /// An `i32` for each number.
    pub fn numbers<N: Into<i128>>(&mut self, numbers: impl IntoIterator<Item = N>) -> Result<&mut Self> {
        for number in numbers {
            self.0.push(Window::narrow::<i32>(number)?.cast_unsigned());
        }
        Ok(self)
    }

    /// A `Wide` of `wide.wgsl`.
    pub fn wide(&mut self, value: u64) -> &mut Self {
        self.pad_to(2).bits([value as u32, (value >> 32) as u32])
    }

    /// Pads to 16 bytes, where a vector of three or four, a struct or an array starts, and a struct ends.
    pub fn align(&mut self) -> &mut Self {
        self.pad_to(4)
    }

    /// A `Matrices` of `reals.wgsl`, with elements of `size` bytes.
    pub fn matrices(&mut self, matrices: &Matrices, size: u64) -> Result<&mut Self> {
        let [outer, middle, inner, row, column] = matrices.dims.map(|dim| dim.1);
        Ok(self
            .align()
            .numbers([outer, middle, inner, (matrices.first / size).cast_signed(), row, column])?
            .align())
    }

    fn pad_to(&mut self, words: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(words), 0);
        self
    }
}
