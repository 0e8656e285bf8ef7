//! The worker's decisions: events go in, effects come out. Nothing below here touches a file, a
//! socket, a process or a clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod activity;
mod attempt;
mod finishing;
mod leaving;
mod link;
mod outbox;
mod prepared;
mod prerequisites;
mod retired;
mod seating;
mod sharing;
mod spares;
#[cfg(test)]
mod stories;
mod warm;
mod work;
mod yielding;

pub use prepared::{Image, MpsDaemon, PrepareError, Prepared};
pub use prerequisites::Prerequisite;
pub use warm::WarmId;
pub use work::{ActivitySample, Exit, ExitDetails, Launch, SaverNews, Status, Step, Warning, Work};

use attempt::Attempt;
use finishing::Finishing;
use leaving::Leaving;
use link::{LinkState, heal_delay};
use outbox::Outbox;
use prerequisites::Prerequisites;
use retired::RetiredSeats;
use scavenge_common::ids::AttemptId;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::gang::MemberState;
use scavenge_common::protocol::worker::{
    FromWorker, OutputSummary, Report, ToWorker, WorkerInfo, Yielded, heartbeat_interval,
};
use scavenge_common::seats::DeviceSet;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Verdict};
use scavenge_deploy::types::{JobAction, SignalScope};
use spares::Spare;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use warm::WarmSeats;

#[derive(Debug)]
pub enum Event {
    /// The time that [`Machine::next_deadline`] named has come.
    Timer,
    Linked,
    Unlinked,
    Message(ToWorker),
    /// Slurm's GraceTime has started.
    Grace,
    /// The GraceTime ends then.
    GraceEnds(Timestamp),
    /// Something that the user should know.
    Remark(Problem),
    /// These GPUs, and no others, are to be left to other processes.
    Yield(Yielded),
    /// SIGTERM, or the pool was stopped.
    Terminate,
    Prepared(Prerequisite, Result<Arc<Prepared>, PrepareError>),
    Seen(AttemptId, ActivitySample),
    /// The attempt has been seen to save for the first time.
    Saved(AttemptId),
    Saver(AttemptId, SaverNews),
    /// The attempt has called one of Slurm's commands on what it takes for its own job.
    Requested(AttemptId, JobAction),
    /// Every process of the attempt's step is gone, or its warm process has replied.
    Exited(AttemptId, Exit),
    /// Every process of the warm command is gone.
    Retired(WarmId),
    /// The attempt has been collected. The verdict differs from the one asked for if the output
    /// proved wanting.
    Collected(AttemptId, Verdict, OutputSummary),
    Posted {
        attempt: AttemptId,
        is_safe: bool,
    },
    /// The coordinator that this worker started has exited.
    HostedCoordinatorEnded,
}

#[derive(Debug)]
pub enum Effect {
    Send(FromWorker),
    Reconnect,
    /// Prepare this prerequisite for this work, given those that were prepared before it.
    Prepare(Prerequisite, Arc<Work>, Vec<Arc<Prepared>>),
    Release(Arc<Prepared>),
    Start(Launch),
    Retire(WarmId),
    Warn(AttemptId, Warning),
    /// Send a signal that the attempt has asked for, or that Slurm would send to its job.
    Signal(AttemptId, i32, SignalScope),
    Kill(AttemptId),
    /// Save the attempt's processes. After a last save that succeeds, end them.
    Save {
        attempt: AttemptId,
        is_last: bool,
    },
    /// Let the job script submit the job that it has asked about.
    Admit(AttemptId),
    /// Sync what is to be kept of the attempt's folders, and delete the rest.
    Collect(Arc<Work>, Verdict, ExitDetails),
    /// Put the report in the pool's inbox.
    Post(Box<Report>),
    HostCoordinator,
    /// End the worker. With `goodbye`, every report is safe.
    Exit {
        goodbye: bool,
    },
    Log(String),
}

pub struct Config {
    pub info: WorkerInfo,
    pub ends: Option<Timestamp>,
    pub idle_exit: Option<Duration>,
    /// Whether the worker starts a coordinator when the pool has none.
    pub heals: bool,
    /// How many bytes of staged files the worker keeps, beyond those in use.
    pub cache_bytes: u64,
    pub lease: Duration,
}

pub struct Machine {
    config: Config,
    now: Timestamp,
    link: LinkState,
    next_heartbeat: Timestamp,
    spares: VecDeque<Spare>,
    /// How long the last task to succeed took, if a spare has had its seat; otherwise zero.
    spare_started_after: Duration,
    /// Successes that left their seats empty, until their reports are acknowledged.
    vacated: BTreeMap<AttemptId, Arc<Work>>,
    /// The attempts that claim a seat.
    attempts: BTreeMap<AttemptId, Box<Attempt>>,
    finishing: Finishing,
    /// Every attempt that the worker holds or has lately finished, so that a repeated assignment
    /// does not run again.
    known: BTreeSet<AttemptId>,
    finished: VecDeque<AttemptId>,
    prerequisites: Prerequisites,
    warm: WarmSeats,
    retired: RetiredSeats,
    yielded: DeviceSet,
    owners: Yielded,
    /// The GPUs on which MPS takes no new client until the old ones have gone.
    faulted: DeviceSet,
    remarks: Vec<Problem>,
    /// What the last heartbeat said of gang members.
    member_states: Vec<(AttemptId, MemberState)>,
    /// Whether a gang needs this worker, and waits for others.
    is_awaited: bool,
    outbox: Outbox,
    leaving: Option<Leaving>,
    idle_since: Timestamp,
    is_hosting: bool,
    effects: Vec<Effect>,
}

impl Machine {
    pub fn new(config: Config, now: Timestamp) -> Self {
        Self {
            link: LinkState::Down { heal_at: now + heal_delay(config.lease) },
            config,
            now,
            next_heartbeat: now,
            attempts: BTreeMap::new(),
            finished: VecDeque::new(),
            spares: VecDeque::new(),
            spare_started_after: Duration::ZERO,
            vacated: BTreeMap::new(),
            finishing: Finishing::default(),
            known: BTreeSet::new(),
            prerequisites: Prerequisites::default(),
            warm: WarmSeats::default(),
            retired: RetiredSeats::default(),
            yielded: DeviceSet::default(),
            owners: Yielded::new(),
            faulted: DeviceSet::default(),
            remarks: Vec::new(),
            member_states: Vec::new(),
            is_awaited: false,
            outbox: Outbox::default(),
            leaving: None,
            idle_since: now,
            is_hosting: false,
            effects: Vec::new(),
        }
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        self.discount_suspension(now);
        self.now = now;
        match event {
            Event::Timer => {}
            Event::Linked => {
                (self.link, self.idle_since) = (LinkState::Up { heard: now }, now);
                // Reports go first, so that the coordinator does not take their tasks for lost.
                self.effects.extend(self.outbox.resend(now, Duration::ZERO));
                self.heartbeat();
            }
            Event::Unlinked => self.unlink(),
            Event::Message(message) => self.hear(message),
            Event::Grace => self.hear_grace(),
            Event::GraceEnds(time) => self.hear_end_of_grace(time),
            Event::Remark(remark) if self.leaving.is_none() => self.remark(&remark),
            Event::Remark(_) => {}
            Event::Yield(gpus) => self.yield_gpus(gpus),
            Event::Terminate => self.terminate(Eviction::Preempted),
            Event::Prepared(prerequisite, outcome) => self.prepared(prerequisite, outcome),
            Event::Seen(id, sample) => {
                self.attempts.entry(id).and_modify(|attempt| attempt.observed.note(sample, now));
            }
            Event::Saved(id) => {
                self.attempts.entry(id).and_modify(|attempt| attempt.observed.has_saved = true);
                self.heartbeat();
            }
            Event::Saver(id, news) => {
                let is_a_save = matches!(news, SaverNews::Saved { .. });
                let (effect, remark) = self
                    .attempts
                    .get_mut(&id)
                    .map(|it| it.hear_saver(news, now))
                    .unwrap_or_default();
                self.effects.extend(effect);
                remark.iter().for_each(|it| self.remark(it));
                // If this worker ends without a word, the coordinator still knows what was saved.
                if is_a_save {
                    self.heartbeat();
                }
            }
            Event::Requested(id, action) => {
                let attempt = self.attempts.get_mut(&id);
                self.effects.extend(attempt.and_then(|attempt| attempt.apply_action(action, now)));
            }
            Event::Exited(attempt, exit) => self.exited(attempt, exit),
            Event::Retired(warm) => self.warm.retired(warm),
            Event::Collected(attempt, verdict, summary) => {
                self.collected(attempt, verdict, summary)
            }
            Event::Posted { attempt, is_safe } => self.outbox.posted(attempt, is_safe, now),
            Event::HostedCoordinatorEnded => (self.is_hosting, self.idle_since) = (false, now),
        }
        self.check_deadlines();
        self.advance_attempts();
        self.check_link();
        self.effects.extend(self.outbox.post_overdue(now, self.post_delay()));
        self.leave_when_ready();
        std::mem::take(&mut self.effects)
    }

    pub fn next_deadline(&self) -> Timestamp {
        let link = match self.link {
            LinkState::Up { .. } => Some(self.next_heartbeat),
            LinkState::Down { heal_at } => self.may_heal().then_some(heal_at),
        };
        let attempts = self.attempts.values().filter_map(|it| it.next_deadline(self.time_limit()));
        let others = [
            link,
            self.outbox.next_post(self.post_delay()),
            self.next_step_in_leaving(),
            self.warm.next_deadline(),
            self.finishing.next_deadline(),
            self.next_spare_timeout(),
            self.prerequisites.next_deadline(),
        ];
        // Waking now and then is also what tells a suspension from a long wait.
        others.into_iter().flatten().chain(attempts).fold(self.now + seconds(10), Timestamp::min)
    }

    /// Time spent suspended counts against no timeout, and Slurm adds it to the job's limit.
    fn discount_suspension(&mut self, now: Timestamp) {
        let overslept = now.since(self.next_deadline().max(self.now));
        if overslept > seconds(2) {
            self.attempts.values_mut().for_each(|attempt| attempt.postpone(overslept));
            if self.config.info.pilot.is_some() {
                self.config.ends = self.config.ends.map(|end| end + overslept);
            }
        }
    }

    fn hear(&mut self, message: ToWorker) {
        if let LinkState::Up { heard } = &mut self.link {
            *heard = self.now;
        }
        match message {
            ToWorker::HeartbeatReply { lease, expects_work, expects_gang } => {
                (self.config.lease, self.is_awaited) = (lease, expects_gang);
                self.next_heartbeat = self.next_heartbeat.min(self.now + heartbeat_interval(lease));
                if expects_work && (self.is_hosting || !self.yielded.is_empty()) {
                    self.idle_since = self.now + heartbeat_interval(lease);
                }
            }
            ToWorker::Assign(assignment) => self.take(*assignment),
            ToWorker::Several(messages) => messages.into_iter().for_each(|it| self.hear(it)),
            ToWorker::Kill(id) => {
                self.recall_spare(id);
                if let Some(attempt) = self.attempts.get_mut(&id) {
                    self.effects.extend(attempt.kill(Eviction::Recalled, self.now));
                }
            }
            ToWorker::Amend(id, live_options) => {
                self.attempts.entry(id).and_modify(|attempt| attempt.live_options = live_options);
            }
            ToWorker::GangCommand(id, command) => {
                if let Some(attempt) = self.attempts.get_mut(&id) {
                    self.effects.extend(attempt.follow(command, self.now));
                    // The next heartbeat reply says whether the gang will want this worker again.
                    self.is_awaited = true;
                }
            }
            ToWorker::Ack(attempt) => {
                self.outbox.acknowledged(attempt);
                self.fill_vacated_seat(attempt);
            }
            ToWorker::Drain => self.begin_leaving("its fleet has shrunk", true),
            ToWorker::Leave => self.terminate(Eviction::Preempted),
        }
    }

    fn has_no_attempts(&self) -> bool {
        self.attempts.is_empty() && self.spares.is_empty() && self.finishing.ids().next().is_none()
    }

    /// When the worker ends, and how long it lives in all.
    fn time_limit(&self) -> Option<(Timestamp, Duration)> {
        self.config.ends.zip(self.config.info.lifetime)
    }
}
