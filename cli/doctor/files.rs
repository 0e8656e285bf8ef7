//! Checks of the pool's file system.

use super::{Finding, Level};
use crate::render::bytes;
use procfs::MountEntry;
use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::time::brief;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

const SHARED: [&str; 10] = [
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "panfs",
    "wekafs",
    "cifs",
    "fuse.glusterfs",
    "fuse.ceph",
];

/// Checks the file system by using `trial`, which is a throwaway pool on it.
pub fn check(trial: &Pool, has_a_scheduler: bool) -> Vec<Finding> {
    let mounts = procfs::mounts().unwrap_or_default();
    let mut findings = vec![judge_kind(kind_of(trial.root(), &mounts), has_a_scheduler)];
    let started = Instant::now();
    let written = (0..5).try_for_each(|_| trial.probe(4096).map(drop));
    let took = format!(
        "a synced write takes {}",
        brief((started.elapsed() / 5).max(Duration::from_millis(1)))
    );
    findings.push(match written.and_then(|()| trial.probe(Pool::WORKING_SPACE).map(drop)) {
        Err(error) => Level::Problem.of(
            format!("it takes no writes: {error}"),
            "free some space or quota, or choose another --pool",
        ),
        Ok(()) if started.elapsed() > Duration::from_millis(500) => {
            Level::Note.of(took, "that is slow; give each task seconds of work at least")
        }
        Ok(()) => Level::Ok.of(took, ""),
    });
    findings.extend(files::free(trial.root()).bytes.map(|free| {
        let level = if free < 1 << 30 { Level::Note } else { Level::Ok };
        level.of(
            format!("{} is free", bytes(free)),
            "your quota may allow less; a full pool pauses, and keeps its results",
        )
    }));
    if fs::hard_link(trial.key_file(), trial.root().join("link")).is_err() {
        findings.push(
            Level::Note.of(
                "it has no hard links",
                "staged files and `results --to` take room for each copy",
            ),
        );
    }
    findings
}

/// The type of the innermost mount that holds `path`.
fn kind_of<'a>(path: &Path, mounts: &'a [MountEntry]) -> &'a str {
    // procfs does not decode the escape for a space.
    let rows = mounts.iter().map(|it| (it.fs_file.replace("\\040", " "), it.fs_vfstype.as_str()));
    let holding = rows.filter(|(mount, _)| path.starts_with(mount));
    holding.max_by_key(|(mount, _)| mount.len()).map_or("unknown", |(_, kind)| kind)
}

fn judge_kind(kind: &str, has_a_scheduler: bool) -> Finding {
    let fact = format!("the pool's file system is {kind}");
    if SHARED.iter().any(|shared| kind.starts_with(shared)) {
        Level::Ok.of(fact, "it is a shared one, as pilots need")
    } else if ["tmpfs", "ramfs"].contains(&kind) {
        Level::Note
            .of(fact, "it is this host's memory: no other node sees it, and a reboot loses it")
    } else if has_a_scheduler {
        Level::Note.of(fact, "it looks local to this host, and pilots must see it")
    } else {
        Level::Ok.of(fact, "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_decides() {
        let mounts =
            "/dev/a / ext4 rw 0 0\nmds:/fs /my\\040scratch lustre rw 0 0\nx /my tmpfs rw 0 0";
        let mounts =
            <Vec<MountEntry> as procfs::FromBufRead>::from_buf_read(mounts.as_bytes()).unwrap();
        let judged = |path| judge_kind(kind_of(Path::new(path), &mounts), true).meaning;
        assert!(
            judged("/my scratch/pool").contains("shared") && judged("/my/pool").contains("memory")
        );
        assert!(judged("/mystery").contains("looks local"));
    }
}
