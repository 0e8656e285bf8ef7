//! What is known of a running command, beyond that it runs.

use super::Signs;
use scavenge_common::batch::Terms;
use scavenge_common::protocol::activity::Activity;
use scavenge_common::time::Timestamp;

#[derive(Default)]
pub(super) struct Vitals {
    computed: Option<Timestamp>,
    printed: Option<Timestamp>,
    /// Whether it has started a step in Slurm.
    pub has_step: bool,
    pub has_saved: bool,
}

impl Vitals {
    pub fn note(&mut self, signs: Signs, now: Timestamp) {
        self.computed = Some(now - signs.idle);
        self.printed = signs.silent.map(|silent| now - silent).or(self.printed);
        self.has_step |= signs.has_step;
    }

    pub fn activity(&self, start: Timestamp, terms: Terms, now: Timestamp) -> Activity {
        Activity {
            elapsed: now.since(start),
            idle: now.since(self.computed.unwrap_or(start).max(start)),
            silent: self.printed.map(|printed| now.since(printed)),
            terms,
            has_saved: self.has_saved,
        }
    }
}
