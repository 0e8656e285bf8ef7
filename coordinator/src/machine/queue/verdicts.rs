//! Which reports count, and accepting or concluding their attempts.

use super::Queue;
use super::chores::Chore;
use super::ending::Ending;
use super::health::Site;
use super::losses::{self, Loss};
use super::task::{State, Task, Turn};
use crate::machine::records::{History, Record};
use scavenge_common::ids::{AttemptId, TaskId, WorkerId};
use scavenge_common::protocol::worker::{Findings, Folders, Report};
use scavenge_common::text::harmless;
use scavenge_common::verdict::{Failure, Verdict};

impl Queue {
    /// Late and repeated reports are ordinary input.
    pub(super) fn settle(&mut self, from: WorkerId, report: Report) {
        let AttemptId { task: id, number, .. } = report.attempt;
        let own_folders = Some(Folders::only(report.folder));
        let Some(task) = self.task(id) else { return self.discard(id, own_folders) };
        let is_alone = !report.in_gang;
        let is_gone = !report.lingers;
        let is_news = is_alone && is_gone && task.unreported && task.attempts == number;
        let keeps_its_round = task.can_readopt(number) && report.verdict == Verdict::NextRound;
        let is_needed = task.folders.is_some_and(|it| it.generations().contains(&report.folder));
        if self.gang_of(report.attempt).is_some() {
            self.end_member(from, report, is_gone);
        } else if is_alone && report.verdict == Verdict::Done && task.accepts(number) {
            let site = self.write_history(from, &report);
            self.accept(report, site.into_iter().collect());
        } else if is_alone && (task.is_running(number) || keeps_its_round) {
            let site = self.write_history(from, &report);
            if report.lingers {
                // A late heartbeat must not bring it back.
                self.change(id, Task::close_attempts);
            }
            self.conclude(&report, site, is_gone);
        } else {
            if is_news {
                self.edit(id, |task| task.unreported = false);
            }
            self.discard(id, own_folders.filter(|_| !is_needed));
        }
    }

    /// Ends an attempt whose worker will not report it.
    pub(super) fn lose(&mut self, worker: WorkerId, attempt: AttemptId, verdict: Verdict) {
        let task = self.task(attempt.task).filter(|task| task.attempts == attempt.number);
        let Some(lease) = task.and_then(Task::lease) else { return };
        if lease.is_spare {
            return self.edit(attempt.task, |task| {
                (task.state, task.was_spare) = (State::Waiting(Turn::First), true);
                task.unstarted += 1;
            });
        }
        let Some((.., Some(seat))) = lease.holders().nth(attempt.rank as usize) else { return };
        let never_ran = verdict == Verdict::Unstarted;
        let activity = self.workers.get(&worker).and_then(|it| it.activity.get(&attempt));
        let saved_nothing = activity.is_some_and(losses::ran_long_unsaved);
        let report = Report {
            attempt,
            folder: attempt.number,
            resumable: false,
            seat,
            verdict,
            exit_code: None,
            // Its worker's silence was no part of it.
            took: self.workers.get(&worker).map_or(self.now, |it| it.billed).since(lease.since),
            last_words: String::new(),
            findings: Findings { saved_nothing, ..Findings::default() },
            in_gang: lease.gang.is_some(),
            usage: None,
            lingers: false,
        };
        if report.in_gang {
            return self.end_member(worker, report, never_ran);
        }
        let site = self.write_history(worker, &report);
        self.conclude(&report, site, never_ran);
    }

    pub(super) fn accept(&mut self, report: Report, sites: Vec<Site>) {
        let AttemptId { task: id, number, .. } = report.attempt;
        if self.task(id).is_some_and(|task| task.attempts != number) {
            self.recall(id);
        }
        let Some(batch) = self.batches.get_mut(&id.batch) else { return };
        batch.learn_duration(report.took);
        batch.unfit_in_a_row = 0;
        batch.note_finish(self.now);
        let name = batch.name().clone();
        let Some(&Task { folders, .. }) = batch.task(id.number) else { return };
        let Findings { has_output, result, output_bytes, kept_checkpoint, .. } = report.findings;
        self.edit(id, |task| {
            task.state = if has_output { State::Publishing } else { State::Done };
            task.close_attempts();
            task.unstarted -= u32::from(task.was_spare && task.attempts == number);
            task.unreported &= task.attempts != number;
            (task.folders, task.trouble) = (None, None);
            task.output_kib = output_bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX);
            (task.exit_code, task.took) = (report.exit_code, Some(report.took));
            (task.has_output, task.has_result) = (has_output, matches!(result, Some(Ok(_))));
            if let Some(Err(cause)) = &result {
                task.trouble_mut().error = Some(cause.clone());
            }
        });
        if let Some(Ok(json)) = result {
            self.put(Record::Result(id, json));
        }
        if has_output {
            let folder = report.folder;
            self.add_chore(Chore::Publish { task: id, batch: name, folder, kept_checkpoint });
        }
        let leaves_more = report.resumable || folders != Some(Folders::only(report.folder));
        self.discard(id, folders.filter(|_| leaves_more));
        self.disk_took_a_result();
        self.clear_of_blame(id, &sites);
    }

    /// Ends the latest attempt in any way but success. `reported` means that its processes are
    /// known to be gone.
    pub(super) fn conclude(&mut self, report: &Report, site: Option<Site>, reported: bool) {
        let id = report.attempt.task;
        if report.verdict == Verdict::DiskFull {
            self.pause_for_disk();
        }
        let mut excused =
            self.disk_is_full() || site.as_ref().is_some_and(|it| self.is_quarantined(it));
        if let (Verdict::Failed(Failure::Container(cause)), Some(site)) = (&report.verdict, &site) {
            self.set_aside(id.batch, site.worker, cause);
            excused = true;
        }
        // Without a report, `took` is a guess.
        let worker = site.as_ref().and_then(|site| self.workers.get(&site.worker));
        let lifetime = worker.filter(|_| reported).and_then(|worker| worker.info.lifetime);
        let Some(batch) = self.batches.get_mut(&id.batch) else { return };
        let spec = batch.record.spec.clone();
        let ending = Ending { report, limits: &spec.limits, excused, lifetime, now: self.now };
        if let Some(duration) = ending.teaches() {
            batch.learn_duration(duration);
        }
        let mut failure = None;
        self.edit(id, |task| {
            task.unreported = !reported;
            if reported && !report.resumable && task.folders == Some(Folders::only(task.attempts)) {
                // The worker has removed them.
                task.folders = None;
            }
            if reported && report.verdict != Verdict::Unstarted {
                task.has_saved = report.findings.has_saved;
            }
            failure = ending.apply(task);
        });
        let Some(failure) = failure else { return };
        let (label, cause) = (self.label(id), harmless(&failure.to_string()));
        self.log(format!("attempt {} of {label} failed: {cause}", report.attempt.number));
        if let Some(site) = site.filter(|_| failure.is_worth_retrying()) {
            self.blame(id, site);
        }
    }

    pub(super) fn write_history(&mut self, from: WorkerId, report: &Report) -> Option<Site> {
        let info = self.workers.get(&from).map(|worker| &worker.info);
        let site = info.map(|info| Site::of(from, info, report.seat));
        let task = self.task(report.attempt.task).filter(|it| it.attempts == report.attempt.number);
        let started = task
            .and_then(Task::lease)
            .filter(|it| !it.is_spare)
            .map_or(self.now - report.took, |it| it.since);
        let batch = self.batches.get(&report.attempt.task.batch);
        let loss = batch.and_then(|batch| Loss::of(report, batch.limits()));
        let history = History {
            loss,
            site: site.clone(),
            job: info.and_then(|info| info.pilot),
            started,
            ended: started + report.took,
            verdict: report.verdict.clone(),
            exit_code: report.exit_code,
            last_words: report.last_words.clone(),
            usage: report.usage.clone(),
        };
        if report.usage.is_some() {
            // The verdict's own edit follows, and stores this too.
            self.change(report.attempt.task, |task| task.is_gauged = true);
        }
        self.put(Record::History(report.attempt, history));
        self.bill_attempt(report);
        loss.into_iter().for_each(|loss| self.note_loss(report.attempt.task, loss));
        site
    }

    /// For an attempt that was given up, and has come back.
    pub(super) fn take_back_loss(&mut self, id: TaskId) {
        let record = self.batches.get_mut(&id.batch).map(|batch| &mut batch.record);
        if record.and_then(|it| it.loss.take_if(|(number, _)| *number == id.number)).is_some() {
            self.save_batch(id.batch);
        }
    }

    /// Only a far larger loss takes the place of another, as the user is told of each.
    fn note_loss(&mut self, id: TaskId, loss: Loss) {
        let Some(record) = self.batches.get_mut(&id.batch).map(|it| &mut it.record) else { return };
        if record.loss.is_none_or(|(_, known)| loss.took > known.took.saturating_mul(10)) {
            record.loss = Some((id.number, loss));
            self.save_batch(id.batch);
        }
    }
}
