//! Recording what a task's processes use and write, for its receipt.
//!
//! A preloaded `library` leaves records in a `ring`. Each keeper has a [`Recorder`], which takes them
//! while the command runs. It is given plain paths, and knows no pool.

mod derived;
mod in_place;
mod journal;
mod loaded;
mod named;
mod places;
mod plan;
mod preload;
mod ring;
mod saves;
mod sets;
mod uses;
mod variables;
mod versions;
mod writes;

pub use in_place::keep;
pub use named::files_in;
pub use places::{is_a_tools, tidied};
pub use plan::{Brief, Plan};
pub use preload::{SAVING, TRACING, install, preload};
pub use writes::Ending;

use in_place::{InPlace, KnownLists};
use loaded::Loaded;
use procfs::process::{MMapPath, Process};
use ring::Ring;
use saves::Earlier;
use scavenge_common::fresh;
use scavenge_common::output::FolderSize;
use scavenge_common::process::find_program;
use scavenge_common::receipt::{Form, Item, Read, Receipt, Role, Stamp, digest};
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Repeat;
use sets::Sets;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use uses::{Knowledge, Uses};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// After this many records in one look, the next comes soon, before the ring is full.
const MANY_RECORDS: usize = 500;
const BETWEEN_BUSY_LOOKS: Duration = Duration::from_millis(20);
const BETWEEN_SIGNS_OF_LIFE: Duration = seconds(10);

#[derive(Default)]
pub struct Recorder {
    known: Knowledge,
    ring: Option<Ring>,
    /// The paths that the command's own words may name, and its program.
    candidates: Vec<PathBuf>,
    program: Option<PathBuf>,
    lists: KnownLists,
    loaded: Loaded,
    sets: Sets,
    recording: Option<Recording>,
}

struct Recording {
    plan: Plan,
    uses: Uses,
    in_place: Option<InPlace>,
    earlier: Earlier,
    since: Instant,
    next_look: Instant,
    journal_told: Instant,
    has_a_journal: bool,
    /// How many reads the receipt of the saves had when it was last written.
    reads_saved: Option<usize>,
}

impl Recorder {
    pub fn brief(&mut self, mut brief: Brief) {
        self.ring = self.ring.take().or_else(|| Ring::create(brief.ring.as_ref()?.path()).ok());
        if self.ring.is_none() {
            brief.unwatched.get_or_insert("its node had no room for the records".into());
        }
        self.ring.iter().for_each(|it| it.ignore(&brief.own_folders, &brief.temporary));
        if let Some((_, own)) = &brief.notes {
            fresh::ways_to([own.path()]);
            let _ = std::fs::create_dir_all(own.path());
        }
        let folder = brief.folder.path();
        let pieces = named::pieces(
            brief.words.iter().skip(usize::from(brief.script.is_some())).map(Text::bytes),
        );
        // A module or a function may be named without its file's ending.
        let endings: &[&[u8]] =
            if brief.unwatched.is_some() { &[b"", b".py", b".m"] } else { &[b""] };
        let plain = pieces.into_iter().filter(|it| !it.contains(&b'{') && !it.starts_with(b"-"));
        let paths = plain.flat_map(|piece| {
            endings.iter().map(move |it| folder.join(Text::from([piece, it].concat()).path()))
        });
        self.candidates = paths
            .chain(brief.image.iter().map(|it| it.path().to_owned()))
            .filter(|it| {
                !it.is_dir() || brief.image.as_ref().is_none_or(|image| image.path() != it)
            })
            .collect();
        let search = brief.environment.get("PATH").map(Text::os);
        let first = brief.words.first().filter(|_| brief.image.is_none() && brief.script.is_none());
        self.program = first.and_then(|it| find_program(it.path(), search, folder));
        self.candidates.retain(|it| self.program.as_ref().is_none_or(|program| program != it));
        // A program of the system's that can be watched adds nothing to any receipt.
        let mut is_static = |it: &Path| {
            Stamp::at(it).is_none_or(|stamp| self.known.versions.is_unwatchable(it, stamp))
        };
        self.program.take_if(|it| places::is_the_systems(&brief, it) && !is_static(it));
        (self.sets, self.known.places) = (Sets::new(&brief), Default::default());
        self.known.derived = Default::default();
        self.known.brief = brief;
    }

    /// Whether the warm process has loaded a file that has changed since.
    pub fn is_outdated(&mut self, plan: &Plan) -> bool {
        self.loaded.is_outdated(&self.known.brief, plan)
    }

    /// Forgets what a warm process had loaded, as another takes its place.
    pub fn forget_process(&mut self) {
        self.loaded.clear();
    }

    /// Starts to record an attempt. The error says why its command must not start.
    pub fn begin(&mut self, plan: Plan) -> Result<(), Repeat> {
        let (brief, earlier) = (&self.known.brief, Earlier::read(&plan));
        if let Some(path) = earlier.changed_data(brief, &plan).filter(|_| plan.may_start_over) {
            return Err(Repeat::OtherData(shown(brief, &path)));
        }
        let mut in_place = InPlace::prepare(brief, &plan, &mut self.lists);
        if let Some(ring) = &mut self.ring {
            // What a warm process does between tasks belongs to the next.
            if !brief.is_warm {
                ring.drain(true);
            }
            ring.begin(
                in_place.as_ref().map(|it| &*it.journal),
                in_place.iter().flat_map(InPlace::doubted),
            );
        }
        let is_running = self.loaded.shared().next().is_some();
        let candidates = self.candidates.iter().filter(|_| !is_running).cloned();
        let mut uses = Uses::new(&self.known, &plan, named::existing(candidates, false).collect());
        for program in named::existing(self.program.clone().filter(|_| !is_running), false) {
            uses.run(&mut self.known, &program.path, program.stamp);
        }
        for record in
            plan.restored.iter().flatten().filter_map(|it| ring::Record::inherited(it.path()))
        {
            uses.hear(&mut self.known, in_place.as_mut(), record);
        }
        let now = Instant::now();
        let (since, next_look, journal_told) = (now, now + BETWEEN_LOOKS / 4, now);
        self.recording = Some(Recording {
            plan,
            uses,
            in_place,
            earlier,
            since,
            next_look,
            journal_told,
            has_a_journal: false,
            reads_saved: None,
        });
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.recording.as_ref().map(|it| it.next_look)
    }

    /// Takes the records so far, and notes which files these `processes` have open. Processes that are
    /// being killed say nothing of that, and are not given.
    pub fn look(&mut self, processes: Option<fn() -> Vec<i32>>) {
        let count = self.take_records(false);
        let Some(recording) = &mut self.recording else { return };
        let news = processes.map(|it| recording.uses.writes.look(it)).unwrap_or_default();
        recording.uses.note_derived(&mut self.known, false);
        let is_due = recording.uses.writes.has_open_files()
            && recording.journal_told.elapsed() > BETWEEN_SIGNS_OF_LIFE;
        if let Some(in_place) = recording.in_place.as_ref().filter(|_| is_due || !news.is_empty()) {
            journal::add(&in_place.journal, &news);
            recording.journal_told = Instant::now();
        }
        recording.next_look =
            Instant::now() + if count > MANY_RECORDS { BETWEEN_BUSY_LOOKS } else { BETWEEN_LOOKS };
        // The node may die, and leave saves behind.
        let reads = Some(recording.uses.reads.len());
        if let Some(file) = recording
            .plan
            .saves_receipt
            .clone()
            .filter(|_| recording.reads_saved != reads && count <= MANY_RECORDS)
        {
            if recording.reads_saved.is_none() {
                recording.uses.add_named(&mut self.known);
            }
            recording.reads_saved = Some(recording.uses.reads.len());
            self.so_far(false).write(file.path());
        }
    }

    /// The receipt of a save that has just been made.
    pub fn for_a_save(&mut self) -> Vec<u8> {
        self.take_records(false);
        self.recording.iter_mut().for_each(|it| it.uses.add_named(&mut self.known));
        rmp_serde::to_vec_named(&self.so_far(true)).unwrap_or_default()
    }

    fn take_records(&mut self, is_gone: bool) -> usize {
        let (Some(ring), Some(recording)) = (&mut self.ring, &mut self.recording) else { return 0 };
        let records = ring.drain(is_gone);
        if ring.has_overflowed {
            recording
                .uses
                .unwatched
                .insert("it used files faster than they could be recorded".into());
        }
        let count = records.len();
        for record in records {
            recording.has_a_journal |= record.kind == ring::Kind::Created;
            recording.uses.hear(&mut self.known, recording.in_place.as_mut(), record);
        }
        count
    }

    /// All that the attempt, its warm process and the attempts before it have used.
    fn so_far(&mut self, is_at_its_end: bool) -> Earlier {
        let Some(Recording { uses, earlier, since, .. }) = &mut self.recording else {
            return Earlier::default();
        };
        let mut items = uses.items(&self.known.brief, is_at_its_end);
        saves::merge(&mut items, self.loaded.shared().cloned().map(Item::Read));
        items.extend(self.sets.implied_by(&mut self.known, &items));
        saves::merge(&mut items, earlier.items.iter().cloned());
        let written =
            std::collections::BTreeSet::from_iter(items.iter().filter_map(|it| {
                if let Item::Wrote(path) = it { Some(path.clone()) } else { None }
            }));
        items.retain(|it| !matches!(it, Item::Read(Read { path, .. }) | Item::Mixed(path) if written.contains(path)));
        items.sort();
        items.dedup();
        Earlier { items, seconds: earlier.seconds.saturating_add(since.elapsed().as_secs() as u32) }
    }

    /// Ends the recording. `alive` are the processes of a warm command that goes on. Returns the
    /// receipt, and why the attempt must be repeated though it has succeeded.
    pub fn finish(
        &mut self,
        ending: Ending,
        alive: Option<fn() -> Vec<i32>>,
    ) -> Option<(Receipt, Option<Repeat>)> {
        self.take_records(alive.is_none());
        let Recording { uses, plan, .. } = self.recording.as_mut()?;
        let (known, has_succeeded) = (&mut self.known, ending == Ending::Success);
        if let Some(processes) =
            alive.filter(|_| uses.reads.values().any(|it| it.role == Role::Code))
        {
            for library in named::existing(processes().into_iter().flat_map(libraries), false) {
                uses.read(known, &library.path, Form::File, library.stamp, true);
            }
        }
        uses.add_named(known);
        uses.note_derived(known, true);
        let own_inputs = self
            .loaded
            .inputs()
            .filter(|it| it.role == Role::Input && uses.is_own(&known.brief, it.path.path()));
        for read in Vec::from_iter(own_inputs) {
            uses.reads.entry((read.path.path().into(), read.form)).or_insert_with(|| read.clone());
        }
        let saves_receipt = plan.saves_receipt.clone();
        let whole = saves_receipt.map(|file| (self.so_far(true), file));
        whole.iter().for_each(|(whole, file)| whole.write(file.path()));
        let Recording { plan, mut uses, in_place, since, has_a_journal, .. } =
            self.recording.take()?;
        let brief = &self.known.brief;
        let (mut items, seconds) = match &whole {
            Some((whole, _)) => (whole.items.clone(), whole.seconds),
            None => (uses.items(brief, has_succeeded), since.elapsed().as_secs() as u32),
        };
        let journal = in_place.as_ref().filter(|_| has_a_journal).map(|it| it.journal.clone());
        // A file that was the user's is moved only if it is half written.
        let left = uses
            .writes
            .left(if plan.is_a_trial { Ending::Unwound } else { ending })
            .filter(|it| it.state == journal::State::Half || !uses.was_there_before(it.path.path()))
            .collect();
        let skipped = in_place.and_then(|it| {
            it.finish(brief, &plan, left, has_succeeded, |folder| uses.goes_by(brief, folder))
        });
        journal.into_iter().for_each(|it| _ = std::fs::remove_file(it));
        let repeat = skipped.map(|it| Repeat::Skipped(shown(brief, &it)));
        if brief.is_warm {
            self.loaded.keep(&mut items);
        }
        if !has_succeeded {
            return Some((Sets::of_writes(items), repeat));
        }
        let reads =
            items.iter().filter_map(|it| if let Item::Read(read) = it { Some(read) } else { None });
        let behind = self
            .known
            .derived
            .behind(brief, reads.chain(self.loaded.shared()).filter(|it| uses::is_shared(it)));
        items.extend(behind);
        items.extend(
            plan.made
                .iter()
                .map(|it| Item::Made(it.clone(), FolderSize::at(it.path()).unwrap_or_default())),
        );
        if !uses.unwatched.is_empty() {
            items.extend(
                plan.awaited.into_iter().map(|(batch, version)| Item::Awaited(batch, version)),
            );
        }
        let outputs = Vec::from_iter(uses.outputs().map(|it| it.as_os_str().as_encoded_bytes()));
        let example = uses.outputs().max_by_key(|it| Stamp::at(it).map(|it| it.1));
        let outputs = example.map(|it| (digest(&outputs.join(&0)), shown(brief, it).into()));
        let receipt = self.sets.receipt(&mut self.known, items, &self.loaded, &plan.input);
        Some((Receipt { seconds, outputs, ..receipt }, repeat))
    }
}

fn shown(brief: &Brief, path: &Path) -> String {
    path.strip_prefix(brief.folder.path()).unwrap_or(path).display().to_string()
}

/// The libraries that a process has loaded.
fn libraries(process: i32) -> Vec<PathBuf> {
    let maps = Process::new(process).and_then(|it| it.maps()).into_iter().flatten();
    let paths = maps
        .filter_map(|it| if let MMapPath::Path(path) = it.pathname { Some(path) } else { None });
    let mut all = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "so")));
    all.retain(|it| !it.ends_with(scavenge_common::environment::TRACE_LIBRARY));
    all.dedup();
    all
}
