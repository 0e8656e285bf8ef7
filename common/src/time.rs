//! Time as the machines see it: an argument.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds since the epoch. Those of two hosts are never compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The wall clock at the first call plus the monotonic time since, so it never jumps.
    pub fn now() -> Self {
        static START: LazyLock<(Duration, Instant)> = LazyLock::new(|| {
            (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Instant::now())
        });
        Self(0) + (START.0 + START.1.elapsed())
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// `first`, doubled for each of `times` after the first, up to `most`.
pub fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(1 << times.saturating_sub(1).min(20)).min(most)
}

/// A duration for people, in its two largest units.
pub fn brief(span: Duration) -> String {
    let total = span.as_secs();
    let (large, unit, small, small_unit) = match total {
        0 => return format!("{}ms", span.as_millis()),
        1..60 => (total, 's', 0, 's'),
        60..3600 => (total / 60, 'm', total % 60, 's'),
        3600..86400 => (total / 3600, 'h', total % 3600 / 60, 'm'),
        _ => (total / 86400, 'd', total % 86400 / 3600, 'h'),
    };
    match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    }
}
