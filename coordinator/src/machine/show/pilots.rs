//! Fleets and their pilots, and why a fleet lacks those that it wants.

use super::obstacle::Obstacle;
use super::obstacle::Severity::{Final, Passing, Routine};
use crate::machine::fleets::{Cause, Fleet, Pilot, Presence};
use crate::machine::parts::Parts;
use crate::machine::plan::{calls_for, is_served_by};
use crate::machine::tasks::{Batch, Class};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{FleetView, PilotView};
use scavenge_common::text::spelt_memory;
use scavenge_deploy::backend::SchedulerInfo;
use scavenge_deploy::scheduler;
use scavenge_deploy::types::{Delay, DelayKind, JobState, Refusal};

/// After this many tries, pilots that are rejected or die before connecting are not bad luck.
const SETBACKS_THAT_ARE_FINAL: u32 = 3;
/// This many failed listings in a row take half a minute.
const FAILED_LISTINGS_THAT_ARE_FINAL: u32 = 4;

pub fn fleet_view(parts: &Parts, fleet @ Fleet { record, .. }: &Fleet) -> FleetView {
    let view = |(job, pilot): (_, &Pilot)| PilotView {
        job,
        state: word_for(pilot).to_owned(),
        reason: pilot.delay().map(|delay| delay.reason.clone()),
        outdated: record.outdated.contains(&job),
    };
    FleetView {
        name: record.name.clone(),
        size: record.size,
        arguments: record.spec.arguments.clone(),
        scheduler: scheduler_of(fleet).name.into(),
        pilots: parts.fleets.pilots().of(&record.name).map(view).collect(),
        unusable: unusable(parts, fleet),
        standby: parts.fleets.pilots().standby_of(&record.name),
        fallback_of: record.fallback_of.clone(),
        site: record.spec.site.clone(),
    }
}

fn scheduler_of(fleet: &Fleet) -> &'static SchedulerInfo {
    scheduler::at(&fleet.record.spec.site).info()
}

fn unusable(parts: &Parts, fleet: &Fleet) -> Option<Problem> {
    let mut classes = parts.tasks.classes();
    if fleet.record.size == 0 || classes.clone().any(|it| is_served_by(it, fleet)) {
        return None;
    }
    // Jobs have fleets of their own, and cannot be moved.
    let is_movable =
        |it: &Class| !it.batch.spec().is_job_script() && fleet.record.spec.for_jobs.is_none();
    let Class { batch, options, .. } = classes.find(is_movable)?;
    let (name, batch) = (fleet.primary(), batch.name());
    let place = if name == fleet.name() { "" } else { " in its --fallback" };
    let capacity =
        fleet.shape_for(options.resources.needs).capacity.beside(options.resources.needs);
    let moves = format!(
        "the command that runs {batch}, with --fleet {name} in place of --pilots or --local, moves it there"
    );
    let (why, hint) = match &options.home.fleet {
        Some(own) if own != name => (
            format!("runs only on fleet {own}"),
            format!("{moves}; `scavenge pilots scale {own} N` gives its own more pilots"),
        ),
        _ if options.home.local => ("was run with --local".to_owned(), moves),
        _ => (
            format!("needs {}, and its pilots have {capacity}", options.resources.needs),
            format!(
                "`scavenge pilots add N --fleet {name}` with a larger --gres, --cpus-per-task or --mem{place} mends that"
            ),
        ),
    };
    let cause = format!("no unfinished batch can use fleet {}: {batch} {why}", fleet.name());
    Some(Problem::pool(cause, hint))
}

fn word_for(pilot: &Pilot) -> &'static str {
    match (pilot.state(), pilot.presence()) {
        (JobState::Suspended, _) => "suspended",
        (JobState::Ending, _) | (_, Presence::Left) => "leaving",
        _ if pilot.is_released() => "leaving",
        _ if pilot.is_pending() => "pending",
        (_, Presence::Never) => "starting",
        (_, Presence::Linked) => "running",
        (_, Presence::Silent | Presence::Lost) => "silent",
    }
}

pub fn fleets_for<'a>(parts: &'a Parts, batch: &Batch) -> impl Iterator<Item = &'a Fleet> {
    let fleets = parts.fleets.registry().iter().filter(|fleet| fleet.record.size > 0);
    fleets.filter(|it| {
        batch.classes().any(|class| calls_for(class, it))
            && (it.wants_pilots() || !it.is_a_fallback())
    })
}

pub fn wait_for_a_start(parts: &Parts, fleets: &[&Fleet]) -> Option<Obstacle> {
    let pending =
        |it: &&Fleet| parts.fleets.pilots().of(it.name()).any(|(_, pilot)| pilot.is_pending());
    let fleet = fleets.iter().copied().find(pending)?;
    let (name, title) = (fleet.name(), scheduler_of(fleet).title);
    let cause = format!("{title} has yet to start the pilots of fleet {name}");
    Some(match parts.fleets.pilots().of(name).find_map(|(_, pilot)| pilot.delay()) {
        Some(Delay { reason, kind, hint }) => {
            let severity = if *kind == DelayKind::Lasting { Passing } else { Routine };
            severity.because(format!("{cause} ({reason})"), hint)
        }
        None => {
            Routine.because(cause, format!("`scavenge pilots list` shows why, once {title} says"))
        }
    })
}

/// What keeps the fleet from getting the pilots that it wants.
pub fn trouble_of(parts: &Parts, fleet: &Fleet) -> Option<Obstacle> {
    let (name, pacing) = (fleet.name(), parts.fleets.schedulers().pacing_of(fleet.name()));
    let SchedulerInfo { title, lister, .. } = scheduler_of(fleet);
    // Another call of `sbatch` would be another job, so it cannot mend a fleet.
    let (again, go_on) = match fleet.record.spec.for_jobs {
        Some(_) => (
            "submit the jobs anew, after `scavenge cancel` of those that wait".to_owned(),
            format!("`scavenge pilots scale {name} {}` tries at once", fleet.record.size),
        ),
        None => (
            format!("run the command again with --fleet {}", fleet.primary()),
            "run the same command again".to_owned(),
        ),
    };
    match pacing.and_then(|pacing| pacing.failure.as_ref()) {
        Some((Refusal::Rejected(words), FAILED_LISTINGS_THAT_ARE_FINAL..)) => {
            return Some(Final.because(
                format!("the pilots of fleet {name} cannot be listed:\n{words}"),
                format!("if the site's {lister} is a wrapper, put {title}'s own first on PATH; then run \
                 `scavenge stop` and `scavenge resume`"),
            ));
        }
        Some((refusal, _)) => {
            let cause = format!("{title} does not answer:\n{}", refusal.message());
            return Some(
                Passing.because(cause, "running tasks go on, and pilots follow when it does"),
            );
        }
        None => {}
    }
    // Pilots that are being cancelled may have the fleet's earlier options, and then say nothing of
    // the present ones.
    let wanted = || parts.fleets.pilots().of(name).filter(|(_, pilot)| !pilot.is_being_cancelled());
    let with =
        |kind| wanted().find_map(|(job, it)| Some((job, it.delay().filter(|it| it.kind == kind)?)));
    if let Some((_, Delay { reason, hint, .. })) = with(DelayKind::Never) {
        let cause = format!("the pilots of fleet {name} will never start: {title} says {reason}");
        return Some(Final.because(cause, format!("{hint}; then {again}")));
    } else if let Some((job, Delay { reason, hint, .. })) = with(DelayKind::NeedsAPerson) {
        return Some(
            Passing.because(
                format!("pilot {job} of fleet {name} is held: {title} says {reason}"),
                hint,
            ),
        );
    }
    let setback = fleet.setback.as_ref()?;
    let if_repeated = if setback.count >= SETBACKS_THAT_ARE_FINAL { Final } else { Passing };
    let has_no_jobs =
        pacing.is_some_and(|pacing| !pacing.has_live_jobs) && wanted().next().is_none();
    Some(match &setback.cause {
        Cause::Refused(Refusal::Rejected(words)) => if_repeated.because(
            format!("{title} rejects the pilots of fleet {name}:\n{words}"),
            format!("correct the fleet options, and {again}"),
        ),
        Cause::Refused(Refusal::AtLimit(words)) if has_no_jobs => if_repeated.because(
            format!("{title} takes no pilot for fleet {name}, though you have no other job:\n{words}"),
            format!("give another --account or --qos, which `scavenge idle` lists, and {again}"),
        ),
        Cause::Refused(Refusal::AtLimit(words)) => Passing.because(
            format!("{title} takes no more pilots for fleet {name} until a job of yours ends:\n{words}"),
            "nothing is lost; one place in the queue is kept for the pilot that would restart the pool",
        ),
        Cause::Refused(Refusal::NotNow(words) | Refusal::Unanswered(words)) => Passing.because(
            format!("{title} takes no more pilots for fleet {name} just now:\n{words}"),
            "nothing is lost; they are submitted again after a pause",
        ),
        Cause::TooFewForGang => Passing.because(
            format!(
                "{title} has not run enough pilots of fleet {name} at once for a gang, so those that \
                 it ran gave their GPUs back"
            ),
            "they are submitted again after a pause; a longer --idle-exit makes them wait longer \
             for each other",
        ),
        Cause::NeverConnected { job, story } => if_repeated.because(
            format!("pilot {job} of fleet {name} {story}"),
            format!("pilots are tried again at growing intervals; after mending the cause, {go_on}"),
        ),
    })
}

/// A notice if the site rejects the fleet's standby, so that the pool may come to need a person.
pub fn lack_of_a_standby(fleet: &Fleet) -> Option<Problem> {
    let Cause::Refused(Refusal::Rejected(words)) = &fleet.standby_setback.as_ref()?.cause else {
        return None;
    };
    Some(Problem::pool(
        format!("Slurm rejects the standby of fleet {}:\n{words}", fleet.name()),
        "if the coordinator and every pilot die together, run `scavenge resume`",
    ))
}

pub fn last_hold(fleet: &Fleet) -> Option<Problem> {
    let ((job, delay), title) = (fleet.held.as_ref()?, scheduler_of(fleet).title);
    let cause = format!(
        "pilot {job} of fleet {} was held, and is replaced: {title} says {}",
        fleet.name(),
        delay.reason
    );
    Some(match fleet.memory_floor.filter(|_| delay.kind == DelayKind::OutOfMemory) {
        Some(floor) => {
            Problem::pool(cause, format!("later pilots ask for {}", spelt_memory(floor)))
        }
        None => Problem::pool(cause, &delay.hint),
    })
}
