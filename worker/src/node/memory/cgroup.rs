//! The worker's memory cgroup, of version 1 or 2.

use procfs::process::Process;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Cgroup {
    /// The lowest memory limit of the group and its ancestors, in bytes. Version 1 gives a huge
    /// number for no limit.
    pub limit: Option<u64>,
    events: File,
}

impl Cgroup {
    pub fn own() -> Option<Self> {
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
                // An ancestor counts the kills in all of a job's steps.
                let above = own.ancestors().take_while(|it| it.starts_with(top));
                let mut counting =
                    limit.iter().map(|it| it.1).chain(above).map(|it| it.join("memory.events"));
                Self::open(limit, &counting.find(|it| it.exists())?)
            }
        }
    }

    fn open(limit: Option<(u64, &Path)>, events: &Path) -> Option<Self> {
        Some(Self { limit: limit.map(|(bytes, _)| bytes), events: File::open(events).ok()? })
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
