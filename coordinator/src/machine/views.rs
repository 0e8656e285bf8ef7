//! Answering queries from the machine's state.

use super::Machine;
use super::fleet::{Contact, Fleet, Pilot};
use super::queue::batch::{Batch, number_inputs};
use super::queue::task::Task;
use scavenge_common::ids::TaskId;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Answer, Query, Reply, Selection};
use scavenge_common::protocol::view::{
    AttemptView, BatchView, Counts, FleetView, PilotView, Progress, QuarantineView, Stall, Status,
    TaskPage, TaskState, TaskView, WorkerView,
};
use scavenge_common::seats::Seat;
use scavenge_deploy::answers::JobState;
use std::time::Duration;

const ROWS_PER_PAGE: usize = 2000;
/// For each batch.
const MOST_STALLS: usize = 5;

impl Machine {
    /// Results and histories are not in memory: a `result`, `usage` or `history` is to be filled in.
    pub fn answer(&self, query: &Query) -> Reply {
        Ok(match query {
            Query::Status => Answer::Status(Box::new(self.status())),
            Query::Progress(tasks) => Answer::Progress(Box::new(self.progress(tasks)?)),
            Query::Tasks { tasks, state, results, history, after } => {
                Answer::Tasks(self.page(tasks, *state, (*results, *history), *after)?)
            }
            Query::Numbers(name, inputs) => {
                let known = self.queue.named(name).map_or(&[][..], |batch| &batch.inputs);
                Answer::Numbers(number_inputs(known, inputs))
            }
            Query::FleetSpec(name) => {
                Answer::FleetSpec(self.fleets.fleets.get(name).map(|it| it.record.spec.clone()))
            }
        })
    }

    fn connected_workers(&self) -> usize {
        self.queue.workers.values().filter(|worker| worker.linked).count()
    }

    fn status(&self) -> Status {
        let queue = &self.queue;
        let (mut tasks, mut finishing, mut batches) = (Counts::default(), 0, Vec::new());
        let mut notices = self.notices(queue.batches.values(), true);
        for batch in queue.batches.values() {
            let (mut counts, stalls) = (batch.counts, queue.stalls(batch, |_| true));
            finishing += count_only_seated(&mut counts, queue.seated(batch).len());
            tasks.add(counts);
            notices.extend(stalls.iter().take(MOST_STALLS).map(Stall::problem));
            let time_left = if stalls.is_empty() { batch.time_left(queue.now) } else { None };
            batches.push(BatchView {
                name: batch.name().clone(),
                tasks: counts,
                evictions: batch.evictions,
                paused: batch.is_paused() && batch.counts.waiting > 0,
                priority: batch.limits().priority,
                fleet: batch.limits().fleet.clone(),
                local: batch.limits().local,
                eta_seconds: time_left.map(|left| left.as_secs()),
                dead_end: self.dead_end(batch),
            });
        }
        let workers = queue.workers.iter().map(|(id, worker)| WorkerView {
            id: id.to_string(),
            node: worker.info.node.clone(),
            devices: worker.info.devices.clone(),
            fleet: worker.info.fleet.clone(),
            job: worker.info.pilot,
            local: worker.info.local,
            connected: worker.linked,
            running: worker.seats.len(),
            finishing: worker
                .attempts
                .len()
                .saturating_sub(worker.spares.len() + worker.seats.len()),
        });
        let quarantined = queue.quarantines().map(|(place, until)| QuarantineView {
            node: place.node.clone(),
            device: place.device.clone(),
            seconds_left: until.since(queue.now).as_secs(),
        });
        Status {
            tasks,
            workers: self.connected_workers(),
            stopped: queue.stopped,
            finishing,
            batches,
            fleets: self.fleets.fleets.values().map(|fleet| self.fleet_view(fleet)).collect(),
            worker_list: workers.collect(),
            quarantined: quarantined.collect(),
            notices,
            gpu_hours: queue.gpu_hours(),
            failures: super::failures::groups(queue.batches.values()),
            result_bytes: queue.batches.values().map(|batch| batch.output_kib * 1024).sum(),
        }
    }

    fn fleet_view(&self, Fleet { record, .. }: &Fleet) -> FleetView {
        let pilots = self.fleets.of(&record.name).map(|(job, pilot)| {
            let reason = match &pilot.state {
                JobState::Pending { reason } if !["", "None"].contains(&reason.as_str()) => {
                    Some(reason.clone())
                }
                _ => None,
            };
            PilotView { job, state: word_for(pilot).to_owned(), reason }
        });
        FleetView {
            name: record.name.clone(),
            size: record.size,
            sbatch: record.spec.sbatch.clone(),
            pilots: pilots.collect(),
        }
    }

    fn progress(&self, tasks: &Selection) -> Result<Progress, Problem> {
        let selected = self.queue.select(tasks)?;
        let mut progress = Progress {
            workers: self.connected_workers(),
            pending_pilots: self.fleets.pilots.values().filter(|it| it.is_pending()).count(),
            ..Progress::default()
        };
        let (mut waiting, mut unfinished): (Vec<&Batch>, Vec<&Batch>) = Default::default();
        for (batch, ranges) in selected {
            let mut counts = batch.counts;
            if ranges.first() != Some(&(1..=batch.last_number())) {
                counts = Counts::default();
                let own = ranges.iter().cloned().flatten().filter_map(|number| batch.task(number));
                own.for_each(|task| *counts.of(task.shown_state()) += 1);
            }
            waiting.extend((counts.waiting > 0).then_some(batch));
            let is_meant = |number: u32| ranges.iter().any(|range| range.contains(&number));
            let seated = self.queue.seated(batch).into_iter().filter(|it| is_meant(*it)).count();
            progress.finishing += count_only_seated(&mut counts, seated);
            progress
                .stalls
                .extend(self.queue.stalls(batch, is_meant).into_iter().take(MOST_STALLS));
            progress.tasks.add(counts);
            progress.refusal = progress.refusal.or(batch.record.refusal.clone());
            progress.snapshots.extend(batch.record.spec.recipe.snapshot.clone());
            progress.remarks.extend(self.remarks_on(batch));
            progress.unreturned_results += batch.unreturned;
            if counts.unfinished() > 0 {
                unfinished.push(batch);
                progress.typical = progress.typical.max(batch.duration_within(50));
            }
        }
        progress.remarks.extend(self.retired_seats());
        progress.notices = self.notices(unfinished.into_iter(), false);
        if progress.tasks.running + progress.finishing == 0 {
            let is_final = |batch: &&Batch| self.obstacle(batch).filter(|it| it.is_final);
            let obstacles: Option<Vec<_>> = waiting.iter().map(is_final).collect();
            progress.dead_end = obstacles.and_then(|mut all| all.pop()).map(|it| it.problem);
        }
        Ok(progress)
    }

    fn page(
        &self,
        tasks: &Selection,
        state: Option<TaskState>,
        (results, history): (bool, bool),
        after: Option<TaskId>,
    ) -> Result<TaskPage, Problem> {
        let mut rows = Vec::new();
        for (batch, ranges) in self.queue.select(tasks)? {
            let first = match after {
                Some(after) if after.batch > batch.record.id => continue,
                Some(after) if after.batch == batch.record.id => after.number.saturating_add(1),
                _ => 1,
            };
            let obstacle = self.obstacle(batch);
            for number in ranges.into_iter().flat_map(|it| first.max(*it.start())..=*it.end()) {
                let Some(task) = batch.task(number) else { continue };
                if state.is_some_and(|state| state != task.shown_state()) {
                    continue;
                }
                if rows.len() == ROWS_PER_PAGE {
                    return Ok(TaskPage { rows, more: true });
                }
                let is_done = task.shown_state() == TaskState::Done;
                let worker = task
                    .lease()
                    .filter(|it| !it.is_spare)
                    .and_then(|lease| self.queue.workers.get(&lease.worker));
                rows.push(TaskView {
                    id: batch.id_of(number),
                    batch: batch.name().clone(),
                    input: batch.inputs[number as usize - 1].clone(),
                    state: task.shown_state(),
                    attempts: task
                        .attempts
                        .saturating_sub(task.unstarted + u32::from(task.is_spare())),
                    last_attempt: task.attempts,
                    evictions: task.evictions,
                    failures: task.failures,
                    round: task.rounds_done + 1,
                    exit_code: task.exit_code,
                    has_output: is_done && task.has_output,
                    result: (results && is_done && task.has_result).then(String::new),
                    error: task.trouble().error.clone(),
                    reason: self.reason(task, obstacle.as_ref()),
                    node: worker.map(|worker| worker.info.node.clone()),
                    usage: (results && task.is_gauged).then(Default::default),
                    elapsed: self.elapsed(batch, number),
                    stall: self.queue.stall(batch, number),
                    members: batch.limits().members(),
                    history: history.then(|| self.running_attempts(task)),
                    remedy: obstacle
                        .as_ref()
                        .filter(|_| history && task.shown_state() == TaskState::Waiting)
                        .map(|it| it.problem.clone()),
                });
            }
        }
        Ok(TaskPage { rows, more: false })
    }

    fn elapsed(&self, batch: &Batch, number: u32) -> Option<Duration> {
        let task = batch.task(number)?;
        let Some(lease) = task.lease().filter(|lease| !lease.is_spare) else { return task.took };
        let activity = self.queue.activity(batch, number);
        Some(activity.map_or(self.queue.now.since(lease.since), |it| it.elapsed))
    }

    fn running_attempts(&self, task: &Task) -> Vec<AttemptView> {
        let Some(lease) = task.lease() else { return Vec::new() };
        let view = |(rank, worker, seat): (u32, _, Option<Seat>)| {
            let info = &self.queue.workers.get(&worker)?.info;
            Some(AttemptView {
                number: task.attempts,
                rank,
                node: Some(info.node.clone()),
                devices: seat?.devices.pick(&info.devices).cloned().collect(),
                job: info.pilot,
                started: lease.since,
                took: self.queue.now.since(lease.since),
                verdict: None,
                loss: None,
                usage: None,
            })
        };
        lease.holders().filter_map(view).collect()
    }
}

/// Counts as waiting the tasks that have left their seats and are not done yet, of which short ones
/// have hundreds. Returns how many those are.
fn count_only_seated(counts: &mut Counts, seated: usize) -> u64 {
    let finishing = counts.running.saturating_sub(seated as u64);
    (counts.running, counts.waiting) = (counts.running - finishing, counts.waiting + finishing);
    finishing
}

fn word_for(pilot: &Pilot) -> &'static str {
    match (&pilot.state, pilot.contact) {
        (JobState::Suspended, _) => "suspended",
        (JobState::Ending, _) | (_, Contact::Left) => "leaving",
        _ if pilot.released => "leaving",
        _ if pilot.is_pending() => "pending",
        (_, Contact::Never) => "starting",
        (_, Contact::Linked) => "running",
        (_, Contact::Silent | Contact::Lost) => "silent",
    }
}
