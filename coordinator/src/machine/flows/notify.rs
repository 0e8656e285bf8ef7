//! `--notify`: telling the user, once, that a batch has ended or needs a person.

use super::moves::add_chore;
use crate::machine::effects::Outbox;
use crate::machine::format::Chore;
use crate::machine::parts::Parts;
use crate::machine::show::news_of;

pub fn notify(parts: &mut Parts, out: &mut Outbox) {
    let watched = parts.tasks.batches().filter(|batch| batch.limits().notify.is_some());
    let due =
        Vec::from_iter(watched.filter_map(|batch| Some((batch.id(), news_of(parts, batch)?))));
    for (id, (occasion, notice)) in due {
        parts.tasks.amend(id, out, |record| record.notified = Some(occasion));
        add_chore(parts, out, Chore::Notify(notice.into()));
    }
}
