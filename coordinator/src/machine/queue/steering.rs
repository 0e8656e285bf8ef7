//! Retrying, cancelling, removing and stopping.

use super::Queue;
use super::batch::Batch;
use super::chores::Chore;
use super::selection::{Selected, ranges};
use super::task::{State, Task, Turn};
use crate::machine::records::{Key, Record};
use scavenge_common::ids::{AttemptId, BatchId, Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::worker::ToWorker;

impl Queue {
    fn numbers(&self, tasks: &Selection) -> Result<Vec<(BatchId, Vec<u32>)>, Problem> {
        let flatten =
            |(batch, ranges): Selected| (batch.record.id, ranges.into_iter().flatten().collect());
        Ok(self.select(tasks)?.into_iter().map(flatten).collect())
    }

    pub(in crate::machine) fn retry(
        &mut self,
        tasks: &Selection,
        redo: bool,
    ) -> Result<u64, Problem> {
        let mut count = 0;
        for (batch, numbers) in self.numbers(tasks)? {
            count += self.requeue(batch, &numbers, redo);
            self.forgive(batch);
        }
        Ok(count)
    }

    /// Requeues the failed and cancelled among these tasks, which keep their checkpoints. With
    /// `redo`, every one starts again from nothing.
    pub(super) fn requeue(&mut self, batch: BatchId, numbers: &[u32], redo: bool) -> u64 {
        let (mut count, mut published) = (0, Vec::new());
        for &number in numbers {
            let id = TaskId { batch, number };
            let Some(task) = self.task(id) else { continue };
            let has_ended = matches!(task.state, State::Failed | State::Cancelled);
            if redo && (has_ended || task.attempts > 0) {
                published.extend(task.has_output.then_some(number));
                self.start_over(id);
            } else if has_ended {
                self.edit(id, |task| {
                    (task.state, task.trouble) = (State::Waiting(Turn::Fresh), None);
                });
            } else {
                if task.trouble().needs_time.is_some() {
                    self.edit(id, |task| task.trouble_mut().needs_time = None);
                }
                continue;
            }
            count += 1;
        }
        if let Some(name) =
            self.batches.get(&batch).map(Batch::name).filter(|_| !published.is_empty())
        {
            self.add_chore(Chore::Clear {
                batch: name.clone(),
                numbers: ranges(published.into_iter()),
            });
        }
        count
    }

    fn start_over(&mut self, id: TaskId) {
        self.recall(id);
        let Some(&Task { folders, has_result, .. }) = self.task(id) else { return };
        self.edit(id, |task| {
            let Task { attempts, unstarted, evictions, failures, .. } = *task;
            *task = Task { attempts, unstarted, evictions, failures, ..Task::default() };
            task.close_attempts();
        });
        self.discard(id, folders);
        self.disown_children(id);
        if has_result {
            self.delete(Key::result(id));
        }
    }

    /// The user has asked to go on, so failures so far no longer pause the batch.
    pub(super) fn forgive(&mut self, id: BatchId) {
        let Some(batch) = self.batches.get_mut(&id) else { return };
        batch.record.forgiven = batch.counts.failed;
        batch.record.done_before = batch.record.done_before.min(batch.counts.done);
        (batch.record.refusal, batch.record.breakdown, batch.unfit_in_a_row) = (None, None, 0);
        batch.record.loss = None;
        batch.unfit.clear();
        self.save_batch(id);
        self.forget_charges(id);
    }

    pub(super) fn save_batch(&mut self, id: BatchId) {
        if let Some(batch) = self.batches.get(&id) {
            self.put(Record::Batch(batch.record.clone()));
        }
        self.unplaced = true;
    }

    pub(in crate::machine) fn cancel(&mut self, tasks: &Selection) -> Result<u64, Problem> {
        let mut count = 0;
        for (batch, numbers) in self.numbers(tasks)? {
            let resumes = self.batches.get(&batch).is_some_and(|it| it.limits().resumes());
            for id in numbers.into_iter().map(|number| TaskId { batch, number }) {
                let Some(&Task { state: State::Waiting(_) | State::Running(_), folders, .. }) =
                    self.task(id)
                else {
                    continue;
                };
                self.recall(id);
                self.edit(id, |task| {
                    task.state = State::Cancelled;
                    task.close_attempts();
                    task.folders = folders.filter(|_| resumes);
                });
                self.discard(id, folders.filter(|_| !resumes));
                count += 1;
            }
            // A quarantine must not bring the batch's failed tasks back.
            self.forget_charges(batch);
        }
        Ok(count)
    }

    pub(in crate::machine) fn remove(&mut self, name: &Name) -> Result<u64, Problem> {
        let batch = self.find(name)?;
        let (id, count) = (batch.record.id, batch.last_number());
        for task in (1..=count).map(|number| TaskId { batch: id, number }) {
            if self.recall(task) {
                self.change(task, |task| task.state = State::Cancelled);
            }
        }
        self.excuse_waiters_of(id);
        let mut snapshots =
            self.batches.remove(&id).map(|it| it.record.snapshots).unwrap_or_default();
        snapshots
            .retain(|name| !self.batches.values().any(|it| it.record.snapshots.contains(name)));
        self.relink();
        self.forget_charges(id);
        Key::all_of(id).into_iter().for_each(|key| self.delete(key));
        self.add_chore(Chore::Remove { id, batch: name.clone(), snapshots });
        Ok(count.into())
    }

    /// Tells the workers that run the task, if any do, to kill it.
    pub(super) fn recall(&mut self, id: TaskId) -> bool {
        let Some(task) = self.task(id) else { return false };
        let holders: Vec<_> = task.lease().iter().flat_map(|lease| lease.holders()).collect();
        let attempt = id.attempt(task.attempts);
        if task.is_spare() {
            self.change(id, |task| task.unstarted += 1);
        }
        for &(rank, worker, _) in &holders {
            self.send(worker, ToWorker::Kill(AttemptId { rank, ..attempt }));
        }
        !holders.is_empty()
    }

    /// Returns the number of workers that are told to leave.
    pub(in crate::machine) fn set_stopped(&mut self, stopped: bool) -> u64 {
        (self.stopped, self.unplaced) = (stopped, true);
        let leaving: Vec<_> = self.workers.keys().copied().filter(|_| stopped).collect();
        leaving.iter().for_each(|worker| self.send(*worker, ToWorker::Leave));
        leaving.len() as u64
    }
}
