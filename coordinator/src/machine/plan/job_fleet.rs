//! The fleet that a further job can join.

use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use scavenge_common::fleet::JobPilots;
use scavenge_common::ids::Name;

/// A fleet that is at work on such jobs. One that is idle or in trouble does not count, as Slurm
/// should be asked afresh whether it takes such pilots.
pub fn job_fleet(parts: &Parts, asked: &JobPilots) -> Option<Name> {
    let is_at_work = |fleet: &Fleet| {
        let is_on_it = |name: &Option<Name>| name.as_ref() == Some(fleet.name());
        parts.fleets.pilots().of(fleet.name()).next().is_some()
            || parts.tasks.classes().any(|class| is_on_it(&class.options.home.fleet))
    };
    let is_sound = |it: &Fleet| it.record.size > 0 && it.setback.is_none() && !parts.is_stopped;
    let mut fleets = parts.fleets.registry().iter();
    let fleet = fleets.find(|it| it.record.spec.serves(asked) && is_sound(it) && is_at_work(it));
    fleet.map(|it| it.name().clone())
}
