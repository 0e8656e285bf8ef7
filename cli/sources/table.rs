//! `--table`: a row is an input. Cells stay text, as typed.

use super::push;
use scavenge_common::input::Input;
use scavenge_common::problem::Problem;
use serde_json::{Map, Value};

/// Cells, with the line on which they start.
type Row = (usize, Vec<String>);

pub fn parse(bytes: &[u8]) -> Result<Vec<Input>, Problem> {
    // What is not UTF-8 is, in practice, what Excel writes on Windows.
    let text = str::from_utf8(bytes)
        .map_or_else(|_| encoding_rs::WINDOWS_1252.decode(bytes).0, Into::into);
    let is_json = text.trim_start().trim_start_matches('[').trim_start().starts_with('{');
    let (columns, rows) = if is_json { json_rows(&text)? } else { delimited_rows(&text)? };
    let mut inputs = Vec::new();
    for (line, cells) in rows {
        let row = Input::row(columns.iter().zip(&cells).map(|(name, cell)| (&**name, &**cell)));
        push(&mut inputs, row, line)?;
    }
    Ok(inputs)
}

fn json_rows(text: &str) -> Result<(Vec<String>, Vec<Row>), Problem> {
    let hint = "write one JSON object a line, or one array of objects, all with the same keys";
    let objects: Result<Vec<Map<String, Value>>, _> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    };
    let objects = objects.map_err(|error| Problem::usage(error.to_string(), hint))?;
    let columns: Vec<String> = objects.iter().take(1).flat_map(Map::keys).cloned().collect();
    let row = |(number, object): (usize, Map<String, Value>)| {
        let cell = |column| match object.get(column)? {
            Value::String(text) => Some(text.clone()),
            Value::Null => Some(String::new()),
            other => Some(other.to_string()),
        };
        let cells: Option<Vec<String>> = columns.iter().map(cell).collect();
        let cells = cells.filter(|cells| cells.len() == object.len()).ok_or_else(|| {
            let cause = format!(
                "object {number} has other keys than the first, which has {}",
                columns.join(", ")
            );
            Problem::usage(cause, hint)
        })?;
        Ok((number, cells))
    };
    let rows = (1..).zip(objects).map(row).collect::<Result<_, Problem>>()?;
    Ok((columns, rows))
}

fn delimited_rows(text: &str) -> Result<(Vec<String>, Vec<Row>), Problem> {
    // Excel may name the delimiter in a first line.
    let (delimiter, skipped) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (*delimiter, 1),
        _ => (delimiter_of(text), 0),
    };
    let mut rows = records(text, delimiter).skip(skipped);
    let Some((header_line, mut columns)) = rows.next() else { return Ok(Default::default()) };
    let width = columns.len();
    // Spreadsheets pad rows with empty cells.
    while columns.pop_if(|name| name.is_empty()).is_some() {}
    let hint = "the first line must name the columns, and every row must have a cell for each";
    if let Some(at) = (1..columns.len()).find(|&at| columns[..at].contains(&columns[at])) {
        let cause = format!("line {header_line} names the column {:?} twice", columns[at]);
        return Err(Problem::usage(cause, hint));
    }
    let check = |(line, mut cells): Row| {
        let count = cells.len();
        while cells.len() > columns.len() && cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if cells.len() == columns.len() && (count <= width || columns.len() > 1) {
            return Ok((line, cells));
        }
        let cause = format!(
            "line {line} has {count} cells, but the columns on line {header_line} are: {}",
            columns.join(", ")
        );
        Err(Problem::usage(cause, hint))
    };
    let rows: Vec<Row> = rows.map(check).collect::<Result<_, _>>()?;
    // The reader would take all that follows an open quote for one cell.
    let is_runaway = |cells: &[String]| cells.iter().any(|cell| cell.contains(['\n', '\r']));
    match rows.last().filter(|(_, cells)| is_runaway(cells) && text.matches('"').count() % 2 == 1) {
        Some((line, _)) => Err(Problem::usage(
            format!("a quote on line {line} is never closed"),
            "close or remove it",
        )),
        None => Ok((columns, rows)),
    }
}

/// Of tab, semicolon and comma, the one that gives the header the most columns. If none splits it,
/// one that splits the rows shows up as a ragged row, and the header as the title that it is.
fn delimiter_of(text: &str) -> u8 {
    let widths = |&delimiter: &u8| {
        let widths: Vec<usize> =
            records(text, delimiter).take(20).map(|(_, cells)| cells.len()).collect();
        let is_even = widths.first() > Some(&1) && widths.windows(2).all(|pair| pair[0] == pair[1]);
        (is_even, widths.first().copied(), widths.last().copied())
    };
    [b',', b';', b'\t'].into_iter().max_by_key(widths).unwrap_or(b',')
}

/// The rows that are not empty, with their cells trimmed.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Valid text in memory, read flexibly, gives no errors.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    let (mut line, mut counted) = (1, 0);
    let rows = records.map(move |record| {
        // The reader's own count is off after blank lines and with CRLF.
        let near = record.position().map_or(counted, |position| position.byte() as usize);
        let blank =
            text.as_bytes()[near..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let passed = &text.as_bytes()[counted..near + blank];
        let endings =
            [b'\n', b'\r'].map(|ending| passed.iter().filter(|&&it| it == ending).count());
        (line, counted) = (line + endings[0].max(endings[1]), near + blank);
        (line, record.iter().map(String::from).collect::<Vec<_>>())
    });
    rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}
