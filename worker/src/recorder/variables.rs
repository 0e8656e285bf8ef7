//! The variables that a task's code names.

use super::plan::Brief;
use regex::bytes::Regex;
use scavenge_common::environment::{belongs_to_attempt, belongs_to_parent, is_named_like_a_secret};
use scavenge_common::receipt::{Item, digest};
use scavenge_deploy::variables::is_of_a_job;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

/// A large program holds many words that could be names. Those that are set come first.
const MOST_UNSET: usize = 500;
const SEARCH_PATHS: [&str; 6] =
    ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "MATLABPATH", "OCTAVE_PATH", "PERL5LIB"];
const OF_THE_LOGIN: [&str; 32] = [
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "TZ",
    "DISPLAY",
    "XAUTHORITY",
    "STY",
    "WINDOW",
    "COLUMNS",
    "LINES",
    "MAIL",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "HOST",
    "COLORTERM",
    "NO_COLOR",
    "LS_COLORS",
    "LOADEDMODULES",
    "VIRTUAL_ENV",
    "LD_PRELOAD",
    "MANPATH",
    "PS1",
    "TMP",
    "TEMP",
    "IFS",
    "RANDOM",
    "UID",
    "BASH_ENV",
];
const STARTS_OF_THE_LOGINS: [&str; 19] = [
    "SCAVENGE_",
    "SSH_",
    "XDG_",
    "LC_",
    "TERM",
    "TMUX",
    "KRB5",
    "DBUS_",
    "CONDA_",
    "_",
    "LMOD_",
    "MODULE",
    "VSCODE_",
    "JPY_",
    "BASH",
    "HIST",
    "PYTEST_",
    "GPG_",
    "WAYLAND_",
];

/// The names that `text` has as a shell's `$NAME`, in quotes, as a C string, or as in `env.NAME`.
pub fn names_in(text: &[u8]) -> BTreeSet<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let ways = [
            r"\$\{?([A-Za-z]\w*)",
            r#"(?i:env|environ|get)\s*[(\[{]\s*["']([A-Za-z]\w*)["']"#,
            r#"["'\x00]([A-Z][A-Z0-9_]*)\b"#,
            r"\b(?i:env)[.:{ ]([A-Z][A-Z0-9_]*)\b",
        ];
        Regex::new(&format!("(?-u){}", ways.join("|"))).expect("it is valid")
    });
    let names = NAME.captures_iter(text).filter_map(|it| it.iter().skip(1).flatten().next());
    names
        .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
        .filter(|it| it.len() < 64 && counts(it))
        .collect()
}

/// Whether the variable is neither the login's nor the node's. A token changes, and the work does not.
fn counts(name: &str) -> bool {
    !(OF_THE_LOGIN.contains(&name)
        || SEARCH_PATHS.contains(&name)
        || STARTS_OF_THE_LOGINS.iter().any(|it| name.starts_with(it))
        || is_of_a_job(name)
        || belongs_to_attempt(name)
        || belongs_to_parent(name)
        || is_named_like_a_secret(name))
}

pub fn with_values<'a>(brief: &Brief, names: impl IntoIterator<Item = &'a String>) -> Vec<Item> {
    let value = |name: &'a String| (name, brief.environment.get(name).map(|it| digest(it.bytes())));
    let (set, unset): (Vec<_>, Vec<_>) =
        BTreeSet::from_iter(names).into_iter().map(value).partition(|it| it.1.is_some());
    let all = set.into_iter().chain(unset.into_iter().take(MOST_UNSET));
    all.map(|(name, value)| Item::Variable(name.clone(), value)).collect()
}

/// Each folder of a search path, with the variable that lists it.
pub fn search_folders(brief: &Brief) -> impl Iterator<Item = (&'static str, &Path)> {
    SEARCH_PATHS
        .into_iter()
        .flat_map(|name| brief.environment.folders(name).map(move |it| (name, it)))
}
