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
    /// What the shader sees as its output and first inputs, if not the launch's operands in order.
    pub operands: Option<[Slot; 3]>,
    /// The operand that it sees as its second output.
    pub second_out: Option<usize>,
}

/// One of a launch's windows.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Operand(usize),
    Carry,
    Workspace,
}

impl Dispatch {
    pub fn new(shader: Shader, groups: u64, params: Params) -> Self {
        Self { shader, groups, params, clears_workspace: false, operands: None, second_out: None }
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
    pub operands: [Option<Bound<'a>>; 6],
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

    pub fn get(&self, slot: Slot) -> Option<&Bound<'a>> {
        match slot {
            Slot::Operand(operand) => self.operands[operand].as_ref(),
            Slot::Carry => self.carry.as_ref(),
            Slot::Workspace => self.workspace.as_ref(),
        }
    }

    /// Whether two windows start at the same byte.
    pub fn are_one(&self, a: Slot, b: Slot) -> bool {
        let [a, b] = [a, b].map(|slot| {
            self.get(slot).map(|own| (std::ptr::from_ref(own.block), own.bytes.start + own.first))
        });
        a == b
    }

    /// What a dispatch sees as its output, its four inputs and its second output.
    pub fn seen_by(&self, dispatch: &Dispatch) -> [Option<&Bound<'a>>; 6] {
        let chosen =
            |at: usize| dispatch.operands.map_or(Some(Slot::Operand(at)), |slots| slots.get(at).copied());
        std::array::from_fn(|at| {
            self.get(if at == 5 { Slot::Operand(dispatch.second_out?) } else { chosen(at)? })
        })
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
