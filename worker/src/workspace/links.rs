//! Keeping a task's symbolic links true when its folders move.

use nix::unistd::{AccessFlags, access};
use path_clean::clean;
use scavenge_common::files;
use scavenge_common::tree;
use scavenge_common::tree::{Entry, walk};
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

/// The deepest nesting of copies, as folders that link to each other would be copied for ever.
const DEEPEST_COPY: u32 = 4;

/// Where a task's folders go when it is done.
pub struct Publication<'a> {
    /// Each folder that is published, and its path within the result.
    pub kept: Vec<(&'a Path, &'a Path)>,
    /// The folders that a result cannot rely on. What a link leads to there is copied.
    pub left_behind: Vec<&'a Path>,
}

impl Publication<'_> {
    /// Makes each link among `entries` lead to the same data from the result. True if any changed.
    pub fn mend(&self, entries: &[Entry]) -> io::Result<bool> {
        self.mend_within(entries, DEEPEST_COPY)
    }

    fn mend_within(&self, entries: &[Entry], copies_left: u32) -> io::Result<bool> {
        let mut has_changed = false;
        for Symlink { path: link, written, target } in links_among(entries)? {
            let folder = link.parent().unwrap_or(link);
            let wanted = match (self.place_of(&target), self.place_of(folder)) {
                (Some(target), Some(folder)) if clean(folder.join(&written)) == target => {
                    continue;
                }
                (Some(target), Some(folder)) => {
                    let path = pathdiff::diff_paths(target, folder).unwrap_or_default();
                    if path.as_os_str().is_empty() { ".".into() } else { path }
                }
                _ if copies_left > 0
                    && self.left_behind.iter().any(|it| target.starts_with(it)) =>
                {
                    replace(link, |draft| copy(&target, draft))?;
                    if fs::symlink_metadata(link)?.is_dir() {
                        relink_copy(&target.canonicalize()?, link)?;
                        self.mend_within(&walk(link)?, copies_left - 1)?;
                    }
                    has_changed = true;
                    continue;
                }
                _ if written.is_absolute() => continue,
                // A result lies at another depth than the folder that it was made in.
                _ => target,
            };
            replace(link, |draft| std::os::unix::fs::symlink(&wanted, draft))?;
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// Where `path` will lie within the result, as if that were the root.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let place = |(folder, within): &(&Path, &Path)| {
            Some(Path::new("/").join(within).join(path.strip_prefix(folder).ok()?))
        };
        self.kept.iter().find_map(place)
    }
}

/// Points the links in `copy` that lead into an old folder at the folder that takes its place.
pub fn follow_copy(copy: &Path, moves: &[(PathBuf, &Path)]) {
    for (link, _) in walk(copy).unwrap_or_default().iter().filter(|(_, it)| it.is_symlink()) {
        let (Ok(written), Some(folder)) = (fs::read_link(link), link.parent()) else { continue };
        let target = clean(folder.join(written));
        let moved = |(old, new): &(PathBuf, &Path)| Some(new.join(target.strip_prefix(old).ok()?));
        if let Some(wanted) = moves.iter().find_map(moved) {
            let _ = replace(link, |draft| std::os::unix::fs::symlink(&wanted, draft));
        }
    }
}

struct Symlink<'a> {
    path: &'a Path,
    written: PathBuf,
    target: PathBuf,
}

/// The links among `entries`. All are read before any is changed, as one may lead through another.
fn links_among(entries: &[Entry]) -> io::Result<Vec<Symlink<'_>>> {
    let mut links = Vec::new();
    for (path, _) in entries.iter().filter(|(_, about)| about.is_symlink()) {
        let written = fs::read_link(path)?;
        let whole = path.with_file_name(&written);
        // `..` after a link goes up from where that link leads.
        let may_turn = written
            .components()
            .skip_while(|it| *it == Component::ParentDir)
            .any(|it| it == Component::ParentDir);
        let target = match may_turn.then(|| whole.canonicalize()) {
            Some(Ok(target)) => target,
            _ => clean(&whole),
        };
        links.push(Symlink { path, written, target });
    }
    Ok(links)
}

/// Points each link in `copy` where its original leads, or at the copy of that.
fn relink_copy(original: &Path, copy: &Path) -> io::Result<()> {
    let copied = |path: &Path| Some(copy.join(path.strip_prefix(original).ok()?));
    for Symlink { path, target, .. } in links_among(&walk(original)?)? {
        let Some(link) = copied(path) else { continue };
        let wanted = copied(&target).unwrap_or(target);
        replace(&link, |draft| std::os::unix::fs::symlink(&wanted, draft))?;
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        tree::copy(from, to, &|| false)
    } else if from.is_file() {
        files::make_readable(from, &fs::metadata(from)?)?;
        fs::copy(from, to).map(drop)
    } else {
        std::os::unix::fs::symlink(from, to)
    }
}

/// Puts what `make` makes in the link's place, even in a folder that the task left read-only.
fn replace(link: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (folder, draft) = (link.parent().unwrap_or(link), files::sibling(link));
    let about = fs::metadata(folder)?;
    // Only another user's folder refuses, and one link there must not cost the whole output.
    if files::permit(folder, &about, 0o200).is_err() || access(folder, AccessFlags::W_OK).is_err() {
        return Ok(());
    }
    make(&draft)?;
    if fs::symlink_metadata(&draft)?.is_dir() {
        fs::remove_file(link)?;
    }
    fs::rename(&draft, link)?;
    let _ = fs::set_permissions(folder, about.permissions());
    Ok(())
}
