use crate::client::{Client, Detail};
use crate::locate::Location;
use crate::stale::{Check, Stale};
use crate::{render, selection};
use clap::Args;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::time::brief;
use std::ffi::OsString;
use std::io::{self, Write};

#[derive(Args)]
pub struct Tasks {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Only those that are waiting, running, done, failed, cancelled or stale
    #[arg(long, value_name = "S", value_parser = state)]
    state: Option<Wanted>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    In(TaskState),
    Stale,
}

impl Tasks {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let mut tasks = selection::tasks(&mut client, &self.tasks).await?;
        let (state, stale) = match self.state {
            Some(Wanted::Stale) => {
                (None, Some(Stale::among(&mut client, &tasks, Check::default()).await?))
            }
            Some(Wanted::In(state)) => (Some(state), None),
            None => (None, None),
        };
        stale.iter().for_each(|it| tasks = it.selection(|_| true));
        if self.json {
            return print_json(&mut client, &tasks, state, stale.as_ref(), |_| {}).await;
        }
        let header = [
            "TASK",
            "STATE",
            "ATTEMPTS",
            "EVICTIONS",
            "FAILURES",
            "INPUT",
            "ELAPSED",
            "MEMORY",
            "NOTE",
        ];
        let print_page = |page: Vec<TaskView>| {
            render::print(render::table(&header, page.iter().map(|it| row(it, stale.as_ref()))))?;
            Ok(true)
        };
        client.tasks(&tasks, state, Detail::Results, print_page).await
    }
}

/// Prints the tasks as one JSON array, one task a line. `complete` may change each task first.
pub async fn print_json(
    client: &mut Client,
    tasks: &Selection,
    state: Option<TaskState>,
    stale: Option<&Stale>,
    complete: impl Fn(&mut TaskView),
) -> anyhow::Result<()> {
    let (pool, mut out, mut before) =
        (client.pool.clone(), io::BufWriter::new(io::stdout()), "[\n");
    let print_page = |page: Vec<TaskView>| {
        for mut task in page {
            complete(&mut task);
            let mut row = render::task_json(&pool, &task);
            stale.into_iter().for_each(|it| row["stale"] = it.reason(&task).into());
            write!(out, "{before}{row}")?;
            before = ",\n";
        }
        Ok(true)
    };
    client.tasks(tasks, state, Detail::Results, print_page).await?;
    writeln!(out, "{}", if before == "[\n" { "[]" } else { "\n]" })?;
    Ok(out.flush()?)
}

fn row(task: &TaskView, stale: Option<&Stale>) -> Vec<String> {
    let error = task.error.as_deref().map(render::error_in_brief);
    let place = task.node.as_ref().map(|node| match task.stall {
        Some(_) => format!("on {node}; may have stalled"),
        None => format!("on {node}"),
    });
    let elapsed = task.elapsed.map_or("-".to_owned(), brief);
    let note = stale
        .and_then(|it| it.reason(task))
        .or(place)
        .or(task.reason.clone())
        .or(error)
        .or(render::call::returned(task));
    let note = note.unwrap_or_default();
    let counts = [task.attempts, task.evictions, task.failures].map(|count| count.to_string());
    let start = [render::task_id(task), task.state.word().to_owned()];
    start
        .into_iter()
        .chain(counts)
        .chain([render::input(task), elapsed, render::memory(task.peak_memory), note])
        .collect()
}

fn state(word: &str) -> Result<Wanted, String> {
    let known = TaskState::ALL.into_iter().find(|state| state.word() == word).map(Wanted::In);
    known.or((word == "stale").then_some(Wanted::Stale)).ok_or_else(|| {
        format!("the states are {}, stale", TaskState::ALL.map(TaskState::word).join(", "))
    })
}
