//! Which of a project's files a snapshot freezes.

use ignore::WalkBuilder;
use scavenge_common::problem::Problem;
use scavenge_common::snapshot::is_cache;
use scavenge_common::text::Text;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 256 << 20;
pub const MOST_ENTRIES: usize = 20_000;
pub const HINT: &str = "list datasets, environments and results in .gitignore or .scavengeignore: \
                        they are then linked, not copied, and their paths still resolve";

pub enum Entry {
    File { content: Vec<u8>, is_executable: bool },
    Link(PathBuf),
}

/// Reads the files to freeze, keyed by absolute path. Pools and the paths in `spared` are left out.
pub fn project_files(
    project: &Path,
    spared: Vec<PathBuf>,
) -> Result<BTreeMap<PathBuf, Entry>, Problem> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Problem::usage(format!("cannot take a snapshot of {}: {cause}", Text::from(project)), HINT)
    };
    // Outside a repository, a .gitignore further up is not about this project.
    let is_in_repository = project.ancestors().any(|above| above.join(".git").exists());
    let mut walk = WalkBuilder::new(project);
    walk.hidden(false).ignore(false).add_custom_ignore_filename(".scavengeignore");
    walk.require_git(is_in_repository).parents(is_in_repository);
    walk.filter_entry(move |entry| {
        let is_pool = entry.file_type().is_some_and(|it| it.is_dir())
            && entry.path().join("private/pool.json").exists();
        !(is_pool
            || entry.file_name() == ".git"
            || is_cache(entry.path())
            || spared.iter().any(|it| it == entry.path()))
    });
    let (mut found, mut bytes) = (Vec::new(), 0);
    for entry in walk.build() {
        let entry = entry.map_err(|error| unreadable(&error))?;
        let about = entry.metadata().map_err(|error| unreadable(&error))?;
        // A folder that holds only such a marker is for output, and is linked as a whole.
        let is_marker = entry.depth() > 1
            && [".gitkeep", ".keep", ".gitignore"].iter().any(|it| entry.file_name() == *it);
        if (about.is_file() || about.is_symlink()) && !is_marker {
            bytes += about.len();
            found.push((entry.into_path(), about));
        }
        if bytes > MOST_BYTES || found.len() > MOST_ENTRIES {
            return Err(too_large(project, &found, bytes > MOST_BYTES));
        }
    }
    let read = |(path, about): (PathBuf, fs::Metadata)| {
        let is_executable = about.permissions().mode() & 0o100 != 0;
        let entry = match about.is_symlink() {
            true => fs::read_link(&path).map(Entry::Link),
            false => fs::read(&path).map(|content| Entry::File { content, is_executable }),
        };
        let entry =
            entry.map_err(|error| unreadable(&format!("{}: {error}", Text::from(path.clone()))))?;
        Ok((path, entry))
    };
    found.into_iter().map(read).collect()
}

fn too_large(project: &Path, found: &[(PathBuf, fs::Metadata)], by_size: bool) -> Problem {
    let mut weights = BTreeMap::new();
    for (path, about) in found {
        let top =
            path.strip_prefix(project).ok().and_then(|it| it.iter().next()).unwrap_or_default();
        *weights.entry(top).or_insert(0) += if by_size { about.len() } else { 1 };
    }
    let heaviest = weights.into_iter().max_by_key(|(_, weight)| *weight).unwrap_or_default().0;
    let limit = if by_size { "256 MiB".to_owned() } else { format!("{MOST_ENTRIES} files") };
    let (project, heaviest) = (Text::from(project), Text::from(heaviest.to_owned()));
    Problem::usage(
        format!(
            "a snapshot holds at most {limit}, and {project} has more, much of it in {heaviest}"
        ),
        HINT,
    )
}
