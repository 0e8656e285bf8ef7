//! The `ulimit`s that a command starts with.

use nix::sys::resource::getrlimit;
use scavenge_common::process_settings::{ProcessSettings, Ulimit};

/// Outside Slurm, the `ulimit`s that a submitter may lower. Login nodes impose the others.
pub const USERS_OWN_ULIMITS: [Ulimit; 4] =
    [Ulimit::Core, Ulimit::FileSize, Ulimit::OpenFiles, Ulimit::Stack];

/// The worker's own `ulimit`s.
pub struct Ulimits(Vec<Own>);

struct Own {
    limit: Ulimit,
    soft: u64,
    hard: u64,
    /// Whether a submitter's lower value holds here. A lower value may only be what a login node
    /// allows.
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

    /// The soft and hard values that change the worker's `ulimit`s to those `wanted`, as far as
    /// that is allowed. What `--setup` has left was chosen on this node, so any of it may be lower
    /// than ours.
    pub fn changes(
        &self,
        wanted: &ProcessSettings,
        is_from_setup: bool,
    ) -> Vec<(Ulimit, u64, u64)> {
        let change = |own: &Own| {
            let soft = own.hard.min(*wanted.ulimits.get(&own.limit)?);
            let holds = soft > own.soft || (soft < own.soft && (own.may_fall || is_from_setup));
            holds.then_some((own.limit, soft, own.hard))
        };
        self.0.iter().filter_map(change).collect()
    }
}
