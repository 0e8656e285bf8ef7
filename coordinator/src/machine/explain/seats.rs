//! Why no worker, present or to come, can seat a batch's tasks.

use super::{Obstacle, passing};
use crate::machine::Machine;
use crate::machine::queue::batch::Batch;
use crate::machine::queue::task::Task;
use scavenge_common::fleet::PilotShape;
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::time::brief;

impl Machine {
    pub(super) fn too_few_seats(&self, batch: &Batch) -> Obstacle {
        let (name, size, most) =
            (batch.name(), batch.limits().members(), self.queue.most_seats(batch));
        passing(
            format!(
                "a gang of {name} needs {size} seats at once, but its workers have at most {most}"
            ),
            "provide more, as with `scavenge pilots scale FLEET N`, or ask for a smaller --gang",
        )
    }

    pub(super) fn lack_of_workers(&self, batch: &Batch, task: &Task) -> Obstacle {
        let name = batch.name();
        if let Some(fleet) = self.fleets_for(batch).next() {
            let pilots = format!("the pilots of fleet {}", fleet.record.name);
            return Obstacle { is_final: true, ..misfit(batch, task, fleet.shape(), &pilots) };
        }
        let workers = self.queue.workers.values().filter(|worker| worker.takes_tasks());
        let workers = workers.filter(|worker| batch.may_run_on(&worker.info));
        if let Some(worker) =
            workers.max_by_key(|it| (it.info.capacity.gpus, it.info.capacity.cpus))
        {
            let shape =
                PilotShape { capacity: worker.info.capacity, lifetime: worker.info.lifetime };
            if !batch.fits(task, shape) {
                return misfit(batch, task, shape, "the largest workers");
            }
            if !self.queue.can_gather(batch) {
                return self.too_few_seats(batch);
            }
            return passing(
                format!("the workers that could run {name} are about to end, or are set aside"),
                "start another worker, or look for a quarantine in `scavenge status`",
            );
        }
        let mut connected = self.queue.workers.values().filter(|worker| worker.takes_tasks());
        if connected.any(|worker| worker.info.edition < batch.record.spec.edition()) {
            return passing(
                format!("{name} uses options that its workers are too old to know"),
                "they leave when idle, and new ones follow; `scavenge stop`, then the same command, is quicker",
            );
        }
        match &batch.limits().fleet {
            Some(fleet) => passing(
                format!("{name} runs only on fleet {fleet}, which has no pilots"),
                format!("`scavenge pilots add N --fleet {fleet}` provides some"),
            ),
            None => passing(
                format!("no worker is connected to run {name}"),
                "`scavenge pilots add N --partition P` or `scavenge worker` provides some",
            ),
        }
    }
}

fn misfit(batch: &Batch, task: &Task, shape: PilotShape, who: &str) -> Obstacle {
    let (name, needs) = (batch.name(), batch.limits().needs);
    match shape.lifetime.filter(|_| shape.capacity.seats_for(needs) > 0) {
        Some(lifetime) => passing(
            format!(
                "tasks of {name} need {} or more and cannot checkpoint, but {who} live for {}",
                brief(batch.time_needed(task, lifetime)),
                brief(lifetime)
            ),
            "`scavenge run` it again with a longer --time or with --checkpoint; if they are shorter, say so with --estimate",
        ),
        None => passing(
            format!("tasks of {name} need {needs}, but {who} have {}", shape.capacity),
            larger_workers(batch),
        ),
    }
}

/// Any other fleet would pass over a batch that is tied to one, or that runs where its parent does.
fn larger_workers(batch: &Batch) -> String {
    let (name, needs) = (batch.name(), batch.limits().needs);
    let gres = match needs.gpus.map_or(1, |gpus| gpus.div_ceil(WHOLE_GPU)) {
        0 => "none".to_owned(),
        count => format!("gpu:{count}"),
    };
    let cpus = needs.cpus.map(|cpus| format!(" --cpus-per-task {cpus}")).unwrap_or_default();
    let options = format!("--partition P --gres {gres}{cpus}");
    match &batch.limits().fleet {
        Some(fleet) => format!(
            "{name} runs only on fleet {fleet}; `scavenge pilots add N --fleet {fleet} {options}` \
             makes its pilots larger. Or make such a fleet under another name, and add --fleet NAME \
             to the command that submits {name}"
        ),
        None => format!(
            "submit it again asking for less, or provide larger workers, as with `scavenge pilots \
             add N {options}`"
        ),
    }
}
