//! What saving an attempt's processes has cost, and how often that is worth it.

use crate::time::seconds;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = seconds(1);
const LONGEST_INTERVAL: Duration = seconds(3600);
/// A task sends images for at most one part in this many of its time, as others use the file server too.
const TRAVEL_SHARE: u32 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saves {
    pub count: u32,
    /// How long the attempt has stood still for saves, including those that were refused.
    pub paused: Duration,
    /// The size of the latest image.
    pub bytes: u64,
    /// How long the attempt took to be restored, if it was.
    pub restore: Option<Duration>,
    /// The work of earlier attempts that was saved, and has been given up after all.
    pub forfeited: Duration,
}

/// What one save costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub pause: Duration,
    /// How long the image takes to reach the pool.
    pub travel: Duration,
}

impl Saves {
    /// The time in which the attempt has held its seat and done no work.
    pub fn overhead(&self) -> Duration {
        self.paused.saturating_add(self.restore.unwrap_or_default())
    }
}

impl Cost {
    /// The guess before the first save. It is low, so that the true cost is soon known.
    pub const UNKNOWN: Self = Self { pause: Duration::from_millis(100), travel: Duration::ZERO };

    /// The time between saves that loses the least to pauses and evictions together, by Young's
    /// formula.
    pub fn interval(self, between_evictions: Duration) -> Duration {
        let best = (2.0 * self.pause.as_secs_f64() * between_evictions.as_secs_f64()).sqrt();
        let best = Duration::try_from_secs_f64(best).unwrap_or(LONGEST_INTERVAL);
        best.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
            .max(self.travel.saturating_mul(TRAVEL_SHARE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saves_are_rarer_when_they_cost_more_or_evictions_are_rarer() {
        let interval = |pause, travel, life| {
            Cost { pause: seconds(pause), travel: seconds(travel) }
                .interval(seconds(life))
                .as_secs()
        };
        assert_eq!(
            [interval(10, 0, 7200), interval(40, 0, 7200), interval(10, 0, 450)],
            [379, 758, 94]
        );
        assert_eq!(interval(10, 100, 7200), 1000);
    }
}
