//! How many more pilots the waiting tasks could use.

use super::Queue;
use super::batch::Batch;
use super::task::{State, Task, Turn};
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::Name;
use scavenge_common::protocol::worker::WorkerInfo;

impl Batch {
    pub(in crate::machine) fn may_use(&self, fleet: Option<&Name>) -> bool {
        self.limits().fleet.as_ref().is_none_or(|own| Some(own) == fleet)
    }

    pub(in crate::machine) fn may_run_on(&self, worker: &WorkerInfo) -> bool {
        self.may_use(worker.fleet.as_ref())
            && (self.limits().local || !worker.local)
            && worker.edition >= self.record.spec.edition()
    }

    /// Whether `task` could run on a pilot of this shape that has just started.
    pub(in crate::machine) fn fits(&self, task: &Task, shape: PilotShape) -> bool {
        shape.capacity.seats_for(self.limits().needs) > 0
            && shape.lifetime.is_none_or(|lifetime| self.time_needed(task, lifetime) < lifetime)
    }
}

impl Queue {
    /// Counts up to `most`, and only tasks that such a pilot could start now.
    pub(in crate::machine) fn demand(&self, fleet: &Name, shape: PilotShape, most: u32) -> u32 {
        let (search, mut pilots) = (self.search(), 0.0);
        // Tasks on a warned worker are about to come back, and their pilot should be on its way.
        let doomed = self.workers.values().filter(|worker| worker.warned);
        let doomed: Vec<_> =
            doomed.flat_map(|worker| worker.seats.keys()).map(|it| it.task).collect();
        for batch in self.batches.values().filter(|batch| batch.counts.unfinished() > 0) {
            let seats = shape.capacity.seats_for(batch.limits().needs);
            let is_servable = seats > 0 && batch.may_use(Some(fleet)) && self.can_gather(batch);
            if !(is_servable && self.is_open(batch)) {
                continue;
            }
            let members = batch.limits().members();
            // A gang's first seats are there, and wait for the rest.
            let first =
                batch.ready().next().filter(|(.., task)| members > 1 && batch.fits(task, shape));
            if let Some((.., task)) = first.filter(|(.., task)| !search.holds_out(batch, task)) {
                pilots -=
                    f64::from(search.free_seats(batch, task).min(members - 1)) / f64::from(seats);
            }
            let ready = batch.ready().map(|(_, _, task)| (task, members));
            let returning = doomed.iter().filter(|id| id.batch == batch.record.id);
            for (task, needed) in
                ready.chain(returning.filter_map(|id| Some((batch.task(id.number)?, 1))))
            {
                if batch.fits(task, shape) && !search.holds_out(batch, task) {
                    let is_fresh = task.state == State::Waiting(Turn::Fresh);
                    let tasks = if is_fresh { batch.line.fresh } else { 1 };
                    pilots += tasks as f64 * f64::from(needed) / f64::from(seats);
                }
                if pilots >= f64::from(most) {
                    return most;
                }
            }
        }
        // Three thirds must not round up to two.
        (pilots - 1e-9).ceil() as u32
    }
}
