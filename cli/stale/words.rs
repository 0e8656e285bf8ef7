//! Stale results in words.

use super::{Finding, Kind, Stale};
use crate::render::say;
use scavenge_common::ids::Name;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::{counted, first_few, harmless};
use std::collections::BTreeMap;

const MOST_NAMED: usize = 8;
const REASONS_FOR_ONE: usize = 3;

impl Finding {
    pub fn reason(&self) -> Option<String> {
        Some(first_few(&self.changes, REASONS_FOR_ONE, |it| it.words.clone()).join("; "))
            .filter(|it| !it.is_empty())
    }
}

impl Stale {
    /// For each batch, what has changed that its user must choose about.
    pub(super) fn shared_changes(&self) -> impl Iterator<Item = (&Name, String)> {
        self.batches.iter().filter_map(|(batch, findings)| {
            let findings = Vec::from_iter(findings.values().filter(|it| it.needs_a_choice()));
            let mut counts = BTreeMap::<&str, usize>::new();
            findings
                .iter()
                .flat_map(|it| &it.changes)
                .for_each(|it| *counts.entry(&it.words).or_default() += 1);
            let mut changes = Vec::from_iter(counts);
            changes.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
            let line = |(words, count): &(&str, usize)| match *count == findings.len() {
                true => (*words).to_owned(),
                false => format!("{words} ({})", counted(*count, "result")),
            };
            let hours = findings.iter().map(|it| f64::from(it.gpu_seconds)).sum::<f64>() / 3600.0;
            let (results, verb) =
                (counted(findings.len(), "result"), if findings.len() == 1 { "is" } else { "are" });
            let lines = first_few(&changes, MOST_NAMED, line).join("\n");
            (!findings.is_empty()).then(|| {
                (
                    batch,
                    format!(
                        "{results} of {batch} {verb} stale, and took {hours:.1} GPU-hours:\n{lines}"
                    ),
                )
            })
        })
    }

    fn lines(
        batch: &Name,
        findings: &BTreeMap<u32, Finding>,
        is_meant: impl Fn(&Finding) -> bool,
    ) -> Vec<String> {
        let meant = Vec::from_iter(findings.iter().filter(|(_, it)| is_meant(it)));
        first_few(&meant, MOST_NAMED, |(number, it)| {
            format!("{batch}/{number}: {}", it.changes[0].words)
        })
    }

    /// Says why tasks are computed again unasked.
    pub(super) fn tell_of_redoing(&self) {
        for (batch, findings) in &self.batches {
            let lines = Vec::from_iter(
                Self::lines(batch, findings, Finding::is_redone_unasked)
                    .iter()
                    .map(|it| harmless(it)),
            );
            if !lines.is_empty() {
                say(format!("computing again:\n  {}", lines.join("\n  ")));
            }
        }
    }

    /// For each batch, the results that have changes of this kind, and that `retry` would compute again.
    pub fn problems(&self, kind: Kind) -> Vec<Problem> {
        if kind == Kind::Shared {
            let problem = |(batch, cause)| {
                let hint = format!(
                    "`scavenge retry --redo-stale {batch}` computes them again, and `scavenge retry --keep-done {batch}` accepts them"
                );
                Problem::tasks(cause, hint).about(ProblemKind::Outdated)
            };
            return self.shared_changes().map(problem).collect();
        }
        let is_meant = |it: &Finding| it.kind() == Some(kind) && !it.is_a_job;
        let problem = |(batch, findings): (&Name, &BTreeMap<u32, Finding>)| {
            let count = findings.values().filter(|it| is_meant(it)).count();
            let (state, about) = if kind == Kind::Missing {
                ("missing", ProblemKind::MissingResults)
            } else {
                ("stale", ProblemKind::Outdated)
            };
            let (results, verb) = (counted(count, "result"), if count == 1 { "is" } else { "are" });
            let cause = format!(
                "{results} of {batch} {verb} {state}:\n{}",
                Self::lines(batch, findings, is_meant).join("\n")
            );
            let hint = format!(
                "`scavenge retry {batch}`, or its `scavenge run` command, computes them again"
            );
            (count > 0).then(|| Problem::tasks(cause, hint).about(about))
        };
        self.batches.iter().filter_map(problem).collect()
    }
}
