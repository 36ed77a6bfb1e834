//! Stopping tidily.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// While it lives, Ctrl-C, a closed terminal and a request to end only set a flag.
pub struct Signals(Vec<signal_hook::SigId>);

impl Signals {
    pub fn setting(flag: &Arc<AtomicBool>) -> std::io::Result<Self> {
        let register = |signal| signal_hook::flag::register(signal, Arc::clone(flag));
        // Under nohup no stream is a terminal, and the work must go on.
        let hangup = std::io::stderr().is_terminal().then_some(SIGHUP);
        [SIGINT, SIGTERM].into_iter().chain(hangup).map(register).collect::<Result<_, _>>().map(Self)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &handler in &self.0 {
            signal_hook::low_level::unregister(handler);
        }
    }
}
