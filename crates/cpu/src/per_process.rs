//! State that a forked child must not inherit.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A value that each process makes for itself on first use.
///
/// A forked child has none of its parent's threads, and their locks stay held in it for ever. So
/// this takes no lock, and a child leaks its parent's value instead of using or dropping it.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    owns: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        let pid = std::process::id();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a published pointer is freed only when `self` is dropped.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|entry| entry.0 == pid) {
                return value;
            }
            let made = Box::into_raw(Box::new((pid, make())));
            if self.current.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so `made` was never published.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and no borrow of it is left.
        unsafe {
            if current.as_ref().is_some_and(|entry| entry.0 == std::process::id()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
