//! One job, as its scheduler and its worker have shown it. Only [`Pilot::apply`] changes one.

use crate::machine::news::PilotNews;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Eviction;
use scavenge_deploy::types::{Delay, JobState, ListedJob};
use std::time::Duration;

pub struct Pilot {
    /// What the scheduler last said of the job.
    state: JobState,
    listing_state: ListingState,
    presence: Presence,
    role: Role,
    cancel: Cancel,
    /// When the pilot was submitted, if this coordinator submitted it.
    submitted: Option<Timestamp>,
    /// The memory that this coordinator ordered for the pilot, beyond its fleet's options.
    memory: Option<u32>,
    /// When the pilot last had a worker, or was pending and so needed none.
    attended: Timestamp,
}

/// Whether a pilot's worker is in touch.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Never,
    Linked,
    Silent,
    /// The worker has been silent for so long that its tasks have been taken back.
    Lost,
    Left,
}

/// What a pilot is to its fleet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Member,
    /// A standby does not start before `until`, nor while it `waits` for the fleet's other pilots
    /// to end. It has stopped waiting if a listing shows that all were gone for a moment.
    Standby {
        until: Timestamp,
        waits: bool,
    },
    /// A standby that counts as a member now. The scheduler has yet to be told.
    CalledUp,
    /// The pilot is warned, draining or hung, and no longer counts towards the fleet's size.
    Released,
}

#[derive(Clone, Copy, PartialEq)]
enum Cancel {
    No,
    Due,
    Sent,
    /// A listing has shown the pilot despite its cancellation. Whether it still has to go is
    /// decided again.
    Outlasted,
    DueAgain,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListingState {
    /// No listing has shown the pilot since this time.
    Awaited(Timestamp),
    Listed,
    /// The last listing lacked the pilot. One such listing may be wrong.
    Missed,
}

/// What can happen to a pilot before it is over.
pub(super) enum PilotChange {
    /// This coordinator has submitted the pilot, as a standby if it is to wait for some time.
    Submitted {
        standby: Option<Duration>,
        memory: Option<u32>,
    },
    /// The pilot is a standby, and must not start for this long.
    HeldBack(Duration),
    CallUp,
    /// The scheduler has been told that the standby is called up.
    LetGo,
    /// A listing shows the pilot. `allows_a_standby` says whether its fleet may have one.
    Listed {
        job: ListedJob,
        allows_a_standby: bool,
    },
    Missed,
    Connected,
    /// The pilot's worker is silent, lost or gone.
    Disconnected(Presence),
    /// The job has started again, and the new worker has yet to connect.
    Restarted,
    /// The pilot's worker says that it is leaving.
    Leaving,
    Release,
    /// The fleet has too many pilots, so this one's worker must finish and leave.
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

    /// Makes the change, and returns the news that the roster must hear of the pilot's worker.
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
                // The roster forgets that a worker was draining once it gives the worker up, so it
                // is told again.
                return Vec::from_iter(self.is_released().then_some(PilotNews::Surplus));
            }
            PilotChange::Disconnected(presence) => (self.presence, self.attended) = (presence, now),
            PilotChange::Restarted => {
                (self.presence, self.role, self.attended) = (Presence::Never, Role::Member, now)
            }
            PilotChange::Leaving => (self.role, self.attended) = (Role::Released, now),
            // A standby never counted towards its fleet's size.
            PilotChange::Release if self.is_standby() => {}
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

    /// Gives the pilot a role, unless it is released. Only a new start of its job undoes a release.
    fn take_role(&mut self, role: Role) {
        if !self.is_released() {
            self.role = role;
        }
    }

    fn listed(&mut self, job: ListedJob, allows_a_standby: bool, now: Timestamp) -> Vec<PilotNews> {
        let (mut news, is_standby) = (Vec::new(), job.is_standby && allows_a_standby);
        // A listing may lag, so it sets the role only of a pilot that is new to this coordinator.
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

    /// For how long the pilot has needed a worker, and had none.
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
