//! What one attempt has used and written, from the library's records and the files that were named.

use super::derived::Derived;
use super::in_place::InPlace;
use super::named::{self, Named};
use super::places::{Place, Places};
use super::plan::{Brief, Plan};
use super::ring::{Kind, Record};
use super::variables::search_folders;
use super::versions::Versions;
use super::writes::Writes;
use scavenge_common::process::find_program;
use scavenge_common::receipt::{Form, Item, Read, Role, Stamp, extension, is_code, is_expendable};
use scavenge_common::text::Text;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How many bytes of data one attempt reads again for their digests. Code always has one.
const DIGEST_BUDGET: u64 = 64 << 20;
/// The clocks of a node and its file server may differ by this much.
const SKEW_NANOSECONDS: i64 = 2_000_000_000;
/// A file that is being written anew is taken to be empty for no longer than this.
const TRUNCATED: Duration = Duration::from_millis(30);
const ALL_LEVELS: u32 = 255;
/// How many files of one attempt are noted as derived, and how many sources of each.
const MOST_DERIVED: usize = 16;
const MOST_SOURCES: usize = 500;

/// What a keeper knows beyond one attempt.
#[derive(Default)]
pub struct Knowledge {
    pub brief: Brief,
    pub places: Places,
    pub versions: Versions,
    pub derived: Derived,
}

pub struct Uses {
    /// Each file and folder that was read, by where it is.
    pub reads: BTreeMap<(PathBuf, Form), Read>,
    pub writes: Writes,
    /// The files of which several versions were read.
    mixed: BTreeSet<PathBuf>,
    /// The files that were opened for writing with their content, and how they were then.
    updated: BTreeMap<PathBuf, Stamp>,
    missed: BTreeSet<PathBuf>,
    named: Vec<Named>,
    /// The files that the task gave to programs which it started.
    arguments: Vec<Named>,
    marks: Vec<Text>,
    /// Whether no other task of the batch can have the same input file, as rows of a table can.
    has_its_input_alone: bool,
    pub unwatched: BTreeSet<String>,
    budget: u64,
    started: i64,
}

impl Uses {
    pub fn new(known: &Knowledge, plan: &Plan, mut named: Vec<Named>) -> Self {
        // A line of `--commands` names its script and its settings beside its data.
        let is_a_line = known.brief.runs_its_input;
        let words = plan.words.iter().map(Text::bytes).chain(plan.input.values());
        let paths = named::pieces(words)
            .into_iter()
            .map(|it| known.brief.folder.path().join(Text::from(it).path()));
        let is_around = |it: &Named| known.brief.folder.path().starts_with(&it.path);
        let own = Vec::from_iter(named::existing(paths, !is_a_line).filter(|it| !is_around(it)));
        // What the command names for every task is nobody's own, though it stands beside an input.
        let shared = BTreeSet::from_iter(named.iter().map(|it| it.path.clone()));
        let is_a_value = |it: &Named| {
            plan.input.values().any(|value| it.path.ends_with(Text::from(value).path()))
        };
        named.extend(own.into_iter().filter(|it| !shared.contains(&it.path) || is_a_value(it)));
        let marks = plan.input.values().filter(|_| !is_a_line).flat_map(named::marks).collect();
        let (reads, writes, mixed, updated, missed, arguments) = Default::default();
        let unwatched = BTreeSet::from_iter(known.brief.unwatched.clone());
        let (budget, started) = (DIGEST_BUDGET, Stamp::now());
        Self {
            reads,
            writes,
            mixed,
            updated,
            missed,
            named,
            arguments,
            marks,
            has_its_input_alone: plan.input.values().count() == 1,
            unwatched,
            budget,
            started,
        }
    }

    /// Whether the input names this path or a folder above it, or shows in its name.
    pub fn is_own(&self, brief: &Brief, path: &Path) -> bool {
        self.named.iter().any(|it| it.is_own && path.starts_with(&it.path))
            || (!is_code(path) && named::bears_a_mark(path, brief.folder.path(), &self.marks))
    }

    fn place_of(&self, known: &mut Knowledge, path: &Path) -> Place {
        let work = known.brief.folder.path();
        let covers = |it: &Named| {
            *path == it.path
                || (path.starts_with(&it.path)
                    && !work.starts_with(&it.path)
                    && (it.is_own || !path.starts_with(work)))
        };
        let is_named = self.named.iter().any(covers);
        match known.places.of(&known.brief, path, is_named) {
            Place::Users(path) if !is_named && is_a_cache(&path) => Place::Elsewhere,
            place => place,
        }
    }

    pub fn hear(
        &mut self,
        known: &mut Knowledge,
        mut in_place: Option<&mut InPlace>,
        record: Record,
    ) {
        let Record { kind, stamp, ref path, .. } = record;
        let is_from_an_attempt_before =
            kind == Kind::Read && in_place.as_ref().is_some_and(|it| it.has_made(path));
        if let (
            Some(in_place),
            Kind::Read
            | Kind::Created
            | Kind::Appended
            | Kind::Updated
            | Kind::Renamed
            | Kind::Program,
        ) = (&mut in_place, kind)
        {
            in_place.note_opened(path);
        }
        match kind {
            Kind::Closed => self.writes.close(record.inode, true),
            Kind::HandedOn => self.writes.hand_on(record.inode),
            Kind::Missed => _ = self.missed.insert(record.path),
            Kind::LookedAt => in_place.into_iter().for_each(|it| it.note_looked_at(path.clone())),
            Kind::Unwatched => {
                _ = self.unwatched.insert(format!("`{}` cannot be watched", path.display()))
            }
            Kind::Argument => self.arguments.push(Named {
                path: record.path,
                stamp,
                is_a_folder: false,
                is_own: false,
            }),
            Kind::Program if path.is_relative() => {
                let (search, folder) =
                    (known.brief.environment.get("PATH").map(Text::os), known.brief.folder.path());
                let found = named::existing(find_program(path, search, folder), false).next();
                found.into_iter().for_each(|it| self.run(known, &it.path, it.stamp));
            }
            Kind::Program => self.run(known, path, stamp),
            Kind::LoadedLate if self.reads.contains_key(&(path.clone(), Form::File)) => {}
            Kind::LoadedLate => {
                self.read(known, path, Form::File, stamp, true);
                self.mixed
                    .extend((stamp.2 > self.started + SKEW_NANOSECONDS).then_some(record.path));
            }
            Kind::Read => match self.writes.created.get_mut(path) {
                Some(created) => created.is_read_back = true,
                None if is_from_an_attempt_before => self.writes.change(record.path),
                None => self.read(known, path, Form::File, stamp, false),
            },
            Kind::Listed => self.read(known, path, Form::Listing, stamp, false),
            Kind::Folder => {
                let folder =
                    path.ancestors().take(record.detail as usize + 1).last().unwrap_or(path);
                let pattern = folder.join(Text::from([b"*", extension(path)].concat()).path());
                self.read(known, &pattern, Form::Sum(record.detail), stamp, false);
            }
            Kind::Created | Kind::Renamed | Kind::Appended | Kind::Updated => {
                // A program may write anywhere that it may, so only what is plainly not the user's is left out.
                let is_named = self.named.iter().any(|it| path.starts_with(&it.path) && it.is_own);
                if !matches!(known.places.of(&known.brief, path, is_named), Place::Users(_)) {
                    return;
                }
                if kind == Kind::Appended {
                    self.writes.change(record.path);
                } else if kind != Kind::Updated {
                    self.writes.create(record);
                } else if self.writes.created.contains_key(path) || stamp.0 == 0 {
                    self.writes.change(record.path);
                } else {
                    self.read(known, path, Form::File, stamp, false);
                    self.updated.entry(record.path).or_insert(stamp);
                }
            }
        }
    }

    pub fn run(&mut self, known: &mut Knowledge, program: &Path, stamp: Stamp) {
        if known.versions.is_unwatchable(program, stamp) && known.brief.unwatched.is_none() {
            let name = program.file_name().unwrap_or_default().display();
            self.unwatched.insert(format!("`{name}` is a static program"));
        }
        if let Some(created) = self.writes.created.get_mut(program) {
            created.is_read_back = true;
        } else if !self.writes.has(program) {
            self.read(known, program, Form::File, stamp, true);
        }
    }

    pub fn read(
        &mut self,
        known: &mut Knowledge,
        path: &Path,
        form: Form,
        stamp: Stamp,
        is_a_program: bool,
    ) {
        let (place, path, role) = match self.place_of(known, path) {
            Place::Elsewhere => return,
            Place::Result(within) => {
                (known.brief.results.path().join(&within), within, Role::Result)
            }
            Place::Users(path) if self.is_own(&known.brief, &path) => {
                (path.clone(), path, Role::Input)
            }
            Place::Users(path) if is_a_program || is_code(&path) => {
                (path.clone(), path, Role::Code)
            }
            Place::Users(path) => (path.clone(), path, Role::Data),
        };
        let mut read = Read { path: path.into(), role, form, stamp, digest: None };
        // Sums wait for the attempt's end, as they take long.
        if !matches!(form, Form::Sum(_)) {
            let is_known =
                self.reads.get(&(place.clone(), form)).is_some_and(|it| it.stamp.is_like(stamp));
            if is_known {
                return;
            }
            read = known.versions.complete(read, &place, &mut self.budget);
        }
        match self.reads.get(&(place.clone(), form)) {
            None => _ = self.reads.insert((place, form), read),
            // A program that waits for a folder to fill lists it again and again.
            Some(_) if form == Form::Listing => _ = self.reads.insert((place, form), read),
            Some(first) if form == Form::File && !first.is_like(&read) => {
                _ = self.mixed.insert(place)
            }
            Some(_) => {}
        }
    }

    /// Takes in the files that were named. If one has changed meanwhile, the attempt has written it.
    pub fn add_named(&mut self, known: &mut Knowledge) {
        let is_watched = self.unwatched.is_empty();
        if !is_watched {
            self.named.append(&mut self.arguments);
        }
        for at in 0..self.named.len() {
            let Named { ref path, stamp, is_a_folder, is_own } = self.named[at];
            let path = path.clone();
            let holds_our_own = || {
                [&known.brief.folder, &known.brief.pool]
                    .iter()
                    .any(|it| it.path().starts_with(&path))
            };
            // An empty file that nothing has read is a sign, such as a script waits for.
            if self.writes.has(&path)
                || self.reads.contains_key(&(path.clone(), Form::File))
                || (stamp.0 == 0 && !is_own && !is_a_folder)
                || (is_a_folder && (is_watched || holds_our_own()))
            {
                continue;
            }
            if is_a_folder {
                self.read(known, &path.join("*"), Form::Sum(ALL_LEVELS), stamp, false);
            } else if Stamp::at(&path).is_some_and(|it| it.is_like(stamp)) {
                self.read(known, &path, Form::File, stamp, false);
            } else if matches!(self.place_of(known, &path), Place::Users(_)) {
                self.writes.change(path);
            }
        }
    }

    /// Whether the attempt went by the entries of this folder. Python and Octave list every folder
    /// in which they look for code.
    pub fn goes_by(&self, brief: &Brief, folder: &Path) -> bool {
        let holds_code = |(place, form): &(PathBuf, Form), read: &Read| {
            *form != Form::Listing
                && read.role == Role::Code
                && place.starts_with(folder)
                && !is_a_setting(place)
        };
        let within = self
            .reads
            .range((folder.to_owned(), Form::File)..)
            .take_while(|(it, _)| it.0.starts_with(folder));
        self.reads.contains_key(&(folder.to_owned(), Form::Listing))
            && !brief.folder.path().starts_with(folder)
            && !within.into_iter().any(|(key, read)| holds_code(key, read))
            && !search_folders(brief).any(|(_, it)| it == folder)
    }

    /// All that the attempt has used so far. Only at its end are folders summed up.
    pub fn items(&mut self, brief: &Brief, is_at_its_end: bool) -> Vec<Item> {
        let changed = self
            .updated
            .iter()
            .filter(|(path, then)| !Stamp::at(path).is_some_and(|it| it.is_like(**then)));
        Vec::from_iter(changed.map(|it| it.0.clone()))
            .into_iter()
            .for_each(|it| self.writes.change(it));
        let written = || self.writes.created.keys().chain(&self.writes.changed);
        let holds_writes = |folder: &Path| written().any(|it| it.starts_with(folder));
        let is_summed = |place: &Path| {
            let pattern = Text::from([b"*", extension(place)].concat());
            let has_a_sum = |(levels, folder): (u32, &Path)| {
                self.reads.contains_key(&(folder.join(pattern.path()), Form::Sum(levels)))
            };
            is_at_its_end && (1..4).zip(place.ancestors().skip(1)).any(has_a_sum)
        };
        let has_sums = self.reads.keys().any(|it| matches!(it.1, Form::Sum(_)));
        let mut items = Vec::from_iter(self.unwatched.iter().cloned().map(Item::Unwatched));
        for ((place, form), read) in &self.reads {
            let is_own = read.role == Role::Input;
            let read = match form {
                Form::File if self.writes.has(place) => {
                    let now =
                        Stamp::at(place).filter(|_| is_at_its_end && read.role != Role::Result);
                    let now = now.map(|stamp| {
                        Read { stamp, digest: None, ..read.clone() }.with_digest(place)
                    });
                    let counts = |it: &Read| match read.digest {
                        _ if is_own => self.has_its_input_alone,
                        Some(before) => it.digest == Some(before),
                        // It was written back before its content could be looked at.
                        None => read.role == Role::Code && it.stamp.0 == read.stamp.0,
                    };
                    items.extend(now.filter(counts).map(Item::Rewrote));
                    continue;
                }
                Form::File if has_sums && read.role != Role::Code && is_summed(place) => continue,
                // The task has deleted it, as `gzip` does.
                Form::File if read.digest.is_none() && !place.exists() => continue,
                Form::File => read.clone(),
                Form::Listing if read.role != Role::Result && !self.goes_by(brief, place) => {
                    continue;
                }
                Form::Listing if !holds_writes(place) => read.clone(),
                Form::Listing if !is_own => continue,
                Form::Listing => {
                    Read { stamp: Stamp::at(place).unwrap_or_default(), ..read.clone() }
                        .with_digest(place)
                }
                Form::Sum(_) if !is_at_its_end => continue,
                Form::Sum(levels) => {
                    let sum = read.clone().with_digest(place);
                    let is_newer = |margin| sum.stamp.1 > self.started + margin;
                    match place.parent().is_some_and(holds_writes) {
                        // A folder that was only named, and has changed meanwhile, takes outputs.
                        _ if *levels == ALL_LEVELS
                            && !is_own
                            && is_newer(-SKEW_NANOSECONDS / 100)
                            && read.role != Role::Result =>
                        {
                            continue;
                        }
                        false if *levels != ALL_LEVELS && is_newer(SKEW_NANOSECONDS) => {
                            items.push(Item::Mixed(sum.path.clone()))
                        }
                        _ => {}
                    }
                    sum
                }
            };
            items.extend(self.mixed.contains(place).then(|| Item::Mixed(read.path.clone())));
            items.push(Item::Read(read));
        }
        items.extend(written().map(|it| Item::Wrote(Text::from(&**it))));
        items
    }

    /// Whether the attempt has read the file before it wrote to it.
    pub fn was_there_before(&self, path: &Path) -> bool {
        self.reads.contains_key(&(path.to_owned(), Form::File))
    }

    /// Notes the sources of the shared files that the attempt has looked for or used, and made itself.
    pub fn note_derived(&self, known: &mut Knowledge, is_at_its_end: bool) {
        let shared =
            self.reads.values().filter(|it| is_shared(it) && !self.writes.has(it.path.path()));
        let made = self.writes.created.iter().filter(|(path, it)| {
            (is_at_its_end || it.is_closed())
                && (it.is_read_back || self.missed.contains(*path))
                && !is_expendable(path)
                && !self.is_own(&known.brief, path)
        });
        for (path, _) in Vec::from_iter(made.take(MOST_DERIVED)) {
            known
                .derived
                .note(&known.brief, path, || shared.clone().take(MOST_SOURCES).cloned().collect());
        }
    }

    /// The files that look like the attempt's outputs. A cache is looked for, made, and then read.
    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        let is_a_cache = |path, is_read_back| is_read_back && self.missed.contains(path);
        let outputs =
            self.writes.created.iter().filter(move |(path, it)| {
                !is_expendable(path) && !is_a_cache(*path, it.is_read_back)
            });
        outputs.map(|it| it.0).filter(|path| {
            !self.writes.changed.contains(*path)
                && !self.was_there_before(path)
                && has_content(path)
        })
    }
}

/// An empty file is a sign and no output, unless another task has truncated it this very moment.
fn has_content(path: &Path) -> bool {
    let size = || path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let is_fresh = |it: Stamp| (Stamp::now() - it.1).abs() < TRUNCATED.as_nanos() as i64;
    if size() == Some(0) && Stamp::at(path).is_some_and(is_fresh) {
        std::thread::sleep(TRUNCATED);
    }
    size() > Some(0)
}

pub fn is_shared(read: &Read) -> bool {
    read.form == Form::File && matches!(read.role, Role::Code | Role::Data)
}

fn is_a_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !is_code(path) && (name.contains("cache") || name.ends_with(".lock"))
}

/// A folder of settings may be listed for them, and one of modules is listed by the language.
fn is_a_setting(path: &Path) -> bool {
    [&b".json"[..], b".yaml", b".yml", b".toml"].contains(&extension(path))
}
