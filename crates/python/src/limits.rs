//! `with ts.limits(...)`.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use truespan::Limits;

use crate::failure::{Result, guarded};
use crate::{Object, arguments};

thread_local! {
    /// The limits of each `with` block that this thread is in.
    static ENTERED: RefCell<Vec<Limits>> = const { RefCell::new(Vec::new()) };
}

pub fn in_force() -> Limits {
    ENTERED.with_borrow(|entered| entered.iter().copied().fold(Limits::NONE, Limits::lowered_by))
}

/// This thread's window limit, or 0 if it has set none.
#[pyfunction]
pub fn window_limit() -> u64 {
    let window = truespan::audit::window_of(in_force());
    if window == u64::MAX { 0 } else { window.max(1) }
}

/// Lowers this thread's limits inside a `with` block. They never change a result's bits.
///
/// `scratch` is the bytes of temporary memory in one call, `window` the bytes that one launch may
/// address in one operand, `buffer` the bytes in one buffer, and `grid` the groups in one launch.
#[pyclass(frozen, name = "limits", module = "truespan")]
pub struct LimitsScope(Limits);

fn bound(value: Option<&Object<'_>>, name: &str) -> Result<u64> {
    match value {
        Some(value) if arguments::integer(value, name)? < u64::MAX.into() => arguments::unsigned(value, name),
        _ => Ok(u64::MAX),
    }
}

#[pymethods]
impl LimitsScope {
    #[new]
    #[pyo3(signature = (*, scratch=None, window=None, buffer=None, grid=None))]
    fn new(
        py: Python<'_>,
        scratch: Option<&Object<'_>>,
        window: Option<&Object<'_>>,
        buffer: Option<&Object<'_>>,
        grid: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        guarded(py, "limits", || {
            let limits = Limits::NONE.scratch(bound(scratch, "scratch")?).window(bound(window, "window")?);
            Ok(Self(limits.buffer(bound(buffer, "buffer")?).grid(bound(grid, "grid")?)))
        })
    }

    fn __enter__(scope: Bound<'_, Self>) -> Bound<'_, Self> {
        ENTERED.with_borrow_mut(|entered| entered.push(scope.get().0));
        scope
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        // Generators and coroutines can leave their blocks out of order.
        ENTERED.with_borrow_mut(|entered| {
            if let Some(at) = entered.iter().rposition(|limits| *limits == self.0) {
                let _left = entered.remove(at);
            }
        });
    }
}

/// Calls `work` outside this thread's limits.
#[pyfunction]
pub fn unlimited<'py>(work: &Object<'py>) -> PyResult<Object<'py>> {
    let entered = ENTERED.take();
    let result = work.call0();
    ENTERED.set(entered);
    result
}
