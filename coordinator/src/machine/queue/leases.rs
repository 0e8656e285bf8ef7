//! Which workers are alive, and what becomes of the attempts of those that are not.

use super::Queue;
use super::task::{Lease, State};
use crate::machine::Effect;
use crate::machine::fleet::{Fate, PilotNews, Sign};
use crate::machine::records::{Key, Record};
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{AttemptId, BatchId, JobId, WorkerId};
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::worker::{
    FromWorker, Heartbeat, ToWorker, WorkerInfo, heartbeat_interval,
};
use scavenge_common::seats::Seat;
use scavenge_common::text::harmless;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Verdict};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How often the inbox is read while workers that could write to it exist.
const INBOX_INTERVAL: Duration = seconds(5);
const REMARKS_KEPT: usize = 4;
const DEPARTED_KEPT: usize = 1024;

pub struct Worker {
    pub info: WorkerInfo,
    heard: Timestamp,
    /// Its GPU time is in the account up to here.
    pub(super) billed: Timestamp,
    /// Connected and answering, so that it can be given tasks.
    pub linked: bool,
    /// It has said that it starts nothing more.
    pub warned: bool,
    draining: bool,
    suspended: bool,
    pub ends: Option<Timestamp>,
    /// Those whose lease it holds.
    pub attempts: BTreeSet<AttemptId>,
    /// Those of them that have a seat, and have not vacated it.
    pub seats: BTreeMap<AttemptId, Seat>,
    /// How many of them are spares.
    pub spares: usize,
    pub preparing: Vec<BatchId>,
    /// The revision of each batch that it has been sent.
    pub specs: BTreeMap<BatchId, u32>,
    /// Given up for this reason, pending a look at the inbox.
    gone: Option<Eviction>,
}

#[derive(Default)]
pub(super) struct Inbox {
    last_read: Timestamp,
    /// While a read is under way: the workers that were gone before it began.
    reading_for: Option<Vec<WorkerId>>,
}

impl Worker {
    pub(super) fn new(info: WorkerInfo, now: Timestamp) -> Self {
        Self {
            info,
            heard: now,
            billed: now,
            linked: false,
            warned: false,
            draining: false,
            suspended: false,
            ends: None,
            attempts: BTreeSet::new(),
            seats: BTreeMap::new(),
            spares: 0,
            preparing: Vec::new(),
            specs: BTreeMap::new(),
            gone: None,
        }
    }

    pub fn takes_tasks(&self) -> bool {
        self.linked && !self.warned && !self.draining
    }

    fn news(&self, sign: Sign) -> Option<PilotNews> {
        Some(PilotNews { job: self.info.pilot?, fleet: self.info.fleet.clone()?, sign })
    }

    /// What its silence means.
    fn silence(&self, now: Timestamp) -> Eviction {
        if self.ends.is_some_and(|end| end <= now && end <= self.heard + seconds(30)) {
            Eviction::TimeLimit
        } else if self.warned || self.suspended {
            Eviction::Preempted
        } else {
            Eviction::Lost
        }
    }
}

impl Queue {
    pub(in crate::machine) fn hear(&mut self, from: WorkerId, message: FromWorker) {
        match message {
            FromWorker::Heartbeat(heartbeat) => self.heartbeat(from, *heartbeat),
            FromWorker::Vacated(attempt) => self.vacate(from, attempt),
            FromWorker::Relieved(finished, spare, seat) => {
                self.vacate(from, finished);
                self.seat_spare(spare, seat);
            }
            FromWorker::Several(messages) => {
                messages.into_iter().for_each(|it| self.hear(from, it))
            }
            FromWorker::Submit(submission) => self.adopt_from_inbox(*submission),
            FromWorker::Report(mut report) => {
                for submission in std::mem::take(&mut report.findings.submissions) {
                    self.adopt_from_inbox(submission);
                }
                self.send(from, ToWorker::Ack(report.attempt));
                self.settle(from, *report);
            }
            FromWorker::Goodbye => {
                if self.departed.len() == DEPARTED_KEPT {
                    self.departed.pop_front();
                }
                self.departed.push_back(from);
                if self.workers.get(&from).is_some_and(|worker| worker.linked) {
                    self.bill_worker(from);
                }
                let waited = self.workers.get(&from).filter(|it| it.attempts.is_empty());
                let waited = waited.filter(|_| self.expects_gang(from));
                self.news.extend(waited.and_then(|worker| worker.news(Sign::GaveUpOnGang)));
                self.give_up(from, Eviction::Preempted, Sign::Left);
            }
        }
    }

    fn heartbeat(&mut self, id: WorkerId, heartbeat: Heartbeat) {
        let Heartbeat { info, held, preparing, time_left, warned, members, remarks } = heartbeat;
        if self.departed.contains(&id) {
            return;
        }
        if !self.workers.contains_key(&id) {
            self.log(format!(
                "worker {id} joined on {} with {}",
                harmless(&info.node),
                info.capacity
            ));
            self.put(Record::Worker(id, info.clone()));
        }
        let worker = self.workers.entry(id).or_insert_with(|| Worker::new(info, self.now));
        if !worker.linked {
            self.unplaced = true;
            let shape = PilotShape { capacity: worker.info.capacity, lifetime: time_left };
            self.news.extend(worker.news(Sign::Linked(shape)));
        }
        if warned && !worker.warned {
            worker.warned = true;
            self.news.extend(worker.news(Sign::Warned));
        }
        (worker.heard, worker.linked, worker.suspended, worker.gone) =
            (self.now, true, false, None);
        worker.ends = time_left.map(|left| self.now + left);
        worker.preparing = preparing;
        let must_drain = worker.draining && !worker.warned;
        self.bill_worker(id);
        self.effects.push(Effect::Pulse(id));
        if self.stopped {
            self.send(id, ToWorker::Leave);
        } else if must_drain {
            self.send(id, ToWorker::Drain);
        }
        for remark in remarks {
            if !self.remarks.contains(&remark) && self.remarks.len() < REMARKS_KEPT {
                self.log(harmless(&remark.cause));
                self.remarks.push(remark);
            }
        }
        self.reconcile(id, held);
        for (attempt, stage) in members {
            self.note_stage(attempt, stage);
        }
        let own = self.workers.get(&id).into_iter().flat_map(|worker| worker.attempts.iter());
        for attempt in own.filter(|it| self.gang_of(**it).is_some()).copied().collect::<Vec<_>>() {
            self.send_cue(attempt);
        }
    }

    /// Makes what the worker holds and what we believe it holds the same.
    fn reconcile(&mut self, id: WorkerId, held: Vec<(AttemptId, Option<Seat>)>) {
        let believed = self.workers.get(&id).into_iter().flat_map(|it| it.attempts.iter());
        let mut unreceived: BTreeSet<AttemptId> = believed.copied().collect();
        for (attempt, seat) in held {
            let is_ours = unreceived.remove(&attempt);
            let was_lost = self.task(attempt.task).is_some_and(|it| it.can_readopt(attempt.number));
            match seat {
                None => self.vacate(id, attempt),
                Some(seat) if is_ours => self.seat_spare(attempt, seat),
                Some(seat) if was_lost => {
                    let lease = Lease::alone((id, seat), self.now);
                    self.edit(attempt.task, |task| {
                        task.state = State::Running(Box::new(lease));
                        // A spare was given up as unstarted.
                        let count =
                            if task.was_spare { &mut task.unstarted } else { &mut task.evictions };
                        *count = count.saturating_sub(1);
                        task.trouble.iter_mut().for_each(|trouble| trouble.losses = 0);
                    });
                }
                Some(_) => self.send(id, ToWorker::Kill(attempt)),
            }
        }
        for attempt in unreceived {
            // It may have been sent, and dropped for want of the spec.
            self.workers.get_mut(&id).map(|worker| worker.specs.remove(&attempt.task.batch));
            self.send_assignment(attempt);
        }
    }

    fn vacate(&mut self, id: WorkerId, attempt: AttemptId) {
        self.unplaced |=
            self.workers.get_mut(&id).and_then(|it| it.seats.remove(&attempt)).is_some();
    }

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
    fn give_up(&mut self, id: WorkerId, why: Eviction, sign: Sign) {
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
