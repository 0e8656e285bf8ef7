//! A task is done once its result is in place.

use super::apply::change;
use super::restart;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, ChoreId};
use crate::machine::parts::Parts;
use crate::machine::tasks::Change;

pub fn finish_chore(parts: &mut Parts, out: &mut Outbox, id: ChoreId, output_was_there: bool) {
    let (task, batch, is_returning) = match parts.chores.finish(id, out) {
        Some(Chore::Publish { task, batch, .. }) => (task, batch, false),
        Some(Chore::BringBack { task, batch, .. }) => (task, batch, true),
        _ => return,
    };
    // The task may have been redone meanwhile, and be waiting for this very result to come back.
    if parts.chores.will_set_aside(&batch, task.number) {
        return;
    }
    if change(parts, out, task, Change::Publish { output_was_there, is_returning }).is_none() {
        return;
    }
    match (output_was_there, is_returning) {
        (true, true) => restart::bring_back_dependents(parts, out, task),
        (true, false) => {}
        (false, true) => {
            out.log(format!("the earlier result of {} has been deleted", parts.tasks.label(task)))
        }
        (false, false) => out.log(format!(
            "the output of {} has vanished; it will run again",
            parts.tasks.label(task)
        )),
    }
}
