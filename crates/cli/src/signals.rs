//! Stopping tidily.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

/// While it lives, Ctrl-C and a request to end only set a flag.
pub struct Signals(Vec<signal_hook::SigId>);

impl Signals {
    pub fn setting(flag: &Arc<AtomicBool>) -> std::io::Result<Self> {
        let register = |signal| signal_hook::flag::register(signal, Arc::clone(flag));
        Ok(Self(vec![register(SIGINT)?, register(SIGTERM)?]))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &handler in &self.0 {
            signal_hook::low_level::unregister(handler);
        }
    }
}
