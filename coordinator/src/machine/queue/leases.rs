//! Which workers are alive, and what becomes of the attempts of those that are not.

use super::Queue;
use crate::machine::Effect;
use crate::machine::fleet::{Fate, Sign};
use crate::machine::records::Key;
use scavenge_common::ids::{JobId, WorkerId};
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::worker::{ToWorker, heartbeat_interval};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Verdict};
use std::time::Duration;

/// How often the inbox is read while workers that could write to it exist.
const INBOX_INTERVAL: Duration = seconds(5);

#[derive(Default)]
pub(super) struct Inbox {
    last_read: Timestamp,
    /// While a read is under way: the workers that were gone before it began.
    reading_for: Option<Vec<WorkerId>>,
}

impl Queue {
    pub(in crate::machine) fn link_lost(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.linked) {
            worker.linked = false;
            self.news.extend(worker.news(Sign::Silent));
            self.bill_worker(id);
            // A retry may have been waiting for this worker.
            self.unplaced = true;
        }
    }

    pub(in crate::machine) fn worker_died(&mut self, id: WorkerId) {
        if let Some(why) = self.workers.get(&id).map(|worker| worker.silence(self.now)) {
            self.give_up(id, why, Sign::Lost);
        }
    }

    /// Acts on what Slurm says of a pilot.
    pub(in crate::machine) fn meet_fate(&mut self, job: JobId, fate: Fate) {
        let of_job = self.workers.iter().filter(|(_, worker)| worker.info.pilot == Some(job));
        for id in of_job.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(worker) = self.workers.get_mut(&id) else { continue };
            match fate {
                Fate::Suspended => worker.suspended = true,
                Fate::Surplus => {
                    worker.draining = true;
                    self.send(id, ToWorker::Drain);
                }
                Fate::Over(Eviction::Lost) => self.worker_died(id),
                Fate::Over(why) => self.give_up(id, why, Sign::Lost),
            }
        }
    }

    pub(super) fn renew_all_leases(&mut self) {
        self.workers.values_mut().for_each(|worker| worker.heard = self.now);
    }

    pub(super) fn check_leases(&mut self) {
        let beat = heartbeat_interval(self.lease);
        let quiet = self.workers.iter().map(|(id, worker)| (*id, self.now.since(worker.heard)));
        let quiet: Vec<_> = quiet.filter(|(_, silence)| *silence > beat * 4).collect();
        for (id, silence) in quiet {
            self.link_lost(id);
            // The silence begins with the first heartbeat that does not come, and a worker that
            // was cut off needs a moment to connect again.
            if silence > self.lease + beat * 2 {
                self.worker_died(id);
            }
        }
        if !self.workers.is_empty() && self.now.since(self.inbox.last_read) >= INBOX_INTERVAL {
            self.ask_for_inbox();
        }
    }

    /// Its attempts are requeued only after the inbox has been read: it may have left results.
    pub(super) fn give_up(&mut self, id: WorkerId, why: Eviction, sign: Sign) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if worker.gone.is_none() || sign == Sign::Left {
            (worker.linked, worker.gone) = (false, Some(why));
            self.news.extend(worker.news(sign));
            self.ask_for_inbox();
        }
    }

    fn ask_for_inbox(&mut self) {
        if self.inbox.reading_for.is_none() {
            let gone = self.workers.iter().filter(|(_, worker)| worker.gone.is_some());
            self.inbox.reading_for = Some(gone.map(|(id, _)| *id).collect());
            self.effects.push(Effect::ReadInbox);
        }
    }

    pub(in crate::machine) fn read_inbox(&mut self, letters: Vec<Letter>) {
        let awaited = self.inbox.reading_for.replace(Vec::new()).unwrap_or_default();
        self.inbox.last_read = self.now;
        for Letter { name, from, message } in letters {
            self.hear(from, message);
            self.effects.push(Effect::RemoveLetter(name));
        }
        for id in awaited {
            self.dismiss(id);
        }
        self.inbox.reading_for = None;
        if self.workers.values().any(|worker| worker.gone.is_some()) {
            self.ask_for_inbox();
        }
    }

    fn dismiss(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get(&id) else { return };
        let Some(why) = worker.gone else { return };
        let left = self.departed.contains(&id);
        // A worker says goodbye only when its reports are safe, so these never reached it.
        let verdict = if left { Verdict::Unstarted } else { Verdict::Evicted(why) };
        for attempt in worker.attempts.iter().copied().collect::<Vec<_>>() {
            self.lose(id, attempt, verdict.clone());
        }
        self.log(format!("worker {id} {}", if left { "left" } else { "is gone without a word" }));
        self.workers.remove(&id);
        self.delete(Key::worker(id));
        self.save_account();
        self.unplaced = true;
    }
}
