//! Recognising results that the same command would no longer give.

use crate::machine::format::{Eras, Goal, Superseded};
use crate::machine::numbers::Numbers;
use scavenge_common::ids::Name;
use scavenge_common::spec::{BatchSpec, Options};
use std::ops::RangeInclusive;

impl Goal {
    pub fn of(options: &Options) -> Self {
        Self {
            rounds: options.saving.fixed_rounds(),
            until: options.saving.until.clone(),
            require: options.outputs.require.clone(),
            gang: options.execution.gang,
        }
    }

    /// The options in which a task that reached the `earlier` goal falls short of this one.
    pub fn unmet_by(&self, earlier: &Self) -> Vec<&'static str> {
        let options = [
            ("--rounds", self.rounds != earlier.rounds && self.until.is_none()),
            ("--until", self.until != earlier.until),
            ("--require", self.require.iter().any(|file| !earlier.require.contains(file))),
            ("--gang", self.gang != earlier.gang),
        ];
        options.into_iter().filter(|(_, is_unmet)| *is_unmet).map(|(option, _)| option).collect()
    }
}

impl Eras {
    /// What the task ran with in `era`, or `None` if that is what it has now.
    pub fn superseded(&self, number: u32, era: u32) -> Option<&Superseded> {
        let lists_it = |all: &[RangeInclusive<u32>]| {
            all.get(all.partition_point(|it| *it.end() < number))
                .is_some_and(|it| it.contains(&number))
        };
        self.superseded.iter().find(|it| era <= it.last_era && lists_it(&it.numbers))
    }

    /// The goal that the task had in `era`, or `None` if that is its present goal.
    pub fn goal_in(&self, number: u32, era: u32) -> Option<&Goal> {
        let of_all = self.goals.iter().find(|(last, _)| era <= *last).map(|(_, goal)| goal);
        of_all.or_else(|| Some(&self.superseded(number, era)?.goal))
    }

    pub fn had_old_inputs(&self, era: u32) -> bool {
        self.old_inputs.as_ref().is_some_and(|(last, _)| era <= *last)
    }

    /// Notes that these tasks have so far run as `spec` says. `era_of` gives the era of what a task
    /// has computed, if anything.
    pub(super) fn supersede(
        &mut self,
        spec: &BatchSpec,
        numbers: &Numbers,
        era_of: impl Fn(u32) -> Option<u32>,
    ) {
        let (goal, recipe) = (Goal::of(&spec.options), spec.recipe.clone());
        let numbers = numbers.ranges().collect();
        self.superseded.push(Superseded { last_era: self.current, goal, recipe, numbers });
        self.current += 1;
        self.retain(|number, last_era| era_of(number).is_some_and(|era| era <= last_era));
    }

    fn retain(&mut self, stays: impl Fn(u32, u32) -> bool) {
        self.superseded.retain_mut(|Superseded { numbers, last_era, .. }| {
            let staying = numbers.drain(..).flatten().filter(|number| stays(*number, *last_era));
            *numbers = Numbers::from_iter(staying).ranges().collect();
            !numbers.is_empty()
        });
    }

    pub(super) fn note_new_inputs(&mut self, from: Name) {
        self.old_inputs = Some((self.current, from));
        self.current += 1;
    }

    /// Accepts the results of earlier eras as good enough, for these tasks.
    pub(super) fn accept(&mut self, numbers: &Numbers) {
        self.retain(|number, _| !numbers.contains(number));
        (self.goals, self.old_inputs) = (Vec::new(), None);
    }
}
