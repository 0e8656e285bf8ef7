//! Answering queries about a pool, in the same way with a coordinator and without.

use crate::machine::format::{BatchRecord, GroupRecord, Record, RecordKey};
use crate::machine::{Effect, Event, Machine, ended_attempt};
use crate::storage::check::{Copy, explain};
use crate::storage::{Claim, Store};
use scavenge_common::ids::TaskId;
use scavenge_common::inbox::{self, Letter};
use scavenge_common::pool::{Crash, Pool};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Answer, Query, Reply};
use scavenge_common::protocol::receipts::BatchReceipts;
use scavenge_common::protocol::worker::DEFAULT_LEASE;
use scavenge_common::time::Timestamp;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

const RESULT_BYTES_PER_PAGE: usize = 8 << 20;
const USUAL_ITEM_BYTES: usize = 150;
const ITEMS_PER_PAGE: usize = RESULT_BYTES_PER_PAGE / USUAL_ITEM_BYTES;

/// A private copy of the pool's records, which needs no ownership and no room in the pool.
pub struct Replica {
    machine: Machine,
    copy: Copy,
}

impl Replica {
    pub fn of(pool: &Pool) -> Result<Self, Problem> {
        // The inbox is read first, because a letter is removed only after it has reached the store.
        let letters = inbox::read(pool).map_err(unreadable)?;
        Self::replay(pool, Copy::of(pool)?, letters).map_err(|error| explain(pool, &error))
    }

    fn replay(pool: &Pool, copy: Copy, letters: Vec<Letter>) -> io::Result<Self> {
        let store = &copy.store;
        let mut machine = Machine::new(DEFAULT_LEASE, pool.is_stopped(), Timestamp::now());
        restore(&mut machine, store, pool)?;
        // The letters in the inbox are shown too. Their writes go into the copy; all other effects
        // are for a coordinator to perform.
        let mut effects = machine.start(letters, Timestamp::now());
        effects.extend(machine.apply(Event::InboxRead(Vec::new()), Timestamp::now()));
        let write = |effect| if let Effect::Store(write) = effect { Some(write) } else { None };
        let writes: Vec<_> = effects.into_iter().filter_map(write).collect();
        if !writes.is_empty() {
            store.commit(writes, store.tally()?, || Ok(()))?;
        }
        Ok(Self { machine, copy })
    }

    pub fn answer(&self, query: &Query) -> Reply {
        fill_in_results(&self.copy.store, self.machine.answer(query))
    }
}

/// What a pool that has yet to be made would answer.
pub fn answer_of_a_new_pool(query: &Query) -> Reply {
    Machine::new(DEFAULT_LEASE, false, Timestamp::now()).answer(query)
}

pub(crate) fn restore(machine: &mut Machine, store: &Store, pool: &Pool) -> io::Result<()> {
    store.load(|mut record| {
        if let Record::Batch(BatchRecord { spec, .. })
        | Record::Group(_, GroupRecord { spec, .. }) = &mut record
        {
            Arc::make_mut(spec).follow_snapshot(&pool.snapshots());
        }
        machine.restore(record);
    })
}

pub(crate) fn lacks_results(reply: &Reply) -> bool {
    matches!(reply, Ok(Answer::Receipts(_)))
        || matches!(reply, Ok(Answer::Tasks(page)) if page.rows.iter().any(|row| row.result.is_some() || row.usage.is_some() || row.history.is_some()))
}

pub(crate) fn fill_in_results(store: &Store, reply: Reply) -> Reply {
    let mut page = match reply {
        Ok(Answer::Tasks(page)) => page,
        Ok(Answer::Receipts(page)) => return fill_in_receipts(store, page).map_err(unreadable),
        other => return other,
    };
    let (mut bytes, mut filled) = (0, 0);
    for row in &mut page.rows {
        if bytes > RESULT_BYTES_PER_PAGE {
            page.more = true;
            break;
        }
        if row.result.take().is_some() {
            let keep = |record| {
                if let Record::Result(_, json) = record {
                    row.result = Some(json)
                }
            };
            store.scan(&RecordKey::result(row.id), keep).map_err(unreadable)?;
        }
        if row.usage.take().is_some() || (row.history.is_some() && row.last_attempt > 0) {
            let mut ended = Vec::new();
            let keep = |record| {
                if let Record::History(id, history) = record {
                    ended.extend(ended_attempt(&row.batch, id, history));
                }
            };
            store.scan(&RecordKey::history(row.id), keep).map_err(unreadable)?;
            row.usage =
                ended.iter().rev().filter(|it| it.rank == 0).find_map(|it| it.usage.clone());
            if let Some(running) = &mut row.history {
                // An attempt that was given up for lost and came back is listed as ended too.
                ended.retain(|old| {
                    !running.iter().any(|it| (it.number, it.rank) == (old.number, old.rank))
                });
                running.splice(..0, ended);
            }
        }
        bytes += row.result.as_ref().map_or(0, String::len);
        filled += 1;
    }
    page.rows.truncate(filled);
    Ok(Answer::Tasks(page))
}

/// Cuts the page short where it would grow too large.
fn fill_in_receipts(store: &Store, mut page: Vec<BatchReceipts>) -> io::Result<Answer> {
    let mut room = ITEMS_PER_PAGE;
    for batch in &mut page {
        let (mut known, mut filled) = (BTreeSet::new(), 0);
        for task in batch.tasks.iter_mut() {
            if room == 0 {
                break;
            }
            let own = task
                .own
                .is_some()
                .then(|| RecordKey::receipt(TaskId { batch: batch.id, number: task.number }));
            let sets = task
                .sets
                .iter()
                .filter(|id| known.insert(**id))
                .map(|id| RecordKey::set(batch.id, *id));
            for key in Vec::from_iter(sets.chain(own)) {
                store.scan(&key, |record| match record {
                    Record::Set(_, set) => {
                        room = room.saturating_sub(set.bytes() / USUAL_ITEM_BYTES);
                        batch.sets.push(set);
                    }
                    Record::Receipt(_, items) => {
                        room = room.saturating_sub(items.len());
                        task.own = Some(items);
                    }
                    _ => {}
                })?;
            }
            filled += 1;
        }
        batch.tasks.truncate(filled);
    }
    page.retain(|batch| !batch.tasks.is_empty());
    Ok(Answer::Receipts(page))
}

fn unreadable(error: io::Error) -> Problem {
    Problem::pool(format!("cannot read the pool's records: {error}"), "try again")
}

/// Describes the last coordinator's crash, unless it handed the pool back. The caller must have
/// found that no coordinator answers.
pub fn unreplaced_crash(pool: &Pool) -> Option<Crash> {
    Claim::read(pool).ok()??.crash(pool)
}
