//! What workers say, and the answers that bring them and the queue into line.

use super::task::{Lease, State};
use super::{Queue, Worker};
use crate::machine::Effect;
use crate::machine::fleet::Sign;
use crate::machine::records::Record;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{AttemptId, WorkerId};
use scavenge_common::protocol::worker::{FromWorker, Heartbeat, ToWorker};
use scavenge_common::seats::Seat;
use scavenge_common::text::harmless;
use scavenge_common::verdict::Eviction;
use std::collections::BTreeSet;

const REMARKS_KEPT: usize = 4;
const DEPARTED_KEPT: usize = 1024;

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
        let Heartbeat {
            info,
            held,
            preparing,
            time_left,
            warned,
            members,
            remarks,
            activity,
            retired,
        } = heartbeat;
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
        worker.activity = activity.iter().copied().collect();
        self.unplaced |= worker.retired != retired;
        worker.retired = retired;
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
        self.amend_stragglers(id, &activity);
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
                        let was_spare = std::mem::take(&mut task.was_spare);
                        let count =
                            if was_spare { &mut task.unstarted } else { &mut task.evictions };
                        *count = count.saturating_sub(1);
                        task.trouble.iter_mut().for_each(|trouble| trouble.losses = 0);
                    });
                    self.take_back_loss(attempt.task);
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
}
