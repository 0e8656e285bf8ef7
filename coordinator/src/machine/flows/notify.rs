//! `--notify`: telling the user, once, that a batch has ended or needs a person.

use super::apply::add_chore;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, NotifyReason};
use crate::machine::parts::Parts;
use crate::machine::plan::has_ended;
use crate::machine::show::due_news;
use crate::machine::tasks::{Batch, BatchChange};

pub fn notify(parts: &mut Parts, out: &mut Outbox) {
    for (id, reason, notice) in due_news(parts) {
        parts.tasks.change_batch(id, BatchChange::NoteNotified(Some(reason)), out);
        add_chore(parts, out, Chore::Notify(notice.into()));
    }
}

/// Lets the batches that a request has taken up again tell of their next end, though no attempt may
/// run before it.
pub fn reopen(parts: &mut Parts, out: &mut Outbox) {
    let goes_on = |it: &&Batch| {
        matches!(it.record.notified, Some(NotifyReason::Ended { .. }))
            && !has_ended(&parts.tasks, it)
    };
    for id in Vec::from_iter(parts.tasks.batches().filter(goes_on).map(Batch::id)) {
        parts.tasks.change_batch(id, BatchChange::NoteNotified(None), out);
    }
}
