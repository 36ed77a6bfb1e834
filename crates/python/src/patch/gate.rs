//! The kernel that PyTorch's dispatcher calls.

use std::cell::Cell;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::arguments::Arguments;
use super::aten::AtenBound;
use super::objects::Objects;
use super::stack::Stack;
use crate::Object;
use crate::lifetime::attach_anew;
use crate::limits::window_limit;

thread_local! {
    /// Whether this thread was seen to serve no rerouted call, since it last closed the gates.
    static IS_FREE: Cell<bool> = const { Cell::new(false) };
}

/// What all gates go by.
#[pyclass(module = "truespan._native")]
pub struct Gates {
    /// A `threading.local` that says whether a rerouted call is being served.
    thread: Py<PyAny>,
    /// The attributes of the patch in force, its window, and whether it wants small calls too.
    #[pyo3(set)]
    open_for: Option<(Py<PyDict>, u64, bool)>,
}

#[pymethods]
impl Gates {
    #[new]
    fn new(thread: Py<PyAny>) -> Self {
        Self { thread, open_for: None }
    }

    /// Makes this thread's next call ask again whether it is serving.
    #[staticmethod]
    fn close() {
        IS_FREE.set(false);
    }
}

/// Counts a small call and leaves it to PyTorch. Any other, and any in doubt, goes to `hook`.
#[pyclass(frozen, module = "truespan._native")]
pub struct Gate {
    gates: Py<Gates>,
    /// None for an op that only passes small calls on to other gates.
    name: Option<Py<PyString>>,
    bound: AtenBound,
    hook: Py<PyAny>,
    exit: Exit,
}

/// PyTorch's function, and what it takes before and after the op's arguments.
#[derive(FromPyObject)]
struct Exit(Py<PyAny>, Vec<Py<PyAny>>, Vec<Py<PyAny>>);

#[pymethods]
impl Gate {
    #[new]
    fn new(
        gates: Py<Gates>,
        name: Option<Py<PyString>>,
        bound: AtenBound,
        hook: Py<PyAny>,
        exit: Exit,
    ) -> Self {
        Self { gates, name, bound, hook, exit }
    }

    /// Where the function is that the shortcut asks.
    #[staticmethod]
    fn entry_address() -> usize {
        (lets_stack_pass as *const ()).expose_provenance()
    }

    #[pyo3(signature = (*args, **options))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let (py, Exit(function, before, after)) = (args.py(), &self.exit);
        if !self.lets_pass(py, &Objects { args, options })? {
            return self.hook.bind(py).call(args, options);
        }
        let [before, after] = [before, after].map(|each| each.iter().map(|one| one.bind_borrowed(py)));
        let all: SmallVec<[_; 16]> = before.chain(args.iter_borrowed()).chain(after).collect();
        function.bind(py).call(PyTuple::new(py, &all)?, options)
    }
}

/// # Safety
///
/// `gate` must be a Python object that outlives the call.
unsafe extern "C" fn lets_stack_pass(gate: *mut ffi::PyObject, stack: &Stack) -> bool {
    let verdict = attach_anew(|py| {
        // SAFETY: the caller's promise.
        let gate = unsafe { Borrowed::from_ptr(py, gate) };
        let verdict = || gate.cast::<Gate>()?.get().lets_pass(py, stack);
        verdict().map_err(|cause| cause.write_unraisable(py, None)).unwrap_or(false)
    });
    // No hook can run once the interpreter has gone.
    verdict.unwrap_or(true)
}

impl Gate {
    fn lets_pass(&self, py: Python<'_>, args: &impl Arguments) -> PyResult<bool> {
        // Asking also makes this thread known, so the hooks stay while it lives.
        if !IS_FREE.get() {
            // No Python may run under a borrow, or another thread could not end the patch.
            let thread = self.gates.try_borrow(py)?.thread.bind(py).clone();
            if thread.getattr(intern!(py, "is_serving"))?.is_truthy()? {
                return Ok(true);
            }
            IS_FREE.set(true);
        }
        let (patch, window) = match &self.gates.try_borrow(py)?.open_for {
            Some((_, _, true)) if self.name.is_some() => return Ok(false),
            Some((patch, window, _)) => (patch.bind(py).clone(), *window),
            None => return Ok(true),
        };
        let window = Some(window_limit()).filter(|&own| own > 0).unwrap_or(window);
        match self.bound.of(args) {
            Ok(most) if most <= window as f64 => {}
            Err(cause) if !cause.is_instance_of::<PyException>(py) => return Err(cause),
            _ => return Ok(false),
        }
        let Some(name) = &self.name else { return Ok(true) };
        // A `Counter` is a dict, and quicker to change as one.
        let Some(Ok(left)) = patch.get_item(intern!(py, "left"))?.map(Bound::cast_into::<PyDict>) else {
            return Ok(false);
        };
        let count: u64 = left.get_item(name)?.map_or(Ok(0), |count| count.extract())?;
        left.set_item(name, count + 1).map(|()| true)
    }
}
