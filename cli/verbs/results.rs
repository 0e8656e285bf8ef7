use crate::client::{Client, Detail};
use crate::locate::Location;
use crate::{naming, render};
use clap::Args;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::text::harmless;
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

const OWN_COLUMNS: [&str; 3] = ["id", "input", "output"];

#[derive(Args)]
pub struct Results {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Lay the output folders out under these names instead, as in 'out/{/.}'
    #[arg(long, value_name = "PATTERN", conflicts_with = "json")]
    to: Option<OsString>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Results {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?)?;
        let tasks = naming::tasks(&mut client, &self.tasks).await?;
        if let Some(pattern) = self.to {
            let done = client.all_tasks(&tasks, Some(TaskState::Done), Detail::Results).await?;
            return Ok(crate::export::lay_out(&client.pool, &done, &pattern.into())?);
        } else if self.json {
            return super::tasks::print_json(&mut client, &tasks, Some(TaskState::Done)).await;
        }
        let (pool, mut rows) = (client.pool.clone(), Vec::new());
        let keep = |page: Vec<TaskView>| {
            rows.extend(page.iter().map(|task| flatten(render::task_json(&pool, task))));
            Ok(true)
        };
        client.tasks(&tasks, Some(TaskState::Done), Detail::Results, keep).await?;

        let mut seen = HashSet::new();
        let names = rows.iter().flat_map(Map::keys).map(String::as_str).chain(OWN_COLUMNS);
        let columns: Vec<&str> = names.filter(|name| seen.insert(*name)).collect();
        let is_terminal = io::stdout().is_terminal();
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(columns.iter().map(|name| cell(&Value::from(*name), is_terminal)))?;
        for row in &rows {
            csv.write_record(
                columns
                    .iter()
                    .map(|name| cell(row.get(*name).unwrap_or(&Value::Null), is_terminal)),
            )?;
        }
        Ok(io::stdout().write_all(&csv.into_inner()?)?)
    }
}

/// The task's id and input, its row's cells, its output, and the fields of its result. A name
/// that is taken gets a prefix.
fn flatten(mut task: Value) -> Map<String, Value> {
    let mut row = Map::new();
    for part in ["id", "input", "fields", "output", "result"] {
        let fields = match task[part].take() {
            Value::Object(fields) => fields,
            Value::Null if part == "result" => continue,
            whole => Map::from_iter([(part.to_owned(), whole)]),
        };
        for (mut name, value) in fields {
            while row.contains_key(&name) || (OWN_COLUMNS.contains(&&*name) && name != part) {
                name = format!("{part}.{name}");
            }
            row.insert(name, value);
        }
    }
    row
}

fn cell(value: &Value, is_terminal: bool) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    // A spreadsheet would run it as a formula.
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    let text = if is_formula { format!("'{text}") } else { text };
    if is_terminal { harmless(&text) } else { text }
}
