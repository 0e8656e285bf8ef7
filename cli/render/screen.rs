//! `status` for people: all that matters, on one screen.

use super::{bytes, counts, error_in_brief, fleets, table};
use crate::disk::Disk;
use console::{Style, truncate_str};
use scavenge_common::protocol::view::{BatchView, Counts, GpuHours, Status};
use scavenge_common::text::{counted, harmless};
use scavenge_common::time::{brief, seconds};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// Below this width, the table of batches loses its bars.
const WIDE: usize = 76;
const JOB_COLUMN: usize = 12;
const BAR: u64 = 12;

pub struct Screen {
    /// The terminal's width in columns, or `None` if stdout is not a terminal.
    pub width: Option<usize>,
    /// The most lines to show, or `None` to leave nothing out.
    pub height: Option<usize>,
}

/// A batch, or all the jobs that share a name.
struct Row<'a> {
    first: &'a BatchView,
    batches: usize,
    tasks: Counts,
    evictions: u64,
    paused: bool,
}

/// How many entries of each kind are listed.
#[derive(Clone, Copy)]
struct RowBudget {
    batches: usize,
    fleets: usize,
    failures: usize,
    notices: usize,
}

impl Screen {
    pub fn show(&self, heading: &str, status: &Status, disk: &Disk) -> Vec<String> {
        let (Status { fleets, failures, notices, .. }, rows) = (status, rows(&status.batches));
        let mut budget = RowBudget {
            batches: rows.len(),
            fleets: fleets.len(),
            failures: failures.len(),
            notices: notices.len(),
        };
        let Some(height) = self.height else {
            return self.lines(heading, status, &rows, disk, budget);
        };
        let RowBudget { batches, fleets, failures, notices } = &mut budget;
        [batches, fleets, failures, notices]
            .into_iter()
            .for_each(|count| *count = height.min(*count));
        loop {
            let lines = self.lines(heading, status, &rows, disk, budget);
            let RowBudget { batches, fleets, failures, notices } = &mut budget;
            // The longest list gives way first, and each keeps its first entry.
            match [notices, failures, fleets, batches].into_iter().max_by_key(|count| **count) {
                Some(longest @ 2..) if lines.len() > height => *longest -= 1,
                _ => return lines,
            }
        }
    }

    fn lines(
        &self,
        heading: &str,
        status: &Status,
        rows: &[Row],
        disk: &Disk,
        budget: RowBudget,
    ) -> Vec<String> {
        let (plain, bold) = (Style::new(), Style::new().bold());
        let mut lines = self.wrapped(heading, &bold);
        let mut hidden = Vec::new();
        let mut hide = |all: usize, shown: usize, noun| {
            hidden.extend((all > shown).then(|| counted(all - shown, noun)))
        };
        lines.extend(self.wrapped(&counts(status.tasks, status.finishing), &plain));
        lines
            .extend(gpu_hours(status.gpu_hours).iter().flat_map(|line| self.wrapped(line, &plain)));
        lines.extend(self.wrapped(&disk_line(disk), &plain));
        lines.extend(kept_line(disk).iter().flat_map(|line| self.wrapped(line, &plain)));

        let mut kept = Vec::from_iter(rows.iter().enumerate().rev());
        kept.sort_by_key(|(_, it)| {
            (it.tasks.running == 0, it.tasks.waiting == 0, it.tasks.failed == 0)
        });
        kept.truncate(budget.batches);
        kept.sort_by_key(|(at, _)| *at);
        let batches = Vec::from_iter(kept.into_iter().map(|(_, row)| row));
        let mut tables = Vec::from_iter((budget.batches > 0).then(|| self.batches(&batches)));
        tables.extend((budget.fleets > 0).then(|| fleets(&status.fleets[..budget.fleets])));
        for table in tables {
            lines.push(String::new());
            let styles = std::iter::once(Style::new().dim()).chain(std::iter::repeat(Style::new()));
            lines.extend(table.lines().zip(styles).map(|(line, style)| self.cut(line, &style)));
        }
        lines.extend((budget.failures > 0).then(String::new));
        for group in &status.failures[..budget.failures] {
            let line = format!(
                "{} failed like {}: {}",
                group.count,
                group.task,
                error_in_brief(&group.error)
            );
            lines.push(self.cut(&harmless(&line), &Style::new().red()));
        }
        for notice in &status.notices[..budget.notices] {
            lines.push(String::new());
            let cause_lines = notice.cause.lines().count();
            for (at, line) in super::problem("note", notice).lines().enumerate() {
                let style = if at < cause_lines { plain.clone().yellow() } else { plain.clone() };
                lines.extend(self.wrapped(line, &style));
            }
        }
        hide(rows.len(), budget.batches, "batch");
        hide(status.fleets.len(), budget.fleets, "fleet");
        hide(status.failures.len(), budget.failures, "failure");
        hide(status.notices.len(), budget.notices, "note");
        if !hidden.is_empty() {
            let more = format!("`scavenge status --all` adds {}", hidden.join(", "));
            lines.extend(self.wrapped(&more, &Style::new().dim()));
        }
        lines
    }

    fn batches(&self, rows: &[&Row]) -> String {
        let has_jobs = rows.iter().any(|row| row.first.job_name.is_some());
        let least = if has_jobs { WIDE + JOB_COLUMN } else { WIDE };
        let is_wide = self.width.is_none_or(|width| width >= least);
        let row = |&batch: &&Row| {
            let (tasks, first) = (batch.tasks, batch.first);
            let filled = (tasks.done * BAR).checked_div(tasks.total()).unwrap_or(0) as usize;
            let bar = format!("[{:<1$}] ", "=".repeat(filled), BAR as usize);
            let eta = match first.eta_seconds.filter(|_| batch.batches == 1) {
                _ if batch.paused => "paused".to_owned(),
                Some(left) => brief(seconds(left.max(1))),
                None => "-".to_owned(),
            };
            let name = first.job_name.as_ref().unwrap_or(&first.name);
            let name = within(self.width.map(|width| (width / 4).max(8)), name.as_str());
            let job = match (&first.job_name, batch.batches) {
                (None, _) => "-".to_owned(),
                (_, 1) => first.name.to_string(),
                (_, count) => counted(count, "job"),
            };
            let done =
                format!("{}{}/{}", if is_wide { &bar } else { "" }, tasks.done, tasks.total());
            let counts =
                [tasks.running, tasks.failed, batch.evictions].map(|count| count.to_string());
            let start = [name.into_owned()].into_iter().chain(has_jobs.then_some(job));
            start.chain([done, eta]).chain(counts).collect()
        };
        let header =
            if is_wide { ["RUNNING", "FAILED", "EVICTIONS"] } else { ["RUN", "FAIL", "EVICT"] };
        let start = if has_jobs { &["BATCH", "JOB"][..] } else { &["BATCH"] };
        table(&[start, &["DONE", "ETA"], &header].concat(), rows.iter().map(row))
    }

    fn cut(&self, line: &str, style: &Style) -> String {
        style.apply_to(within(self.width, line)).to_string()
    }

    /// Wraps text at spaces instead of cutting it short, as a hint must be read whole.
    fn wrapped(&self, text: &str, style: &Style) -> Vec<String> {
        let Some(width) = self.width else { return vec![self.cut(text, style)] };
        let options = textwrap::Options::new(width)
            .subsequent_indent("  ")
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(text, options).iter().map(|line| self.cut(line, style)).collect()
    }
}

fn rows(batches: &[BatchView]) -> Vec<Row<'_>> {
    let (mut rows, mut places) = (Vec::new(), BTreeMap::new());
    for first in batches {
        let key = (first.job_name.is_some(), first.job_name.as_ref().unwrap_or(&first.name));
        let at = *places.entry(key).or_insert_with(|| {
            rows.push(Row {
                first,
                batches: 0,
                tasks: Counts::default(),
                evictions: 0,
                paused: false,
            });
            rows.len() - 1
        });
        let row = &mut rows[at];
        row.tasks.add(first.tasks);
        (row.batches, row.evictions) = (row.batches + 1, row.evictions + first.evictions);
        row.paused |= first.paused;
    }
    rows
}

fn within(width: Option<usize>, text: &str) -> Cow<'_, str> {
    width.map_or(text.into(), |width| truncate_str(text, width, "…"))
}

fn gpu_hours(hours: GpuHours) -> Option<String> {
    let GpuHours { held, useful, lost, failed, saving, running, idle } = hours;
    let digits = [100.0, 10.0, 1.0, 0.1].iter().filter(|limit| held < **limit).count();
    let parts = [
        (useful, "useful"),
        (lost, "lost to evictions"),
        (failed, "failed"),
        (saving, "saving and restoring"),
        (running, "running"),
        (idle, "idle"),
    ];
    let shown = parts.iter().enumerate().filter(|(at, (hours, _))| *at < 2 || *hours > 0.0);
    let parts: Vec<String> =
        shown.map(|(_, (hours, what))| format!("{hours:.digits$} {what}")).collect();
    (held > 0.0).then(|| format!("GPU-hours: {held:.digits$} held, {}", parts.join(", ")))
}

fn kept_line(disk: &Disk) -> Option<String> {
    let size =
        format!("{}{}", if disk.is_kept_exact { "" } else { "at least " }, bytes(disk.kept_bytes));
    (disk.kept_bytes > 0)
        .then(|| format!("kept beside the results: {size}, which `scavenge clean` deletes"))
}

fn disk_line(disk: &Disk) -> String {
    let free = disk.free_bytes.map(|free| format!(", {} free", bytes(free))).unwrap_or_default();
    format!(
        "disk: {}{} used{free}",
        if disk.is_exact { "" } else { "at least " },
        bytes(disk.used_bytes)
    )
}
