//! Which files are the user's own, and which are the system's, the node's or the pool's.

use super::plan::Brief;
use nix::unistd::geteuid;
use scavenge_common::text::Text;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const SYSTEM: [&str; 13] = [
    "/proc",
    "/sys",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/usr",
    "/var",
    "/run/user",
    "/cvmfs",
    "/nix",
];
/// Folders that only installers and tools fill.
const NOT_THE_USERS: [&str; 9] = [
    "site-packages",
    "dist-packages",
    "node_modules",
    "__pycache__",
    ".cache",
    ".git",
    ".snakemake",
    ".ipynb_checkpoints",
    "wandb",
];
/// What conda, venv, Spack, EasyBuild, R and MATLAB leave at the top of what they install.
const MARKS_OF_AN_INSTALL: [&str; 6] =
    ["conda-meta", "pyvenv.cfg", ".spack", "easybuild", "Meta/package.rds", "VersionInfo.xml"];

#[derive(Clone, PartialEq)]
pub enum Place {
    Users(PathBuf),
    /// A path within the pool's results.
    Result(PathBuf),
    Elsewhere,
}

#[derive(Default)]
pub struct Places {
    /// Whether each folder that has come up holds only files that are not the user's.
    foreign: HashMap<PathBuf, bool>,
}

impl Places {
    /// Where a file or folder lies. One that `is_named` by the command or the input counts wherever
    /// it is, unless it is a part of the system or of an installed program.
    pub fn of(&mut self, brief: &Brief, path: &Path, is_named: bool) -> Place {
        if let Ok(within) = path.strip_prefix(brief.results.path()) {
            return Place::Result(within.to_owned());
        } else if path.starts_with(brief.pool.path()) {
            // A snapshot has links to what it has not frozen.
            return match path.canonicalize() {
                Ok(real)
                    if real.starts_with(brief.pool.path())
                        && !real.starts_with(brief.results.path()) =>
                {
                    Place::Elsewhere
                }
                Ok(real) => self.of(brief, &real, is_named),
                Err(_) => Place::Elsewhere,
            };
        }
        let is_ours = path.ends_with("scavenge") && path.is_file()
            || path.iter().any(|it| it.as_encoded_bytes().starts_with(b"scavenge-node."));
        let is_foreign = match is_named {
            true => {
                is_the_systems(brief, path)
                    || (!is_near(brief, path) && path.ancestors().skip(1).any(is_an_install))
            }
            false => {
                is_hidden_at_home(path, brief.folder.path(), brief.environment.get("HOME"))
                    || path.parent().is_none_or(|it| self.is_foreign(brief, it))
            }
        };
        if is_ours || is_foreign { Place::Elsewhere } else { Place::Users(path.to_owned()) }
    }

    fn is_foreign(&mut self, brief: &Brief, folder: &Path) -> bool {
        if let Some(known) = self.foreign.get(folder) {
            return *known;
        }
        let work = brief.folder.path();
        let mut own_part = folder.ancestors().take_while(|it| !work.starts_with(it));
        let is_a_tools = |it: &Path| is_named_for_a_tool(it) || is_an_install(it);
        let is_temporary = brief.temporary.iter().any(|it| folder.starts_with(it.path()));
        let is_foreign = is_temporary
            || own_part.any(is_a_tools)
            || (!folder.starts_with(work)
                && (is_the_systems(brief, folder) || is_the_sites(brief, folder)));
        self.foreign.insert(folder.to_owned(), is_foreign);
        is_foreign
    }
}

fn is_near(brief: &Brief, path: &Path) -> bool {
    path.parent() == Some(brief.folder.path())
}

fn is_an_install(folder: &Path) -> bool {
    MARKS_OF_AN_INSTALL.iter().any(|mark| folder.join(mark).exists())
}

pub fn is_the_systems(brief: &Brief, path: &Path) -> bool {
    SYSTEM.iter().any(|it| path.starts_with(it) && !brief.folder.path().starts_with(it))
}

/// Whether an administrator has put the folder there, or it is on a disk that only this node has.
fn is_the_sites(brief: &Brief, folder: &Path) -> bool {
    let Ok(about) = fs::metadata(folder) else { return false };
    let shares_its_disk =
        |other: &Text| fs::metadata(other.path()).is_ok_and(|it| it.dev() == about.dev());
    let is_the_nodes = || {
        crate::node::is_local(folder)
            && ![&brief.folder, &brief.pool].into_iter().any(shares_its_disk)
    };
    let is_shared_by_all = about.mode() & 0o022 != 0;
    (about.uid() == 0 && !geteuid().is_root() && !is_shared_by_all)
        || (brief.is_on_a_cluster && is_the_nodes())
}

/// Whether the file is in a cache or another folder of a tool's, for a task that works in `work`.
pub fn is_a_tools(path: &Path, work: &Path, home: Option<&Text>) -> bool {
    let mut own_part = path.ancestors().take_while(|it| !work.starts_with(it));
    own_part.any(is_named_for_a_tool) || is_hidden_at_home(path, work, home)
}

fn is_named_for_a_tool(folder: &Path) -> bool {
    NOT_THE_USERS.iter().any(|name| folder.ends_with(name))
}

fn is_hidden_at_home(path: &Path, work: &Path, home: Option<&Text>) -> bool {
    let Some(home) = home.map(Text::path) else { return false };
    let top = path.strip_prefix(home).ok().and_then(|it| it.iter().next());
    top.is_some_and(|it| {
        it.as_encoded_bytes().starts_with(b".") && !work.starts_with(home.join(it))
    })
}

/// The path without `.` and `..`. Links stay, so that one which is pointed elsewhere is a change.
pub fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                tidy = if tidy.is_symlink() { tidy.canonicalize().unwrap_or(tidy) } else { tidy };
                tidy.pop();
            }
            part => tidy.push(part),
        }
    }
    tidy
}
