//! One job, as its scheduler and its worker have shown it. Only [`Pilot::apply`] changes one.

use crate::machine::news::PilotNews;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Eviction;
use scavenge_deploy::types::{Delay, JobState, ListedJob};
use std::time::Duration;

pub struct Pilot {
    /// What its scheduler last said of it.
    state: JobState,
    listing_state: ListingState,
    presence: Presence,
    role: Role,
    cancel: Cancel,
    /// When this coordinator submitted it.
    submitted: Option<Timestamp>,
    /// The memory that this coordinator ordered for it, beyond its fleet's options.
    memory: Option<u32>,
    /// When it last had a worker, or was pending and so needed none.
    attended: Timestamp,
}

/// How it stands with its worker.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Never,
    Linked,
    Silent,
    /// Silent for so long that its tasks have been taken back.
    Lost,
    Left,
}

/// What it is to its fleet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Member,
    /// It does not start before this time, nor while it `waits` for the fleet's other pilots to end.
    /// It has stopped waiting if a listing shows that all were gone for a moment.
    Standby {
        until: Timestamp,
        waits: bool,
    },
    /// A standby that counts as a member now. The scheduler has yet to be told.
    CalledUp,
    /// It is warned, draining or hung, and no longer counts towards the fleet's size.
    Released,
}

#[derive(Clone, Copy, PartialEq)]
enum Cancel {
    No,
    Due,
    Sent,
    /// A listing has shown it all the same. If it still has to go, that is decided again.
    Outlasted,
    DueAgain,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListingState {
    /// No listing has shown it since this time.
    Awaited(Timestamp),
    Listed,
    /// The last listing lacked it. One such listing may be wrong.
    Missed,
}

/// What can happen to a pilot before it is over.
pub(super) enum PilotChange {
    /// This coordinator has submitted it, as a standby if it is to wait for some time.
    Submitted {
        standby: Option<Duration>,
        memory: Option<u32>,
    },
    /// It is a standby, and must not start for this long.
    HeldBack(Duration),
    CallUp,
    /// The scheduler has been told that it is called up.
    LetGo,
    /// A listing shows it, and its fleet may or may not have standbys.
    Listed {
        job: ListedJob,
        allows_a_standby: bool,
    },
    Missed,
    Connected,
    /// Its worker is silent, lost or gone.
    Disconnected(Presence),
    /// Its job has started again, and the new worker has yet to connect.
    Restarted,
    /// Its worker says that it is leaving.
    Leaving,
    Release,
    /// Its fleet has too many, so its worker must finish and leave.
    Drain,
    Cancel,
    CancelSent,
    TimePassed,
}

impl Pilot {
    /// A job that has been submitted, and that no listing has shown since then.
    pub(super) fn expected(since: Timestamp, now: Timestamp) -> Self {
        Self {
            state: JobState::Pending(None),
            listing_state: ListingState::Awaited(since),
            presence: Presence::Never,
            role: Role::Member,
            cancel: Cancel::No,
            submitted: None,
            memory: None,
            attended: now,
        }
    }

    /// A job that is known through its worker.
    pub(super) fn running(presence: Presence, now: Timestamp) -> Self {
        Self {
            state: JobState::Running,
            listing_state: ListingState::Listed,
            presence,
            ..Self::expected(now, now)
        }
    }

    /// Returns what its worker's record must learn of it.
    pub(super) fn apply(&mut self, change: PilotChange, now: Timestamp) -> Vec<PilotNews> {
        let standby = |time| Role::Standby { until: now + time, waits: true };
        match change {
            PilotChange::Submitted { standby: time, memory } => {
                (self.submitted, self.memory) = (Some(now), memory);
                self.take_role(time.map_or(Role::Member, standby));
            }
            PilotChange::HeldBack(time) => match &mut self.role {
                Role::Standby { until, .. } => *until = now + time,
                _ => self.take_role(standby(time)),
            },
            PilotChange::CallUp => self.take_role(Role::CalledUp),
            PilotChange::LetGo => self.take_role(Role::Member),
            PilotChange::Listed { job, allows_a_standby } => {
                return self.listed(job, allows_a_standby, now);
            }
            PilotChange::Missed => self.listing_state = ListingState::Missed,
            PilotChange::Connected => {
                if self.presence == Presence::Never {
                    self.cancel = Cancel::No;
                    self.take_role(Role::Member);
                }
                (self.state, self.presence) = (JobState::Running, Presence::Linked);
                // The roster forgets a worker that it has given up, and that it was draining.
                return Vec::from_iter(self.is_released().then_some(PilotNews::Surplus));
            }
            PilotChange::Disconnected(presence) => (self.presence, self.attended) = (presence, now),
            PilotChange::Restarted => {
                (self.presence, self.role, self.attended) = (Presence::Never, Role::Member, now)
            }
            PilotChange::Leaving => (self.role, self.attended) = (Role::Released, now),
            PilotChange::Release => self.role = Role::Released,
            PilotChange::Drain => {
                self.role = Role::Released;
                return vec![PilotNews::Surplus];
            }
            PilotChange::Cancel if matches!(self.cancel, Cancel::Outlasted | Cancel::DueAgain) => {
                self.cancel = Cancel::DueAgain
            }
            PilotChange::Cancel => self.cancel = Cancel::Due,
            PilotChange::CancelSent => self.cancel = Cancel::Sent,
            PilotChange::TimePassed => {
                if self.presence == Presence::Linked
                    || self.is_pending()
                    || self.state == JobState::Booting
                {
                    self.attended = now;
                }
            }
        }
        Vec::new()
    }

    /// Only a new start of its job undoes a release.
    fn take_role(&mut self, role: Role) {
        if !self.is_released() {
            self.role = role;
        }
    }

    fn listed(&mut self, job: ListedJob, allows_a_standby: bool, now: Timestamp) -> Vec<PilotNews> {
        let (mut news, is_standby) = (Vec::new(), job.is_standby && allows_a_standby);
        // Of the others we know better than a listing that may lag.
        if is_standby
            && self.submitted.is_none()
            && matches!(self.listing_state, ListingState::Awaited(_))
        {
            self.take_role(Role::Standby { until: now, waits: true });
        }
        if job.is_requeued && !matches!(self.presence, Presence::Never | Presence::Linked) {
            (self.presence, self.role, self.submitted) = (Presence::Never, Role::Member, None);
            news.push(PilotNews::Over(Eviction::Lost));
        }
        match &mut self.role {
            role if job.preempted => *role = Role::Released,
            Role::Standby { waits, .. } => *waits = is_standby,
            _ => {}
        }
        if self.cancel == Cancel::Sent && job.state != JobState::Ending {
            self.cancel = Cancel::Outlasted;
        }
        news.extend((job.state == JobState::Suspended).then_some(PilotNews::Suspended));
        (self.state, self.listing_state) = (job.state, ListingState::Listed);
        news
    }

    pub fn state(&self) -> &JobState {
        &self.state
    }

    pub(super) fn listing_state(&self) -> ListingState {
        self.listing_state
    }

    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub(super) fn role(&self) -> Role {
        self.role
    }

    pub(super) fn submitted(&self) -> Option<Timestamp> {
        self.submitted
    }

    pub(super) fn memory(&self) -> Option<u32> {
        self.memory
    }

    /// For how long it has needed a worker, and had none.
    pub(super) fn unattended(&self, now: Timestamp) -> Duration {
        now.since(self.attended)
    }

    pub fn delay(&self) -> Option<&Delay> {
        if let JobState::Pending(delay) = self.state() { delay.as_ref() } else { None }
    }

    pub fn is_pending(&self) -> bool {
        self.presence == Presence::Never && matches!(self.state(), JobState::Pending(_))
    }

    pub fn is_released(&self) -> bool {
        self.role == Role::Released
    }

    pub(super) fn is_standby(&self) -> bool {
        matches!(self.role, Role::Standby { .. }) && self.is_pending()
    }

    pub fn is_being_cancelled(&self) -> bool {
        !matches!(self.cancel, Cancel::No | Cancel::Outlasted)
    }

    pub(super) fn is_cancel_due(&self) -> bool {
        matches!(self.cancel, Cancel::Due | Cancel::DueAgain)
    }

    pub(super) fn is_cancel_repeated(&self) -> bool {
        self.cancel == Cancel::DueAgain
    }
}
