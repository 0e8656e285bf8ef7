//! The umask and the `ulimit`s that a command starts with.

use super::Node;
use crate::keeper::Command;
use crate::machine::Provision;
use nix::sys::resource::getrlimit;
use scavenge_common::batch::BatchSpec;
use scavenge_common::inheritance::{Inheritance, Ulimit};
use std::sync::Arc;

/// The worker's own.
pub struct Ulimits(Vec<Own>);

struct Own {
    limit: Ulimit,
    soft: u64,
    hard: u64,
    /// Whether a submitter's lower value holds here. It may be what a login node allows.
    may_fall: bool,
}

impl Ulimits {
    pub fn current(may_fall: &[Ulimit]) -> Self {
        let own = |limit: Ulimit| {
            let (soft, hard) = getrlimit(limit.resource()).ok()?;
            Some(Own { limit, soft, hard, may_fall: may_fall.contains(&limit) })
        };
        Self(Ulimit::ALL.into_iter().filter_map(own).collect())
    }
}

impl Node {
    /// A command that has nothing but its umask and `ulimit`s: the submitter's, or `--setup`'s.
    pub fn heir(&self, spec: &BatchSpec, provisions: &[Arc<Provision>]) -> Command {
        let (given, is_from_setup) = (given(spec, provisions), left_by_setup(provisions).is_some());
        let change = |own: &Own| {
            let soft = own.hard.min(*given?.ulimits.get(&own.limit)?);
            let holds = soft > own.soft || (soft < own.soft && (own.may_fall || is_from_setup));
            holds.then_some((own.limit, soft, own.hard))
        };
        Command {
            umask: Some(self.umask(spec, provisions)),
            ulimits: self.ulimits.0.iter().filter_map(change).collect(),
            ..Command::default()
        }
    }

    pub fn umask(&self, spec: &BatchSpec, provisions: &[Arc<Provision>]) -> u32 {
        given(spec, provisions).map_or(self.umask, |it| it.umask)
    }
}

fn given<'a>(spec: &'a BatchSpec, provisions: &'a [Arc<Provision>]) -> Option<&'a Inheritance> {
    left_by_setup(provisions).or(spec.inheritance.as_ref())
}

fn left_by_setup(provisions: &[Arc<Provision>]) -> Option<&Inheritance> {
    match provisions.first().map(Arc::as_ref) {
        Some(Provision::Setup(_, left)) => Some(left),
        _ => None,
    }
}
