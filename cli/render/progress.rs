//! Progress on stderr: a bar on a terminal, plain lines otherwise.

use super::{counts, say};
use indicatif::{ProgressBar, ProgressStyle};
use scavenge_common::protocol::view::Progress;
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use std::time::{Duration, Instant};

pub struct ProgressDisplay {
    bar: ProgressBar,
    started: Instant,
    last_line: Option<(Instant, String)>,
    /// When tasks were first seen running, and how many had ended by then.
    baseline: Option<(Instant, u64)>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("[{bar:16}] {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::new(1).with_style(style);
        Self { bar, started: Instant::now(), last_line: None, baseline: None }
    }

    pub fn show(&mut self, progress: &Progress) {
        let tasks = progress.tasks;
        let ended = tasks.total() - tasks.unfinished();
        if tasks.running > 0 {
            self.baseline.get_or_insert((Instant::now(), ended));
        }
        let mut workers = counted(progress.workers, "worker");
        if progress.pending_pilots > 0 {
            workers += &format!(", {} pending", counted(progress.pending_pilots, "pilot"));
        }
        let eta = self.time_left(progress, ended).map(|left| format!("; ETA {}", brief(left)));
        let line =
            format!("{}{}; {workers}", counts(tasks, progress.finishing), eta.unwrap_or_default());
        if !self.bar.is_hidden() {
            self.bar.set_length(tasks.total());
            self.bar.set_position(ended);
            return self.bar.set_message(line);
        }
        // Lines grow rarer as time passes, so that a night's run leaves a log that can be read.
        let pause = (self.started.elapsed() / 10).clamp(seconds(2), seconds(300));
        let state = counts(tasks, progress.finishing) + &workers;
        if self.last_line.as_ref().is_none_or(|(when, old)| *old != state && when.elapsed() > pause)
        {
            say(line);
            self.last_line = Some((Instant::now(), state));
        }
    }

    /// Estimates the time left from the pace seen so far, which includes what evictions cost, or
    /// else from what the batch's tasks usually take.
    fn time_left(&self, progress: &Progress, ended: u64) -> Option<Duration> {
        if !progress.stalls.is_empty() {
            return None;
        }
        let ((since, before), tasks) = (self.baseline?, progress.tasks);
        let seen = ended.saturating_sub(before);
        let left = if seen >= 2 * tasks.running.max(2) {
            since.elapsed().as_secs_f64() / seen as f64 * tasks.unfinished() as f64
        } else {
            let to_start = tasks.waiting.saturating_sub(progress.finishing);
            progress.typical?.as_secs_f64() * (0.5 + to_start as f64 / tasks.running as f64)
        };
        Duration::try_from_secs_f64(left.ceil()).ok().filter(|left| !left.is_zero())
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| say(line));
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
