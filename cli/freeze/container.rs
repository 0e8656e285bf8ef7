//! `--container`: checking the image, and finding the folders that its tasks must see.

use scavenge_common::input::{InputList, InputRef};
use scavenge_common::problem::Problem;
use scavenge_common::spec::{Container, Recipe};
use scavenge_common::text::Text;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

const MOST_BINDS: usize = 32;
/// How many values are checked for being links. Of the rest, only the folders are looked at.
const MOST_FILES_LOOKED_AT: usize = 100_000;
/// System folders, which are never bound because that would hide the image's own.
const SYSTEM: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];

pub fn image(given: &Path) -> Result<Container, Problem> {
    let shown = Text::from(given);
    let Ok((image, about)) = given.canonicalize().and_then(|it| Ok((it.clone(), it.metadata()?)))
    else {
        let hint = match shown.lossy().contains("://") {
            true => format!(
                "fetch it once, with `apptainer pull image.sif {shown}`, and name that file"
            ),
            false => {
                "name a SIF file or a sandbox folder that the compute nodes can see".to_owned()
            }
        };
        return Err(Problem::usage(format!("there is no image {shown}"), hint));
    };
    let stamp = match about.modified().map(humantime::format_rfc3339_seconds) {
        Ok(time) if about.is_file() => format!("({} bytes, of {time})", about.len()),
        _ => String::new(),
    };
    Ok(Container { image: image.into(), stamp })
}

/// The folders to bind into the container, besides the working folder, which is always bound.
pub fn binds(recipe: &Recipe, inputs: &InputList, also: Vec<PathBuf>) -> Vec<Text> {
    let (home, mut folders) = (recipe.folder.path(), BTreeSet::from_iter(also));
    let words = recipe.command.iter().flat_map(|word| word.bytes().split(|it| b" =".contains(it)));
    // The program comes from the image, and so do paths in /opt.
    let arguments = words.skip(1).filter(|word| !word.starts_with(b"/opt/"));
    let mut parents = BTreeSet::new();
    for (count, value) in arguments.chain(inputs.iter().flat_map(InputRef::values)).enumerate() {
        let path = home.join(Text::from(value).path());
        let Some(parent) = path.parent() else { continue };
        if parents.insert(parent.to_owned()) && parent.is_dir() {
            reach(parent, &mut folders, 0);
        }
        let is_top = parent.parent().is_none();
        if count < MOST_FILES_LOOKED_AT && (path.is_symlink() || (is_top && path.exists())) {
            reach(&path, &mut folders, 0);
        }
    }
    folders.retain(|it| {
        let is_system = it.parent().is_none() || SYSTEM.iter().any(|system| it.starts_with(system));
        !is_system && !it.starts_with(home)
    });
    collapse_folders(folders).into_iter().map(Text::from).collect()
}

/// Adds the folders through which `path` is reached, following each link on the way.
fn reach(path: &Path, folders: &mut BTreeSet<PathBuf>, links_followed: u32) {
    let (mut walked, mut parts) = (PathBuf::new(), path.components());
    while let Some(part) = parts.next() {
        match part {
            Component::ParentDir => _ = walked.pop(),
            _ => walked.push(part),
        }
        if links_followed < 16
            && let Ok(target) = walked.read_link()
        {
            // Binding a link binds what it leads to, under the link's name.
            let under_its_name = if walked.is_dir() {
                walked.join(parts.as_path())
            } else {
                walked.with_file_name("")
            };
            folders.insert(under_its_name.components().collect());
            let onward = walked.with_file_name("").join(target).join(parts.as_path());
            return reach(&onward, folders, links_followed + 1);
        }
    }
    let is_top = walked.parent().is_some_and(|parent| parent.parent().is_none());
    if !(walked.is_dir() || is_top) {
        walked.pop();
    }
    folders.insert(walked);
}

/// Drops the folders that lie within others, and replaces the deepest by their parents
/// until few are left.
fn collapse_folders(folders: BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(folders);
    loop {
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let deepest = folders.iter().map(|it| it.iter().count()).max().unwrap_or(0);
        if folders.len() <= MOST_BINDS || deepest <= 2 {
            return folders;
        }
        folders.iter_mut().filter(|it| it.iter().count() == deepest).for_each(|it| _ = it.pop());
    }
}
