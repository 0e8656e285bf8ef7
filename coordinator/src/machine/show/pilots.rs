//! Fleets and their pilots, and why a fleet lacks those that it wants.

use super::obstacle::Gravity::{Final, Passing, Routine};
use super::obstacle::Obstacle;
use crate::machine::fleets::{Cause, Fleet, Pilot, Presence};
use crate::machine::parts::Parts;
use crate::machine::plan::calls_for;
use crate::machine::tasks::Batch;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{FleetView, PilotView};
use scavenge_deploy::answers::{JobState, Refusal, never_clears};

/// After this many tries, pilots that are rejected or die before connecting are not bad luck.
const SETBACKS_THAT_END_HOPE: u32 = 3;

pub fn fleet_view(parts: &Parts, fleet @ Fleet { record, .. }: &Fleet) -> FleetView {
    let view = |(job, pilot): (_, &Pilot)| PilotView {
        job,
        state: word_for(pilot).to_owned(),
        reason: pilot.reason().map(String::from),
        outdated: record.outdated.contains(&job),
    };
    FleetView {
        name: record.name.clone(),
        size: record.size,
        sbatch: record.spec.sbatch.clone(),
        pilots: parts.fleets.of(&record.name).map(view).collect(),
        unusable: unusable(parts, fleet),
    }
}

fn unusable(parts: &Parts, fleet: &Fleet) -> Option<Problem> {
    let (name, capacity) = (fleet.name(), fleet.shape().capacity);
    let mut unfinished = parts.tasks.batches().filter(|batch| batch.counts.unfinished() > 0);
    let fits = |batch: &Batch| capacity.seats_for(batch.limits().needs) > 0;
    if fleet.record.size == 0 || unfinished.clone().any(|it| calls_for(it, name) && fits(it)) {
        return None;
    }
    let example = unfinished.next()?;
    let (batch, limits) = (example.name(), example.limits());
    let moves = format!(
        "the command that runs {batch}, with --fleet {name} in place of --pilots or --local, moves it there"
    );
    let (why, hint) = match &limits.fleet {
        Some(own) if own != name => (
            format!("runs only on fleet {own}"),
            format!("{moves}; `scavenge pilots scale {own} N` gives its own more pilots"),
        ),
        _ if limits.local => ("was run with --local".to_owned(), moves),
        _ => (
            format!("needs {}, and its pilots have {capacity}", limits.needs),
            format!(
                "`scavenge pilots add N --fleet {name}` with a larger --gres or --cpus-per-task mends that"
            ),
        ),
    };
    Some(Problem::pool(format!("no unfinished batch can use fleet {name}: {batch} {why}"), hint))
}

fn word_for(pilot: &Pilot) -> &'static str {
    match (&pilot.state, pilot.presence) {
        (JobState::Suspended, _) => "suspended",
        (JobState::Ending, _) | (_, Presence::Left) => "leaving",
        _ if pilot.released => "leaving",
        _ if pilot.is_pending() => "pending",
        (_, Presence::Never) => "starting",
        (_, Presence::Linked) => "running",
        (_, Presence::Silent | Presence::Lost) => "silent",
    }
}

pub fn fleets_for<'a>(parts: &'a Parts, batch: &Batch) -> impl Iterator<Item = &'a Fleet> {
    let fleets = parts.fleets.iter().filter(|fleet| fleet.record.size > 0);
    fleets.filter(|fleet| calls_for(batch, fleet.name()))
}

pub fn wait_for_slurm(parts: &Parts, fleets: &[&Fleet]) -> Option<Obstacle> {
    let mut pilots = fleets.iter().flat_map(|fleet| parts.fleets.of(fleet.name()));
    let (job, pilot) = pilots.find(|(_, pilot)| pilot.is_pending())?;
    let why = pilot.reason().map(|reason| format!(" ({reason})")).unwrap_or_default();
    Some(Routine.because(
        format!("Slurm has yet to start the pilots of fleet {}{why}", pilot.fleet),
        format!(
            "`squeue --start --job {job}` estimates when; another --partition or a shorter --time \
             may be sooner"
        ),
    ))
}

/// What keeps the fleet from getting the pilots that it wants.
pub fn trouble_of(parts: &Parts, fleet: &Fleet) -> Option<Obstacle> {
    let name = fleet.name();
    let mend =
        || format!("correct the fleet options, and run the command again with --fleet {name}");
    if let Some(error) = parts.fleets.listing_error() {
        let cause = format!("Slurm does not answer:\n{error}");
        return Some(Passing.because(cause, "running tasks go on, and pilots follow when it does"));
    }
    // Those of the fleet's earlier options say nothing of the present ones.
    let wanted = parts.fleets.of(name).filter(|(_, pilot)| !pilot.is_being_cancelled());
    if let Some(reason) = wanted.filter_map(|(_, pilot)| pilot.reason()).find(|it| never_clears(it))
    {
        let cause = format!("the pilots of fleet {name} will never start: Slurm says {reason}");
        return Some(Final.because(cause, mend()));
    }
    let setback = fleet.setback.as_ref()?;
    let if_repeated = if setback.count >= SETBACKS_THAT_END_HOPE { Final } else { Passing };
    Some(match &setback.cause {
        Cause::Refused(Refusal::Rejected(words)) => if_repeated
            .because(format!("Slurm rejects the pilots of fleet {name}:\n{words}"), mend()),
        Cause::Refused(Refusal::NotNow(words) | Refusal::Unanswered(words)) => Passing.because(
            format!("Slurm takes no more pilots for fleet {name} just now:\n{words}"),
            "nothing is lost; they are submitted again after a pause",
        ),
        Cause::TooFewForGang => Passing.because(
            format!(
                "Slurm has not run enough pilots of fleet {name} at once for a gang, so those that \
                 it ran gave their GPUs back"
            ),
            "they are submitted again after a pause; a longer --idle-exit makes them wait longer \
             for each other",
        ),
        Cause::Stillborn { job, story } => if_repeated.because(
            format!("pilot {job} of fleet {name} {story}"),
            "pilots are tried again at growing intervals; after mending the cause, run the same \
             command again",
        ),
    })
}
