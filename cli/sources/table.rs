//! `--table`: a row is an input. Cells stay text, as typed.

use super::delimited::{self, Row};
use super::{Reading, layout, push};
use scavenge_common::input::{Input, column_key};
use scavenge_common::problem::Problem;
use serde_json::{Map, Value};

pub fn parse(bytes: &[u8], reading: &mut Reading) -> Result<Vec<Input>, Problem> {
    // What is not UTF-8 is, in practice, what Excel writes on Windows.
    let text = str::from_utf8(bytes)
        .map_or_else(|_| encoding_rs::WINDOWS_1252.decode(bytes).0, Into::into);
    let is_json = text.trim_start().trim_start_matches('[').trim_start().starts_with('{');
    let (mut columns, rows) = match is_json {
        true => json_rows(&text)?,
        false => layout::table(delimited::rows(&text)?, reading)?,
    };
    spell_as_wanted(&mut columns, reading.wanted);
    let mut inputs = Vec::new();
    for Row { line, cells, .. } in rows {
        let row = Input::row(columns.iter().zip(&cells).map(|(name, cell)| (&**name, &**cell)));
        push(&mut inputs, row, line)?;
    }
    Ok(inputs)
}

/// Gives `Learning Rate` the name `learning_rate`, if that is how the command spells it.
fn spell_as_wanted(columns: &mut [String], wanted: &[String]) {
    for name in wanted {
        let mut alike = columns.iter_mut().filter(|column| column_key(column) == column_key(name));
        if let (Some(column), None) = (alike.next(), alike.next())
            && !wanted.contains(column)
        {
            column.clone_from(name);
        }
    }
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
        Ok(Row { line: number, cells, follows_a_gap: false })
    };
    let rows = (1..).zip(objects).map(row).collect::<Result<_, Problem>>()?;
    Ok((columns, rows))
}
