//! The task's own /dev/shm, below which all that differs between nodes has a path that does not.

use super::{Setup, TO_RESTORE};
use crate::archive::{self, about};
use nix::mount::{MsFlags, mount};
use nix::unistd::{Group, User, getegid, geteuid, getgroups};
use scavenge_common::environment::SHIMS;
use scavenge_common::text::Text;
use scavenge_common::{node_dir, tree};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const SHM: &str = "/dev/shm";
/// The preloaded library knows this path too.
const OWN: &str = "/dev/shm/.scavenge";
/// The name, in a dump, of all that was below /dev/shm.
const OWN_PACK: &str = "own";
/// The layout of `struct announced` in the library's `changes.h`.
const LONGEST_PATH: u64 = 4096;
const ANNOUNCED_BYTES: u64 = 2 * LONGEST_PATH + 65536 * 8;
const MOST_BORROWED: usize = 1000;

/// Where the task sees something of its node's.
#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    /// A folder that is saved with the task.
    Saved(Text),
    /// A file that each node has its own copy of.
    Node(Text),
    /// A path outside /dev/shm, which exists.
    At(Text),
}

pub struct Mounts {
    /// What is below /dev/shm, and no part of a save.
    unsaved: Vec<PathBuf>,
}

impl Place {
    pub fn temporary() -> Self {
        Self::Saved("tmp".into())
    }

    /// The folder for a copy of all that the task has printed.
    pub(super) fn printed() -> Self {
        Self::Saved("printed".into())
    }

    pub fn shims() -> Self {
        Self::Node(SHIMS.into())
    }

    /// False if the mount is gone, as it is once another process has deleted the folder beneath it.
    pub(super) fn leads_to(&self, source: &Path) -> bool {
        let identity = |it: &Path| it.metadata().ok().map(|it| (it.dev(), it.ino()));
        !matches!(self, Self::At(_)) || identity(&self.path()) == identity(source)
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Saved(name) => Path::new(OWN).join(name.path()),
            Self::Node(name) => Path::new(OWN).join("node").join(name.path()),
            Self::At(path) => path.path().into(),
        }
    }
}

impl Mounts {
    /// Mounts all that the task sees, and fills it from the image if there is one.
    pub fn make(folder: &Path, setup: &Setup) -> io::Result<Self> {
        let hidden = File::open(SHM).map_err(about(SHM.as_ref()))?;
        let shared = PathBuf::from(format!("/proc/self/fd/{}", hidden.as_raw_fd())).join(".");
        let (node, mut mounts) = (Path::new(OWN).join("node"), Self { unsaved: Vec::new() });
        mount(Some("tmpfs"), SHM, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=1777"))?;
        // Our own folders may be among these.
        mounts.borrow(&shared, SHM.as_ref(), |_| true);
        fs::create_dir_all(&node)?;
        for place in [Place::temporary(), Place::printed()] {
            let source = folder.join(place.path().file_name().unwrap_or_default());
            fs::create_dir_all(&source).and_then(|()| bind(&source, &place.path()))?;
        }
        for (place, source) in &setup.places {
            // Without room for it, a node has no file for the records.
            if source.path().exists() {
                bind(source.path(), &place.path())?;
            }
        }
        for (at, (path, content)) in setup.accounts.iter().enumerate() {
            let own = node.join(format!("accounts.{at}"));
            fs::write(&own, content.bytes()).and_then(|()| bind(&own, path.path()))?;
        }
        // That daemon hands out mappings of files that only root can open.
        let _ = mount(Some("tmpfs"), "/run/nscd", Some("tmpfs"), MsFlags::empty(), None::<&str>);
        fs::write(
            node.join("devices"),
            setup.devices.iter().flat_map(|it| [it.bytes(), b"\0"].concat()).collect::<Vec<_>>(),
        )?;
        mounts.unsaved.push(node);
        if let Some(temporary) = &setup.temporary {
            mounts
                .borrow(temporary.path(), &Place::temporary().path(), |it| !node_dir::is_ours(it));
        }
        match setup.dump {
            Some(_) => {
                let mut pack = BufReader::new(File::open(folder.join(TO_RESTORE).join(OWN_PACK))?);
                archive::unpack(&mut pack, SHM.as_ref(), |it| mounts.is_saved(it))?;
            }
            None => write_announced(&setup.changes)?,
        }
        Ok(mounts)
    }

    /// Shows the task what is in `from` now, such as data that `--setup` has put there.
    fn borrow(&mut self, from: &Path, to: &Path, is_wanted: impl Fn(&fs::DirEntry) -> bool) {
        let is_data = |it: &fs::DirEntry| {
            let name = it.file_name();
            !name.as_encoded_bytes().starts_with(b"sem.")
                && !Path::new(OWN).ends_with(name)
                && is_wanted(it)
        };
        for entry in
            fs::read_dir(from).into_iter().flatten().flatten().filter(is_data).take(MOST_BORROWED)
        {
            let place = to.join(entry.file_name());
            let _ = bind(&entry.path(), &place);
            self.unsaved.push(place);
        }
    }

    fn is_saved(&self, path: &Path) -> bool {
        !self.unsaved.iter().any(|it| path.starts_with(it))
    }

    /// Whether the file is saved by [`Self::pack`], or is one that every node provides.
    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(Path::new(OWN).join("node"))
            || (path.starts_with(SHM) && self.is_saved(path))
    }

    pub fn pack(&self, dump: &Path) -> io::Result<()> {
        let all = tree::list_within(SHM.as_ref(), |it| self.is_saved(it))?;
        let mut pack = BufWriter::new(File::create(dump.join(OWN_PACK))?);
        archive::pack(&mut pack, SHM.as_ref(), all.into_iter().map(|it| it.0))
    }
}

fn bind(source: &Path, place: &Path) -> io::Result<()> {
    let attach = || {
        match () {
            () if place.exists() => {}
            () if source.is_dir() => fs::create_dir_all(place)?,
            () => _ = scavenge_common::files::in_its_folder(place, || File::create(place))?,
        }
        Ok(mount(
            Some(source),
            place,
            None::<&str>,
            MsFlags::MS_BIND | MsFlags::MS_REC,
            None::<&str>,
        )?)
    };
    attach().map_err(about(source))
}

fn write_announced([log, ignored]: &[Text; 2]) -> io::Result<()> {
    let file = File::create(Path::new(OWN).join("announced"))?;
    file.write_all_at(log.bytes(), 0)?;
    file.write_all_at(&[ignored.bytes(), b"/"].concat(), LONGEST_PATH)?;
    file.set_len(ANNOUNCED_BYTES)
}

/// Files for /etc by which the user's own names are found without SSSD or its kin. One question to
/// such a daemon leaves a socket open, and that would block every save.
pub fn accounts() -> Vec<(Text, Text)> {
    const SWITCH: &str = "/etc/nsswitch.conf";
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let files_first = |line: &str| match line.split_once(':') {
        Some((name @ ("passwd" | "group"), sources)) => format!("{name}: files {sources}\n"),
        _ => format!("{line}\n"),
    };
    let user = User::from_uid(geteuid()).ok().flatten().map(|it| {
        let (home, shell) = (it.dir.display(), it.shell.display());
        format!(
            "{}:x:{}:{}:{}:{home}:{shell}\n",
            it.name,
            it.uid,
            it.gid,
            it.gecos.to_string_lossy()
        )
    });
    let groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    let groups = groups.filter_map(|id| Group::from_gid(id).ok()?);
    let groups = groups.map(|it| format!("{}:x:{}:{}\n", it.name, it.gid, it.mem.join(",")));
    let all = [
        (SWITCH, read(SWITCH).lines().map(files_first).collect()),
        ("/etc/passwd", read("/etc/passwd") + &user.unwrap_or_default()),
        ("/etc/group", read("/etc/group") + &String::from_iter(groups)),
    ];
    all.into_iter()
        .filter(|it| Path::new(it.0).exists())
        .map(|(path, text)| (path.into(), text.into()))
        .collect()
}
