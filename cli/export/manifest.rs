//! The file beside an export, which says what made each result, and so which folders are ours.

use super::{Source, discard};
use crate::client::{Client, Detail};
use crate::provenance::Provenance;
use crate::render::{self, say};
use crate::secrets::Secrets;
use crate::selection;
use crate::spool::Spool;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::template::braces;
use scavenge_common::text::{Text, counted};
use scavenge_common::{files, tree};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const NAME: &str = "MANIFEST.json";

pub struct Manifest {
    folder: PathBuf,
    secrets: Secrets,
    /// What the file said before, by the result's folder.
    earlier: BTreeMap<String, Entry>,
    /// The earlier entries that stay, each with why it is out of date, if it is.
    staying: BTreeMap<String, Option<String>>,
    has_new: bool,
    new: Spool,
}

/// The part of an entry by which we know our own folders.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// It is empty for a result that was written in place.
    folder: String,
    task: String,
    /// The task's name in the pool with the time of its first start, which no other task has.
    key: String,
    files: Vec<Stamp>,
    #[serde(skip)]
    place: PathBuf,
}

/// What made a result.
#[derive(Serialize)]
struct Origin {
    input: Value,
    fields: Value,
    #[serde(flatten)]
    provenance: Option<Provenance>,
    stale: Option<String>,
}

/// An entry whose folder has yet to be made, so that its files have no stamps.
#[derive(Serialize, Deserialize)]
struct Pending {
    place: OsString,
    entry: Entry,
    /// An [`Origin`], with its secrets masked.
    origin: Value,
    /// The files that count as ours. For a result that was written in place, these are whole paths.
    own: BTreeSet<String>,
}

/// An entry as the file has it.
#[derive(Serialize)]
struct Written {
    folder: String,
    task: String,
    key: String,
    #[serde(flatten)]
    origin: Value,
    files: Vec<Stamp>,
}

impl Pending {
    fn finish(self, secrets: &Secrets) -> anyhow::Result<Value> {
        let Self { place, entry: Entry { folder, task, key, .. }, origin, own } = self;
        let files = if folder.is_empty() {
            own.iter()
                .filter_map(|it| Some(Stamp::of(&fs::metadata(it).ok()?, secrets.mask(it))))
                .collect()
        } else {
            stamps(place.as_ref())?.into_iter().filter(|it| own.contains(&it.path)).collect()
        };
        Ok(serde_json::to_value(Written { folder, task, key, origin, files })?)
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    path: String,
    bytes: u64,
    modified_ns: String,
}

impl Entry {
    pub fn of(task: &TaskView, place: &Path, manifest: &Manifest) -> Self {
        let folder = place.strip_prefix(&manifest.folder).unwrap_or(place).to_string_lossy().into();
        Self {
            folder,
            task: render::task_id(task),
            key: key(task),
            files: Vec::new(),
            place: place.into(),
        }
    }

    pub fn in_place(task: &TaskView) -> Self {
        Self {
            folder: String::new(),
            task: render::task_id(task),
            key: key(task),
            files: Vec::new(),
            place: PathBuf::new(),
        }
    }
}

/// What tells the entries of a manifest apart.
fn name_of(folder: &str, key: &str) -> String {
    if folder.is_empty() { format!("/{key}") } else { folder.into() }
}

fn key(task: &TaskView) -> String {
    let first = task.history.iter().flatten().next().map_or(0, |it| it.started.0);
    format!("{}/{}@{first}", task.batch, task.id.number)
}

impl Stamp {
    fn of(about: &fs::Metadata, path: String) -> Self {
        Self {
            path,
            bytes: about.len(),
            modified_ns: format!("{}{:09}", about.mtime(), about.mtime_nsec()),
        }
    }
}

fn stamps(place: &Path) -> io::Result<Vec<Stamp>> {
    let all = tree::list(place)?.into_iter().filter(|(_, about)| !about.is_dir());
    let stamp = |(path, about): tree::Entry| {
        Stamp::of(&about, path.strip_prefix(place).unwrap_or(&path).to_string_lossy().into())
    };
    Ok(all.map(stamp).collect())
}

impl Manifest {
    /// The manifest of the folder in which all of the pattern's names lie.
    pub fn open(pattern: &Text, secrets: Secrets) -> anyhow::Result<Self> {
        let fixed = &pattern.bytes()
            [..braces(pattern.bytes()).next().map_or(pattern.bytes().len(), |it| it.0)];
        let fixed = Text::from([fixed, if fixed == pattern.bytes() { b"" } else { b"x" }].concat());
        let folder = fixed.path().parent().unwrap_or(Path::new("")).to_owned();
        let earlier = read::<Entry>(&folder.join(NAME))?
            .into_iter()
            .map(|it| (name_of(&it.folder, &it.key), it));
        let earlier = BTreeMap::from_iter(earlier);
        let staying = earlier.keys().map(|it| (it.clone(), None)).collect();
        Ok(Self { folder, secrets, earlier, staying, has_new: false, new: Spool::new()? })
    }

    fn earlier_of(&self, entry: &Entry) -> Option<&Entry> {
        self.earlier.get(&entry.folder).filter(|it| it.key == entry.key)
    }

    /// Whether a result of the entry's task has been put at its place.
    pub fn knows(&self, entry: &Entry) -> bool {
        self.earlier_of(entry).is_some()
    }

    /// Whether all that is at the entry's place is as we have put it there.
    pub fn owns(&self, entry: &Entry) -> bool {
        self.earlier_of(entry).is_some_and(|it| is_untouched(&entry.place, it))
    }

    /// Whether a file that we have put there is no part of the task's result now.
    pub fn has_more_than(&self, entry: &Entry, source: &Source) -> bool {
        let is_in_the_result = |path: &str| match source {
            Source::Folder(folder) => Path::new(folder).join(path).symlink_metadata().is_ok(),
            Source::Json(_) => path == "result.json",
        };
        let mut all = self.earlier_of(entry).into_iter().flat_map(|it| &it.files);
        all.any(|it| entry.place.join(&it.path).exists() && !is_in_the_result(&it.path))
    }

    pub fn add(
        &mut self,
        entry: Entry,
        task: &TaskView,
        provenance: Option<Provenance>,
        stale: Option<String>,
        pool: &Pool,
    ) -> anyhow::Result<()> {
        let mut view = render::task_json(pool, task);
        let (input, fields) = (view["input"].take(), view["fields"].take());
        let own = match provenance.as_ref().and_then(|it| it.receipt.as_ref()) {
            Some(receipt) if entry.folder.is_empty() => {
                receipt.wrote.iter().map(|it| it.lossy().into()).collect()
            }
            _ if task.has_output => {
                let all = stamps(&pool.result(&task.batch, task.id.number))?;
                all.into_iter().map(|it| it.path).collect()
            }
            _ => BTreeSet::from(["result.json".into()]),
        };
        let mut origin = serde_json::to_value(Origin { input, fields, provenance, stale })?;
        self.secrets.mask_within(&mut origin);
        self.staying.remove(&name_of(&entry.folder, &entry.key));
        self.has_new = true;
        self.new.push(&Pending { place: entry.place.clone().into(), entry, origin, own })
    }

    /// Deletes what we have put there for tasks that were removed since, and marks what is being computed
    /// again. Returns how many folders have gone.
    pub async fn review_the_rest(&mut self, client: &mut Client) -> anyhow::Result<usize> {
        let (mut dropped, mut outdated) = (0, 0);
        for (name, entry) in &self.earlier {
            let (place, id) = (
                self.folder.join(name),
                entry.key.split('@').next().and_then(|it| it.split_once('/')),
            );
            let Some((batch, number)) = id.filter(|_| self.staying.contains_key(name)) else {
                continue;
            };
            if !entry.folder.is_empty() && place.symlink_metadata().is_err() {
                self.staying.remove(name);
                continue;
            }
            let Some((batch, number)) = batch.parse().ok().zip(number.parse().ok()) else {
                continue;
            };
            let task = selection::one_task(
                client,
                &Selection::Tasks(batch, vec![number..=number]),
                Detail::History,
            )
            .await;
            match task.ok().filter(|it| key(it) == entry.key && it.state != TaskState::Done) {
                Some(task) if task.is_removed && is_untouched(&place, entry) => {
                    discard(&place)?;
                    self.staying.remove(name);
                    dropped += 1;
                }
                Some(task) => {
                    let why = if task.is_removed {
                        "its task was removed"
                    } else {
                        "its task has started over"
                    };
                    self.staying.insert(name.clone(), Some(why.into()));
                    outdated += 1;
                }
                None => {}
            }
        }
        if outdated > 0 {
            say(format!(
                "warning: {} from before a redo or a removal, which the manifest marks as stale",
                counted(outdated, "folder") + if outdated == 1 { " is" } else { " are" }
            ));
        }
        Ok(dropped)
    }

    /// Writes the file, unless there is nothing to say, and returns its path.
    pub fn write(self) -> anyhow::Result<Option<PathBuf>> {
        let path = self.folder.join(NAME);
        if !self.has_new && self.earlier.is_empty() {
            return Ok(None);
        }
        let mut kept = if self.staying.is_empty() { Vec::new() } else { read::<Value>(&path)? };
        kept.retain_mut(|entry| {
            let state = entry["folder"]
                .as_str()
                .zip(entry["key"].as_str())
                .and_then(|(folder, key)| self.staying.get(&name_of(folder, key)));
            state.into_iter().flatten().for_each(|why| entry["stale"] = why.as_str().into());
            state.is_some()
        });
        let finished = self.new.read::<Pending>()?.map(|it| it?.finish(&self.secrets));
        let draft = files::sibling(&path);
        let written = write_array(&draft, finished.chain(kept.into_iter().map(Ok)))
            .and_then(|()| Ok(fs::rename(&draft, &path)?));
        written.map_err(|error| {
            let _ = fs::remove_file(&draft);
            Problem::usage(
                format!("cannot write {}: {error}", Text::from(&*path)),
                "mend that; the same command goes on from here",
            )
        })?;
        Ok(Some(path))
    }
}

fn is_untouched(place: &Path, entry: &Entry) -> bool {
    let known = BTreeMap::from_iter(entry.files.iter().map(|it| (&it.path, it)));
    place.symlink_metadata().is_ok_and(|it| it.is_dir())
        && stamps(place).is_ok_and(|all| all.iter().all(|it| known.get(&it.path) == Some(&it)))
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Vec<T>, Problem> {
    let parse = |file| serde_json::from_reader(BufReader::new(file)).map_err(io::Error::from);
    let entries = files::if_present(File::open(path)).and_then(|file| file.map(parse).transpose());
    entries.map(Option::unwrap_or_default).map_err(|error| {
        let cause = format!("{} is no manifest that Scavenge can read: {error}", Text::from(path));
        Problem::usage(cause, "move it away, or choose another folder; nothing was changed")
    })
}

/// Writes one entry at a time, as all of them together may be large.
fn write_array(
    path: &Path,
    entries: impl Iterator<Item = anyhow::Result<Value>>,
) -> anyhow::Result<()> {
    let mut file = BufWriter::new(files::in_its_folder(path, || File::create(path))?);
    file.write_all(b"[")?;
    for (at, entry) in entries.enumerate() {
        file.write_all(if at == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer_pretty(&mut file, &entry?)?;
    }
    file.write_all(b"\n]\n")?;
    Ok(file.flush()?)
}
