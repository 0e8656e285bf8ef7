//! The signals that end a worker.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    streams: Vec<Signal>,
    /// A flag that is set inside the signal handler. Tokio hears of a signal a little later, and a
    /// verdict must not settle in between.
    raised: Arc<AtomicBool>,
}

impl Signals {
    /// Listens for SIGTERM, SIGINT and a scheduler's other `warnings`.
    pub fn listen(warnings: &[nix::sys::signal::Signal]) -> io::Result<Self> {
        use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
        use signal_hook::flag;
        let (raised, interrupted) =
            (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let mut streams = Vec::new();
        for number in warnings.iter().map(|it| *it as i32).chain([SIGTERM, SIGINT]) {
            flag::register(number, raised.clone())?;
            streams.push(signal(SignalKind::from_raw(number))?);
        }
        // A second Ctrl-C does not wait for checkpoints; the keepers then kill what is left.
        flag::register_conditional_shutdown(SIGINT, 130, interrupted.clone())?;
        flag::register(SIGINT, interrupted)?;
        // A dropped SSH connection stops nothing.
        flag::register(SIGHUP, Arc::default())?;
        Ok(Self { streams, raised })
    }

    /// Whether a signal has come since the last call.
    pub fn take(&self) -> bool {
        self.raised.swap(false, Ordering::SeqCst)
    }

    pub async fn next(&mut self) {
        poll_fn(|context| {
            match self.streams.iter_mut().any(|it| it.poll_recv(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}
