//! What a file's name says of it.

use super::digest;
use std::path::Path;

const CODE: [&str; 30] = [
    "py", "pyx", "ipynb", "sh", "bash", "zsh", "sbatch", "slurm", "r", "jl", "m", "pl", "pm", "rb",
    "js", "lua", "awk", "so", "jar", "cu", "cl", "yaml", "yml", "toml", "json", "ini", "cfg",
    "conf", "gin", "env",
];

/// The end of the file's name from its last dot, or nothing.
pub fn extension(path: &Path) -> &[u8] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    &name[name.iter().rposition(|it| *it == b'.').unwrap_or(name.len())..]
}

/// Whether the file is named like a script, a library or a file of settings.
pub fn is_code(path: &Path) -> bool {
    let ending = extension(path).get(1..).unwrap_or_default();
    CODE.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(ending))
}

/// Whether the file is named like a log, a lock or a cache, and so is nobody's result.
pub fn is_expendable(path: &Path) -> bool {
    const WORDS: [&str; 11] =
        ["log", "logs", "err", "stderr", "lock", "lck", "pid", "tmp", "temp", "tfevents", "nohup"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut words = name.split(|it: char| !it.is_alphabetic());
    words.any(|it| WORDS.contains(&it) || it.contains("cache") || it.starts_with("lockfile"))
        || path.iter().any(|it| ["wandb", "cache", ".cache"].iter().any(|name| it == *name))
}

pub fn path_key(path: &Path) -> u64 {
    digest(path.as_os_str().as_encoded_bytes())
}

/// The keys of all that writing this file changes: itself, and the listings and sums of the
/// folders above it.
pub fn keys_of_written(path: &Path) -> impl Iterator<Item = u64> {
    let pattern = crate::text::Text::from([b"*", extension(path)].concat());
    let sums = path.ancestors().skip(1).map(move |it| path_key(&it.join(pattern.path())));
    path.ancestors().map(path_key).chain(sums)
}
