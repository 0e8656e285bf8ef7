//! A type for each identity.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// A batch's id. It is never reused, so a late report cannot reach a newer batch of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchId(pub u32);

/// A batch and one of its inputs. Numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub batch: BatchId,
    pub number: u32,
}

impl TaskId {
    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { task: self, number, rank: 0 }
    }
}

/// One execution of a task. Numbers start at 1, are durable before use and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: u32,
    /// The member's rank in a gang, or zero for any other attempt.
    #[serde(default)]
    pub rank: u32,
}

/// A token that a worker draws at its start. A job id would not do: Slurm can run two copies of
/// one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

impl WorkerId {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The id of a scheduler's job, or of a task that takes itself for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl JobId {
    /// The ids that a pool gives out: far above Slurm's own, which end at 2^26, and within a signed
    /// 32-bit number.
    pub const MADE_UP: Range<u64> = 1_100_000_000..1 << 31;

    pub fn is_made_up(self) -> bool {
        Self::MADE_UP.contains(&self.0)
    }

    /// Parses `ID`, or `ID_INDEX` for an element of an array.
    pub fn with_index(word: &str) -> Option<(Self, Option<u64>)> {
        let (id, index) = word.split_once('_').map_or((word, None), |(id, it)| (id, Some(it)));
        Some((Self(id.parse().ok()?), index.map(str::parse).transpose().ok()?))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a batch or a fleet. It is safe as a file name, in a job name and on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    const LONGEST: usize = 100;

    /// The nearest valid name, or `fallback` if nothing of `text` is left.
    pub fn nearest(text: &str, fallback: &'static str) -> Self {
        let mut name = String::new();
        for letter in text.trim_start_matches(|c: char| !c.is_alphanumeric()).chars() {
            // Room is left for a suffix that tells equal names apart.
            if name.len() < Self::LONGEST - 16 {
                name.push(if Self::allows(letter) { letter } else { '-' });
            }
        }
        Self(if name.is_empty() { fallback.to_owned() } else { name })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn allows(letter: char) -> bool {
        letter.is_alphanumeric() || "._-".contains(letter)
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let starts_well = text.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        if starts_well && text.len() <= Self::LONGEST && text.chars().all(Self::allows) {
            return Ok(Self(text));
        }
        Err(format!(
            "a name is up to {} letters, digits, '.', '_' and '-', and starts with no '.' or '-'",
            Self::LONGEST
        ))
    }
}

impl std::str::FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_their_folder() {
        for bad in ["", "..", "a/b", "-x", ".hidden", "a b", "a\x1b", &"x".repeat(101)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!(Name::nearest("../my run!", "x").as_str(), "my-run-");
        assert_eq!(Name::nearest("..", "batch").as_str(), "batch");
    }
}
