//! Variables, and which of them Scavenge sets itself.

use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Copies share their names and values, as each task's command starts from a copy of its batch's.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment(BTreeMap<Arc<Text>, Arc<Text>>);

/// The lists through which GPU runtimes are told which devices to use.
pub const DEVICE_LISTS: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];

/// A gang's size, a member's rank, and the host and port of their rendezvous. torchrun takes the
/// second set for the defaults of its flags.
pub const GANG_VARIABLES: [[&str; 4]; 2] = [
    ["SCAVENGE_GANG_SIZE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT"],
    ["PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"],
];

/// The variable that lists, as `NAME=VALUE` words, the defaults that a worker set for a task
/// because its submitter had no such variables.
const DEFAULTS: &str = "SCAVENGE_DEFAULTS";
/// The name of the folder on a task's `PATH` that holds its worker's shims for Slurm's commands.
pub const SHIMS: &str = "scavenge-stand-ins";

/// The file name of the library that is preloaded into tasks, for their receipts.
pub const TRACE_LIBRARY: &str = "libscavenge-trace.so";

/// Whether this variable is set anew for each attempt, by Scavenge or by a shell.
pub fn belongs_to_attempt(name: &str) -> bool {
    const OURS: [&str; 23] = [
        "TRACE",
        "SSH_PILOT",
        "JOB",
        "PREVIOUS",
        "WARNING",
        "DEFAULTS",
        "PILOT",
        "PILOT_NTASKS",
        "STAGED",
        "REQUESTS",
        "REPLIES",
        "GANG_SIZE",
        "SIGNAL",
        "POOL",
        "TASK",
        "INPUT",
        "FIELDS",
        "ATTEMPT",
        "ROUND",
        "OUTPUT",
        "CHECKPOINT",
        "SCRATCH",
        "DEADLINE",
    ];
    name.strip_prefix("SCAVENGE_")
        .is_some_and(|rest| OURS.contains(&rest.trim_end_matches(char::is_numeric)))
        || ["_", "PWD", "OLDPWD", "SHLVL"].contains(&name)
}

/// Whether a task that adds tasks has this variable from its own seat or gang.
pub fn belongs_to_parent(name: &str) -> bool {
    const TORCHRUN: [&str; 5] = ["RANK", "WORLD_SIZE", "LOCAL_", "GROUP_", "ROLE_"];
    let is_of_a_rank = ["RANK", "WORLD_SIZE", "ROLE_NAME"].iter().any(|end| name.ends_with(end));
    ["CUDA_MPS_", "TORCHELASTIC_"].iter().any(|prefix| name.starts_with(prefix))
        || GANG_VARIABLES.as_flattened().contains(&name)
        || (is_of_a_rank && TORCHRUN.iter().any(|prefix| name.starts_with(prefix)))
}

impl Environment {
    /// The variables of this process whose names `keep` accepts.
    pub fn current(keep: impl Fn(&str) -> bool) -> Self {
        let variables = std::env::vars_os().filter(|(name, _)| keep(&name.to_string_lossy()));
        variables.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Removes from this process's variables the defaults and the shims that it was given as a
    /// task.
    pub fn without_what_a_worker_added(mut self) -> Self {
        let defaults = std::env::var(DEFAULTS).unwrap_or_default();
        for (name, value) in defaults.split(' ').filter_map(|it| Self::split(it.as_bytes())) {
            if self.0.get(&name).is_some_and(|it| **it == value) {
                self.0.remove(&name);
            }
        }
        if let Some(path) = self.get("PATH") {
            self.set("PATH", without_shims(path));
        }
        match self.get("LD_PRELOAD").map(|it| (it.clone(), without_trace_library(it))) {
            Some((all, own)) if own.bytes().is_empty() && all != own => self.remove("LD_PRELOAD"),
            Some((_, own)) => self.set("LD_PRELOAD", own),
            None => {}
        }
        self
    }

    /// Sets a variable unless the user has. Tasks that this task submits do not take the default
    /// for the user's own value.
    pub fn set_default(&mut self, name: &str, value: impl fmt::Display) {
        if self.get(name).is_none() {
            let earlier = self.get(DEFAULTS).map(|it| format!("{it} ")).unwrap_or_default();
            self.set(DEFAULTS, format!("{earlier}{name}={value}"));
            self.set(name, value.to_string());
        }
    }

    /// Splits `NAME=VALUE`.
    pub fn split(assignment: &[u8]) -> Option<(Text, Text)> {
        let at = assignment.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
        Some((assignment[..at].into(), assignment[at + 1..].into()))
    }

    pub fn get(&self, name: &str) -> Option<&Text> {
        self.0.get(&Text::from(name)).map(Arc::as_ref)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Text>) {
        self.0.insert(Arc::new(name.into()), Arc::new(value.into()));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(&Text::from(name));
    }

    pub fn extend(&mut self, other: &Self) {
        if self.0.is_empty() { *self = other.clone() } else { self.0.extend(other.0.clone()) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The values of the variables that are named like secrets. Very short ones are switches.
    pub fn secrets(&self) -> impl Iterator<Item = &Text> {
        let is_secret = |(name, value): &(&Text, &Text)| {
            value.bytes().len() >= 4 && is_named_like_a_secret(&name.lossy())
        };
        self.iter().filter(is_secret).map(|(_, value)| value)
    }

    /// The folders that a search path, such as `PATH`, lists.
    pub fn folders(&self, name: &str) -> impl Iterator<Item = &Path> + use<'_> {
        let entries = self.get(name).into_iter().flat_map(|it| it.bytes().split(|it| *it == b':'));
        entries.map(|it| Path::new(OsStr::from_bytes(it))).filter(|it| it.is_absolute())
    }

    pub(crate) fn differing<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Text> {
        let names = self.0.keys().chain(other.0.keys());
        names.filter(|name| self.0.get(*name) != other.0.get(*name)).map(Arc::as_ref).collect()
    }
}

pub fn is_named_like_a_secret(name: &str) -> bool {
    const ENDINGS: [&str; 9] = [
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "KEY",
        "CREDENTIAL",
        "CREDENTIALS",
        "WEBHOOK",
    ];
    const WORDS: [&str; 8] =
        ["PASS", "PAT", "AUTH", "AUTHORIZATION", "JWT", "COOKIE", "DSN", "SECRETS"];
    let is_telling =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|it| word.ends_with(it));
    let name = name.to_uppercase();
    name.split(|it: char| !it.is_alphabetic()).any(is_telling) || name.ends_with("_PWD")
}

/// The value of `LD_PRELOAD` without our own library.
pub fn without_trace_library(list: &Text) -> Text {
    let others =
        list.bytes().split(|it| *it == b':').filter(|it| !it.ends_with(TRACE_LIBRARY.as_bytes()));
    Vec::from_iter(others).join(&b':').into()
}

/// `path` without the shims' folder, so that Slurm's commands on it are the real ones.
pub fn without_shims(path: &Text) -> Text {
    let folders = path.bytes().split(|&byte| byte == b':');
    let others: Vec<&[u8]> = folders.filter(|it| !it.ends_with(SHIMS.as_bytes())).collect();
    others.join(&b':').into()
}

impl FromIterator<(Text, Text)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Values stay out of every log and panic message.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} variables>", self.0.len())
    }
}
