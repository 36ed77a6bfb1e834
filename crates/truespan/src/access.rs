//! Who may use a storage, and when. Every call takes an [`Access`] first, which is what makes borrowing sound.

use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;
use truespan_core::{Result, ensure};

use crate::Tensor;

/// How much of a storage may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    Whole,
    /// It was borrowed as a view with gaps, which belong to someone else.
    ElementsOnly,
    /// It was borrowed, and has been given back.
    Ended,
}

/// Shared access to a call's inputs and sole access to its outputs.
pub(crate) struct Access<'t> {
    _reading: SmallVec<[RwLockReadGuard<'t, Tenure>; 4]>,
    _writing: SmallVec<[RwLockWriteGuard<'t, Tenure>; 2]>,
}

impl<'t> Access<'t> {
    pub fn take(inputs: &[&'t Tensor], outs: [Option<&'t Tensor>; 2]) -> Result<Self> {
        let outs = || outs.into_iter().flatten();
        let mut storages: SmallVec<[_; 5]> =
            inputs.iter().copied().chain(outs()).map(|tensor| &tensor.shared).collect();
        // One order for every thread rules out deadlock.
        storages.sort_by_key(|shared| Arc::as_ptr(shared));
        storages.dedup_by_key(|shared| Arc::as_ptr(shared));
        let (mut reading, mut writing) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 2]>::new());
        for shared in storages {
            if outs().any(|out| Arc::ptr_eq(shared, &out.shared)) {
                writing.push(shared.access.write().unwrap_or_else(PoisonError::into_inner));
            } else {
                reading.push(shared.access.read().unwrap_or_else(PoisonError::into_inner));
            }
        }
        ensure!(
            reading
                .iter()
                .map(|held| **held)
                .chain(writing.iter().map(|held| **held))
                .all(|held| held != Tenure::Ended),
            Device,
            "a borrowed tensor has outlived its scope; copy it inside the scope"
        );
        Ok(Self { _reading: reading, _writing: writing })
    }
}
