//! When an attempt's processes are saved, and what that has cost.
//!
//! Until its saver has started, and where it has none, an attempt is like one that cannot save.

use super::{Attempt, Phase, Stopped};
use crate::machine::{Effect, SaverNews};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::saves::{Cost, Saves};
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::spec::Checkpoint;
use scavenge_common::time::{Timestamp, doubled};
use scavenge_common::verdict::{Eviction, Repeat, Verdict};
use std::time::Duration;

const MOST_NOTES: usize = 4;

pub(super) struct Saver {
    options: Checkpoint,
    record: Saves,
    cost: Cost,
    /// How long the task had run in the attempts that this one goes on from.
    pub inherited: Duration,
    /// When the next save is due, unless one is under way.
    next: Option<Timestamp>,
    /// The moment that the latest image shows.
    saved: Option<Timestamp>,
    refusals_in_a_row: u32,
    /// The verdict that the attempt gets once a last save has ended it.
    pub ending: Option<Verdict>,
    /// Whether the save that is under way is a last one.
    is_ending: bool,
    /// Whether a last save has reached the pool.
    has_ended: bool,
}

impl Attempt {
    /// Takes in what the saver has done. Also returns what the user should hear of it.
    pub fn hear_saver(
        &mut self,
        news: SaverNews,
        now: Timestamp,
    ) -> (Option<Effect>, Option<Problem>) {
        let (mut remark, mut effect) = (None, None);
        match (news, &mut self.saver) {
            (SaverNews::Note(note), _) => self.note(note),
            (SaverNews::Started { inherited, forfeited, cost }, _) => {
                let Some(options) = self.work.spec.options.saving.checkpoint else {
                    return (None, None);
                };
                let restore = cost.map(|_| now.since(self.started));
                self.saver = Some(Box::new(Saver {
                    options,
                    record: Saves { restore, forfeited, ..Saves::default() },
                    cost: cost.unwrap_or(Cost::UNKNOWN),
                    inherited,
                    next: None,
                    saved: None,
                    refusals_in_a_row: 0,
                    ending: None,
                    is_ending: false,
                    has_ended: false,
                }));
                self.plan_a_save(now);
            }
            (SaverNews::Saved { cost, bytes, age }, Some(saver)) => {
                let stood_still = if saver.is_ending { cost.pause + age } else { cost.pause };
                saver.record = Saves {
                    count: saver.record.count + 1,
                    paused: saver.record.paused + stood_still,
                    bytes,
                    ..saver.record
                };
                (saver.cost, saver.saved, saver.refusals_in_a_row) = (cost, Some(now - age), 0);
                (self.observed.has_saved, saver.has_ended) = (true, saver.is_ending);
                if !saver.is_ending {
                    self.plan_a_save(now);
                }
            }
            (SaverNews::Refused { cause, pause }, Some(saver)) => {
                saver.record.paused += pause;
                saver.refusals_in_a_row += 1;
                // One refusal may be bad luck, such as a connection that is open for a moment.
                remark = (saver.refusals_in_a_row >= 2
                    && !matches!(saver.ending, Some(Verdict::Evicted(_))))
                .then(|| self.refusal(&cause));
                self.note(format!("a save was refused: {cause}"));
                self.plan_a_save(now);
                effect = self.end_unsaved(now);
            }
            (_, None) => {}
        }
        (effect, remark)
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) && self.notes.len() < MOST_NOTES {
            self.notes.push(note);
        }
    }

    fn refusal(&self, cause: &str) -> Problem {
        // Without its ids and addresses, what CRIU says is the same for all tasks.
        let word = |it| {
            if cause.starts_with("CRIU") && str::contains(it, char::is_numeric) { "N" } else { it }
        };
        let cause = Vec::from_iter(cause.split(' ').map(word)).join(" ");
        let cause = format!("tasks of {} cannot be saved: {cause}", self.work.spec.name);
        Problem::tasks(
            cause,
            "they run on, and an eviction costs what they have done since their last save",
        )
        .about(ProblemKind::Unsaved)
    }

    fn plan_a_save(&mut self, now: Timestamp) {
        let between_evictions =
            self.work.assignment.background.between_evictions.unwrap_or_default();
        let Some(saver) = &mut self.saver else { return };
        let usual = saver.options.save_every.unwrap_or(saver.cost.interval(between_evictions));
        let is_overdue = saver.ending.is_some() && !saver.is_ending;
        let wait = if is_overdue {
            Duration::ZERO
        } else {
            doubled(usual, saver.refusals_in_a_row.max(1), usual.saturating_mul(4))
        };
        saver.next = Some(now + wait);
    }

    /// Ends an attempt whose worker must go now, and whose last save was refused.
    fn end_unsaved(&mut self, now: Timestamp) -> Option<Effect> {
        self.saver.as_ref().filter(|it| it.is_ending)?;
        let Phase::Running { stopped, .. } = &mut self.phase else { return None };
        let Stopped { verdict, .. } = stopped.take_if(|it| !it.is_killed)?;
        self.saver.iter_mut().for_each(|it| it.next = None);
        self.stop(verdict, self.warning(), now)
    }

    /// Has the attempt saved and ended with `verdict`. If that is refused it runs on, unless `is_final`.
    pub(super) fn save_and_end(&mut self, verdict: Verdict, is_final: bool, now: Timestamp) {
        let (Some(saver), Phase::Running { stopped: stopped @ None, .. }) =
            (&mut self.saver, &mut self.phase)
        else {
            return;
        };
        if is_final {
            *stopped = Some(Stopped {
                verdict: verdict.clone(),
                is_killed: false,
                deadline: now + saver.options.grace,
            });
        }
        saver.ending = Some(verdict);
        saver.next = saver.next.map(|_| now);
    }

    /// When the attempt's slice or its worker's time makes a last save due, and with what verdict.
    fn next_ending(&self, limit: Option<(Timestamp, Duration)>) -> Option<(Timestamp, Verdict)> {
        let saver = self.saver.as_ref()?;
        let running_since = self.started + saver.record.restore.unwrap_or_default();
        let slice = saver
            .options
            .slice
            .filter(|_| saver.ending.is_none())
            .map(|it| (running_since + it, Verdict::Sliced));
        let grace = saver.options.grace.max((saver.cost.pause + saver.cost.travel) * 2);
        let lead = |lifetime| Checkpoint { grace, ..saver.options }.lead(lifetime);
        let limit = limit.filter(|_| !matches!(saver.ending, Some(Verdict::Evicted(_))));
        let limit = limit
            .map(|(end, lifetime)| (end - lead(lifetime), Verdict::Evicted(Eviction::TimeLimit)));
        slice.into_iter().chain(limit).min_by_key(|it| it.0).filter(|_| self.is_unstopped())
    }

    fn is_unstopped(&self) -> bool {
        matches!(self.phase, Phase::Running { stopped: None, .. })
    }

    fn next_save(&self) -> Option<Timestamp> {
        let Phase::Running { stopped, .. } = &self.phase else { return None };
        let saver = self.saver.as_ref()?;
        // An attempt that is stopped for another reason has been signalled.
        saver.next.filter(|_| {
            stopped
                .as_ref()
                .is_none_or(|it| !it.is_killed && saver.ending.as_ref() == Some(&it.verdict))
        })
    }

    pub(super) fn saving_deadline(
        &self,
        limit: Option<(Timestamp, Duration)>,
    ) -> Option<Timestamp> {
        self.next_ending(limit).map(|it| it.0).into_iter().chain(self.next_save()).min()
    }

    pub(super) fn save_if_due(
        &mut self,
        limit: Option<(Timestamp, Duration)>,
        now: Timestamp,
    ) -> Option<Effect> {
        if self.saver.is_some() && self.observed.has_step {
            return self.abort(Repeat::RealStep, now);
        }
        if let Some((_, verdict)) = self.next_ending(limit).filter(|it| it.0 <= now) {
            self.save_and_end(verdict, false, now);
        }
        self.next_save().filter(|time| *time <= now)?;
        let (attempt, saver) = (self.id(), self.saver.as_mut()?);
        (saver.next, saver.is_ending) = (None, saver.ending.is_some());
        Some(Effect::Save { attempt, is_last: saver.is_ending })
    }

    /// What the saves have cost so far, and how long ago the last was.
    pub(super) fn saves(&self, now: Timestamp) -> Option<(Saves, Option<Duration>)> {
        self.saver.as_ref().map(|it| (it.record, it.saved.map(|saved| now.since(saved))))
    }

    pub(super) fn add_saves(&mut self, verdict: &Verdict, summary: &mut OutputSummary) {
        summary.notes = std::mem::take(&mut self.notes);
        let Some(saver) = self.saver.take() else { return };
        let mut saves = saver.record;
        let starts_over = matches!(
            verdict,
            Verdict::Failed(_)
                | Verdict::Repeat(
                    Repeat::FailedAfterRestore(_) | Repeat::Skipped(_) | Repeat::RealStep
                )
        );
        if starts_over {
            saves.forfeited += saver.inherited;
        }
        summary.saved_nothing = starts_over || saves.count == 0;
        summary.unsaved = saver.saved.map(|it| {
            if saver.has_ended { Duration::ZERO } else { (self.started + self.took).since(it) }
        });
        summary.saves = Some(saves.into());
    }
}
