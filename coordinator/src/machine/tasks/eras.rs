//! Recognising results that the same command would no longer give.

use crate::machine::format::{Eras, Goal};
use scavenge_common::ids::Name;
use scavenge_common::spec::Options;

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
    /// The goal that held in `era`, or `None` if that is the present goal.
    pub fn goal_in(&self, era: u32) -> Option<&Goal> {
        self.goals.iter().find(|(last, _)| era <= *last).map(|(_, goal)| goal)
    }

    pub fn had_old_inputs(&self, era: u32) -> bool {
        self.old_inputs.as_ref().is_some_and(|(last, _)| era <= *last)
    }

    pub(super) fn leave_goal(&mut self, goal: Goal) {
        self.goals.push((self.current, goal));
        self.current += 1;
    }

    pub(super) fn note_new_inputs(&mut self, from: Name) {
        self.old_inputs = Some((self.current, from));
        self.current += 1;
    }

    /// Accepts the results of earlier eras as good enough.
    pub(super) fn accept(&mut self) {
        (self.goals, self.old_inputs) = (Vec::new(), None);
    }
}
