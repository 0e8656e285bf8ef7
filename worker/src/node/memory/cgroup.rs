//! The worker's memory cgroup, of version 1 or 2.

use procfs::process::Process;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub struct Cgroup {
    /// The lowest memory limit of the group and its ancestors, in bytes. Version 1 gives a huge
    /// number for no limit.
    pub limit: Option<u64>,
    /// The count of kills for memory.
    events: File,
    /// The group above whose `memory.high` the kernel slows processes down, well before it kills one.
    pub throttled: Option<PathBuf>,
}

impl Cgroup {
    /// `has_the_job` says that no other worker is in this one's job.
    pub fn own(has_the_job: bool) -> Option<Self> {
        let me = Process::myself().ok()?;
        let (groups, mounts) = (me.cgroups().ok()?.0, me.mountinfo().ok()?.0);
        let folder = |kind: &str| -> Option<(PathBuf, &Path)> {
            let is_v1 = kind == "cgroup";
            let group = groups.iter().find(|it| {
                if is_v1 {
                    it.controllers.iter().any(|name| name == "memory")
                } else {
                    it.hierarchy == 0
                }
            })?;
            let mounts = mounts.iter().filter(|it| {
                it.fs_type == kind && (!is_v1 || it.super_options.contains_key("memory"))
            });
            mounts.rev().find_map(|mount| {
                let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
                Some((mount.mount_point.join(below), &*mount.mount_point))
            })
        };
        match folder("cgroup") {
            // Version 1 counts only the kills of the group's own processes.
            Some((own, top)) => Self::open(
                tightest(&own, top, "memory.limit_in_bytes"),
                &own.join("memory.oom_control"),
            ),
            None => {
                let (own, top) = folder("cgroup2")?;
                let limit = tightest(&own, top, "memory.max");
                // An ancestor counts the kills in all of a job's steps, and so those of other workers too.
                let above = own.ancestors().take_while(|it| it.starts_with(top));
                let mut counting = limit
                    .iter()
                    .filter(|_| has_the_job)
                    .map(|it| it.1)
                    .chain(above)
                    .map(|it| it.join("memory.events"));
                let group = Self::open(limit, &counting.find(|it| it.exists())?)?;
                let high = tightest(&own, top, "memory.high")
                    .filter(|high| limit.is_none_or(|max| high.0 < max.0));
                Some(Self {
                    limit: high.or(limit).map(|it| it.0),
                    throttled: high.map(|it| it.1.into()),
                    ..group
                })
            }
        }
    }

    fn open(limit: Option<(u64, &Path)>, events: &Path) -> Option<Self> {
        Some(Self {
            limit: limit.map(|(bytes, _)| bytes),
            events: File::open(events).ok()?,
            throttled: None,
        })
    }

    /// A name that is the same for all workers which go by this count of kills.
    pub fn name(&self) -> Option<String> {
        self.events.metadata().ok().map(|it| format!("kills.{}.{}", it.dev(), it.ino()))
    }

    /// How many processes the kernel has killed for memory.
    pub fn kills(&self) -> Option<u64> {
        let mut buffer = [0; 256];
        let length = self.events.read_at(&mut buffer, 0).ok()?;
        str::from_utf8(&buffer[..length])
            .ok()?
            .lines()
            .find_map(|it| it.strip_prefix("oom_kill ")?.parse().ok())
    }
}

/// The lowest limit from `own` up to `top`, with the outermost group that has it.
fn tightest<'a>(own: &'a Path, top: &Path, file: &str) -> Option<(u64, &'a Path)> {
    let limit = |group: &'a Path| {
        Some((fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()?, group))
    };
    own.ancestors().take_while(|group| group.starts_with(top)).filter_map(limit).min()
}
