//! Changing a task, and keeping the workers and the files in step with it.

use super::pipeline;
use crate::machine::effects::{Lane, Outbox};
use crate::machine::format::{Chore, Files};
use crate::machine::parts::Parts;
use crate::machine::tasks::{Change, Hold, HoldKind, Task, TaskEffects};
use scavenge_common::ids::TaskId;
use scavenge_common::protocol::worker::{Folders, ToWorker};

/// Changes a task, and does what follows. Returns `None` if the change means nothing in the task's
/// present state.
pub fn change(
    parts: &mut Parts,
    out: &mut Outbox,
    id: TaskId,
    change: Change,
) -> Option<TaskEffects> {
    let is_a_success = matches!(change, Change::Accept(_));
    let moved = parts.tasks.change(id, change, out)?;
    moved.released.iter().for_each(|hold| parts.roster.release(hold.worker, hold.attempt_of(id)));
    moved.held.iter().for_each(|held| hold(parts, id, held));
    moved.killed.iter().for_each(|hold| out.send(hold.worker, ToWorker::Kill(hold.attempt_of(id))));
    if let Some(command) = &moved.command {
        let members = parts.tasks.task(id).map(Task::holds).unwrap_or_default();
        for member in members.iter().filter(|member| member.kind != HoldKind::Ended) {
            out.send(member.worker, ToWorker::GangCommand(member.attempt_of(id), command.clone()));
        }
    }
    let batch = |parts: &Parts| Some(parts.tasks.batch(id.batch)?.name().clone());
    if let Some((folder, kept_checkpoint)) = moved.published.clone() {
        let (batch, is_writable) = (batch(parts)?, moved.kept.is_some());
        add_chore(
            parts,
            out,
            Chore::Publish { task: id, batch, folder, kept_checkpoint, is_writable },
        );
    }
    if let Some(attempt) = moved.brought_back {
        add_chore(parts, out, Chore::BringBack { task: id, batch: batch(parts)?, attempt });
    }
    if let Some(folders) = moved.kept {
        add_chore(
            parts,
            out,
            Chore::Keep { task: id, batch: batch(parts)?, folders, is_done: is_a_success },
        );
    }
    if let Some(folders) = moved
        .idle
        .filter(|_| parts.tasks.class_of(id).is_some_and(|it| it.options.saving.saves_processes()))
    {
        add_chore(parts, out, Chore::DiscardImages { task: id, folders });
    }
    if moved.concerns_successors {
        pipeline::update_successors(parts, id);
    }
    discard(parts, out, id, moved.discarded);
    Some(moved)
}

pub(super) fn hold(parts: &mut Parts, id: TaskId, hold: &Hold) {
    parts.roster.hold(hold.worker, hold.attempt_of(id), hold.seat(), hold.kind == HoldKind::Spare);
    if hold.seat().is_some() {
        parts.seating.note_seated(hold.worker);
    }
}

pub(super) fn discard(parts: &mut Parts, out: &mut Outbox, task: TaskId, folders: Option<Folders>) {
    if let Some(folders) = folders {
        add_chore(parts, out, Chore::Discard { task, folders });
    }
}

pub(super) fn add_chore(parts: &mut Parts, out: &mut Outbox, chore: Chore) {
    parts.chores.add(lane_of(parts, &chore), chore, out);
}

pub(super) fn lane_of(parts: &Parts, chore: &Chore) -> Lane {
    match chore {
        // The next submission waits for this chore, which must therefore wait for nothing.
        Chore::Remove { files: Files::Frozen, .. } => Lane::Other,
        Chore::Publish { batch, .. }
        | Chore::Keep { batch, .. }
        | Chore::SetAside { batch, .. }
        | Chore::BringBack { batch, .. }
        | Chore::Remove { batch, .. } => Lane::Batch(batch.clone()),
        Chore::Notify(_) => Lane::Notices,
        Chore::Discard { task, .. } | Chore::DiscardImages { task, .. } | Chore::Tidy(task) => {
            parts.tasks.batch(task.batch).map_or(Lane::Other, |it| Lane::Batch(it.name().clone()))
        }
    }
}

pub fn end_backoffs(parts: &mut Parts, out: &mut Outbox) {
    let classes = parts.tasks.classes();
    let due = classes.flat_map(|class| class.line.due(parts.now).map(|it| class.batch.id_of(it)));
    for id in due.collect::<Vec<_>>() {
        change(parts, out, id, Change::EndBackoff);
    }
}
