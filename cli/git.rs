//! Which commit a project was at, from git's own log of what was checked out when.

use scavenge_common::receipt::digest;
use scavenge_common::time::Timestamp;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Repository {
    top: PathBuf,
    /// When each commit was checked out, in seconds, the latest first.
    checkouts: Vec<(u64, String)>,
    digests: HashMap<(String, PathBuf), Option<u64>>,
}

impl Repository {
    pub fn around(folder: &Path) -> Option<Self> {
        let top = String::from_utf8(git(folder, &["rev-parse", "--show-toplevel"])?).ok()?;
        let log = git(
            folder,
            &[
                "log",
                "--walk-reflogs",
                "--no-show-signature",
                "--date=unix",
                "--format=%gd %H",
                "HEAD",
            ],
        )?;
        let checkout = |line: &str| {
            let (time, commit) = line.split_once('{')?.1.split_once("} ")?;
            Some((time.parse().ok()?, commit.to_owned()))
        };
        let checkouts = String::from_utf8_lossy(&log).lines().filter_map(checkout).collect();
        Some(Self { top: top.trim_end_matches('\n').into(), checkouts, digests: HashMap::new() })
    }

    pub fn commit_at(&self, time: Timestamp) -> Option<String> {
        self.checkouts.iter().find(|(since, _)| *since <= time.0 / 1000).map(|it| it.1.clone())
    }

    /// Whether the commit has this file, with other content than that of `seen`.
    pub fn has_otherwise(&mut self, commit: &str, file: &Path, seen: u64) -> bool {
        let Self { top, digests, .. } = self;
        let Ok(within) = file.strip_prefix(&top) else { return false };
        let committed =
            digests.entry((commit.to_owned(), within.to_owned())).or_insert_with(|| {
                git(top, &["cat-file", "blob", &format!("{commit}:{}", within.to_str()?)])
                    .map(|it| digest(&it))
            });
        committed.is_some_and(|it| it != seen)
    }
}

fn git(folder: &Path, words: &[&str]) -> Option<Vec<u8>> {
    let output =
        Command::new("git").arg("-C").arg(folder).args(words).stdin(Stdio::null()).output().ok()?;
    output.status.success().then_some(output.stdout)
}
