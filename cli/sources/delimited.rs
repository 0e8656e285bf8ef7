//! From CSV in any of its dialects to rows of cells.

use csv::ByteRecord;
use scavenge_common::input::{LONGEST_INPUT, MOST_TASKS};
use scavenge_common::problem::Problem;
use std::collections::BTreeMap;

/// How many rows are read to guess the delimiter: enough to get past any title.
const ROWS_SAMPLED: usize = 60;
/// The most columns that fit in an input, where each takes its name and two bytes.
const MOST_COLUMNS: usize = LONGEST_INPUT / 3;

pub struct Row {
    /// The line on which the row starts.
    pub line: usize,
    pub cells: Vec<String>,
    /// Whether an empty row comes just before this one.
    pub follows_a_gap: bool,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, not counting the empty ones with which spreadsheets pad a row's end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The rows that are not empty, with their cells trimmed.
pub fn rows(text: &str) -> Result<Vec<Row>, Problem> {
    // Excel may name the delimiter in a first line.
    let (delimiter, skipped) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (*delimiter, 1),
        _ => (delimiter_of(text), 0),
    };
    check_size(text, delimiter, skipped)?;
    let rows: Vec<Row> = records(text, delimiter).skip(skipped).collect();
    // The reader would take all that follows an open quote for one cell.
    let is_runaway = |row: &&Row| row.cells.iter().any(|cell| cell.contains(['\n', '\r']));
    match rows.last().filter(|row| is_runaway(row) && text.matches('"').count() % 2 == 1) {
        Some(Row { line, .. }) => Err(Problem::usage(
            format!("a quote on line {line} is never closed"),
            "close or remove it",
        )),
        None => Ok(rows),
    }
}

/// Refuses a table that is too large before any row is kept, as parsed rows take many times the
/// size of their text.
fn check_size(text: &str, delimiter: u8, skipped: usize) -> Result<(), Problem> {
    let (mut reader, mut record, mut rows) = (reader(text, delimiter), ByteRecord::new(), 0);
    while reader.read_byte_record(&mut record).unwrap_or(false) {
        let filled = record.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
        rows += usize::from(filled > 0);
        if rows > skipped + 1 + MOST_TASKS {
            return Err(super::too_many());
        } else if filled > MOST_COLUMNS {
            let cause = format!("a row has {filled} columns, and the limit is {MOST_COLUMNS}");
            return Err(Problem::usage(cause, "keep bulk data in files, and list those"));
        }
    }
    Ok(())
}

/// Guesses the delimiter: of comma, semicolon and tab, the one that splits the most rows alike, and
/// then into the most cells.
fn delimiter_of(text: &str) -> u8 {
    let evenness = |&delimiter: &u8| {
        let mut widths = BTreeMap::new();
        for row in records(text, delimiter).take(ROWS_SAMPLED).filter(|row| row.cells.len() > 1) {
            *widths.entry(row.cells.len()).or_insert(0) += 1;
        }
        widths.into_iter().map(|(width, count)| (count, width)).max()
    };
    [b',', b';', b'\t'].into_iter().max_by_key(evenness).unwrap_or(b',')
}

/// A CSV reader that gives no errors, because it reads valid text in memory, and allows rows
/// of any length.
fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let records = reader(text, delimiter).into_records().flatten();
    let (mut line, mut counted, mut next_line) = (1, 0, 1);
    records.filter_map(move |record| {
        // The reader's own line count is wrong after blank lines and with CRLF.
        let near = record.position().map_or(counted, |position| position.byte() as usize);
        let blank =
            text.as_bytes()[near..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let passed = &text.as_bytes()[counted..near + blank];
        let endings =
            [b'\n', b'\r'].map(|ending| passed.iter().filter(|&&it| it == ending).count());
        (line, counted) = (line + endings[0].max(endings[1]), near + blank);
        let row =
            Row { line, cells: record.iter().map(cell).collect(), follows_a_gap: line > next_line };
        if row.filled() == 0 {
            return None;
        }
        next_line = line + 1 + record.as_slice().matches('\n').count();
        Some(row)
    })
}

fn cell(raw: &str) -> String {
    let text = raw.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    // The reader sees no quote that follows a space. `="007"` is how Excel is made to keep zeros.
    let spaced = if raw.starts_with('"') { None } else { text.strip_prefix('"') };
    let opened = text.strip_prefix("=\"").or(spaced);
    let inner = opened.and_then(|rest| rest.strip_suffix('"')).filter(|inner| !inner.contains('"'));
    inner.unwrap_or(text).to_owned()
}
