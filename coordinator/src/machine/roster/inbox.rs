//! When the inbox is read. A worker's attempts are requeued only after a read that began once it
//! was gone, as it may have left results there.

use crate::machine::effects::{Effect, Outbox};
use scavenge_common::ids::WorkerId;
use scavenge_common::time::{Timestamp, seconds};
use std::time::Duration;

/// How often the inbox is read while workers exist that could write to it.
const INTERVAL: Duration = seconds(5);

#[derive(Default)]
pub struct InboxReads {
    last_read: Option<Timestamp>,
    /// While a read is under way: the workers that were gone before it began.
    reading_for: Option<Vec<WorkerId>>,
}

impl InboxReads {
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.last_read.is_none_or(|last| now.since(last) >= INTERVAL)
    }

    pub fn ask(&mut self, gone: impl Iterator<Item = WorkerId>, out: &mut Outbox) {
        if self.reading_for.is_none() {
            self.reading_for = Some(gone.collect());
            out.push(Effect::ReadInbox);
        }
    }

    /// Returns the workers that were gone before this read began. No other read begins until this
    /// one is closed.
    pub fn open(&mut self, now: Timestamp) -> Vec<WorkerId> {
        self.last_read = Some(now);
        self.reading_for.replace(Vec::new()).unwrap_or_default()
    }

    pub fn close(&mut self) {
        self.reading_for = None;
    }
}
