//! `--snapshot`: a project as it is at submission, with the tasks' paths leading where they did.
//!
//! The copy repeats the project's whole path below its root, so that `..` has somewhere to lead.
//! Whatever is not frozen, in the project or beside it, is a link to the original.

use super::project_files::{Entry, HINT, MOST_ENTRIES, project_files};
use scavenge_common::files;
use scavenge_common::input::{InputList, InputRef};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::snapshot::{LIST, OWN_FOLDER, is_cache};
use scavenge_common::spec::{BatchSpec, Recipe, redirect_search_paths};
use scavenge_common::text::Text;
use scavenge_common::tree;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

/// The most entries that a folder outside the project may have for all of them to be linked. A
/// larger one gets links only to what inputs and arguments name.
const MOST_NEIGHBOURS: usize = 200;

/// What a snapshot will hold. All its paths are absolute, and are those of the original project.
pub struct Snapshot {
    project: PathBuf,
    /// The folder in which the command was typed.
    here: PathBuf,
    /// The folder in which the tasks run: `here` if that is in the project, or else its top.
    home: PathBuf,
    frozen: BTreeMap<PathBuf, Entry>,
    /// The folders that are real in the copy: those that lead to something frozen, or to `home`.
    folders: BTreeSet<PathBuf>,
    links: BTreeMap<PathBuf, PathBuf>,
}

impl Snapshot {
    /// Reads the project, and points the recipe at the folder of the original in which its
    /// tasks will run.
    pub fn take(
        project: &Path,
        recipe: &mut Recipe,
        inputs: &InputList,
        spared: Vec<PathBuf>,
    ) -> Result<Self, Problem> {
        let shown = Text::from(project);
        let project = project.canonicalize().ok().filter(|it| it.is_dir()).ok_or_else(|| {
            Problem::usage(
                format!("there is no folder {shown}"),
                "check the path given to --snapshot",
            )
        })?;
        let frozen = project_files(&project, spared)?;
        if frozen.is_empty() {
            let hint = "check the path given to --snapshot, and its .gitignore";
            return Err(Problem::usage(format!("a snapshot of {shown} would hold no file"), hint));
        }
        let here = recipe.folder.path().to_owned();
        let home = if here.starts_with(&project) { here.clone() } else { project.clone() };
        let above = frozen.keys().filter_map(|file| file.parent()).flat_map(Path::ancestors);
        let mut folders: BTreeSet<PathBuf> = above.map(Path::to_owned).collect();
        folders.extend(home.ancestors().map(Path::to_owned));
        let mut snapshot = Self { project, here, home, frozen, folders, links: BTreeMap::new() };
        snapshot.link_the_rest()?;
        if snapshot.here != snapshot.home {
            for word in &mut recipe.command {
                let is_frozen = |path: &PathBuf| snapshot.frozen.contains_key(path);
                if let Some(file) = word.path().canonicalize().ok().filter(is_frozen) {
                    *word = file.into();
                }
            }
        }
        let words =
            recipe.command.iter().flat_map(|word| word.bytes().split(|it| b" =".contains(it)));
        for value in inputs.iter().flat_map(InputRef::values).chain(words) {
            snapshot.link_named(Text::from(value).path())?;
        }
        recipe.folder = snapshot.home.clone().into();
        Ok(snapshot)
    }

    fn link_the_rest(&mut self) -> Result<(), Problem> {
        let list = |folder: &Path| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
        };
        let few = |folder: &Path| {
            Some(list(folder).take(MOST_NEIGHBOURS + 1).collect::<Vec<_>>())
                .filter(|it| it.len() <= MOST_NEIGHBOURS)
        };
        let inside =
            self.folders.iter().filter(|it| it.starts_with(&self.project)).flat_map(|it| list(it));
        let beside = self.project.parent().and_then(few).unwrap_or_default();
        let rest = inside.chain(beside).filter(|path| !self.holds(path) && !is_cache(path));
        self.links = rest.take(MOST_ENTRIES + 1).map(|path| (path.clone(), path)).collect();
        if self.links.len() > MOST_ENTRIES {
            let cause = format!(
                "a snapshot links at most {MOST_ENTRIES} ignored files that lie among frozen ones"
            );
            return Err(Problem::usage(
                cause,
                format!("move them to a folder of their own; {HINT}"),
            ));
        }
        if self.here != self.home {
            for path in few(&self.here).unwrap_or_default() {
                let place = self.home.join(path.file_name().unwrap_or_default());
                if !self.holds(&place) && !is_cache(&place) {
                    self.links.entry(place).or_insert(path);
                }
            }
        }
        Ok(())
    }

    /// Makes a relative path lead from `home`, in the copy, to where it leads from `here`.
    fn link_named(&mut self, path: &Path) -> Result<(), Problem> {
        let (mut place, mut target) = (self.home.clone(), self.here.clone());
        for part in path.components() {
            match part {
                Component::ParentDir => _ = (place.pop(), target.pop()),
                Component::Normal(name) => {
                    (place, target) = (place.join(name), target.join(name));
                    if place != target || !self.folders.contains(&place) {
                        break;
                    }
                }
                Component::CurDir => {}
                _ => return Ok(()),
            }
        }
        let leads_there =
            self.links.get(&place) == Some(&target) || (place == target && self.holds(&place));
        if leads_there
            || !matches!(path.components().next_back(), Some(Component::Normal(_)))
            || !target.exists()
        {
            return Ok(());
        }
        if self.holds(&place) || self.links.contains_key(&place) {
            let (path, home) = (Text::from(path), Text::from(self.home.clone()));
            return Err(Problem::usage(
                format!("tasks run in a copy of {home}, where {path} is not what it is here"),
                "give absolute paths, or run the command from within the project",
            ));
        }
        self.links.insert(place, target);
        Ok(())
    }

    fn holds(&self, path: &Path) -> bool {
        self.frozen.contains_key(path) || self.folders.contains(path)
    }

    /// Whether `file` is in the project but not frozen, so that tasks read the original.
    pub fn leaves_out(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|it| it.starts_with(&self.project) && !self.holds(&it))
    }

    /// The original folders into which the snapshot's links lead.
    pub fn origins(&self) -> Vec<PathBuf> {
        vec![self.project.clone(), self.here.clone()]
    }

    /// Writes the copy into the pool, and points the spec at it. Returns the copy's
    /// folder, if it is new.
    pub fn store(&self, pool: &Pool, spec: &mut BatchSpec) -> io::Result<Option<PathBuf>> {
        let root = pool.snapshots().join(self.name(spec));
        let mut is_new = !root.exists();
        if is_new {
            let draft = files::sibling(&root);
            let made = self.write(&draft).and_then(|()| fs::rename(&draft, &root));
            let _ = tree::remove(&draft);
            // Another command may have stored the same snapshot first.
            is_new = made.is_ok();
            made.or_else(|error| if root.exists() { Ok(()) } else { Err(error) })?;
        } else {
            // A purge of the file system may have deleted some of the copy.
            self.write(&root)?;
        }
        // A later submission's inputs may need links that the first one's did not.
        for (place, target) in &self.links {
            let target = if self.holds(target) { relative(place, target) } else { target.clone() };
            let linked = symlink(target, within(&root, place));
            linked.or_else(
                |it| if it.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(it) },
            )?;
        }
        self.folders.iter().try_for_each(|folder| files::sync(&within(&root, folder)))?;
        root.ancestors().skip(1).take(2).try_for_each(files::sync)?;
        self.move_into(&root, spec);
        Ok(is_new.then_some(root))
    }

    /// Points the spec at where the copy would be.
    pub fn point(&self, pool: &Pool, spec: &mut BatchSpec) {
        self.move_into(&pool.snapshots().join(self.name(spec)), spec);
    }

    /// The digest that names the snapshot. It covers the batch's name, so that only a batch's own
    /// tasks can come to share the snapshot.
    fn name(&self, spec: &BatchSpec) -> String {
        let mut digest = Sha256::new();
        let mut add = |part: &[u8]| digest.update([&part.len().to_be_bytes()[..], part].concat());
        add(spec.name.as_str().as_bytes());
        add(self.here.as_os_str().as_encoded_bytes());
        for (path, entry) in &self.frozen {
            add(path.as_os_str().as_encoded_bytes());
            let (kind, content) = match entry {
                Entry::File { content, is_executable } => (u8::from(*is_executable), &content[..]),
                Entry::Link(target) => (2, target.as_os_str().as_encoded_bytes()),
            };
            add(&[kind]);
            add(content);
        }
        super::name_of(digest)
    }

    /// Writes the folders and frozen files that the copy at `root` lacks.
    fn write(&self, root: &Path) -> io::Result<()> {
        self.folders.iter().try_for_each(|folder| fs::create_dir_all(within(root, folder)))?;
        self.write_own_files(&root.join(OWN_FOLDER))?;
        for (path, entry) in
            self.frozen.iter().filter(|it| within(root, it.0).symlink_metadata().is_err())
        {
            let draft = files::sibling(&within(root, path));
            match entry {
                Entry::File { content, is_executable } => {
                    let mode = if *is_executable { 0o555 } else { 0o444 };
                    let mut file =
                        File::options().write(true).create_new(true).mode(mode).open(&draft)?;
                    file.write_all(content).and_then(|()| file.sync_all())?;
                }
                Entry::Link(target) => {
                    let real = path
                        .canonicalize()
                        .unwrap_or_else(|_| path.with_file_name("").join(target));
                    let is_frozen = self.moved(root, &real).is_some();
                    symlink(if is_frozen { relative(path, &real) } else { real }, &draft)?;
                }
            }
            fs::rename(draft, within(root, path))?;
        }
        Ok(())
    }

    fn write_own_files(&self, folder: &Path) -> io::Result<()> {
        let list = self.frozen.keys().flat_map(|it| [it.as_os_str().as_encoded_bytes(), b"\0"]);
        let files = [
            (LIST, &Vec::from_iter(list).concat()[..]),
            ("project", self.project.as_os_str().as_encoded_bytes()),
            ("sitecustomize.py", include_bytes!("sitecustomize.py")),
        ];
        fs::create_dir_all(folder)?;
        let mut missing = files.into_iter().filter(|(name, _)| !folder.join(name).exists());
        missing.try_for_each(|(name, content)| files::write_whole(&folder.join(name), content))
    }

    /// The counterpart in the copy of an absolute path, if that leads to something frozen.
    fn moved(&self, root: &Path, path: &Path) -> Option<PathBuf> {
        let real = path.is_absolute().then(|| path.canonicalize().ok())??;
        (real.starts_with(&self.project) && self.holds(&real)).then(|| within(root, &real))
    }

    fn move_into(&self, root: &Path, spec: &mut BatchSpec) {
        spec.recipe.folder = within(root, &self.home).into();
        // A folder that an argument names may be for output, and stays the original.
        for word in spec.recipe.command.iter_mut() {
            if word.path().is_file()
                && let Some(file) = self.moved(root, word.path())
            {
                *word = file.into();
            }
        }
        for variables in [&mut spec.environment, &mut spec.recipe.variables] {
            redirect_search_paths(variables, |path| self.moved(root, &path).unwrap_or(path));
        }
    }
}

fn within(root: &Path, absolute: &Path) -> PathBuf {
    root.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

/// The relative path from a link to its target within the copy, which stays right if the
/// pool is moved.
fn relative(link: &Path, target: &Path) -> PathBuf {
    let up: PathBuf = link.ancestors().skip(2).map(|_| Component::ParentDir).collect();
    within(&up, target)
}
