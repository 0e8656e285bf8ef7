//! Checking one batch's results against their receipts.

use super::change::{Asked, Change, Kind, Present};
use super::{Check, Depth, Finding};
use crate::program::Program;
use crate::render::shown_path;
use scavenge_common::output::FolderSize;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::receipts::{Amendment, BatchReceipts, DoneTask};
use scavenge_common::receipt::{Form, Item, Read, Role, Set, SetId, Stamp, Terms};
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::{files, fresh, tree};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;

/// What has been found of a list of items.
#[derive(Default)]
struct Judged {
    changes: Vec<Rc<Change>>,
    /// The items as they are to be stored, if that differs.
    amended: Option<Vec<Item>>,
    unwatched: Option<String>,
}

/// The results that a batch's folder lists. Those that it lacks are looked for one by one.
pub fn listed_results(folder: &Path) -> HashSet<u32> {
    fresh::ways_to(folder.parent());
    fresh::names(folder).unwrap_or_default().iter().filter_map(|it| it.parse().ok()).collect()
}

/// Returns what speaks against these tasks' results, and the receipts that should be replaced.
pub fn check(
    pool: &Pool,
    present: &mut Present,
    how: Check,
    listed: &HashSet<u32>,
    BatchReceipts { id, name, tasks, specs, sets }: BatchReceipts,
) -> (BTreeMap<u32, Finding>, Amendment) {
    let sets = BTreeMap::from_iter(sets.into_iter().map(|it| (it.id, it)));
    let mut known = BTreeMap::<(u32, Option<SetId>), (Judged, Option<Set>)>::new();
    let (mut findings, mut amended) = (BTreeMap::new(), Vec::new());
    let all_asked = BTreeMap::from_iter(specs.iter().map(|(group, old)| {
        let spec = how.asked.filter(|it| it.name == name).unwrap_or(old);
        let moved_from =
            Some(old.recipe.original_folder()).filter(|it| *it != spec.recipe.original_folder());
        (*group, (Asked { spec, terms: Terms::of(spec), moved_from }, old))
    }));
    for mut task in tasks {
        let Some((asked, old)) = all_asked.get(&task.group) else { continue };
        let own = judge(present, task.own.clone().unwrap_or_default(), asked, how.accepts);
        let mut finding = Finding {
            changes: own.changes,
            gpu_seconds: task.gpu_seconds,
            is_a_job: old.is_job_script(),
            unwatched: None,
        };
        let (mut is_amended, mut ids) = (own.amended.is_some(), Vec::new());
        task.own = own.amended.or(task.own).filter(|it| !it.is_empty());
        for id in task.sets.iter().copied().map(Some).chain(task.sets.is_empty().then_some(None)) {
            let (judged, replacement) = known.entry((task.group, id)).or_insert_with(|| {
                let judged = match id.map(|id| sets.get(&id).and_then(Set::items)) {
                    Some(Some(items)) => judge(present, items, asked, how.accepts),
                    Some(None) => unreadable(asked, how.accepts),
                    None => without_a_receipt(present, old, asked, how.accepts),
                };
                let replacement = judged.amended.clone().map(Set::of);
                (judged, replacement)
            });
            finding.changes.extend(judged.changes.iter().cloned());
            finding.unwatched = finding.unwatched.or(judged.unwatched.clone());
            is_amended |= replacement.is_some();
            ids.extend(replacement.as_ref().map(|it| it.id).or(id));
        }
        if let Some(doubt) = task.doubt.take() {
            finding.changes.push(Change::new(Kind::Shared, doubt).into());
            is_amended |= how.accepts;
        }
        let is_looked_into =
            |_: &FolderSize| how.depth == Depth::All || !listed.contains(&task.number);
        let loss = task
            .extent
            .filter(is_looked_into)
            .and_then(|it| loss_in(&pool.result(&name, task.number), it));
        finding.changes.extend(loss.map(|words| Change::new(Kind::Missing, words).into()));
        finding.changes.sort();
        finding.changes.dedup();
        if how.accepts && finding.kind() == Some(Kind::Shared) {
            let accepted = finding.changes.drain(..).map(|it| Item::Accepted(it.words.clone()));
            task.own.get_or_insert_default().extend(accepted);
            task.own.iter_mut().for_each(|it| it.sort());
            task.own.iter_mut().for_each(Vec::dedup);
        }
        if is_amended && finding.changes.is_empty() {
            amended.push(DoneTask { sets: ids, ..task.clone() });
        }
        if !finding.changes.is_empty()
            || finding.unwatched.as_ref().is_some_and(|_| how.tells_of_watching)
        {
            findings.insert(task.number, finding);
        }
    }
    let sets = known.into_values().filter_map(|it| it.1).collect();
    (findings, Amendment { batch: id, tasks: amended, sets })
}

fn judge(present: &mut Present, items: Vec<Item>, asked: &Asked, accepts: bool) -> Judged {
    let (mut judged, mut kept, mut is_amended) = (Judged::default(), Vec::new(), false);
    for item in items {
        let outcome = present.judge(&item, asked);
        if let Item::Unwatched(why) = &item {
            judged.unwatched = Some(why.clone());
        }
        let replacement = outcome.replacement.filter(|_| accepts || outcome.changes.is_empty());
        is_amended |= replacement.is_some();
        kept.extend(replacement.unwrap_or(Some(item)));
        judged.changes.extend(outcome.changes.into_iter().map(Rc::new));
    }
    Judged { amended: is_amended.then_some(kept), ..judged }
}

fn unreadable(asked: &Asked, accepts: bool) -> Judged {
    let change = Change::new(Kind::Shared, "its receipt cannot be read");
    Judged {
        changes: vec![change.into()],
        amended: accepts.then(|| vec![Item::Terms(asked.terms.clone())]),
        unwatched: None,
    }
}

/// A result from an old pool, or from before a repair, is known only by its command and its script.
fn without_a_receipt(
    present: &mut Present,
    old: &BatchSpec,
    asked: &Asked,
    accepts: bool,
) -> Judged {
    const WHY: &str = "it is from before receipts, or before a repair";
    let mut judged = judge(present, vec![Item::Terms(Terms::of(old))], asked, false);
    let edited = edited_file(&old.recipe).filter(|_| !old.is_job_script());
    judged
        .changes
        .extend(edited.map(|it| {
            Change::new(Kind::Shared, format!("{} has changed", shown_path(&it))).into()
        }));
    let script =
        Program::of(&asked.spec.recipe).script().filter(|_| asked.spec.recipe.snapshot.is_none());
    let script = script.filter(|_| accepts).and_then(|path| {
        let read = Read {
            stamp: Stamp::at(&path)?,
            path: (&*path).into(),
            role: Role::Code,
            form: Form::File,
            digest: None,
        };
        Some(Item::Read(read.with_digest(&path)))
    });
    let items =
        [Item::Terms(asked.terms.clone()), Item::Unwatched(WHY.into())].into_iter().chain(script);
    Judged { amended: accepts.then(|| items.collect()), unwatched: Some(WHY.into()), ..judged }
}

fn edited_file(recipe: &Recipe) -> Option<std::path::PathBuf> {
    let image = recipe.container.as_ref().filter(|old| {
        crate::freeze::container::image(old.image.path()).is_ok_and(|now| now.stamp != old.stamp)
    });
    let program = Program::of(recipe);
    let digests = recipe
        .script_digest
        .as_ref()
        .filter(|_| recipe.snapshot.is_none())
        .and_then(|old| Some((old, program.digest()?)));
    digests
        .filter(|(old, now)| *old != now)
        .and_then(|_| program.script())
        .or(image.map(|it| it.image.path().into()))
}

fn loss_in(folder: &Path, published: FolderSize) -> Option<&'static str> {
    match files::if_present(tree::list(folder)).ok()? {
        Some(entries) if !entries.is_empty() => {
            FolderSize::of(&entries).falls_short_of(published).then_some("its result is incomplete")
        }
        _ => Some("its result is gone from the pool"),
    }
}
