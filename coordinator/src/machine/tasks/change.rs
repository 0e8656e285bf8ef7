//! The one function that changes a task.

use super::ending::Ending;
use super::task::{Hold, Run, RunKind, State, Task};
use crate::machine::format::Provenance;
use crate::machine::format::{
    Action, EarlierResult, Gang, MemberEnd, Outcome, PastSeat, Racer, Restart, Trouble, Turn,
    WorkerSeat,
};
use scavenge_common::ids::WorkerId;
use scavenge_common::output::kibibytes;
use scavenge_common::protocol::gang::{GangCommand, MemberState};
use scavenge_common::protocol::worker::{Folders, Report};
use scavenge_common::seats::Seat;
use scavenge_common::spec::Options;
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Failure;

const FAILED_SEATS_KEPT: usize = 4;

/// What can happen to a task. A `u32` that has no name is the number of an attempt.
pub enum Change<'a> {
    Start {
        run: Run,
        options: &'a Options,
        /// The attempt takes over the paths that an earlier attempt wrote to.
        works_in_place: bool,
    },
    /// A further attempt starts, to race the one that runs.
    StartCopy {
        seat: WorkerSeat,
        now: Timestamp,
    },
    SendAhead {
        worker: WorkerId,
        now: Timestamp,
    },
    SeatSpare {
        attempt: u32,
        seat: Seat,
        now: Timestamp,
    },
    LoseSpare(u32),
    /// The attempt was given up for lost, and its worker has come back with it.
    Readopt {
        attempt: u32,
        seat: WorkerSeat,
        now: Timestamp,
    },
    NoteMemberState {
        attempt: u32,
        rank: u32,
        member_state: MemberState,
    },
    EndMember(Box<MemberEnd>),
    /// The attempt has been seen to save.
    NoteProgress(u32),
    NoteGpuUsage,
    NoteJobId(u32),
    /// The attempt has found nothing to go on from.
    NoteFreshStart(u32),
    /// The attempts before this one have lost the tasks that they added, so their success is too late.
    CloseBefore(u32),
    Accept(&'a Report),
    /// The result is to count as made from this.
    Amend {
        attempt: u32,
        provenance: Provenance,
    },
    /// The task, which has started over, fails for this reason without another attempt.
    Fail(String),
    /// An attempt has ended in any way but success.
    End(Ending<'a>),
    /// A report that came too late to count shows that the attempt's processes are gone.
    NoteGone(u32),
    Publish {
        output_was_there: bool,
        /// Whether the output is a result that comes back.
        is_returning: bool,
    },
    EndBackoff,
    NoteFailedSeat(PastSeat),
    /// The task has failed for good, but only on hardware that is suspect.
    TryElsewhere,
    /// This many of the task's failures were the fault of bad hardware.
    Refund(u32),
    /// A task that has failed or was cancelled waits again, and keeps its checkpoint.
    Requeue,
    ForgetTimeNeeded,
    StartOver(Restart),
    /// The result that was set aside is the task's again.
    ComeBack,
    /// The result that was set aside can no longer come back.
    ForgetEarlier,
    /// A task that was abandoned is asked for again.
    Revive,
    MarkStale,
    Cancel {
        keeps_folders: bool,
    },
}

/// What follows from a change.
#[derive(Debug, Default, PartialEq)]
pub struct TaskEffects {
    pub released: Vec<Hold>,
    pub held: Vec<Hold>,
    /// The holds whose attempts their workers must kill.
    pub killed: Vec<Hold>,
    /// What the members of the task's gang must now be told.
    pub command: Option<GangCommand>,
    /// The generation of folders to publish, and the name under which the checkpoint is kept with
    /// it.
    pub published: Option<(u32, Option<String>)>,
    /// The attempt whose result comes back from `kept/`.
    pub brought_back: Option<u32>,
    /// The folders whose content goes to `kept/`.
    pub kept: Option<Folders>,
    pub discarded: Option<Folders>,
    /// The folders that the task keeps, as it has just failed or been cancelled.
    pub idle: Option<Folders>,
    /// The outcome that the task had, and no longer has.
    pub withdrawn: Option<Outcome>,
    pub loses_checkpoint: bool,
    /// The task has become done, or is done no longer.
    pub concerns_successors: bool,
    /// The failure, if an ending counts as one.
    pub failure: Option<Failure>,
}

impl Change<'_> {
    /// The change that a sweep's `action` makes to each task with these options.
    pub fn asked(action: Action, options: &Options) -> Change<'static> {
        match action {
            Action::Requeue => Change::Requeue,
            Action::Redo => Change::StartOver(Restart::Asked),
            Action::Remove => Change::StartOver(Restart::Removed),
            Action::Cancel => Change::Cancel { keeps_folders: options.saving.resumes() },
        }
    }

    pub(super) fn needs_storing(&self) -> bool {
        match self {
            // The attempt's number is on disk already, and each heartbeat repeats the seat.
            Self::SeatSpare { .. } => false,
            // After a restart, the backoff would be found to be over again.
            Self::EndBackoff => false,
            // The attempt's verdict follows, and stores this too.
            Self::NoteGpuUsage => false,
            // The task's start follows, and stores this too.
            Self::NoteJobId(_) => false,
            _ => true,
        }
    }
}

impl Task {
    /// Whether the change means anything in the task's present state. Late and repeated messages
    /// ask for many that do not.
    pub fn admits(&self, change: &Change) -> bool {
        let awaiting = |attempt, rank| self.gang_awaiting(attempt, rank);
        match change {
            Change::Start { .. } | Change::SendAhead { .. } => {
                matches!(self.state, State::Waiting(_))
            }
            Change::StartCopy { .. } => self.racers().len() == 1,
            Change::SeatSpare { attempt, .. } | Change::LoseSpare(attempt) => {
                self.is_spare() && self.is_held(*attempt)
            }
            Change::Readopt { attempt, .. } => self.can_readopt(*attempt),
            Change::NoteMemberState { attempt, rank, member_state } => {
                awaiting(*attempt, *rank).is_some_and(|gang| gang.is_news(*rank, member_state))
            }
            Change::EndMember(end) => {
                awaiting(end.report.attempt.number, end.report.attempt.rank).is_some()
            }
            Change::NoteFreshStart(attempt) => {
                self.is_held(*attempt) && self.built_from < *attempt && !self.is_in_a_race()
            }
            Change::ComeBack | Change::ForgetEarlier => self.earlier.is_some(),
            Change::Revive => self.is_abandoned,
            Change::Amend { attempt, .. } => self.is_done() && self.accepted == *attempt,
            Change::Fail(_) => self.is_waiting(),
            Change::Accept(report) => self.accepts(report.attempt.number),
            Change::End(ending) => {
                let attempt = ending.report.attempt.number;
                self.is_held(attempt) || self.can_readopt(attempt)
            }
            Change::NoteProgress(attempt) => {
                self.is_held(*attempt)
                    && self.trouble().losses + self.trouble().unsaved_evictions > 0
            }
            Change::NoteGone(attempt) => self.attempts.may_live(*attempt),
            Change::Publish { .. } => matches!(self.state, State::Publishing(_)),
            Change::EndBackoff => matches!(self.state, State::Waiting(Turn::After(_))),
            Change::TryElsewhere => self.state == State::Failed,
            Change::Requeue => {
                matches!(self.state, State::Failed | State::Cancelled) && !self.is_abandoned
            }
            Change::ForgetTimeNeeded => self.trouble().needs_time.is_some(),
            Change::StartOver(Restart::Removed) => !self.is_removed,
            Change::StartOver(_) if self.is_abandoned => false,
            Change::StartOver(Restart::ParentRedone | Restart::ParentRestarted) => true,
            Change::StartOver(_) => self.attempts.latest() > 0 || self.state == State::Cancelled,
            Change::MarkStale => self.attempts.latest() > 0,
            Change::Cancel { .. } => {
                matches!(self.state, State::Waiting(_) | State::Spare { .. } | State::Running(_))
            }
            Change::NoteJobId(_) => self.job_id == 0,
            Change::CloseBefore(_)
            | Change::NoteGpuUsage
            | Change::NoteFailedSeat(_)
            | Change::Refund(_) => true,
        }
    }

    /// Makes a change, which must be one that the task [`admits`](Self::admits).
    pub(super) fn apply(&mut self, change: Change) -> TaskEffects {
        let (before, command, outcome) = (self.holds(), self.command(), self.outcome());
        let (mut moved, was_done) = (TaskEffects::default(), self.is_done());
        let has_given_up = |it: &Self| matches!(it.state, State::Failed | State::Cancelled);
        let had_given_up = has_given_up(self);
        match change {
            Change::Start { run, options, works_in_place } => {
                if works_in_place {
                    self.attempts.close();
                    self.earlier = None;
                }
                self.warning = options.saving.checkpoint.map(Box::new);
                self.begin(State::Running(Box::new(run)), options.saving.resumes())
            }
            Change::StartCopy { seat, now } => {
                let mut racers = self.racers();
                racers.push(Racer { attempt: self.attempts.latest() + 1, seat, since: now });
                self.begin(racing(racers), false);
            }
            Change::SendAhead { worker, now } => {
                self.begin(State::Spare { worker, since: now }, false);
            }
            Change::SeatSpare { seat, now, .. } => {
                self.state = running_alone(WorkerSeat(before[0].worker, seat), now);
            }
            Change::LoseSpare(_) => {
                (self.state, self.was_spare) = (State::Waiting(Turn::First), true);
                self.attempt_counts.unstarted += 1;
            }
            Change::Readopt { seat, now, .. } => self.readopt(seat, now),
            Change::NoteMemberState { rank, member_state, .. } => {
                self.in_gang(|it| it.note_stage(rank, member_state))
            }
            Change::EndMember(end) => self.in_gang(|gang| gang.end_member(*end)),
            Change::NoteProgress(_) => self.forgive_losses(),
            Change::NoteGpuUsage => self.has_gpu_usage = true,
            Change::NoteJobId(id) => self.job_id = id,
            Change::NoteFreshStart(attempt) => self.built_from = attempt,
            Change::CloseBefore(attempt) => self.attempts.close_before(attempt),
            Change::Accept(report) => moved = self.accept(report),
            Change::End(ending) => moved = self.end(&ending),
            Change::NoteGone(attempt) => self.attempts.note_gone(attempt),
            Change::Publish { output_was_there, is_returning } => match outcome {
                Some(outcome) if output_was_there => self.state = State::Done(outcome),
                _ if is_returning => (self.state, self.rounds_done) = (State::Cancelled, 0),
                _ => (self.state, self.rounds_done) = (State::Waiting(Turn::First), 0),
            },
            Change::EndBackoff | Change::TryElsewhere => self.state = State::Waiting(Turn::First),
            Change::NoteFailedSeat(seat) => {
                let seats = &mut self.trouble_mut().failed_at;
                seats.retain(|earlier| *earlier != seat);
                seats.insert(0, seat);
                seats.truncate(FAILED_SEATS_KEPT);
            }
            Change::Refund(failures) => self.refund(failures),
            Change::Requeue => {
                self.state = State::Waiting(Turn::Fresh);
                let Trouble { suspect_files, job, .. } = *self.trouble.take().unwrap_or_default();
                self.note_suspect_files(suspect_files);
                job.into_iter().for_each(|past| self.trouble_mut().job = Some(past));
            }
            Change::ForgetTimeNeeded => self.trouble_mut().needs_time = None,
            Change::StartOver(cause) => moved = self.start_over(cause),
            Change::ComeBack => moved = self.come_back(),
            Change::ForgetEarlier => self.earlier = None,
            Change::Revive => {
                (self.state, self.earlier) = (State::default(), None);
                (self.is_abandoned, self.is_removed) = (false, false);
            }
            Change::MarkStale => self.is_stale = true,
            Change::Amend { provenance, .. } => {
                (self.provenance, self.is_stale) = (Some(provenance.into()), false)
            }
            Change::Fail(error) => {
                (self.state, self.earlier) = (State::Failed, None);
                self.trouble_mut().error = Some(error);
            }
            Change::Cancel { keeps_folders } => {
                moved.killed = self.recall();
                self.state = State::Cancelled;
                if keeps_folders {
                    self.attempts.close();
                } else {
                    moved.kept = self.attempts.close_and_release();
                }
            }
        }
        moved.idle = self.attempts.folders().filter(|_| has_given_up(self) && !had_given_up);
        let after = self.holds();
        moved.released = before.iter().filter(|hold| !after.contains(hold)).copied().collect();
        moved.held = after.into_iter().filter(|hold| !before.contains(hold)).collect();
        moved.command = self.command().filter(|now| Some(now) != command.as_ref());
        moved.concerns_successors = was_done != self.is_done();
        if self.outcome().is_none() {
            moved.withdrawn = outcome;
        }
        moved
    }

    fn command(&self) -> Option<GangCommand> {
        self.gang()?.command()
    }

    fn begin(&mut self, state: State, resumes: bool) {
        let goes_on =
            self.rounds_done > 0 || (resumes && self.has_checkpoint()) || self.run().is_some();
        self.attempts.begin(resumes);
        if !goes_on {
            self.built_from = self.attempts.latest();
        }
        // A result with nothing in the pool is somewhere that this attempt may now spoil.
        self.earlier.take_if(|it| !(it.outcome.has_output || it.outcome.has_result));
        (self.state, self.was_spare) = (state, false);
        self.has_saved |= resumes;
    }

    fn readopt(&mut self, seat: WorkerSeat, now: Timestamp) {
        self.state = running_alone(seat, now);
        // A lost spare was counted as unstarted, and any other lost attempt as evicted.
        let was_spare = std::mem::take(&mut self.was_spare);
        let count = if was_spare {
            &mut self.attempt_counts.unstarted
        } else {
            &mut self.attempt_counts.evictions
        };
        *count = count.saturating_sub(1);
        self.forgive_losses();
    }

    fn in_gang(&mut self, change: impl FnOnce(&mut Gang)) {
        if let State::Running(run) = &mut self.state
            && let RunKind::Gang(gang) = &mut run.kind
        {
            change(gang);
        }
    }

    fn accept(&mut self, report: &Report) -> TaskEffects {
        let (attempt, summary) = (report.attempt.number, &report.summary);
        let gpus = report.seat.gpus() * self.gang().map_or(1, |it| it.members.len()) as f64;
        let mut moved = TaskEffects::default();
        if attempt != self.attempts.latest() {
            self.attempt_counts.unstarted += u32::from(self.is_spare());
        } else if self.was_spare {
            self.attempt_counts.unstarted -= 1;
        }
        moved.killed = self.holds_but(attempt);
        self.attempts.note_gone(attempt);
        let folders = self.attempts.close_and_release();
        let own = Some(Folders::only(report.folder));
        (moved.kept, moved.discarded) =
            (own.filter(|_| report.resumable), folders.filter(|_| folders != own));
        (self.accepted, self.earlier) = (attempt, None);
        if !report.resumable && self.rounds_done == 0 {
            self.built_from = attempt;
        }
        let outcome = Outcome {
            took: report.took,
            has_output: summary.has_output,
            output_kib: kibibytes(summary.output_bytes),
            has_result: matches!(summary.result, Some(Ok(_))),
            extent: summary.extent,
        };
        (self.state, self.exit_code, self.trouble) = (State::Done(outcome), report.exit_code, None);
        (self.peak_memory, self.warning) = (summary.peak_memory, None);
        self.provenance = summary.receipt.as_ref().map(|receipt| {
            Provenance {
                sets: receipt.sets.iter().map(|it| it.id).collect(),
                has_own: !receipt.own.is_empty(),
                outputs: only_outputs(report).map(|it| it.0),
                gpu_seconds: (f64::from(receipt.seconds) * gpus) as u32,
            }
            .into()
        });
        if outcome.has_output {
            self.state = State::Publishing(outcome);
            moved.published = Some((report.folder, summary.kept_checkpoint.clone()));
        }
        if let Some(Err(cause)) = &summary.result {
            self.trouble_mut().error = Some(cause.clone());
        }
        moved
    }

    fn end(&mut self, ending: &Ending) -> TaskEffects {
        let (attempt, round) = (ending.report.attempt.number, self.rounds_done);
        let (mut racers, others) = (self.racers(), self.holds_but(attempt));
        let (state, failure) = ending.judge(self);
        // While another attempt can still succeed, it is too early to fail or to wait.
        racers.retain(|it| it.attempt != attempt);
        if !racers.is_empty() && self.rounds_done == round {
            self.state = racing(racers);
            return TaskEffects { failure, ..TaskEffects::default() };
        }
        // Neither an attempt that is killed now nor a copy that has lingered may be readopted.
        let latest = self.attempts.latest();
        if !others.is_empty() || (attempt != latest && self.attempts.may_live(latest)) {
            self.attempts.close();
        }
        self.state = state;
        TaskEffects { failure, killed: others, ..TaskEffects::default() }
    }

    /// Makes the task as new, but for its attempts and for what it needs to take its result back.
    fn start_over(&mut self, cause: Restart) -> TaskEffects {
        let (loses_checkpoint, killed) = (self.has_checkpoint(), self.recall());
        let kept = self.attempts.close_and_release();
        self.attempts.note_gone(self.attempts.latest());
        let Self {
            attempts,
            attempt_counts,
            mut accepted,
            rounds_done,
            built_from,
            exit_code,
            peak_memory,
            ..
        } = *self;
        let earlier = match self.outcome() {
            Some(outcome) => {
                // Pools before format 7 do not say which attempt was accepted.
                accepted = if accepted == 0 { attempts.latest() } else { accepted };
                let error = self.trouble().error.clone();
                Some(
                    EarlierResult {
                        cause,
                        outcome,
                        provenance: self.provenance.take(),
                        rounds_done,
                        built_from,
                        exit_code,
                        peak_memory,
                        error,
                    }
                    .into(),
                )
            }
            None if cause == Restart::Asked => self.earlier.take(),
            None => self.earlier.take().map(|it| EarlierResult { cause, ..*it }.into()),
        };
        let is_removed = cause == Restart::Removed;
        let is_abandoned =
            is_removed || matches!(cause, Restart::ParentRedone | Restart::ParentRestarted);
        let state = if is_abandoned { State::Cancelled } else { State::default() };
        let built_from = attempts.latest() + 1;
        *self = Self {
            state,
            attempts,
            attempt_counts,
            accepted,
            built_from,
            earlier,
            is_abandoned,
            is_removed,
            ..Self::default()
        };
        TaskEffects { loses_checkpoint, killed, kept, ..TaskEffects::default() }
    }

    fn come_back(&mut self) -> TaskEffects {
        let mut moved = self.start_over(Restart::Asked);
        let Some(earlier) = self.earlier.take() else { return moved };
        let EarlierResult {
            outcome,
            provenance,
            rounds_done,
            built_from,
            exit_code,
            peak_memory,
            error,
            ..
        } = *earlier;
        let state =
            if outcome.has_output { State::Publishing(outcome) } else { State::Done(outcome) };
        let trouble = error.is_some().then(|| Trouble { error, ..Trouble::default() }.into());
        *self = Self {
            state,
            provenance,
            rounds_done,
            built_from,
            exit_code,
            peak_memory,
            trouble,
            ..std::mem::take(self)
        };
        moved.brought_back = outcome.has_output.then_some(self.accepted);
        moved
    }

    fn holds_but(&self, attempt: u32) -> Vec<Hold> {
        self.holds().into_iter().filter(|hold| hold.attempt != attempt).collect()
    }

    fn refund(&mut self, failures: u32) {
        self.attempt_counts.failures = self.attempt_counts.failures.saturating_sub(failures);
        if let Some(trouble) = &mut self.trouble {
            trouble.spent = trouble.spent.saturating_sub(failures);
        }
        if self.state == State::Failed {
            self.state = State::Waiting(Turn::First);
        }
    }

    /// Gives up the attempts that are under way, and returns their holds.
    fn recall(&mut self) -> Vec<Hold> {
        self.attempt_counts.unstarted += u32::from(self.is_spare());
        self.holds()
    }
}

/// The digest of the paths that an attempt has written in place, if it has left nothing else.
pub fn only_outputs(Report { summary, .. }: &Report) -> Option<&(u64, Text)> {
    summary
        .receipt
        .as_ref()?
        .outputs
        .as_ref()
        .filter(|_| !summary.has_output && summary.result.is_none())
}

fn running_alone(seat: WorkerSeat, since: Timestamp) -> State {
    State::Running(Box::new(Run { since, kind: RunKind::Alone(seat) }))
}

fn racing(racers: Vec<Racer>) -> State {
    State::Running(Box::new(Run { since: racers[0].since, kind: RunKind::Race(racers) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::{BatchId, TaskId};
    use scavenge_common::protocol::worker::OutputSummary;
    use scavenge_common::spec::BatchSpec;
    use scavenge_common::verdict::{Eviction, Verdict};

    const NOW: Timestamp = Timestamp(1000);
    const WORKER: WorkerId = WorkerId(7);

    fn after(changes: Vec<Change>) -> (Task, TaskEffects) {
        let (mut task, mut moved) = (Task::default(), TaskEffects::default());
        for change in changes {
            assert!(task.admits(&change), "{task:?}");
            moved = task.apply(change);
        }
        (task, moved)
    }

    fn success(attempt: u32) -> Report {
        Report {
            attempt: TaskId { batch: BatchId(1), number: 1 }.attempt(attempt),
            folder: attempt,
            resumable: false,
            seat: Seat::default(),
            verdict: Verdict::Done,
            exit_code: Some(0),
            took: Default::default(),
            log_tail: String::new(),
            summary: OutputSummary { has_output: true, ..OutputSummary::default() },
            in_gang: false,
            usage: None,
            has_stuck_processes: false,
        }
    }

    fn lost_spare() -> Vec<Change<'static>> {
        vec![Change::SendAhead { worker: WORKER, now: NOW }, Change::LoseSpare(1)]
    }

    #[test]
    fn a_spare_that_was_given_up_and_came_back_is_counted_once() {
        let (report, mut changes) = (success(1), Vec::<Change>::new());
        let seat = WorkerSeat(WORKER, Seat::default());
        changes.extend(lost_spare());
        changes.extend([Change::Readopt { attempt: 1, seat, now: NOW }, Change::Accept(&report)]);
        let (task, _) = after(changes);
        assert_eq!((task.attempts.latest(), task.attempt_counts), (1, Default::default()));
    }

    fn race() -> Task {
        let (mut task, options) = (Task::default(), Options::default());
        let seat = |worker| WorkerSeat(WorkerId(worker), Seat::default());
        let run = Run { since: NOW, kind: RunKind::Alone(seat(1)) };
        task.apply(Change::Start { run, options: &options, works_in_place: false });
        task.apply(Change::StartCopy { seat: seat(2), now: NOW });
        task
    }

    fn evict(task: &mut Task, attempt: u32, has_stuck_processes: bool) -> TaskEffects {
        let verdict = Verdict::Evicted(Eviction::Preempted);
        let ending = Ending {
            report: &Report { verdict, has_stuck_processes, ..success(attempt) },
            spec: &BatchSpec::new("b".parse().unwrap(), Default::default(), Options::default()),
            options: &Options::default(),
            is_gone: !has_stuck_processes,
            is_excused: false,
            has_filled_the_disk: false,
            oom_remedy: None,
            turn_after_a_save: Turn::First,
            lifetime: None,
            image_kind: None,
            now: NOW,
        };
        task.apply(Change::End(ending))
    }

    #[test]
    fn a_copy_that_lingers_harms_neither_its_rival_nor_comes_back() {
        let mut task = race();
        assert_eq!(evict(&mut task, 2, true).killed, []);
        assert!(task.accepts(1) && task.is_held(1));
        assert_eq!(task.trouble().unsaved_evictions, 0);
        evict(&mut task, 1, false);
        assert!(task.is_waiting() && !task.can_readopt(2));
    }

    #[test]
    fn a_late_success_kills_the_attempt_that_took_its_place() {
        let (report, mut changes) = (success(1), Vec::<Change>::new());
        changes.extend(lost_spare());
        changes.extend([Change::SendAhead { worker: WORKER, now: NOW }, Change::Accept(&report)]);
        let (task, moved) = after(changes);
        assert_eq!(Vec::from_iter(moved.killed.iter().map(|hold| hold.attempt)), [2]);
        assert_eq!((moved.released, moved.published), (moved.killed, Some((1, None))));
        assert!(!task.admits(&Change::Accept(&success(2))));
    }
}
