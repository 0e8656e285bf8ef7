//! The pilots that may be running on hosts, as files in the pool. SSH has no queue that would know.

use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::{files, fresh};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::{fs, io};

/// The record of one pilot. It is written before the pilot is started, and removed once the host
/// has said that the pilot does not run.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub job: JobId,
    pub fleet: Name,
    pub host: String,
}

fn folder(pool: &Pool) -> PathBuf {
    pool.private().join("ssh")
}

pub(super) fn entries(pool: &Pool) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let names = fresh::names(&folder(pool))?;
    for name in names.iter().filter(|name| name.ends_with(".json")) {
        let bytes = files::if_present(fresh::read(&folder(pool).join(name)))?;
        // An entry that is cut short was never acted on.
        entries.extend(bytes.and_then(|it| serde_json::from_slice(&it).ok()));
    }
    Ok(entries)
}

/// The next unused job id. Logs outlast entries and count too, so no id that a coordinator
/// remembers comes again.
pub(super) fn next_id(pool: &Pool) -> io::Result<JobId> {
    let mut names = fresh::names(&pool.pilot_logs())?;
    names.extend(fresh::names(&folder(pool))?);
    let id = |name: &String| name.strip_prefix("ssh-")?.split('.').next()?.parse::<u64>().ok();
    Ok(JobId(names.iter().filter_map(id).max().unwrap_or(0).saturating_add(1)))
}

impl Entry {
    pub fn add(pool: &Pool, fleet: &Name, host: &str) -> io::Result<Self> {
        files::make_private_folder(&folder(pool))?;
        let job = next_id(pool)?;
        let entry = Self { job, fleet: fleet.clone(), host: host.into() };
        fs::write(entry.file(pool, "json"), serde_json::to_vec(&entry)?)?;
        Ok(entry)
    }

    /// The file to which the host writes the pilot's pid, once the pilot runs.
    pub fn pid_file(&self, pool: &Pool) -> PathBuf {
        self.file(pool, "pid")
    }

    pub fn remove(&self, pool: &Pool) {
        ["pid", "json"].into_iter().for_each(|it| _ = fs::remove_file(self.file(pool, it)));
    }

    fn file(&self, pool: &Pool, extension: &str) -> PathBuf {
        folder(pool).join(format!("ssh-{}.{extension}", self.job))
    }
}
