//! A call's arguments as they lie on the dispatcher's stack, read through `_patch/torch/shortcut.cpp`.

use std::ffi::c_void;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::arguments::{Arguments, Numbers, Outline};

// These mirror the C++, whose first kind is for what it cannot describe.
type Kind = i32;
const ABSENT: Kind = 1;
const NUMBERS: Kind = 2;
const TENSOR: Kind = 3;
const TENSORS: Kind = 4;
const MOST: usize = 8;
const WHOLE: isize = -1;

#[repr(C)]
#[derive(Default)]
pub struct Argument {
    count: usize,
    element_bytes: usize,
    numbers: [i64; MOST],
    strides: [i64; MOST],
}

impl Argument {
    fn counted(&self, values: &[i64]) -> Numbers {
        values.iter().take(self.count).map(|&value| value as f64).collect()
    }

    fn outline(&self) -> Outline {
        Outline::new(self.counted(&self.numbers), &self.counted(&self.strides), self.element_bytes as f64)
    }
}

/// Only the C++ makes one, and lends it for the length of a call.
#[repr(C)]
pub struct Stack {
    read: unsafe extern "C" fn(arguments: *const c_void, at: usize, item: isize, into: &mut Argument) -> Kind,
    arguments: *const c_void,
}

impl Stack {
    fn describe(&self, at: usize, item: isize) -> (Kind, Argument) {
        let mut argument = Argument::default();
        // SAFETY: `read` came with these arguments, checks both indices, and does not throw.
        (unsafe { (self.read)(self.arguments, at, item, &mut argument) }, argument)
    }

    fn expect(&self, wanted: Kind, at: usize, item: isize) -> PyResult<Argument> {
        let (kind, argument) = self.describe(at, item);
        (kind == wanted)
            .then_some(argument)
            .ok_or_else(|| PyTypeError::new_err("an argument is of another kind"))
    }
}

impl Arguments for Stack {
    fn has(&self, at: usize) -> bool {
        self.describe(at, WHOLE).0 != ABSENT
    }

    fn flag(&self, at: usize) -> PyResult<bool> {
        Ok(self.number(at)? != 0.0)
    }

    fn number(&self, at: usize) -> PyResult<f64> {
        Ok(self.expect(NUMBERS, at, WHOLE)?.numbers[0] as f64)
    }

    fn numbers(&self, at: usize) -> PyResult<Numbers> {
        self.expect(NUMBERS, at, WHOLE).map(|list| list.counted(&list.numbers))
    }

    fn tensor(&self, at: usize) -> PyResult<Outline> {
        Ok(self.expect(TENSOR, at, WHOLE)?.outline())
    }

    fn for_each_tensor(&self, at: usize, mut visit: impl FnMut(Outline)) -> PyResult<()> {
        let mut items = (0..).take(self.expect(TENSORS, at, WHOLE)?.count);
        items.try_for_each(|item| self.expect(TENSOR, at, item).map(|x| visit(x.outline())))
    }

    fn bytes_of_out(&self, at: usize) -> PyResult<f64> {
        if matches!(self.describe(at, WHOLE).0, ABSENT | NUMBERS) { Ok(0.0) } else { self.bytes(at) }
    }
}
