//! `results --to`: the output folders under the user's own names.
//!
//! Files are hard links where they can be, which take no quota and outlive the batch.

use crate::render::{self, say};
use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::TaskView;
use scavenge_common::template::{Values, braces};
use scavenge_common::text::{Text, counted};
use scavenge_common::tree;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const TELL_APART: &str =
    "add something that tells them apart, such as {#} or a {COLUMN}, or name one batch";

/// Checks every name before it makes any.
pub fn lay_out(pool: &Pool, done: &[TaskView], pattern: &Text) -> Result<(), Problem> {
    let mut places: BTreeMap<PathBuf, &TaskView> = BTreeMap::new();
    for task in done.iter().filter(|task| task.has_output || task.result.is_some()) {
        let place = place_of(task, pattern)?;
        if let Some(other) = places.insert(place.clone(), task) {
            let (one, other) = (render::task_id(other), render::task_id(task));
            return Err(Problem::usage(
                format!("{one} and {other} would both go to {}", Text::from(place)),
                TELL_APART,
            ));
        }
    }
    if let Some((outer, inner)) =
        places.keys().zip(places.keys().skip(1)).find(|(outer, it)| it.starts_with(outer))
    {
        let (outer, inner) = (Text::from(&**outer), Text::from(&**inner));
        return Err(Problem::usage(
            format!("the result at {inner} would lie within that at {outer}"),
            TELL_APART,
        ));
    }
    let source = |task: &TaskView| pool.result(&task.batch, task.id.number);
    let (old, new): (Vec<_>, Vec<_>) =
        places.iter().partition(|(place, _)| place.symlink_metadata().is_ok());
    let is_its_own = |place: &Path, task: &TaskView| match &task.result {
        Some(json) if !task.has_output => {
            fs::read_to_string(place.join("result.json")).is_ok_and(|it| it.trim() == json)
        }
        _ => holds_all(place, &source(task)).unwrap_or(false),
    };
    if let Some((place, task)) = old.iter().find(|(place, task)| !is_its_own(place, task)) {
        let cause = format!(
            "{} exists, and is not the result of {}",
            Text::from(place.as_path()),
            render::task_id(task)
        );
        return Err(Problem::usage(
            cause,
            "move it away, or choose other names; nothing was changed",
        ));
    }
    for (place, task) in &new {
        let draft = files::sibling(place);
        let make = || {
            fs::create_dir_all(&draft)?;
            match &task.result {
                Some(json) if !task.has_output => {
                    fs::write(draft.join("result.json"), format!("{json}\n"))?
                }
                _ => link_tree(&source(task), &draft)?,
            }
            fs::rename(&draft, place)
        };
        make().map_err(|error| {
            let _ = tree::remove(&draft);
            let cause = format!("cannot make {}: {error}", Text::from(place.as_path()));
            Problem::usage(cause, "mend that; the same command goes on from here")
        })?;
    }
    let others = [(old.len(), "were there already"), (done.len() - places.len(), "left no output")];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("; {count} {what}"));
    say(format!("laid out {}{}", counted(new.len(), "result"), others.collect::<String>()));
    Ok(())
}

fn place_of(task: &TaskView, pattern: &Text) -> Result<PathBuf, Problem> {
    let id = render::task_id(task);
    let values = Values { round: task.round, ..Values::of(&task.input, task.id.number) };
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
