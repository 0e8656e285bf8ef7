//! `--notify`: telling the user, once, that a batch has ended or needs a person.

use super::apply::add_chore;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, Notice, NotifyReason};
use crate::machine::parts::Parts;
use crate::machine::show::news_of;
use crate::machine::tasks::BatchChange;
use scavenge_common::ids::BatchId;

pub fn due(parts: &Parts) -> impl Iterator<Item = (BatchId, (NotifyReason, Notice))> {
    let watched = parts.tasks.batches().filter(|batch| batch.spec().links.notify.is_some());
    watched.filter_map(|batch| Some((batch.id(), news_of(parts, batch)?)))
}

pub fn notify(parts: &mut Parts, out: &mut Outbox) {
    for (id, (reason, notice)) in Vec::from_iter(due(parts)) {
        parts.tasks.change_batch(id, BatchChange::NoteNotified(reason), out);
        add_chore(parts, out, Chore::Notify(notice.into()));
    }
}
