//! Which of a batch's tasks a command's options are for.

use crate::machine::format::{BatchRecord, Group};
use crate::machine::numbers::Numbers;
use scavenge_common::spec::Options;

/// The tasks that a submission gives its options to.
pub enum OptionsTarget {
    /// All of the batch's tasks. With `keeps_homes`, each goes on running where it did.
    Batch {
        keeps_homes: bool,
    },
    Only(Numbers),
}

impl OptionsTarget {
    /// The options that a targeted task gets, if it had the `old` ones, the command gives the `new`
    /// ones, and the batch's other tasks have the `usual` ones.
    pub fn outcome(&self, old: &Options, new: &Options, usual: &Options) -> Options {
        match self {
            Self::Batch { keeps_homes: true } if old.home != usual.home => {
                Options { home: old.home.clone(), ..new.clone() }
            }
            _ => new.clone(),
        }
    }

    /// The batch's groups after a command with the `new` options.
    pub(super) fn groups(&self, record: &BatchRecord, new: &Options) -> Vec<Group> {
        let batch = &record.spec.options;
        let old = record.groups.iter().map(|it| (&it.options, Numbers::from_iter(&it.numbers)));
        let (usual, parts): (_, Vec<(Options, Numbers)>) = match self {
            Self::Batch { .. } => {
                (new, old.map(|(options, all)| (self.outcome(options, new, batch), all)).collect())
            }
            Self::Only(listed) => {
                let others = old.map(|(options, all)| (options.clone(), all - listed));
                (batch, others.chain([(new.clone(), listed.clone())]).collect())
            }
        };
        let mut merged: Vec<(Options, Numbers)> = Vec::new();
        for (options, numbers) in parts {
            match merged.iter_mut().find(|(known, _)| *known == options) {
                Some((_, known)) => *known |= numbers,
                None if options != *usual && !numbers.is_empty() => merged.push((options, numbers)),
                None => {}
            }
        }
        let group =
            |(options, all): (Options, Numbers)| Group { options, numbers: all.ranges().collect() };
        merged.into_iter().map(group).collect()
    }
}
