use crate::client::{Client, Detail};
use crate::exit::ignore_broken_pipe;
use crate::locate::Location;
use crate::parent::Parent;
use crate::result_file::ResultFile;
use crate::spool::Spool;
use crate::stale::{Check, Kind, Stale};
use crate::{render, selection};
use clap::Args;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::text::{counted, harmless};
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal};

/// The columns that Scavenge itself gives. The last two appear only with `--all`.
const OWN_COLUMNS: [&str; 5] = ["id", "input", "output", "state", "error"];

const STALE: &str = "stale";

#[derive(Args)]
pub struct Results {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Lay the output folders out under these names instead, as in 'out/{/.}'
    #[arg(long, value_name = "PATTERN", conflicts_with = "json")]
    to: Option<OsString>,
    /// Include the tasks that are not done, each with its state and error
    #[arg(long, conflicts_with = "to")]
    all: bool,
    /// Take the columns from this JSON file in each output folder [default: result.json]
    #[arg(long, value_name = "FILE", conflicts_with = "to")]
    from: Option<OsString>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Results {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let tasks = selection::tasks(&mut client, &self.tasks).await?;
        let stale = Stale::among(&mut client, &tasks, Check::default()).await?;
        let mut faults = client.progress(&tasks).await?.mixed;
        // A mixed batch's problem says all that its stale results would.
        let kinds = [Kind::Own].into_iter().chain(faults.is_empty().then_some(Kind::Shared));
        kinds.flat_map(|it| stale.problems(it)).for_each(|it| render::warn(&it));
        // An edit must not fail a task that reads its children's results.
        faults.extract_if(.., |_| Parent::current().is_some()).for_each(|it| render::warn(&it));
        faults.extend(stale.problems(Kind::Missing));
        ignore_broken_pipe(self.show(&mut client, &tasks, &stale).await)?;
        let last = faults.pop();
        faults.iter().for_each(render::warn);
        last.map_or(Ok(()), |it| Err(it.into()))
    }

    async fn show(
        self,
        client: &mut Client,
        tasks: &Selection,
        stale: &Stale,
    ) -> anyhow::Result<()> {
        if !self.all {
            mention_the_rest(client, tasks, self.to.is_none()).await?;
        }
        if let Some(pattern) = self.to {
            return crate::export::lay_out(client, tasks, &pattern.into(), stale).await;
        }
        let other =
            self.from.map(|name| ResultFile::new(client.pool.clone(), name.into())).transpose()?;
        let complete = |task: &mut TaskView| other.iter().for_each(|it| it.read_into(task));
        let state = (!self.all).then_some(TaskState::Done);
        match self.json {
            true => super::tasks::print_json(client, tasks, state, Some(stale), complete).await?,
            false => print_csv(client, tasks, state, stale, complete).await?,
        }
        other.iter().for_each(ResultFile::warn);
        Ok(())
    }
}

async fn mention_the_rest(
    client: &mut Client,
    tasks: &Selection,
    has_remedy: bool,
) -> anyhow::Result<()> {
    let mut counts = client.progress(tasks).await?.tasks;
    let left_out = counts.total() - counts.done;
    let states = TaskState::ALL.into_iter().filter(|state| *state != TaskState::Done);
    let kinds =
        states.map(|state| (*counts.of(state), state.word())).filter(|(count, _)| *count > 0);
    let kinds = Vec::from_iter(kinds.map(|(count, word)| format!("{count} {word}"))).join(", ");
    let remedy = if has_remedy { "; --all includes them" } else { "" };
    if left_out > 0 {
        render::say(format!("left out {} ({kinds}){remedy}", counted(left_out, "task")));
    }
    Ok(())
}

async fn print_csv(
    client: &mut Client,
    tasks: &Selection,
    state: Option<TaskState>,
    stale: &Stale,
    complete: impl Fn(&mut TaskView),
) -> anyhow::Result<()> {
    let own = &OWN_COLUMNS[..if state.is_some() { 3 } else { 5 }];
    let is_terminal = io::stdout().is_terminal();
    // Rows are spooled before any is printed, as the last one may still add a column.
    let (pool, mut rows) = (client.pool.clone(), Spool::new()?);
    let (mut columns, mut seen) = (Vec::new(), HashSet::new());
    let mut note = |name: &str| {
        if !seen.contains(name) {
            seen.insert(name.to_owned());
            columns.push(name.to_owned());
        }
    };
    let keep = |page: Vec<TaskView>| {
        for mut task in page {
            complete(&mut task);
            let mut row = flatten(render::task_json(&pool, &task), own);
            if is_terminal && row.contains_key(render::call::TEXT) {
                row.retain(|name, _| !render::call::UNREADABLE.contains(&&**name));
            }
            if !stale.is_empty() {
                row.shift_remove(STALE)
                    .into_iter()
                    .for_each(|it| _ = row.insert(format!("result.{STALE}"), it));
            }
            row.keys().for_each(|name| note(name));
            row.extend(stale.reason(&task).map(|it| (STALE.to_owned(), it.into())));
            rows.push(&row)?;
        }
        Ok(true)
    };
    client.tasks(tasks, state, Detail::Results, keep).await?;
    if columns.is_empty() {
        columns.extend(own.iter().map(ToString::to_string));
    }

    // It comes last, and only when needed, so that the other columns keep their places.
    columns.extend((!stale.is_empty()).then(|| STALE.to_owned()));
    let mut csv = csv::Writer::from_writer(io::stdout());
    let header = columns.iter().map(|name| cell(&Value::from(&**name), is_terminal));
    csv.write_record(header).map_err(into_io_error)?;
    for row in rows.read()? {
        let row: Map<String, Value> = row?;
        let values = columns.iter().map(|name| row.get(name).unwrap_or(&Value::Null));
        csv.write_record(values.map(|value| cell(value, is_terminal))).map_err(into_io_error)?;
    }
    Ok(csv.flush()?)
}

/// Unwraps the I/O error within a CSV error, so that a broken pipe is recognised.
fn into_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Makes one row of the task's id and input, its table's cells, its output, and the fields of its
/// result. A name that is taken gets a prefix.
fn flatten(mut task: Value, own: &[&str]) -> Map<String, Value> {
    let mut row = Map::new();
    for part in ["id", "input", "fields"].iter().chain(&own[2..]).chain(&["result"]).copied() {
        let fields = match task[part].take() {
            Value::Object(fields) => fields,
            Value::Null if part == "result" => continue,
            whole => Map::from_iter([(part.to_owned(), whole)]),
        };
        for (mut name, value) in fields {
            while row.contains_key(&name) || (own.contains(&&*name) && name != part) {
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
    // Text that a spreadsheet would run as a formula gets a quote in front.
    let is_number = text.parse::<f64>().is_ok();
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    let text = if is_formula { format!("'{text}") } else { text };
    if is_terminal { harmless(&text) } else { text }
}
