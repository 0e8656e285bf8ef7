//! `results --to`: the output folders under the user's own names.
//!
//! Files are hard links where they can be, which take no quota and outlive the batch.

mod manifest;

use crate::client::{Client, Detail};
use crate::provenance::Receipts;
use crate::render::{self, say};
use crate::secrets::Secrets;
use crate::spool::Spool;
use crate::stale::Stale;
use anyhow::bail;
use manifest::{Entry, Manifest};
use scavenge_common::files;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::template::braces;
use scavenge_common::text::{Text, counted};
use scavenge_common::tree;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const TELL_APART: &str =
    "add something that tells them apart, such as {#} or a {COLUMN}, or name one batch";

/// Where one result goes, and from what it is made.
#[derive(Serialize, Deserialize)]
struct Export {
    /// The destination. It is an `OsString` because paths need not be UTF-8, as
    /// JSON's strings must.
    place: OsString,
    source: Source,
    /// Whether an earlier result of the task is there, as we have put it.
    replaces: bool,
}

#[derive(Serialize, Deserialize)]
enum Source {
    Folder(OsString),
    /// The result of a task that left no folder.
    Json(String),
}

/// Lays the results out under the names that `pattern` gives. It checks every name
/// before it makes any.
pub async fn lay_out(
    client: &mut Client,
    tasks: &Selection,
    pattern: &Text,
    stale: &Stale,
) -> anyhow::Result<()> {
    let (pool, mut exports) = (client.pool.clone(), Spool::new()?);
    let mut places: BTreeMap<PathBuf, String> = BTreeMap::new();
    let (mut old, mut silent, mut lost, mut refreshed, mut in_place) = (0, 0, 0, 0, 0);
    let (mut manifest, mut receipts) =
        (Manifest::open(pattern, Secrets::of(client).await?)?, Receipts::of(client, tasks).await?);
    let check = |page: Vec<TaskView>| {
        for task in page {
            let source = match &task.result {
                _ if stale.is_missing(&task) => {
                    lost += 1;
                    continue;
                }
                _ if task.has_output => {
                    Source::Folder(pool.result(&task.batch, task.id.number).into())
                }
                Some(json) => Source::Json(json.clone()),
                None => {
                    match receipts
                        .provenance(&pool, &task)
                        .filter(|it| it.receipt.as_ref().is_some_and(|it| !it.wrote.is_empty()))
                    {
                        Some(provenance) => {
                            in_place += 1;
                            manifest.add(
                                Entry::in_place(&task),
                                &task,
                                Some(provenance),
                                stale.reason(&task),
                                &pool,
                            )?;
                        }
                        None => silent += 1,
                    }
                    continue;
                }
            };
            let (place, id) = (place_of(&task, pattern)?, render::task_id(&task));
            if let Some(other) = places.insert(place.clone(), id.clone()) {
                let cause = format!("{other} and {id} would both go to {}", Text::from(place));
                bail!(Problem::usage(cause, TELL_APART));
            }
            let entry = Entry::of(&task, &place, &manifest);
            let is_there = place.symlink_metadata().is_ok();
            if is_there && source.is_at(&place) && !manifest.has_more_than(&entry, &source) {
                old += 1;
            } else if !is_there || manifest.owns(&entry) {
                refreshed += usize::from(is_there);
                exports.push(&Export { place: place.into(), source, replaces: is_there })?;
            } else {
                let cause = match manifest.knows(&entry) {
                    true => format!(
                        "{} has been changed since an earlier result of {id} was put there",
                        Text::from(place)
                    ),
                    false => format!("{} exists, and is not the result of {id}", Text::from(place)),
                };
                bail!(Problem::usage(
                    cause,
                    "move it away, or choose other names; nothing was changed"
                ));
            }
            manifest.add(
                entry,
                &task,
                receipts.provenance(&pool, &task),
                stale.reason(&task),
                &pool,
            )?;
        }
        Ok(true)
    };
    client.tasks(tasks, Some(TaskState::Done), Detail::History, check).await?;
    if let Some((outer, inner)) =
        places.keys().zip(places.keys().skip(1)).find(|(outer, it)| it.starts_with(outer))
    {
        let (outer, inner) = (Text::from(&**outer), Text::from(&**inner));
        let cause = format!("the result at {inner} would lie within that at {outer}");
        bail!(Problem::usage(cause, TELL_APART));
    }
    for export in exports.read()? {
        let Export { place, source, replaces } = export?;
        source.put_at(place.as_ref(), replaces)?;
    }
    let dropped = manifest.review_the_rest(client).await?;
    let written = manifest.write()?;
    let others = [
        (refreshed, "took the place of an earlier one"),
        (dropped, "that had been removed went"),
        (old, if old == 1 { "was there already" } else { "were there already" }),
        (in_place, "wrote in place, and stayed there"),
        (silent, "left no output"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!("; {count} {what}")).collect();
    say(format!("laid out {}{others}", counted(places.len() - old, "result")));
    written.iter().for_each(|it| say(format!("{} says what made each", render::shown_path(it))));
    if lost > 0 {
        say(format!("left out {}", counted(lost, "missing result")));
    }
    Ok(())
}

impl Source {
    fn is_at(&self, place: &Path) -> bool {
        match self {
            Self::Folder(folder) => holds_all(place, folder.as_ref()).unwrap_or(false),
            Self::Json(json) => {
                fs::read_to_string(place.join("result.json")).is_ok_and(|it| it.trim() == json)
            }
        }
    }

    fn put_at(&self, place: &Path, replaces: bool) -> Result<(), Problem> {
        let draft = files::sibling(place);
        let make = || {
            fs::create_dir_all(&draft)?;
            match self {
                Self::Folder(folder) => link_tree(folder.as_ref(), &draft)?,
                Self::Json(json) => fs::write(draft.join("result.json"), format!("{json}\n"))?,
            }
            if replaces {
                discard(place)?;
            }
            fs::rename(&draft, place)
        };
        make().map_err(|error| {
            let _ = tree::remove(&draft);
            let cause = format!("cannot make {}: {error}", Text::from(place));
            Problem::usage(cause, "mend that; the same command goes on from here")
        })
    }
}

/// Deletes a folder so that a kill leaves no part of it under its name.
fn discard(place: &Path) -> io::Result<()> {
    let aside = files::sibling(place);
    fs::rename(place, &aside).and_then(|()| tree::remove(&aside))
}

fn place_of(task: &TaskView, pattern: &Text) -> Result<PathBuf, Problem> {
    let id = render::task_id(task);
    let values = task.values();
    let is_unknown = |name: &[u8]| {
        let word = Text::from([b"{", name, b"}"].concat());
        [word.clone(), Text::default()].contains(&values.expand(&word))
    };
    if let Some((_, name)) = braces(pattern.bytes()).find(|(_, name)| is_unknown(name)) {
        let columns: String =
            task.input.fields().map(|(name, _)| format!(" {{{}}}", Text::from(name))).collect();
        let cause = format!("{{{}}} stands for nothing in {id}", Text::from(name));
        return Err(Problem::usage(
            cause,
            format!("there are {{#}} {{}} {{/}} {{//}} {{.}} {{/.}}{columns}"),
        ));
    }
    let place: PathBuf = values.expand(pattern).path().components().collect();
    let climbs = |path: &Path| path.components().filter(|it| *it == Component::ParentDir).count();
    // A pattern that starts with the input's own folder is meant to go wherever that is.
    let strays = climbs(&place) > climbs(pattern.path()) && !pattern.bytes().starts_with(b"{");
    if strays || place.file_name().is_none() {
        let cause = format!("the input of {id} would lead its result to {}", Text::from(place));
        return Err(Problem::usage(cause, "use {/} or {/.}, which leave its folders out"));
    }
    Ok(place)
}

/// Everything below `from`, each with its counterpart below `to`.
fn pairs(from: &Path, to: &Path) -> impl Iterator<Item = io::Result<(DirEntry, PathBuf)>> {
    WalkDir::new(from).min_depth(1).into_iter().map(move |entry| {
        let entry = entry?;
        let counterpart = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        Ok((entry, counterpart))
    })
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    // The files of a result from before format 7 are still writable.
    tree::protect(&tree::list(from)?);
    for pair in pairs(from, to) {
        let (entry, target) = pair?;
        let (source, kind) = (entry.path(), entry.file_type());
        if kind.is_dir() {
            fs::create_dir(&target)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
        } else if kind.is_file() && fs::hard_link(source, &target).is_err() {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}

/// Whether the folder `theirs` holds all that `ours` does.
fn holds_all(theirs: &Path, ours: &Path) -> io::Result<bool> {
    for pair in pairs(ours, theirs) {
        let (entry, counterpart) = pair?;
        if !is_same(entry.path(), &counterpart)? {
            return Ok(false);
        }
    }
    Ok(theirs.symlink_metadata()?.is_dir())
}

fn is_same(ours: &Path, theirs: &Path) -> io::Result<bool> {
    let (one, other) = (ours.symlink_metadata()?, theirs.symlink_metadata()?);
    if one.is_dir() {
        return Ok(other.is_dir());
    } else if !one.is_file() || (one.dev(), one.ino()) == (other.dev(), other.ino()) {
        return Ok(fs::read_link(ours).ok() == fs::read_link(theirs).ok());
    }
    let (mut files, mut chunks) =
        ([File::open(ours)?, File::open(theirs)?], [Vec::new(), Vec::new()]);
    loop {
        for (file, chunk) in files.iter_mut().zip(&mut chunks) {
            chunk.clear();
            file.take(1 << 20).read_to_end(chunk)?;
        }
        if chunks[0] != chunks[1] || chunks[0].is_empty() {
            return Ok(chunks[0] == chunks[1]);
        }
    }
}
