//! From CSV in any of its dialects to rows of cells.

use scavenge_common::problem::Problem;
use std::collections::BTreeMap;

/// Enough to get past any title.
const ROWS_SAMPLED: usize = 60;

pub struct Row {
    /// On which it starts.
    pub line: usize,
    pub cells: Vec<String>,
    /// Whether an empty row comes just before it.
    pub follows_a_gap: bool,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Without the empty cells with which spreadsheets pad it.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// Those that are not empty, with their cells trimmed.
pub fn rows(text: &str) -> Result<Vec<Row>, Problem> {
    // Excel may name the delimiter in a first line.
    let (delimiter, skipped) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (*delimiter, 1),
        _ => (delimiter_of(text), 0),
    };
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

/// Of comma, semicolon and tab, the one that splits the most rows alike, and then into the most cells.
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

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    // Valid text in memory, read flexibly, gives no errors.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    let (mut line, mut counted, mut next_line) = (1, 0, 1);
    records.filter_map(move |record| {
        // The reader's own count is off after blank lines and with CRLF.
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
