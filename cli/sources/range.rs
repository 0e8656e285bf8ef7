//! `--range`: numbers in the forms of sbatch's `--array`.

use super::{Extent, push};
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;

struct Run {
    first: u64,
    last: u64,
    step: usize,
    /// The width to pad to. Leading zeros are kept, as numbers often go into file names.
    width: usize,
}

/// Splits a range into its numbers and the most tasks that may run at once.
pub fn split(text: &str) -> Result<(&str, Option<u32>), Problem> {
    let bare = without_brackets(text);
    let Some((numbers, most)) = bare.split_once('%') else { return Ok((bare, None)) };
    let numbers = without_brackets(numbers);
    let unread = |_| {
        Problem::usage(format!("cannot read the range {text:?}"), "write its limit as in 1-900%20")
    };
    // As in sbatch, `%0` means no limit.
    Ok((numbers, Some(most.trim().parse().map_err(unread)?).filter(|most| *most > 0)))
}

fn without_brackets(text: &str) -> &str {
    text.trim().strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text)
}

fn runs(text: &str) -> Result<Vec<Run>, Problem> {
    let parts = split(text)?.0.split(',');
    let runs: Option<Vec<Run>> = parts.map(|part| parse_run(part.trim())).collect();
    runs.ok_or_else(|| {
        let hint = "write it as in 1-900, 001-100 or 0,10-50:5, with the lower number first";
        Problem::usage(format!("cannot read the range {text:?}"), hint)
    })
}

/// Each number is taken to be as long as the last of its run.
pub(super) fn extent(text: &str) -> Result<Extent, Problem> {
    let extent = |Run { first, last, step, width }| {
        let count = ((last - first) / step as u64).saturating_add(1);
        Extent { count, bytes: count.saturating_mul(last.to_string().len().max(width) as u64) }
    };
    runs(text)?.into_iter().map(extent).fold(Extent::default(), Extent::and).checked()
}

pub fn parse(text: &str) -> Result<InputList, Problem> {
    extent(text)?;
    let mut inputs = InputList::default();
    for Run { first, last, step, width } in runs(text)? {
        for number in (first..=last).step_by(step) {
            push(&mut inputs, Input::value_of(format!("{number:0width$}").as_bytes()), 1)?;
        }
    }
    Ok(inputs)
}

/// Whether `text` is `FIRST-LAST` or `FIRST-LAST:STEP`.
pub fn is_a_span(text: &str) -> bool {
    text.contains('-') && !text.contains('+') && parse_run(text).is_some()
}

fn parse_run(part: &str) -> Option<Run> {
    let (span, step) = part.split_once(':').unwrap_or((part, "1"));
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    let width = if first.starts_with('0') { first.len() } else { 0 };
    let run = Run {
        first: first.parse().ok()?,
        last: last.parse().ok()?,
        step: step.parse().ok()?,
        width,
    };
    (run.first <= run.last && run.step > 0 && width <= 64).then_some(run)
}
