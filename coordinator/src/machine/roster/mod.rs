//! The workers: which are alive, and what each holds. It never looks at a task.

mod inbox;
mod worker;

pub use worker::Worker;

use super::effects::Outbox;
use super::format::{Record, RecordKey};
use super::news::WorkerNews;
use inbox::InboxReads;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{AttemptId, BatchId, JobId, Name, WorkerId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::{
    Heartbeat, Revision, ToWorker, WorkerInfo, heartbeat_interval,
};
use scavenge_common::seats::MOST_DEVICES;
use scavenge_common::seats::Seat;
use scavenge_common::text::harmless;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Eviction;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const REMARKS_KEPT: usize = 8;
const DEPARTED_KEPT: usize = 1024;

pub struct Roster {
    lease: Duration,
    workers: BTreeMap<WorkerId, Worker>,
    /// The workers that said goodbye lately, kept so that a late heartbeat does not bring one back.
    departed: VecDeque<WorkerId>,
    inbox: InboxReads,
    /// What workers have lately said of how they run tasks.
    remarks: Vec<Problem>,
    /// News of the workers that are pilots, with the job and the fleet of each.
    news: Vec<(JobId, Name, WorkerNews)>,
}

impl Roster {
    pub fn new(lease: Duration) -> Self {
        let (workers, departed, inbox, remarks, news) = Default::default();
        Self { lease, workers, departed, inbox, remarks, news }
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Worker)> + Clone {
        self.workers.iter().map(|(id, worker)| (*id, worker))
    }

    pub fn workers(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.values()
    }

    pub fn connected(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.iter().filter(|(_, worker)| worker.linked)
    }

    /// The workers that take tasks.
    pub fn available(&self) -> impl Iterator<Item = &WorkerInfo> + Clone {
        self.workers().filter(|worker| worker.takes_tasks()).map(|worker| &worker.info)
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn has_departed(&self, id: WorkerId) -> bool {
        self.departed.contains(&id)
    }

    pub fn restore(&mut self, id: WorkerId, info: WorkerInfo, now: Timestamp) {
        self.workers.insert(id, Worker::new(info, now));
    }

    /// Takes in what a worker says of itself, and renews its lease.
    pub fn hear(&mut self, id: WorkerId, heartbeat: &Heartbeat, now: Timestamp, out: &mut Outbox) {
        let Heartbeat { info, time_left, .. } = heartbeat;
        let is_new = !self.workers.contains_key(&id);
        let has_restarted = is_new && info.restarts > 0;
        if has_restarted {
            let earlier = self.iter().filter(|(_, other)| info.replaces(&other.info));
            for other in Vec::from_iter(earlier.map(|(id, _)| id)) {
                self.give_up(other, Eviction::Lost, out);
            }
        }
        let worker = self.workers.entry(id).or_insert_with(|| {
            let (node, capacity) = (harmless(&info.node), info.capacity);
            out.log(format!("worker {id} joined on {node} with {capacity}"));
            out.put(Record::Worker(id, info.clone()));
            Worker::new(info.clone(), now)
        });
        let (is_back, is_newly_warned) = (!worker.linked, heartbeat.warned && !worker.warned);
        let has_more_time = worker.note_end(time_left.map(|left| now + left));
        let has_other_seats =
            worker.retired != heartbeat.retired || worker.owners != heartbeat.yielded;
        if is_back || has_more_time || has_other_seats {
            out.replan();
        }
        if heartbeat.retired.iter().any(|seat| !worker.retired.contains(seat)) {
            worker.last_retirement = Some(now);
        }
        (worker.heard, worker.linked, worker.suspended, worker.gone) = (now, true, false, None);
        worker.warned |= heartbeat.warned;
        worker.preparing.clone_from(&heartbeat.preparing);
        worker.activity = heartbeat.activity.iter().copied().collect();
        worker.retired.clone_from(&heartbeat.retired);
        worker.yielded =
            heartbeat.yielded.keys().copied().filter(|at| *at < MOST_DEVICES).collect();
        worker.owners.clone_from(&heartbeat.yielded);
        if is_back {
            let shape = PilotShape { capacity: worker.info.capacity, lifetime: *time_left };
            if has_restarted {
                self.announce(id, WorkerNews::Restarted);
            }
            self.announce(id, WorkerNews::Linked(shape));
        }
        if let (true, Some(job)) = (is_new, info.successor) {
            self.announce(id, WorkerNews::Submitted(job));
        }
        if is_newly_warned {
            self.announce(id, WorkerNews::Warned);
        }
        for remark in &heartbeat.remarks {
            if self.remark(remark.clone()) {
                out.log(harmless(&remark.cause));
            }
        }
    }

    pub fn renew_all_leases(&mut self, now: Timestamp) {
        self.workers.values_mut().for_each(|worker| worker.heard = now);
    }

    /// The workers that have fallen silent, and whether the lease of each has run out.
    pub fn silent(&self, now: Timestamp) -> Vec<(WorkerId, bool)> {
        let beat = heartbeat_interval(self.lease);
        let silences = self.iter().map(|(id, worker)| (id, now.since(worker.heard)));
        // The silence begins with the first heartbeat that does not come, and a worker that was cut
        // off needs a moment to connect again.
        let judge = |(id, silence)| (id, silence > self.lease + beat * 2);
        silences.filter(|(_, silence)| *silence > beat * 4).map(judge).collect()
    }

    /// Marks the worker as out of touch. Returns false if it was not linked.
    pub fn unlink(&mut self, id: WorkerId, out: &mut Outbox) -> bool {
        let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.linked) else {
            return false;
        };
        worker.linked = false;
        self.announce(id, WorkerNews::Silent);
        // A retry may have been waiting for this worker.
        out.replan();
        true
    }

    pub fn suspend(&mut self, id: WorkerId) {
        self.workers.entry(id).and_modify(|worker| worker.suspended = true);
    }

    pub fn drain(&mut self, id: WorkerId, out: &mut Outbox) {
        self.workers.entry(id).and_modify(|worker| worker.draining = true);
        out.send(id, ToWorker::Drain);
    }

    pub fn give_up(&mut self, id: WorkerId, why: Eviction, out: &mut Outbox) {
        if self.get(id).is_some_and(|worker| worker.gone.is_none()) {
            self.mark_gone(id, why, WorkerNews::Lost, out);
        }
    }

    pub fn note_goodbye(&mut self, id: WorkerId, out: &mut Outbox) {
        if self.departed.len() == DEPARTED_KEPT {
            self.departed.pop_front();
        }
        self.departed.push_back(id);
        self.mark_gone(id, Eviction::Preempted, WorkerNews::Left, out);
    }

    fn mark_gone(&mut self, id: WorkerId, why: Eviction, news: WorkerNews, out: &mut Outbox) {
        if let Some(worker) = self.workers.get_mut(&id) {
            (worker.linked, worker.gone) = (false, Some(why));
            self.announce(id, news);
            self.ask_for_inbox(out);
        }
    }

    pub fn forget(&mut self, id: WorkerId, out: &mut Outbox) {
        let how = if self.has_departed(id) { "left" } else { "is gone without a word" };
        out.log(format!("worker {id} {how}"));
        self.workers.remove(&id);
        out.delete(RecordKey::worker(id));
        out.replan();
    }

    pub fn poll_inbox(&mut self, now: Timestamp, out: &mut Outbox) {
        if !self.is_empty() && self.inbox.is_due(now) {
            self.ask_for_inbox(out);
        }
    }

    /// Returns the workers that can have left nothing beyond the letters of this read.
    pub fn open_inbox(&mut self, now: Timestamp) -> Vec<WorkerId> {
        self.inbox.open(now)
    }

    pub fn close_inbox(&mut self, out: &mut Outbox) {
        self.inbox.close();
        if self.workers().any(|worker| worker.gone.is_some()) {
            self.ask_for_inbox(out);
        }
    }

    fn ask_for_inbox(&mut self, out: &mut Outbox) {
        let gone = self.workers.iter().filter(|(_, worker)| worker.gone.is_some());
        self.inbox.ask(gone.map(|(id, _)| *id), out);
    }

    pub fn hold(&mut self, id: WorkerId, attempt: AttemptId, seat: Option<Seat>, is_spare: bool) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.attempts.insert(attempt);
            worker.seats.extend(seat.map(|seat| (attempt, seat)));
            if is_spare {
                worker.spares.insert(attempt);
            }
        }
    }

    pub fn release(&mut self, id: WorkerId, attempt: AttemptId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.attempts.remove(&attempt);
            worker.seats.remove(&attempt);
            worker.spares.remove(&attempt);
        }
    }

    /// Frees the attempt's seat, though its verdict has yet to come.
    pub fn vacate(&mut self, id: WorkerId, attempt: AttemptId, out: &mut Outbox) {
        if self.workers.get_mut(&id).and_then(|worker| worker.seats.remove(&attempt)).is_some() {
            out.replan();
        }
    }

    /// Notes that the worker is being sent this revision. Returns false if it had it already.
    pub fn note_spec_sent(&mut self, id: WorkerId, batch: BatchId, revision: Revision) -> bool {
        let worker = self.workers.get_mut(&id);
        worker.is_some_and(|worker| worker.specs.insert(batch, revision) != Some(revision))
    }

    pub fn forget_spec(&mut self, id: WorkerId, batch: BatchId) {
        self.workers.entry(id).and_modify(|worker| _ = worker.specs.remove(&batch));
    }

    pub fn remarks(&self) -> &[Problem] {
        &self.remarks
    }

    /// Keeps a remark. Returns false if it is known, or there is no room for it.
    fn remark(&mut self, remark: Problem) -> bool {
        let is_kept = !self.remarks.contains(&remark) && self.remarks.len() < REMARKS_KEPT;
        if is_kept {
            self.remarks.push(remark);
        }
        is_kept
    }

    pub fn forget_remarks(&mut self) {
        self.remarks.clear();
    }

    pub fn announce(&mut self, id: WorkerId, news: WorkerNews) {
        if let Some(info @ WorkerInfo { pilot: Some(job), fleet: Some(fleet), .. }) =
            self.workers.get(&id).map(|worker| &worker.info)
            && !self.workers.values().any(|other| other.info.replaces(info))
        {
            self.news.push((*job, fleet.clone(), news));
        }
    }

    pub fn take_news(&mut self) -> Vec<(JobId, Name, WorkerNews)> {
        std::mem::take(&mut self.news)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::time::seconds;

    #[test]
    fn a_read_of_the_inbox_answers_only_for_those_that_were_gone_when_it_began() {
        let (mut roster, out, now) =
            (Roster::new(seconds(60)), &mut Outbox::default(), Timestamp(1000));
        let workers = [WorkerId(1), WorkerId(2)];
        workers.iter().for_each(|id| roster.hear(*id, &Heartbeat::default(), now, out));
        workers.iter().for_each(|id| roster.give_up(*id, Eviction::Lost, out));
        assert_eq!(roster.open_inbox(now), workers[..1]);
        roster.forget(workers[0], out);
        roster.close_inbox(out);
        assert_eq!(roster.open_inbox(now), workers[1..]);
    }
}
