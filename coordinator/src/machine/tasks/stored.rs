//! A task to and from its form on disk.

use super::attempts::Attempts;
use super::task::{AttemptCounts, Run, RunKind, State, Task};
use crate::machine::format::{Outcome, StoredRun, StoredState, StoredTask, WorkerSeat};
use scavenge_common::seats::Seat;

impl From<StoredTask> for Task {
    fn from(stored: StoredTask) -> Self {
        let StoredTask { unstarted, evictions, failures, accept_from, folders, .. } = stored;
        let StoredTask { has_output, output_kib, has_result, took, extent, .. } = stored;
        let outcome =
            Outcome { took: took.unwrap_or_default(), has_output, output_kib, has_result, extent };
        let state = match stored.state {
            StoredState::Waiting(turn) => State::Waiting(turn),
            StoredState::Running(run) => match *run {
                StoredRun { is_spare: true, worker, since, .. } => State::Spare { worker, since },
                StoredRun { since, racers, .. } if !racers.is_empty() => {
                    State::Running(Box::new(Run { since, kind: RunKind::Race(racers) }))
                }
                StoredRun { worker, seat, since, gang, .. } => {
                    let alone = RunKind::Alone(WorkerSeat(worker, seat));
                    let kind = gang.map_or(alone, |gang| RunKind::Gang(*gang));
                    State::Running(Box::new(Run { since, kind }))
                }
            },
            StoredState::Publishing => State::Publishing(outcome),
            StoredState::Done => State::Done(outcome),
            StoredState::Failed => State::Failed,
            StoredState::Cancelled => State::Cancelled,
        };
        let (latest, may_live) = (stored.attempts, stored.unreported);
        Self {
            state,
            attempts: Attempts { latest, accept_from, may_live, folders },
            attempt_counts: AttemptCounts {
                unstarted,
                evictions,
                failures,
                restarts: stored.restarts,
            },
            rounds_done: stored.rounds_done,
            was_spare: stored.was_spare,
            has_saved: stored.has_saved,
            exit_code: stored.exit_code,
            has_gpu_usage: stored.has_gpu_usage,
            is_stale: stored.is_stale,
            trouble: stored.trouble,
            provenance: stored.provenance,
            peak_memory: stored.peak_memory,

            accepted: if stored.made == 0 { stored.accepted } else { latest },
            built_from: stored.built_from,
            earlier: stored.earlier,
            is_abandoned: stored.is_abandoned,
            is_removed: stored.is_removed,
            warning: stored.warning,
            job_id: stored.job_id,
        }
    }
}

impl From<&Task> for StoredTask {
    fn from(task: &Task) -> Self {
        let running = |WorkerSeat(worker, seat), since, gang, racers| {
            let is_spare = task.is_spare();
            StoredState::Running(Box::new(StoredRun {
                worker,
                seat,
                since,
                gang,
                is_spare,
                racers,
            }))
        };
        let state = match &task.state {
            State::Waiting(turn) => StoredState::Waiting(*turn),
            State::Spare { worker, since } => {
                running(WorkerSeat(*worker, Seat::default()), *since, None, Vec::new())
            }
            State::Running(run) => match &run.kind {
                RunKind::Alone(seat) => running(*seat, run.since, None, Vec::new()),
                RunKind::Race(racers) => running(racers[0].seat, run.since, None, racers.clone()),
                RunKind::Gang(gang) => running(
                    gang.members[0].seat,
                    run.since,
                    Some(Box::new(gang.clone())),
                    Vec::new(),
                ),
            },
            State::Publishing(_) => StoredState::Publishing,
            State::Done(_) => StoredState::Done,
            State::Failed => StoredState::Failed,
            State::Cancelled => StoredState::Cancelled,
        };
        let Outcome { has_output, output_kib, has_result, extent, .. } =
            task.outcome().unwrap_or_default();
        let Attempts { latest, accept_from, may_live, folders } = task.attempts;
        let AttemptCounts { unstarted, evictions, failures, restarts } = task.attempt_counts;
        Self {
            state,
            attempts: latest,
            unstarted,
            evictions,
            failures,
            rounds_done: task.rounds_done,
            accept_from,
            unreported: may_live,
            was_spare: task.was_spare,
            folders,
            has_saved: task.has_saved,
            exit_code: task.exit_code,
            has_output,
            output_kib,
            has_result,
            has_gpu_usage: task.has_gpu_usage,
            is_stale: task.is_stale,
            took: task.outcome().map(|outcome| outcome.took),
            trouble: task.trouble.clone(),
            era: 0,
            provenance: task.provenance.clone(),
            peak_memory: task.peak_memory,
            restarts,
            made: 0,
            accepted: task.accepted,
            built_from: task.built_from,
            earlier: task.earlier.clone(),
            is_abandoned: task.is_abandoned,
            is_removed: task.is_removed,
            warning: task.warning.clone(),
            job_id: task.job_id,
            extent,
        }
    }
}
