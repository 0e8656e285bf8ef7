//! What a worker measures of an attempt.

use super::saves::Saves;
use crate::spec::LiveOptions;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How a running attempt is getting on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub elapsed: Duration,
    /// How long ago the attempt last used CPU.
    pub idle: Duration,
    /// How long ago the attempt last printed, if it has.
    pub silent: Option<Duration>,
    pub live_options: LiveOptions,
    /// Whether the attempt has been seen to save.
    pub has_saved: bool,
    /// Set if the attempt's processes are saved.
    pub saves: Option<Saves>,
    /// How long ago they last were.
    pub unsaved: Option<Duration>,
}

impl Activity {
    /// The activity as it would be `time` later, if the attempt did nothing meanwhile.
    pub fn after(self, time: Duration) -> Self {
        Self {
            elapsed: self.elapsed.saturating_add(time),
            idle: self.idle.saturating_add(time),
            silent: self.silent.map(|silent| silent.saturating_add(time)),
            unsaved: self.unsaved.map(|unsaved| unsaved.saturating_add(time)),
            ..self
        }
    }
}

/// What NVML showed of an attempt's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub model: String,
    /// The mean utilisation of the whole card, in percent.
    pub utilisation: Option<u32>,
    pub peak_memory_bytes: Option<u64>,
}
