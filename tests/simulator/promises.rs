//! The promises, as checks on what really happened in the world.

use crate::disk::Folder;
use crate::plan::Fault;
use crate::user::Batch;
use crate::world::World;
use scavenge_common::ids::{AttemptId, BatchId, TaskId, WorkerId};
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::verdict::Verdict;
use scavenge_coordinator::machine::Machine;
use scavenge_coordinator::machine::queue::task::{State, Task};
use scavenge_coordinator::machine::records::{Record, Write};
use scavenge_worker::machine::{Job, Step};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Ledger {
    started: BTreeSet<AttemptId>,
    finished: BTreeSet<AttemptId>,
    finished_rounds: BTreeSet<(TaskId, u32)>,
    /// For each line of descent of a task's folders: its latest attempt, and the work saved.
    saved: BTreeMap<(TaskId, u32), (u32, u64)>,
    /// How often a worker has vanished with no preemption to explain it.
    pub unexplained_losses: u32,
}

impl Ledger {
    pub fn note_save(&mut self, assignment: &Assignment, work: u64) {
        let (latest, saved) =
            self.saved.entry((assignment.attempt.task, assignment.folders.oldest)).or_default();
        if *latest == assignment.attempt.number {
            *saved = work;
        }
    }
}

impl World {
    pub fn batch_of(&self, task: TaskId) -> &Batch {
        &self.user.batches[task.batch.0 as usize - 1]
    }

    fn acknowledged_tasks(&self) -> Vec<TaskId> {
        let batches = (1..).map(BatchId).zip(&self.user.batches[..self.user.submitted]);
        batches
            .flat_map(|(batch, it)| (1..=it.tasks).map(move |number| TaskId { batch, number }))
            .collect()
    }

    /// What was acknowledged survives a crash.
    pub fn check_restored(&self, machine: &Machine) {
        for id in self.acknowledged_tasks() {
            assert!(machine.queue().task(id).is_some(), "{id:?} was acknowledged, and is lost");
        }
    }

    pub fn check_write(&self, write: &Write) {
        let Write::Put(record) = write else { return };
        let Record::Task(id, task) = &**record else { return };
        let (batch, before) = (self.batch_of(*id), self.disk.task(*id));
        let was_accepted = matches!(before.state, State::Publishing | State::Done);
        let is_accepted = matches!(task.state, State::Publishing | State::Done);
        assert!(
            !was_accepted || is_accepted || self.plan.has(Fault::Redo),
            "{id:?} lost its result"
        );
        assert!(
            before.state != State::Cancelled || !is_accepted,
            "{id:?} was cancelled, and is done"
        );
        if task.state == State::Done {
            let has_result = self.disk.results.contains_key(&(batch.spec.name.clone(), id.number));
            assert!(has_result || batch.is_silent, "{id:?} is shown done, and has no result");
        }
        let may_fail = batch.broken == Some(id.number) || self.plan.has_bad_device;
        assert!(
            task.failures == 0 || may_fail || self.may_blame(task),
            "an eviction cost {id:?} a retry: {task:?}"
        );
    }

    /// Ten unexplained losses do fail a task, and lost heartbeats look like one.
    fn may_blame(&self, task: &Task) -> bool {
        task.evictions >= 10 && (self.ledger.unexplained_losses >= 10 || self.plan.loses_messages)
    }

    pub fn check_publication(&self, task: TaskId, generation: u32, output: &Folder) {
        let all_rounds =
            (1..=self.batch_of(task).rounds()).all(|round| output.rounds >> round & 1 == 1);
        assert!(
            output.finished_by.is_some() && all_rounds,
            "half of {task:?} was published: {output:?}"
        );
        assert!(!self.is_in_use(task, generation), "{task:?} was published with a process inside");
    }

    fn is_in_use(&self, task: TaskId, generation: u32) -> bool {
        let mut processes = self.workers.values().flat_map(|worker| &worker.processes);
        processes.any(|(id, it)| id.task == task && it.job.assignment.folders.current == generation)
    }

    pub fn check_start(
        &mut self,
        worker: WorkerId,
        Job { assignment, .. }: &Job,
        step: Step,
        folder: &Folder,
    ) {
        let Assignment { attempt, folders, seat, .. } = *assignment;
        assert!(
            self.disk.task(attempt.task).attempts >= attempt.number,
            "{attempt:?} is not on disk"
        );
        assert!(
            step == Step::Until || self.ledger.started.insert(attempt),
            "{attempt:?} started twice"
        );
        assert!(!self.is_in_use(attempt.task, folders.current), "{attempt:?} shares its folders");
        let others =
            self.workers[&worker].processes.values().map(|process| process.job.assignment.seat);
        let seats: Vec<_> = others.chain([seat]).collect();
        for device in 0..2 {
            let load: u32 =
                seats.iter().filter(|it| it.devices.contains(device)).map(|it| it.share).sum();
            assert!(load <= WHOLE_GPU, "{attempt:?} got a seat that was not free");
        }
        let is_wanted = self.disk.task(attempt.task).is_running(attempt.number);
        let (latest, saved) = self.ledger.saved.entry((attempt.task, folders.oldest)).or_default();
        if attempt.number > *latest {
            assert!(folder.saved >= *saved || !is_wanted, "{attempt:?} lost its checkpoint");
            (*latest, *saved) = (attempt.number, folder.saved);
        }
    }

    pub fn check_finish(&mut self, assignment: &Assignment) {
        let Assignment { attempt, round, .. } = *assignment;
        self.ledger.finished.insert(attempt);
        let is_first = self.ledger.finished_rounds.insert((attempt.task, round));
        // One that finishes just as its slice ends runs again, and finds nothing left to do.
        let is_sliced =
            self.batch_of(attempt.task).spec.limits.checkpoint.is_some_and(|it| it.slice.is_some());
        assert!(
            is_first || is_sliced || !self.plan.spares_workers(),
            "{attempt:?} repeated finished work"
        );
    }

    pub fn check_verdict(&self, assignment: &Assignment, verdict: &Verdict) {
        let went_well = matches!(verdict, Verdict::Done | Verdict::NextRound);
        let attempt = assignment.attempt;
        assert!(
            !went_well || self.ledger.finished.contains(&attempt),
            "half of {attempt:?} passed as whole"
        );
    }

    pub fn check_log(&mut self, line: &str) {
        if line.contains("is quarantined") {
            self.note("quarantine");
            assert!(
                self.plan.has_bad_device && line.contains("GPU 0 of n1"),
                "wrongly blamed: {line}"
            );
        }
    }

    pub fn check_the_end(&self) {
        assert_eq!(self.user.submitted, self.user.batches.len());
        for id in self.acknowledged_tasks() {
            let (batch, task) = (self.batch_of(id), self.disk.task(id));
            let is_broken = batch.broken == Some(id.number);
            let expected = if is_broken { State::Failed } else { State::Done };
            assert!(task.state == expected || self.may_blame(&task), "{id:?} ended as {task:?}");
            let has_result = self.disk.results.contains_key(&(batch.spec.name.clone(), id.number));
            assert_eq!(has_result, task.state == State::Done && !batch.is_silent, "{id:?}");
            let leftovers = self.disk.work.keys().filter(|(task, _)| *task == id).count();
            assert!(
                leftovers == 0 || is_broken || !self.plan.spares_workers(),
                "{id:?} left folders"
            );
        }
    }
}
