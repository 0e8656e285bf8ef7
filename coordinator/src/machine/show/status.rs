//! The whole pool at a glance.

use super::activity::{count_only_seated, seated, stalls};
use super::notices::{notices, stuck};
use super::obstacle::Severity;
use super::pilots::fleet_view;
use super::waits::Obstacles;
use super::{advice, failures, mixed};
use crate::machine::parts::Parts;
use crate::machine::roster::Worker;
use crate::machine::tasks::Batch;
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::view::{
    BatchView, GpuHours, QuarantineView, Stall, Status, WorkerView,
};

pub fn status(parts: &Parts) -> Status {
    let Parts { tasks, roster, now, .. } = parts;
    let obstacles = Obstacles::of(parts, tasks.batches().map(Batch::id));
    let quarantined = parts.health.quarantines().map(|(hardware, until)| QuarantineView {
        node: hardware.node.clone(),
        device: hardware.device.clone(),
        seconds_left: until.since(*now).as_secs(),
    });
    let mut status = Status {
        workers: roster.connected().count(),
        stopped: parts.is_stopped,
        fleets: parts.fleets.registry().iter().map(|fleet| fleet_view(parts, fleet)).collect(),
        worker_list: roster.iter().map(worker_view).collect(),
        quarantined: quarantined.collect(),
        notices: notices(parts, tasks.batches(), &obstacles, Severity::Routine),
        gpu_hours: gpu_hours(parts),
        failures: failures::groups(tasks.batches()),
        result_bytes: tasks.batches().map(|batch| batch.totals.output_kib * 1024).sum(),
        ..Status::default()
    };
    for problem in parts.chores.stuck().keys().filter_map(|lane| stuck(parts, lane)) {
        // The stuck lanes of batches that still exist are among the notices already.
        if !status.notices.contains(&problem) {
            status.notices.push(problem);
        }
    }
    for batch in tasks.batches() {
        let (mut counts, options, seated) = (batch.wanted(), batch.options(), seated(parts, batch));
        let stalls = stalls(parts, batch, &seated);
        let time_left =
            if stalls.is_empty() { batch.pace.time_left(counts, options, *now) } else { None };
        let is_stuck = counts.running == 0 && counts.waiting > 0;
        status.finishing += count_only_seated(&mut counts, seated.len());
        status.tasks.add(counts);
        status.notices.extend(stalls.iter().map(Stall::problem));
        status.notices.extend(mixed::mixed(parts, batch).filter(|it| !status.notices.contains(it)));
        status.notices.extend(advice::on(parts, batch));
        status.batches.push(BatchView {
            name: batch.name().clone(),
            job_name: batch.spec().job_name().cloned(),
            tasks: counts,
            evictions: batch.totals.evictions,
            paused: batch.is_paused() && batch.counts.waiting > 0,
            priority: options.resources.priority,
            fleet: options.home.fleet.clone(),
            local: options.home.local,
            eta_seconds: time_left.map(|left| left.as_secs()),
            dead_end: if is_stuck { obstacles.dead_end(batch) } else { None },
        });
    }
    status
}

fn worker_view((id, worker): (WorkerId, &Worker)) -> WorkerView {
    let Worker { info, attempts, spares, .. } = worker;
    let running = worker.seated().len();
    WorkerView {
        id: id.to_string(),
        node: info.node.clone(),
        devices: info.devices.clone(),
        fleet: info.fleet.clone(),
        job: info.pilot,
        local: info.local,
        connected: worker.linked,
        running,
        finishing: attempts.len().saturating_sub(spares.len() + running),
    }
}

fn gpu_hours(Parts { tasks, roster, account, now, .. }: &Parts) -> GpuHours {
    let mut running = 0.0;
    for (attempt, seat) in roster.connected().flat_map(|(_, worker)| &worker.seats) {
        if let Some(hold) = tasks.task(attempt.task).and_then(|task| task.hold_of(*attempt)) {
            running += now.since(hold.since).as_secs_f64() * seat.gpus();
        }
    }
    account.hours(roster.connected().map(|(id, it)| (id, it.info.capacity.gpus)), running, *now)
}
