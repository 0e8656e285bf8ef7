//! Whether this command runs inside a task, and which.

use scavenge_common::ids::Name;
use scavenge_common::inbox::FOUND_NO_SAVE;
use scavenge_common::protocol::client::ParentAttempt;
use scavenge_worker::keeper::WARM_FILES;
use std::io::BufRead;
use std::path::{Path, PathBuf};

pub struct Parent {
    pub task: (Name, u32),
    pub attempt: Option<ParentAttempt>,
    pub scratch: PathBuf,
    pool: PathBuf,
}

impl Parent {
    pub fn current() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let Request { id, attempt, scratch } = match variable("SCAVENGE_REQUESTS") {
            Some(requests) => current_request(&requests.with_file_name(WARM_FILES[2]))?,
            None => Request {
                id: std::env::var("SCAVENGE_TASK").ok()?,
                attempt: std::env::var("SCAVENGE_ATTEMPT").ok().and_then(|it| it.parse().ok()),
                scratch: variable("SCAVENGE_SCRATCH")?,
            },
        };
        let (batch, number) = id.split_once('/')?;
        let task = (batch.parse().ok()?, number.parse().ok()?);
        let attempt = attempt.map(|number| ParentAttempt {
            number,
            found_no_save: scratch.join(FOUND_NO_SAVE).exists(),
        });
        Some(Self { task, attempt, scratch, pool: variable("SCAVENGE_POOL")? })
    }

    /// Whether the task belongs to `pool`. It may also add work to another pool, and is
    /// no parent there.
    pub fn is_in(&self, pool: &Path) -> bool {
        pool.canonicalize().is_ok_and(|pool| pool == self.pool)
    }
}

/// Whether this command runs under `scavenge debug`.
pub fn is_debugged() -> bool {
    std::env::var_os(scavenge_worker::debug::MARK).is_some()
}

#[derive(serde::Deserialize)]
struct Request {
    id: String,
    attempt: Option<u32>,
    scratch: PathBuf,
}

fn current_request(file: &Path) -> Option<Request> {
    let line = std::io::BufReader::new(std::fs::File::open(file).ok()?).lines().next()?.ok()?;
    serde_json::from_str(&line).ok()
}
