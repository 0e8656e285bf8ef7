//! What an ending other than success means for a task.

use super::error_lines::up_to_the_error;
use super::task::{State, Task};
use crate::machine::format::Turn;
use scavenge_common::protocol::worker::{JobHistory, Report};
use scavenge_common::seats::Learned;
use scavenge_common::spec::{BatchSpec, Options};
use scavenge_common::time::{Timestamp, doubled, seconds};
use scavenge_common::verdict::Repeat;
use scavenge_common::verdict::{Eviction, Failure, MemoryShortage, Verdict};
use std::time::Duration;

const LOSSES_THAT_FAIL: u32 = 10;
const DISK_FILLS_THAT_FAIL: u32 = 3;
const UNCHANGED_THAT_FAIL: u32 = 10;
/// Without a checkpoint folder we cannot see progress, so a task gets more attempts before it fails
/// for making none.
const UNSEEN_THAT_FAIL: u32 = 100;
/// A job script saves where we cannot see, so a run of this length counts as progress.
pub const SIGN_OF_WORK: Duration = seconds(60);

const LONGEST_WAIT_FOR_A_FIT: Duration = seconds(600);

/// An ending other than success, with all that decides what follows from it.
pub struct Ending<'a> {
    pub report: &'a Report,
    pub spec: &'a BatchSpec,
    /// The task's own options.
    pub options: &'a Options,
    /// The attempt's processes are known to be gone.
    pub is_gone: bool,
    /// A full disk or bad hardware explains a failure.
    pub is_excused: bool,
    /// The attempt found the disk full, and its own output is the likely cause.
    pub has_filled_the_disk: bool,
    /// If the attempt ran out of memory: what would let the task do better, or else what the user
    /// can do.
    pub oom_remedy: Option<Result<Learned, &'static str>>,
    /// The task's place in line if it was evicted, and has saved.
    pub turn_after_a_save: Turn,
    /// The whole lifetime of the attempt's worker.
    pub lifetime: Option<Duration>,
    /// The kind of node that the attempt ran on.
    pub image_kind: Option<u64>,
    pub now: Timestamp,
}

impl Ending<'_> {
    /// Counts the ending against the task. Returns the task's next state, and the failure if this
    /// is one.
    pub(super) fn judge(&self, task: &mut Task) -> (State, Option<Failure>) {
        let report = self.report;
        // A member's success is not its gang's, and a late heartbeat must not bring back an attempt
        // that was reported while it lingered.
        if report.in_gang || (report.has_stuck_processes && !Self::has_a_rival(task)) {
            task.attempts.close();
        }
        if report.attempt.number == task.attempts.latest() {
            task.attempts.end(self.is_gone, report.resumable);
        }
        if self.is_gone && report.verdict != Verdict::Unstarted {
            task.has_saved = report.summary.has_saved;
        }
        if report.summary.peak_memory > 0 {
            task.peak_memory = report.summary.peak_memory;
        }
        self.note_image(task);
        task.note_suspect_files(report.summary.suspect_files.clone());
        if self.spec.is_job_script() && report.verdict != Verdict::Unstarted {
            self.remember_job(task);
        }
        match self.next_turn(task) {
            Ok(turn) => (State::Waiting(turn), None),
            Err(failure) => (self.count_failure(task, &failure), Some(failure)),
        }
    }

    /// A task waits for a node that fits its image for half as long as that has taken to compute.
    fn note_image(&self, task: &mut Task) {
        let Some(saves) = &self.report.summary.saves else { return };
        let has_an_image = saves.count > 0 || saves.restore.is_some();
        let patience =
            (task.trouble().saved.saturating_add(self.report.took) / 2).min(LONGEST_WAIT_FOR_A_FIT);
        let is_kept = has_an_image && !matches!(self.report.verdict, Verdict::Failed(_));
        task.trouble_mut().image =
            self.image_kind.filter(|_| is_kept).map(|it| (it, self.now + patience));
    }

    /// Whether another attempt of the task is still running.
    fn has_a_rival(task: &Task) -> bool {
        task.racers().len() > 1
    }

    fn remember_job(&self, task: &mut Task) {
        let past = task.trouble_mut().job.get_or_insert_default();
        match self.report.verdict {
            // Only a letter from before format 7 reports a job script's round.
            Verdict::NextRound => {
                **past =
                    JobHistory { starts: 0, resubmission: self.report.summary.resubmission.clone() }
            }
            _ => past.starts += 1,
        }
    }

    fn count_failure(&self, task: &mut Task, failure: &Failure) -> State {
        task.attempt_counts.failures += 1;
        task.exit_code = self.report.exit_code;
        let words = up_to_the_error(&self.report.log_tail);
        let trouble = task.trouble_mut();
        trouble.spent += 1;
        let cause = match (self.report.summary.shortage, self.oom_remedy) {
            (Some(shortage), Some(Err(remedy))) => format!("{shortage}; {remedy}"),
            _ => failure.to_string(),
        };
        trouble.error = Some(format!("{cause}\n{words}").trim_end().to_owned());
        if trouble.spent <= self.options.retries.retries && self.is_worth_retrying() {
            State::Waiting(Turn::After(self.now + doubled(seconds(1), trouble.spent, seconds(60))))
        } else {
            State::Failed
        }
    }

    /// Whether the attempt has failed in a way that another attempt might not.
    pub fn is_worth_retrying(&self) -> bool {
        let Report { verdict, summary, .. } = self.report;
        let Verdict::Failed(failure) = verdict else { return false };
        let is_refused =
            matches!(failure, Failure::Exit(it) if self.options.retries.no_retry_on.contains(it));
        let is_too_large = matches!(summary.shortage, Some(MemoryShortage::Memory { .. }));
        let is_cut_short = matches!(
            failure,
            Failure::CutShort(_) | Failure::PreviousGone(_) | Failure::Overwritten(_)
        );
        !(is_cut_short || is_refused || is_too_large || summary.forbids_retry)
    }

    fn next_turn(&self, task: &mut Task) -> Result<Turn, Failure> {
        if let Some(Ok(learned)) = self.oom_remedy {
            task.trouble_mut().learned = task.trouble().learned.and(learned);
            return Ok(Turn::First);
        }
        match &self.report.verdict {
            Verdict::Failed(failure) if !self.is_excused => return Err(failure.clone()),
            Verdict::Failed(_) | Verdict::Done | Verdict::Repeat(Repeat::Skipped(_)) => {}
            Verdict::Repeat(
                Repeat::Unrestored(_)
                | Repeat::FailedAfterRestore(_)
                | Repeat::SaveBroke(_)
                | Repeat::RealStep,
            ) => {}
            Verdict::Repeat(Repeat::OtherData(_)) => task.attempt_counts.restarts += 1,
            Verdict::Repeat(Repeat::GpuFault) => task.trouble_mut().learned.needs_whole_card = true,
            Verdict::DiskFull => return self.count_disk_fill(task),
            Verdict::Unstarted => task.attempt_counts.unstarted += 1,
            Verdict::Evicted(why) => {
                self.count_eviction(task, *why)?;
                if task.has_checkpoint() && !self.report.summary.saved_nothing {
                    let saved = &mut task.trouble_mut().saved;
                    *saved = saved.saturating_add(self.report.took);
                    return Ok(self.turn_after_a_save);
                }
            }
            Verdict::NextRound => {
                task.rounds_done += 1;
                task.forgive_losses();
                match self.options.saving.rounds {
                    Some(cap) if task.rounds_done >= cap => return Err(Failure::RoundsSpent(cap)),
                    Some(_) => {}
                    None => self.demand_progress(task)?,
                }
                return Ok(Turn::Back(self.now));
            }
            Verdict::Sliced | Verdict::Requeued => {
                self.demand_progress(task)?;
                return Ok(Turn::Back(self.now));
            }
        }
        Ok(Turn::First)
    }

    fn count_disk_fill(&self, task: &mut Task) -> Result<Turn, Failure> {
        let (trouble, bytes) = (task.trouble_mut(), self.report.summary.output_bytes);
        trouble.disk_fills = if self.has_filled_the_disk { trouble.disk_fills + 1 } else { 0 };
        match trouble.disk_fills {
            0 if self.report.resumable => Ok(Turn::First),
            // Other tasks get their turn before it fills the disk again.
            0..DISK_FILLS_THAT_FAIL => Ok(Turn::Back(self.now)),
            _ => Err(Failure::TooLarge(bytes)),
        }
    }

    fn count_eviction(&self, task: &mut Task, why: Eviction) -> Result<(), Failure> {
        task.attempt_counts.evictions += 1;
        if self.spec.script().is_some_and(|script| script.options.runs_once) {
            return Err(Failure::NotRequeued);
        }

        if why != Eviction::Recalled && !Self::has_a_rival(task) {
            self.count_waste(task);
        }
        match why {
            Eviction::Lost | Eviction::Cancelled => {
                // Some sites preempt by cancelling.
                if self.report.summary.checkpoint.is_some() {
                    self.note_progress(task);
                }
                task.trouble_mut().losses += 1;
                if task.trouble().losses >= LOSSES_THAT_FAIL {
                    return Err(Failure::KillsWorkers(LOSSES_THAT_FAIL));
                }
            }
            Eviction::TimeLimit if self.options.saving.checkpoint.is_none() => {
                task.trouble_mut().needs_time = self.time_needed().max(task.trouble().needs_time);
            }
            Eviction::TimeLimit if self.report.resumable => self.demand_progress(task)?,
            Eviction::TimeLimit | Eviction::Preempted | Eviction::Recalled => {}
        }
        Ok(())
    }

    fn count_waste(&self, task: &mut Task) {
        let (report, trouble) = (self.report, task.trouble_mut());
        let has_saved = self.options.saving.resumes() && !report.summary.saved_nothing;
        if self.is_gone && (has_saved || self.spec.saves_in_place()) {
            (trouble.unsaved_evictions, trouble.wasted) = Default::default();
        } else {
            let gpus = report.seat.gpus() * f64::from(self.options.execution.members());
            let wasted = Duration::try_from_secs_f64(report.took.as_secs_f64() * gpus);
            trouble.unsaved_evictions += 1;
            trouble.wasted = trouble.wasted.saturating_add(wasted.unwrap_or_default());
        }
    }

    /// Records the task's checkpoint, and returns whether it has changed.
    fn note_progress(&self, task: &mut Task) -> bool {
        let (trouble, checkpoint) = (task.trouble_mut(), self.report.summary.checkpoint);
        if trouble.checkpoint == checkpoint {
            return false;
        }
        (trouble.checkpoint, trouble.unchanged) = (checkpoint, 0);
        task.forgive_losses();
        true
    }

    fn demand_progress(&self, task: &mut Task) -> Result<(), Failure> {
        if self.spec.is_job_script() && self.report.took >= SIGN_OF_WORK {
            task.trouble_mut().unchanged = 0;
            return Ok(());
        } else if self.note_progress(task) {
            return Ok(());
        }
        let (trouble, checkpoint) = (task.trouble_mut(), self.report.summary.checkpoint);
        trouble.unchanged += 1;
        let most = if checkpoint.is_some() { UNCHANGED_THAT_FAIL } else { UNSEEN_THAT_FAIL };
        if trouble.unchanged >= most { Err(Failure::NoProgress(most)) } else { Ok(()) }
    }

    /// What to ask for after a time limit cut the task off: more than it had, and more than the
    /// whole worker if it had all of that.
    fn time_needed(&self) -> Option<Duration> {
        let (lifetime, took) = (self.lifetime?, self.report.took);
        let unused = lifetime.saturating_sub(took);
        let margin = (lifetime / 20).max(seconds(2));
        Some(if unused <= margin { lifetime + margin } else { took + unused / 2 })
    }

    /// What this ending says of how long the batch's attempts take.
    pub fn duration_sample(&self) -> Option<Duration> {
        match self.report.verdict {
            Verdict::NextRound => Some(self.report.took),
            Verdict::Evicted(Eviction::TimeLimit) if self.options.saving.checkpoint.is_none() => {
                self.time_needed().filter(|needed| Some(*needed) > self.lifetime)
            }
            _ => None,
        }
    }
}
