//! The way back to Python while a call runs without the GIL.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use truespan_core::error;

use crate::failure::{Failure, Result};

/// Taking the GIL can mean waiting for another thread, so signals are looked at this seldom.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Reentry(Mutex<State>);

#[derive(Default)]
struct State {
    last_look: Option<Instant>,
    /// Why Python stopped the call.
    failure: Option<Failure>,
}

impl Reentry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` with the GIL. Its failure stops the call, and is what the call then raises.
    pub fn attach<T>(&self, work: impl FnOnce(Python<'_>) -> Result<T>) -> truespan::Result<T> {
        let stopped = || error!(Interrupted, "stopped by Python");
        Python::try_attach(work).ok_or_else(stopped)?.map_err(|failure| {
            self.state().failure.get_or_insert(failure);
            stopped()
        })
    }

    /// Whether a signal's handler has raised an exception.
    pub fn interrupted(&self) -> bool {
        let (now, mut state) = (Instant::now(), self.state());
        if state.failure.is_some() || now - *state.last_look.get_or_insert(now) < BETWEEN_LOOKS {
            return state.failure.is_some();
        }
        state.last_look = Some(now);
        drop(state);
        self.attach(|py| Ok(py.check_signals()?)).is_err()
    }

    /// The call's outcome, unless Python stopped it.
    pub fn conclude<T>(&self, outcome: truespan::Result<T>) -> Result<T> {
        self.state().failure.take().map_or_else(|| Ok(outcome?), Err)
    }
}
