//! What is known of a running command, beyond that it runs.

use super::ActivitySample;
use scavenge_common::protocol::activity::Activity;
use scavenge_common::spec::LiveOptions;
use scavenge_common::time::Timestamp;

#[derive(Default)]
pub(super) struct Observed {
    computed: Option<Timestamp>,
    printed: Option<Timestamp>,
    /// Whether the command has started a step in Slurm.
    pub has_step: bool,
    pub has_saved: bool,
}

impl Observed {
    pub fn note(&mut self, sample: ActivitySample, now: Timestamp) {
        self.computed = Some(now - sample.idle);
        self.printed = sample.silent.map(|silent| now - silent).or(self.printed);
        self.has_step |= sample.has_step;
    }

    pub fn activity(
        &self,
        start: Timestamp,
        live_options: LiveOptions,
        now: Timestamp,
    ) -> Activity {
        Activity {
            elapsed: now.since(start),
            idle: now.since(self.computed.unwrap_or(start).max(start)),
            silent: self.printed.map(|printed| now.since(printed)),
            live_options,
            has_saved: self.has_saved,
            ..Activity::default()
        }
    }
}
