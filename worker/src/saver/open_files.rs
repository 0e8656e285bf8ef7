//! The files that a task has open or mapped while it stands still.

use super::Access;
use procfs::process::{FDPermissions, FDTarget, MMPermissions, Process};
use scavenge_common::text::Text;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

const DELETED: &[u8] = b" (deleted)";

pub struct OpenFiles {
    /// Each path, with the most that any process may do to it.
    pub all: BTreeMap<PathBuf, Access>,
    /// The deleted files that are mapped, each with a descriptor that leads to it.
    deleted: BTreeMap<PathBuf, PathBuf>,
}

/// Links that go when this is dropped.
pub struct Links(Vec<PathBuf>);

impl OpenFiles {
    pub fn of(processes: &[Process]) -> Self {
        let (mut all, mut held, mut mapped) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let mut note = |path: PathBuf, access: Access| {
            let most = all.entry(path).or_insert(access);
            *most = access.max(*most);
        };
        for process in processes {
            for open in process.fd().into_iter().flatten().flatten() {
                let FDTarget::Path(path) = &open.target else { continue };
                let link = PathBuf::from(format!("/proc/{}/fd/{}", process.pid, open.fd));
                let is_written = open.mode().contains(FDPermissions::WRITE);
                note(
                    path.clone(),
                    if is_written { access_of(process.pid, open.fd) } else { Access::Read },
                );
                held.extend(link.metadata().ok().map(|it| ((path.clone(), it.ino()), link)));
            }
            for (path, inode, access) in mappings(process.pid) {
                mapped.push((path.clone(), inode));
                note(path, access);
            }
        }
        mapped.retain(|(path, _)| Text::from(&**path).bytes().ends_with(DELETED));
        let deleted = mapped
            .into_iter()
            .filter_map(|it| Some((it.0.clone(), held.get(&it)?.clone())))
            .collect();
        Self { all, deleted }
    }

    /// Without root, CRIU opens a mapped file by the name that /proc shows. So for a deleted file,
    /// that name is made to lead to it.
    pub fn link_deleted(&self) -> Links {
        Links(
            self.deleted
                .iter()
                .filter(|(name, held)| symlink(held, name).is_ok())
                .map(|it| it.0.clone())
                .collect(),
        )
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.0.iter().for_each(|it| _ = fs::remove_file(it));
    }
}

fn access_of(pid: i32, descriptor: i32) -> Access {
    let about = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
    let flags =
        about.lines().find_map(|it| i32::from_str_radix(it.strip_prefix("flags:")?.trim(), 8).ok());
    if flags.is_some_and(|it| it & nix::libc::O_APPEND != 0) {
        Access::Append
    } else {
        Access::Write
    }
}

/// The files that a process has mapped, with their inodes. `procfs` fails on a name that is not UTF-8.
pub fn mappings(pid: i32) -> Vec<(PathBuf, u64, Access)> {
    let parse = |line: &[u8]| {
        let (head, path) = line.split_at(line.iter().position(|it| *it == b'/')?);
        let fields = Vec::from_iter(str::from_utf8(head).ok()?.split_whitespace());
        let allowed: MMPermissions = fields.get(1)?.parse().ok()?;
        let is_written = allowed.contains(MMPermissions::WRITE | MMPermissions::SHARED);
        let access = if is_written { Access::Write } else { Access::Read };
        Some((Path::new(Text::from(path).os()).to_owned(), fields.get(4)?.parse().ok()?, access))
    };
    fs::read(format!("/proc/{pid}/maps"))
        .unwrap_or_default()
        .split(|it| *it == b'\n')
        .filter_map(parse)
        .collect()
}
