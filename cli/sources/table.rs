//! `--table`: a row is an input. Cells stay text, as typed.

use super::delimited::{self, Row};
use super::{ReadContext, holds_nul, layout, not_utf8, push, too_many};
use scavenge_common::input::{BadInput, Input, InputList, MOST_TASKS, column_key};
use scavenge_common::problem::Problem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

pub fn parse(bytes: Vec<u8>, reading: &mut ReadContext) -> Result<InputList, Problem> {
    if bytes.contains(&0) {
        return Err(holds_nul());
    }
    let line_of = |at: usize| bytes[..at].split(|&byte| byte == b'\n').count();
    let text = str::from_utf8(&bytes).map_err(|error| not_utf8(line_of(error.valid_up_to())))?;
    if text.trim_start().trim_start_matches('[').trim_start().starts_with('{') {
        return json_rows(text, reading);
    }
    let (mut columns, rows) = layout::table(delimited::rows(text)?, reading)?;
    spell_as_wanted(&mut columns, reading.wanted);
    let mut inputs = InputList::default();
    for Row { line, cells, .. } in rows {
        push(&mut inputs, row(&columns, &cells), line)?;
        check_options(&inputs, reading, format_args!("line {line}"))?;
    }
    Ok(inputs)
}

/// Checks the cells that give options in the last row. `place` names that row in an error.
fn check_options(
    inputs: &InputList,
    reading: &ReadContext,
    place: std::fmt::Arguments,
) -> Result<(), Problem> {
    let Some(Err(cause)) = inputs.last().map(|row| reading.columns.read(row)) else {
        return Ok(());
    };
    Err(Problem::usage(
        format!("{place} {cause}"),
        "correct that; an empty cell leaves the option unset",
    ))
}

fn row(columns: &[String], cells: &[String]) -> Result<Input, BadInput> {
    Input::row(columns.iter().zip(cells).map(|(name, cell)| (&**name, &**cell)))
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

/// Reads JSON objects as rows. They may differ in their keys, and the keys of the first object come
/// in its order in every row.
fn json_rows(text: &str, reading: &ReadContext) -> Result<InputList, Problem> {
    if objects::<IgnoredAny>(text)?.nth(MOST_TASKS).is_some() {
        return Err(too_many());
    }
    let (mut inputs, mut order) = (InputList::default(), None::<Vec<String>>);
    for (number, object) in (1..).zip(objects::<Map<String, Value>>(text)?) {
        let mut object = object?;
        let order = order.get_or_insert_with(|| object.keys().cloned().collect());
        let known: Vec<_> = order.iter().filter_map(|key| object.swap_remove_entry(key)).collect();
        let as_text = |(key, value)| match value {
            Value::String(text) => (key, text),
            Value::Null => (key, String::new()),
            other => (key, other.to_string()),
        };
        let (mut columns, cells): (Vec<_>, Vec<_>) =
            known.into_iter().chain(object).map(as_text).unzip();
        spell_as_wanted(&mut columns, reading.wanted);
        push(&mut inputs, row(&columns, &cells), number)?;
        check_options(&inputs, reading, format_args!("object {number}"))?;
    }
    Ok(inputs)
}

type Objects<'a, T> = Box<dyn Iterator<Item = Result<T, Problem>> + 'a>;

fn objects<'a, T: Deserialize<'a> + 'a>(text: &'a str) -> Result<Objects<'a, T>, Problem> {
    let malformed = |error: serde_json::Error| {
        Problem::usage(error.to_string(), "write one JSON object a line, or one array of objects")
    };
    if text.trim_start().starts_with('[') {
        let all: Vec<T> = serde_json::from_str(text).map_err(malformed)?;
        return Ok(Box::new(all.into_iter().map(Ok)));
    }
    let stream = serde_json::Deserializer::from_str(text).into_iter();
    Ok(Box::new(stream.map(move |object| object.map_err(malformed))))
}
