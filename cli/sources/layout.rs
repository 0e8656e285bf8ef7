//! Telling a table's header and its inputs from the titles, units, totals and notes around them.
//!
//! What can only be decoration is left out, and the user is told. What is probably decoration is
//! refused. What merely could be stays an input, with a warning.

use super::delimited::Row;
use super::{ReadContext, cells};
use scavenge_common::input::column_key;
use scavenge_common::problem::Problem;
use std::collections::HashSet;
use std::path::Path;

const MOST_TITLE_ROWS: usize = 30;
const RAGGED: &str =
    "one line must name the columns, and every row below must have a cell for each";
const DELETE: &str = "delete that line; if it is an input, give the table as JSON Lines";

pub fn table(
    mut rows: Vec<Row>,
    reading: &mut ReadContext,
) -> Result<(Vec<String>, Vec<Row>), Problem> {
    if rows.is_empty() {
        return Ok(Default::default());
    }
    let named = rows
        .iter()
        .take(MOST_TITLE_ROWS)
        .enumerate()
        .map(|(at, row)| (names_used(row, reading), at));
    let named = named
        .filter(|(count, _)| *count > 0)
        .min_by_key(|&(count, at)| (std::cmp::Reverse(count), at));
    let at = named.map_or_else(|| first_below_titles(&rows), |(_, at)| at);
    let mut body = rows.split_off(at + 1);
    let (header, width) = (&rows[at], rows[at].width());
    let (line, columns) = (header.line, header.cells[..width].to_vec());
    if at > 0 {
        let hint = "if those are inputs, put a line that names the columns above them";
        reading.remark(
            || format!("took line {line} for the header, and left out what is above it"),
            hint,
        );
    }
    // A column with no name and no cells is a spreadsheet's margin.
    let is_margin = |at: usize| {
        body.iter().chain([header]).all(|row| row.cells.get(at).is_none_or(String::is_empty))
    };
    let kept: Vec<usize> = (0..width).filter(|&at| !is_margin(at)).collect();
    let only_kept =
        |cells: &[String]| -> Vec<String> { kept.iter().map(|&at| cells[at].clone()).collect() };
    let names = only_kept(&columns);
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(Problem::usage(format!("line {line} names the column {name:?} twice"), RAGGED));
    }
    // Files joined with `cat` repeat the header.
    body.retain(|row| width == 1 || row.cells.get(..row.width()) != Some(&columns[..]));
    for row in &mut body {
        let count = row.cells.len();
        if row.width() > width || count < width || (width == 1 && count > header.cells.len()) {
            let cause = format!(
                "line {} has {count} cells, but the columns on line {line} are: {}",
                row.line,
                names.join(", ")
            );
            return Err(Problem::usage(cause, RAGGED));
        }
        if kept.len() != count {
            row.cells = only_kept(&row.cells);
        }
    }
    if named.is_none() {
        check_header(line, &names, &body, reading)?;
    }
    check_units(&body, reading)?;
    check_footer(&body, reading)?;
    cells::check(&names, &body, reading)?;
    Ok((names, body))
}

/// How many of the command's placeholders the row's cells would give a meaning.
fn names_used(row: &Row, reading: &ReadContext) -> usize {
    let has = |name: &&String| row.cells.iter().any(|cell| column_key(cell) == column_key(name));
    reading.wanted.iter().filter(has).count()
}

/// Finds the header when there is no placeholder to go by. A title above it is a comment or a lone
/// cell, or is narrower than a block that follows a gap.
fn first_below_titles(rows: &[Row]) -> usize {
    let top = &rows[..rows.len().min(MOST_TITLE_ROWS)];
    let widest = top.iter().map(Row::width).max().unwrap_or(0);
    let is_lone = |row: &Row| row.filled() == 1 && row.width() < widest;
    let is_comment =
        |row: &Row| row.cells[0].starts_with("# ") && (row.width() < widest || widest == 1);
    let could_be_header =
        |row: &Row| row.width() == widest && !row.cells.iter().any(|it| is_data(it));
    let is_header = |&at: &usize| {
        let (above, row) = (&top[..at], &top[at]);
        let is_set_apart = row.follows_a_gap && above.iter().all(|it| it.width() < widest);
        could_be_header(row)
            && !is_comment(row)
            && (is_set_apart || above.iter().all(|it| is_lone(it) || is_comment(it)))
    };
    (0..top.len().min(rows.len() - 1)).find(is_header).unwrap_or(0)
}

fn number(cell: &str) -> Option<f64> {
    cell.replace(',', ".").parse().ok().filter(|it: &f64| it.is_finite())
}

fn is_data(cell: &str) -> bool {
    number(cell).is_some() || (cell.contains(['.', '/']) && Path::new(cell).exists())
}

fn check_header(
    line: usize,
    names: &[String],
    body: &[Row],
    reading: &mut ReadContext,
) -> Result<(), Problem> {
    let is_like_its_column = |(at, name): (usize, &String)| {
        is_data(name) && body.iter().take(20).all(|row| is_data(&row.cells[at]))
    };
    let alike = names.iter().enumerate().filter(|it| is_like_its_column(*it)).count();
    let cause = || {
        format!(
            "line {line} looks like an input, not like the names of columns: {}",
            names.join(", ")
        )
    };
    let hint = "put a line that names the columns above it; or, for one input a line, use --list";
    if alike == names.len() {
        return Err(Problem::usage(cause(), hint));
    } else if alike > 0 {
        reading.remark(cause, hint);
    }
    if let (1, Some(next)) = (names.len(), body.iter().take(3).find(|row| row.follows_a_gap)) {
        let hint = "if it is a title, delete it, or name the real column in braces in the command";
        reading.remark(
            || format!("took line {line} for the header, and line {} for an input", next.line),
            hint,
        );
    }
    Ok(())
}

/// The columns that hold a number in every one of these rows.
fn numeric_columns(rows: &[Row]) -> Vec<usize> {
    let columns = 0..rows.first().map_or(0, |row| row.cells.len());
    columns.filter(|&at| rows.iter().all(|row| number(&row.cells[at]).is_some())).collect()
}

fn check_units(body: &[Row], reading: &mut ReadContext) -> Result<(), Problem> {
    let Some((row, rest)) = body.split_first() else { return Ok(()) };
    let is_bracketed =
        |cell: &String| matches!(cell.as_bytes(), [b'(', .., b')'] | [b'[', .., b']']);
    let numeric = if row.cells.iter().any(|cell| number(cell).is_some()) {
        Vec::new()
    } else {
        numeric_columns(rest)
    };
    if !numeric.iter().any(|&at| !row.cells[at].is_empty()) {
        return Ok(());
    }
    let is_mark = |cell: &String| {
        ["", "-", "unit", "units"].contains(&&*cell.to_lowercase()) || is_bracketed(cell)
    };
    let cause = || format!("line {} looks like a row of units: {}", row.line, row.cells.join(", "));
    let mut others =
        row.cells.iter().enumerate().filter(|(at, _)| !numeric.contains(at)).peekable();
    if row.cells.iter().all(is_mark)
        || (others.peek().is_some() && others.all(|(_, cell)| is_mark(cell)))
    {
        return Err(Problem::usage(cause(), DELETE));
    }
    reading.remark(cause, "it became a task; if it is no input, delete it and cancel that task");
    Ok(())
}

fn check_footer(body: &[Row], reading: &mut ReadContext) -> Result<(), Problem> {
    const TOTALS: [&str; 5] = ["total", "totals", "grandtotal", "subtotal", "sum"];
    for (at, row) in body.iter().enumerate().skip(1).skip(body.len().saturating_sub(4)) {
        let label = row
            .cells
            .iter()
            .find(|cell| !cell.is_empty())
            .map(|it| column_key(it.trim_end_matches(':')));
        let (label, above) = (label.unwrap_or_default(), &body[..at]);
        let sum =
            |column: usize| above.iter().filter_map(|it| number(&it.cells[column])).sum::<f64>();
        let adds_up = |column: usize| {
            number(&row.cells[column]).is_some_and(|it| (it - sum(column)).abs() <= it.abs() * 1e-6)
        };
        let is_sparse = row.filled() < above.iter().take(100).map(Row::filled).min().unwrap_or(0);
        let is_total = (TOTALS.contains(&&*label) || row.cells[0].is_empty())
            && ((at > 1 && numeric_columns(above).into_iter().any(adds_up))
                || (is_sparse && TOTALS.contains(&&*label)));
        let is_note = is_sparse && row.filled() == 1;
        let cause = |what: &str| {
            format!("line {} looks like {what}: {}", row.line, row.cells[..row.width()].join(", "))
        };
        if is_total || (is_note && row.follows_a_gap) {
            return Err(Problem::usage(cause(if is_total { "a total" } else { "a note" }), DELETE));
        } else if is_note || TOTALS[..4].contains(&&*label) {
            reading.remark(
                || cause("a total or a note"),
                "it became a task; if it is none, delete it and cancel that task",
            );
        }
    }
    Ok(())
}
