use crate::client::{Client, Detail, answer_of};
use crate::exit::JobFailed;
use crate::locate::{Location, trials};
use crate::program::Program;
use crate::provenance::Receipts;
use crate::render::{self, say, shown_path};
use crate::selection;
use clap::Args;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Query, TaskSpec};
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::receipt::Item;
use scavenge_common::spec::BatchSpec;
use scavenge_common::template::Values;
use scavenge_common::text::{Text, harmless};
use scavenge_common::{makes, tree};
use scavenge_worker::debug::{self, News, Trial};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Args)]
pub struct Debug {
    /// As in reconstruct/7, or its input
    task: OsString,
    /// What to run in place of the task's command; it takes placeholders
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Debug {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let selection = selection::tasks(&mut client, &[self.task]).await?;
        let task = selection::one_task(&mut client, &selection, Detail::Results).await?;
        let TaskSpec { spec, previous } =
            *answer_of!(TaskSpec, client.query(Query::TaskSpec(task.id)).await?);
        protect_results(&task, &spec, &Receipts::of(&mut client, &selection).await?)?;
        let (pool, id) = (client.pool.clone(), render::task_id(&task));
        drop(client);

        let folder = make_folders(&pool, &task, &spec).map_err(|error| {
            Problem::usage(
                format!("cannot make a folder in {}: {error}", shown_path(&trials(pool.root()))),
                "check the quota, and the permissions there",
            )
        })?;
        let (output, checkpoint) = (folder.join("output"), folder.join("checkpoint"));
        let mut instead = Vec::from_iter(self.command.into_iter().map(Text::from));
        // A debugger that is given nothing to debug is meant for the task's own script.
        if instead.len() > 2
            && instead[instead.len() - 2].bytes() == b"-m"
            && instead[instead.len() - 1].bytes().ends_with(b"db")
        {
            let program = Program::of(&spec.recipe);
            instead.extend_from_slice(program.own_words());
            let values = Values { is_warm: spec.options.execution.warm, ..task.values() };
            instead.extend(
                task.input.values().filter(|_| values.appends_input(&spec.recipe)).map(Text::from),
            );
        }
        if spec.options.execution.gang.is_some() {
            say("it runs as a gang of one");
        }
        let is_own = instead.is_empty();
        let tell = |news| {
            say(match news {
                News::Ready(command) if is_own => format!("running {id} here: {command}"),
                News::Ready(command) => format!("the command of {id} is: {command}"),
                News::Skipped(file) => format!(
                    "it skipped {}, which an earlier try had not finished; that is now moved aside, so {}",
                    harmless(&file),
                    if is_own { "it runs again" } else { "try again" }
                ),
            })
        };
        let previous = spec
            .links
            .after_each
            .as_ref()
            .zip(previous)
            .map(|(link, it)| pool.result(&link.batch, it));
        let trial = Trial {
            pool: pool.clone(),
            spec,
            task: task.id,
            input: task.input.clone(),
            attempt: task.last_attempt + 1,
            round: task.round,
            output: output.clone(),
            checkpoint: checkpoint.clone(),
            aside: folder.join("unfinished"),
            previous,
            instead,
        };
        let code = debug::run(trial, tell).await;
        [&output, &checkpoint, &folder].iter().for_each(|it| _ = fs::remove_dir(it));
        let all = trials(pool.root());
        if fs::read_dir(&all).is_ok_and(|it| it.count() == 1) {
            let _ = fs::remove_file(all.join(".gitignore")).and_then(|()| fs::remove_dir(&all));
        }
        match folder.exists() {
            true => say(format!(
                "the pool is as it was; what this wrote is in {}, which is yours to delete",
                shown_path(&folder)
            )),
            false if code.is_ok() => say("the pool is as it was; this left no output"),
            false => {}
        }
        match code? {
            0 => Ok(()),
            code => Err(JobFailed(code).into()),
        }
    }
}

/// Refuses a task whose results lie where its command puts them, as no copy can stand in for those.
fn protect_results(task: &TaskView, spec: &BatchSpec, receipts: &Receipts) -> Result<(), Problem> {
    let mut paths =
        makes::paths(&spec.options.outputs.makes, &spec.recipe, &task.input, task.id.number);
    if paths.is_empty() && !task.has_output && task.result.is_none() {
        let written = |item: &Item| {
            if let Item::Wrote(path) = item { Some(path.path().to_owned()) } else { None }
        };
        paths.extend(receipts.items(task.id).filter_map(written));
    }
    let id = render::task_id(task);
    match (task.state, paths.iter().find(|it| it.exists())) {
        (TaskState::Done, Some(path)) => Err(Problem::usage(
            format!("{id} would write over its result at {}", shown_path(path)),
            "move that away first, or debug a task that is not done",
        )),
        (TaskState::Running, _) if !paths.is_empty() => Err(Problem::usage(
            format!("{id} is running, and both would write to {}", shown_path(&paths[0])),
            format!("`scavenge cancel {id}` ends it first"),
        )),
        _ => Ok(()),
    }
}

/// Makes the trial's folder, with copies of what the task's next attempt would go on from.
fn make_folders(pool: &Pool, task: &TaskView, spec: &BatchSpec) -> io::Result<PathBuf> {
    let all = trials(pool.root());
    fs::create_dir_all(&all)?;
    fs::write(all.join(".gitignore"), "*\n")?;
    let prefix = format!("{}-{}.", task.batch, task.id.number);
    let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(all)?;
    let generation = task.generation.filter(|_| spec.options.saving.saves_itself());
    let provide =
        |name: &str, source: Option<PathBuf>| match source.as_deref().filter(|it| Path::exists(it))
        {
            Some(source) => tree::copy(source, &folder.path().join(name), &|| false),
            None => fs::create_dir(folder.path().join(name)),
        };
    provide("output", generation.map(|it| pool.output(task.id, it)))?;
    provide("checkpoint", generation.map(|it| pool.checkpoint(task.id, it)))?;
    Ok(folder.keep())
}
