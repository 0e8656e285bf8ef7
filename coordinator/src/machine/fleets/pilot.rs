//! One job, as its scheduler and its worker have shown it.

use scavenge_common::time::Timestamp;
use scavenge_deploy::types::{Delay, JobState};

pub struct Pilot {
    pub state: JobState,
    pub presence: Presence,
    /// Warned or draining, so that it no longer counts towards the fleet's size.
    pub released: bool,
    pub(super) role: Role,
    /// A listing has shown that it waits for no other pilot, as all were gone for a moment.
    pub(super) is_unbound: bool,
    pub(super) cancel: Cancel,
    pub(super) has_outlasted_a_cancel: bool,
    /// When this coordinator submitted it.
    pub(super) submitted: Option<Timestamp>,
    /// What this coordinator ordered for it, beyond its fleet's options.
    pub(super) memory: Option<u32>,
    /// When it last had a worker, or was pending and so needed none.
    pub(super) attended: Timestamp,
    pub(super) sighting: Sighting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Never,
    Linked,
    Silent,
    /// Silent for so long that its tasks have been taken back.
    Lost,
    Left,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Member,
    /// It waits for the fleet's other pilots to end, and for this time.
    Standby(Timestamp),
    /// A standby that counts as a member now. The scheduler has yet to be told.
    CalledUp,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cancel {
    No,
    Due,
    Sent,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    /// No listing has shown it since this time.
    Awaited(Timestamp),
    Listed,
    /// The last listing lacked it. One such listing may be wrong.
    Missed,
}

impl Pilot {
    pub(super) fn new(state: JobState, now: Timestamp) -> Self {
        Self {
            state,
            presence: Presence::Never,
            released: false,
            role: Role::Member,
            is_unbound: false,
            cancel: Cancel::No,
            has_outlasted_a_cancel: false,
            submitted: None,
            memory: None,
            attended: now,
            sighting: Sighting::Listed,
        }
    }

    pub fn is_being_cancelled(&self) -> bool {
        self.cancel != Cancel::No
    }

    pub fn delay(&self) -> Option<&Delay> {
        if let JobState::Pending(delay) = &self.state { delay.as_ref() } else { None }
    }

    pub fn is_pending(&self) -> bool {
        self.presence == Presence::Never && matches!(self.state, JobState::Pending(_))
    }

    pub(super) fn is_standby(&self) -> bool {
        matches!(self.role, Role::Standby(_)) && self.is_pending()
    }
}
