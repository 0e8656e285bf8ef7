//! The signals that end a worker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    streams: [Signal; 2],
    /// Set inside the handler. Tokio hears of a signal a little later, and a verdict must not
    /// settle in between.
    raised: Arc<AtomicBool>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
        use signal_hook::flag;
        let (raised, interrupted) =
            (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        flag::register(SIGTERM, raised.clone())?;
        flag::register(SIGINT, raised.clone())?;
        // A second Ctrl-C does not wait for checkpoints; the keepers then kill what is left.
        flag::register_conditional_shutdown(SIGINT, 130, interrupted.clone())?;
        flag::register(SIGINT, interrupted)?;
        // A dropped SSH connection stops nothing.
        flag::register(SIGHUP, Arc::default())?;
        Ok(Self {
            streams: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?],
            raised,
        })
    }

    /// Whether one has come since the last call.
    pub fn take(&self) -> bool {
        self.raised.swap(false, Ordering::SeqCst)
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.streams;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
