//! Whether this command runs inside a task, and which.

use scavenge_common::ids::Name;
use scavenge_worker::keeper::WARM_FILES;
use std::io::BufRead;
use std::path::{Path, PathBuf};

pub struct Parent {
    pub task: (Name, u32),
    pub scratch: PathBuf,
    pool: PathBuf,
}

impl Parent {
    pub fn current() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let (id, scratch) = match variable("SCAVENGE_REQUESTS") {
            Some(requests) => current_request(&requests.with_file_name(WARM_FILES[2]))?,
            None => (std::env::var("SCAVENGE_TASK").ok()?, variable("SCAVENGE_SCRATCH")?),
        };
        let (batch, number) = id.split_once('/')?;
        let task = (batch.parse().ok()?, number.parse().ok()?);
        Some(Self { task, scratch, pool: variable("SCAVENGE_POOL")? })
    }

    /// Whether the task belongs to `pool`. It may also add work to another pool, and is
    /// no parent there.
    pub fn is_in(&self, pool: &Path) -> bool {
        pool.canonicalize().is_ok_and(|pool| pool == self.pool)
    }
}

fn current_request(file: &Path) -> Option<(String, PathBuf)> {
    #[derive(serde::Deserialize)]
    struct Request {
        id: String,
        scratch: PathBuf,
    }
    let line = std::io::BufReader::new(std::fs::File::open(file).ok()?).lines().next()?.ok()?;
    let Request { id, scratch } = serde_json::from_str(&line).ok()?;
    Some((id, scratch))
}
