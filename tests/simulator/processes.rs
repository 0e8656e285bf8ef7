//! The processes that workers run: how long they take, what they save, and how they end.

use crate::user::HUNGER;
use crate::workers::Step;
use crate::world::{Happening, World};
use scavenge_common::ids::{AttemptId, WorkerId};
use scavenge_common::inbox::Message;
use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::{MemoryShortage, Verdict};
use scavenge_worker::machine::{self, Event, Exit, ExitDetails, Launch, Status, WarmId, Work};
use std::sync::Arc;

pub struct Process {
    pub work: Arc<Work>,
    pub warm: Option<WarmId>,
    step: machine::Step,
    started: Timestamp,
    /// The work that it found in its checkpoint.
    inherited: u64,
    /// When and how it ends, unless a signal changes that.
    pub ending: (Timestamp, Ending),
    /// How long it loads, is restored or stands still.
    pub idle_ms: u64,
    /// What a signal would have done to it, had it not been about to end.
    spared: Option<Ending>,
    /// It has been killed, and takes longer to die than its worker waits.
    pub has_stuck_processes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finishes,
    /// Saves if it can, and exits 0 with its work half done.
    Yields,
    Dies(Status),
    RunsOutOfMemory,
}

impl Process {
    /// The task's work by this time, in all its attempts.
    pub fn worked(&self, now: Timestamp) -> u64 {
        self.inherited + now.0.saturating_sub(self.started.0 + self.idle_ms)
    }
}

impl World {
    pub fn start_process(&mut self, id: WorkerId, launch: Launch) {
        let Launch { work, step, warm, .. } = &launch;
        let (work, step, warm) = (work.clone(), *step, *warm);
        let (attempt, folders) = (work.assignment.attempt, work.assignment.folders);
        if work.leads()
            && self.disk.make_folders(attempt.task, folders, work.spec.options.saving.resumes())
        {
            self.note("folders copied");
        }
        // A member that starts late may find that its gang is over, and its folders gone.
        let folder =
            self.disk.work.get(&(attempt.task, folders.current)).cloned().unwrap_or_default();
        self.check_start(id, &launch, &folder);
        if let (Some(warm), Some(worker)) = (warm, self.workers.get_mut(&id))
            && worker.warm.insert(warm, work.clone()).is_some()
        {
            self.note("warm process reused");
        }
        if step == machine::Step::Command && self.batch_of(attempt.task).has_children {
            // The inbox is the slower way, and the one with the races.
            self.note("task added by a task");
            let letter = Message::Submit(Box::new(self.user.child_of(attempt)));
            let name = self.post(WorkerId(0), letter);
            self.ledger.letters.insert(attempt, name);
        }
        let idle_ms = match work.spec.options.saving.saves_processes() {
            true => self.start_saver(id, attempt, folder.saved),
            false => self.plan.loading_ms,
        };
        let (batch, round) = (self.batch_of(attempt.task), work.assignment.round);
        let is_on_bad_device =
            self.workers[&id].node == "n1" && work.assignment.seat.devices.contains(0);
        let (lasts, ending) = if step == machine::Step::Until {
            (20, Ending::Dies(Status::Code(i32::from(round < batch.rounds()))))
        } else if step == machine::Step::Rendezvous {
            let rendezvous =
                Rendezvous { hosts: vec!["host".into()], port: 1, token: attempt.number.into() };
            (30, Ending::Dies(Status::Ready(launch.rendezvous.unwrap_or(rendezvous))))
        } else if batch.broken == Some(attempt.task.number)
            || (self.plan.has_bad_device && is_on_bad_device)
        {
            (20, Ending::Dies(Status::Code(1)))
        } else if batch.hungry == Some(attempt.task.number) && self.workers[&id].memory < HUNGER {
            (20, Ending::RunsOutOfMemory)
        } else {
            (idle_ms + batch.work.saturating_sub(folder.saved).max(1), Ending::Finishes)
        };
        let ending = (Timestamp(self.now.0 + lasts), ending);
        self.at(ending.0, Happening::Worker(id, Step::ProcessEnds(attempt)));
        let process = Process {
            work,
            warm,
            step,
            started: self.now,
            inherited: folder.saved,
            ending,
            spared: None,
            idle_ms,
            has_stuck_processes: false,
        };
        self.workers.entry(id).and_modify(|worker| drop(worker.processes.insert(attempt, process)));
    }

    pub fn hasten(
        &mut self,
        id: WorkerId,
        attempt: AttemptId,
        delay: std::ops::Range<u64>,
        ending: Ending,
    ) {
        let time = self.after(delay);
        let process =
            self.workers.get_mut(&id).and_then(|worker| worker.processes.get_mut(&attempt));
        let Some(process) = process.filter(|it| !it.has_stuck_processes) else { return };
        if time < process.ending.0 {
            process.ending = (time, ending);
            self.at(time, Happening::Worker(id, Step::ProcessEnds(attempt)));
        } else {
            process.spared = Some(ending);
        }
    }

    pub fn will_not_die(&self, attempt: AttemptId) -> bool {
        !self.plan.spares_workers()
            && self.plan.site.is_none()
            && (attempt.task.number + attempt.number).is_multiple_of(7)
    }

    pub fn linger(&mut self, id: WorkerId, attempt: AttemptId) {
        let time = self.after(11_000..30_000);
        let process = self.workers.get_mut(&id).and_then(|it| it.processes.get_mut(&attempt));
        if let Some(process) = process.filter(|it| !it.has_stuck_processes) {
            (process.ending, process.has_stuck_processes) =
                ((time, Ending::Dies(Status::Signal(9))), true);
            self.at(time, Happening::Worker(id, Step::ProcessEnds(attempt)));
            self.note("process lingered");
        }
    }

    pub fn end_process(&mut self, id: WorkerId, attempt: AttemptId) {
        let Some(processes) = self.workers.get_mut(&id).map(|worker| &mut worker.processes) else {
            return;
        };
        let is_due = processes.get(&attempt).is_some_and(|process| process.ending.0 <= self.now);
        let Some(mut process) = is_due.then(|| processes.remove(&attempt)).flatten() else {
            return;
        };
        if let Some(warm) = process.warm
            && process.has_stuck_processes
        {
            self.workers.entry(id).and_modify(|worker| _ = worker.warm.remove(&warm));
        }
        // As with DDP, a member waits for the others to join, and fails if one has gone.
        if let (Some(size), Ending::Finishes) = (process.work.assignment.gang, &process.ending.1) {
            if self.ledger.broken_gangs.contains(&attempt.task.attempt(attempt.number)) {
                self.note("gang broken");
                process.ending.1 = Ending::Dies(Status::Code(1));
            } else if !self.ledger.have_started(attempt, size) {
                process.ending =
                    (self.after(500..501), process.spared.take().unwrap_or(Ending::Finishes));
                self.at(process.ending.0, Happening::Worker(id, Step::ProcessEnds(attempt)));
                self.workers.entry(id).and_modify(|it| drop(it.processes.insert(attempt, process)));
                return;
            }
        }
        let mut details = ExitDetails::default();
        let status = match process.ending.1.clone() {
            Ending::Finishes if self.disk.full_until > self.now => {
                self.note("disk full");
                Status::DiskFull
            }
            Ending::Finishes => {
                self.save(&process, true);
                self.finish(&process.work);
                Status::Code(0)
            }
            Ending::Yields => {
                self.cut_short(&process, true);
                Status::Code(0)
            }
            Ending::Dies(status) => {
                self.cut_short(&process, false);
                status
            }
            Ending::RunsOutOfMemory => {
                self.note("out of memory");
                self.cut_short(&process, false);
                let (limit, others) =
                    (self.workers[&id].memory, self.workers[&id].processes.len() as u32);
                details.shortage = Some(MemoryShortage::Memory { limit, peak: limit / 2, others });
                Status::Signal(9)
            }
        };
        self.at(
            self.now,
            Happening::Worker(
                id,
                Step::Apply(Event::Exited(attempt, Exit { details, ..status.into() })),
            ),
        );
    }

    pub fn cut_short(&mut self, process: &Process, saves: bool) {
        let AttemptId { task, number, .. } = process.work.assignment.attempt;
        if process.step == machine::Step::Command {
            self.ledger.broken_gangs.insert(task.attempt(number));
        }
        self.save(process, saves);
    }

    /// Leaves all of its work in its checkpoint, or else that up to its last periodic save.
    fn save(&mut self, process: &Process, all: bool) {
        let Work { assignment, spec } = &*process.work;
        let worked = process.worked(self.now);
        let saved = if all {
            worked
        } else {
            process.inherited.max(worked - worked % self.plan.save_interval_ms)
        };
        let folder = self.disk.work.get_mut(&(assignment.attempt.task, assignment.folders.current));
        if let Some(folder) = folder
            && spec.options.saving.checkpoint.is_some_and(|it| !it.is_of_processes)
            && process.step == machine::Step::Command
            && process.work.leads()
        {
            folder.saved = saved;
            self.ledger.note_save(assignment, saved);
        }
    }

    fn finish(&mut self, Work { assignment, .. }: &Work) {
        let task = assignment.attempt.task;
        self.check_finish(assignment);
        let folder = self.disk.work.get_mut(&(task, assignment.folders.current));
        if let Some(folder) = folder
            && assignment.attempt.rank == 0
        {
            folder.rounds |= 1 << assignment.round.min(31);
            folder.finished_by = Some(assignment.attempt);
        }
    }

    pub fn collect(
        &mut self,
        Work { assignment, spec }: &Work,
        verdict: &Verdict,
    ) -> OutputSummary {
        let key = (assignment.attempt.task, assignment.folders.current);
        let is_done = *verdict == Verdict::Done;
        self.check_verdict(assignment, verdict);
        let letter = self.ledger.letters.get(&assignment.attempt);
        let is_unread = letter.is_some_and(|name| self.disk.inbox.contains_key(name));
        let submissions = Vec::from_iter(is_unread.then(|| self.user.child_of(assignment.attempt)));
        if assignment.attempt.rank > 0 {
            return OutputSummary { submissions, ..OutputSummary::default() };
        }
        if (is_done && self.batch_of(key.0).is_silent)
            || (!is_done && !spec.options.saving.resumes())
        {
            self.disk.work.remove(&key);
        }
        let folder = self.disk.work.get(&key);
        OutputSummary {
            has_output: is_done && folder.is_some(),
            has_saved: !is_done && folder.is_some(),
            checkpoint: if is_done {
                None
            } else {
                folder.map(|it| it.saved << 32 | u64::from(it.rounds))
            },
            submissions,
            ..OutputSummary::default()
        }
    }
}
