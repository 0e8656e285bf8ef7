//! Why no worker, present or to come, can seat a class's tasks.

use super::obstacle::Obstacle;
use super::obstacle::Severity::{Final, Passing};
use super::pilots::{fleets_for, trouble_of, wait_for_a_start};
use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use crate::machine::plan::{
    Search, awaits_its_gpus, calls_for, can_gather, fits, may_run_on, most_seats, time_needed,
};
use crate::machine::tasks::{Class, Task};
use scavenge_common::fleet::PilotShape;
use scavenge_common::problem::Problem;
use scavenge_common::text::spelt_memory;
use scavenge_common::time::brief;

/// The obstacle for a class when the present workers could seat none of its `ready` tasks.
pub fn lack_of_seats(search: &Search, class: Class, ready: &[u32]) -> Option<Obstacle> {
    let ready = Vec::from_iter(ready.iter().filter_map(|number| class.batch.task(*number)));
    let (parts, first) = (search.parts, ready.first()?);
    let fleets = || fleets_for(parts, class.batch).filter(|fleet| calls_for(class, fleet));
    let shape = |fleet: &Fleet| fleet.shape_for(class.options.resources.needs);
    let suits = |fleet: &&Fleet| ready.iter().any(|task| fits(class, task, shape(fleet)));
    let suitable: Vec<&Fleet> = fleets().filter(suits).collect();
    if suitable.is_empty() {
        return Some(match fleets().next() {
            Some(fleet) => {
                let pilots = format!("the pilots of fleet {}", fleet.name());
                Final.of(misfit(class, first, shape(fleet), &pilots))
            }
            None => Passing.of(lack_of_workers(parts, class, first)),
        });
    }
    if !can_gather(parts, class) {
        return Some(Final.of(too_few_seats(parts, class)));
    }
    let troubles: Option<Vec<_>> = suitable.iter().map(|it| trouble_of(parts, it)).collect();
    let trouble = troubles.and_then(|all| all.into_iter().min_by_key(|it| it.severity));
    let gathering = || {
        let (size, there) = (class.options.execution.gang?, search.free_seats(class, first));
        (there > 0 && !search.bars_hardware()).then(|| {
            Passing.because(
                format!("a gang of {} has {there} of its {size} seats", class.batch.name()),
                "it starts when enough pilots have started; `scavenge pilots list` shows them",
            )
        })
    };
    trouble.or_else(gathering).or_else(|| wait_for_a_start(parts, &suitable))
}

fn too_few_seats(parts: &Parts, class: Class) -> Problem {
    let (name, size, most) =
        (class.batch.name(), class.options.execution.members(), most_seats(parts, class));
    Problem::pool(
        format!("a gang of {name} needs {size} seats at once, but its workers have at most {most}"),
        "provide more, as with `scavenge pilots scale FLEET N`, or ask for a smaller --gang",
    )
}

fn lack_of_workers(parts: &Parts, class: Class, task: &Task) -> Problem {
    let name = class.batch.name();
    let workers =
        parts.roster.available().filter(|worker| may_run_on(&parts.fleets, class, worker));
    if let Some(worker) =
        workers.max_by_key(|it| (it.capacity.gpus, it.capacity.cpus, it.capacity.memory))
    {
        let shape = PilotShape { capacity: worker.capacity, lifetime: worker.lifetime };
        if !fits(class, task, shape) {
            return misfit(class, task, shape, "the largest workers");
        }
        if !can_gather(parts, class) {
            return too_few_seats(parts, class);
        }
        if parts.roster.connected().any(|(id, _)| awaits_its_gpus(parts, id)) {
            let cause = format!("{name} waits for GPUs that are left to other processes");
            return Problem::pool(
                cause,
                "it goes on by itself once they have been idle for a while",
            );
        }
        return Problem::pool(
            format!("the workers that could run {name} are about to end, or are set aside"),
            "start another worker, or look for a quarantine in `scavenge status`",
        );
    }
    let is_a_job = class.batch.spec().is_job_script();
    match &class.options.home.fleet {
        Some(fleet) if is_a_job => Problem::pool(
            format!("{name} runs only on fleet {fleet}, which has no pilots"),
            format!(
                "`scavenge pilots scale {fleet} N` provides some; if the fleet was removed, cancel the job and submit it anew"
            ),
        ),
        None if is_a_job => Problem::pool(
            format!("no worker is connected to run {name}"),
            "`scavenge resume --local` starts this machine's",
        ),
        Some(fleet) => Problem::pool(
            format!("{name} runs only on fleet {fleet}, which has no pilots"),
            format!("`scavenge pilots add N --fleet {fleet}` provides some"),
        ),
        None if class.options.home.local => Problem::pool(
            format!("no worker is connected to run {name}, and pilots are not for --local batches"),
            "`scavenge resume --local` starts this machine's; the command that runs it, with \
             --pilots N in place of --local, moves it to Slurm",
        ),
        None => Problem::pool(
            format!("no worker is connected to run {name}"),
            "`scavenge pilots add N --partition P` or `scavenge worker` provides some",
        ),
    }
}

fn misfit(class: Class, task: &Task, shape: PilotShape, who: &str) -> Problem {
    let (name, needs) = (class.batch.name(), class.options.resources.needs);
    match shape.lifetime {
        Some(lifetime) if shape.capacity.seats_for(needs) > 0 => Problem::pool(
            format!(
                "tasks of {name} need {} or more and cannot checkpoint, but {who} live for {}",
                brief(time_needed(class, task, lifetime)),
                brief(lifetime)
            ),
            match class.batch.spec().is_job_script() {
                true => "cancel it, and submit it anew with a longer --time or --pilot-time",
                false => {
                    "`scavenge run` it again with a longer --time or with --checkpoint; if they are \
             shorter, say so with --estimate"
                }
            },
        ),
        _ => Problem::pool(
            format!(
                "tasks of {name} need {needs}, but {who} have {}",
                shape.capacity.beside(needs)
            ),
            larger_workers(class),
        ),
    }
}

/// A hint on how to get larger workers. It names the batch's fleet, as any other fleet would pass
/// over a batch that is tied to one, or that runs where its parent does.
fn larger_workers(class: Class) -> String {
    if class.batch.spec().is_job_script() {
        return format!(
            "`scavenge cancel {}`, and submit a job that asks for less",
            class.batch.name()
        );
    }
    let (name, needs) = (class.batch.name(), class.options.resources.needs);
    let gres = match needs.whole_gpus() {
        0 => "none".to_owned(),
        count => format!("gpu:{count}"),
    };
    let cpus = needs.cpus.map(|cpus| format!(" --cpus-per-task {cpus}")).unwrap_or_default();
    let memory = Some(needs.least_memory()).filter(|it| *it > 0).map(spelt_memory);
    let memory = memory.map(|size| format!(" --mem {size}")).unwrap_or_default();
    let options = format!("--partition P --gres {gres}{cpus}{memory}");
    match &class.options.home.fleet {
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
