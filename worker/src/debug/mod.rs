//! Running one task on the terminal, as a worker would, but in folders of its own.

mod terminal;

use crate::attempt::launch;
use crate::attempt::prepare::{Preparer, container, setup};
use crate::job_script::shims::{SCRIPT, ShimServer};
use crate::keeper::{Command, Keepers, WARM_FILES};
use crate::machine::{Launch, Prepared, Step, WarmId, Work};
use crate::node::{Node, devices};
use crate::recorder::{self, Brief, Ending, Plan, Recorder};
use crate::workspace::{Paths, Workspace, Workspaces};
use scavenge_common::environment::Environment;
use scavenge_common::ids::TaskId;
use scavenge_common::input::Input;
use scavenge_common::node_dir::NodeDir;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::verdict::Repeat;

use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::seats::{Seat, WHOLE_GPU};
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::Timestamp;
use scavenge_common::tree;
use scavenge_deploy::types::Job;
use std::fs;

use std::path::PathBuf;
use std::sync::Arc;

/// The variable by which commands know that they must leave the pool as it is.
pub const MARK: &str = "SCAVENGE_DEBUG";

pub struct Trial {
    pub pool: Pool,
    pub spec: BatchSpec,
    pub task: TaskId,
    pub input: Input,
    pub attempt: u32,
    pub round: u32,
    pub output: PathBuf,
    pub checkpoint: PathBuf,
    /// Where the half-written files go that its earlier attempts have left in place.
    pub aside: PathBuf,
    pub previous: Option<PathBuf>,
    /// What runs in place of the task's command. It takes placeholders.
    pub instead: Vec<Text>,
}

pub enum News {
    /// All is prepared, and this is the task's own command.
    Ready(Text),
    /// The command has skipped this unfinished file, which has been moved aside.
    Skipped(String),
}

/// Returns the command's exit code.
pub async fn run(mut trial: Trial, mut tell: impl FnMut(News)) -> anyhow::Result<u8> {
    let scratch = NodeDir::new()?;
    // The shims' requests to end or requeue the task go nowhere.
    let shims = ShimServer::open(tokio::sync::mpsc::unbounded_channel().0)?;
    let job = Job::current();
    let devices = devices::discover(None, job.as_ref())?;
    let node = Node {
        trace_library: recorder::install(recorder::TRACING, &[scratch.path()]),
        ..Node::new(trial.pool.root(), scratch.path(), shims.shims(), devices, job.as_ref())
    };
    let workspaces = Workspaces::new(trial.pool.clone(), node.scratch.clone(), node.umask);
    if let Some((root, name)) =
        trial.spec.recipe.snapshot_root().zip(trial.spec.recipe.snapshot.as_ref())
    {
        tree::copy(root, &node.scratch.join(name), &|| false)?;
        trial.spec.follow_snapshot(&node.scratch);
    }
    trial.spec.attachments.binds.extend(trial.output.parent().map(Text::from));
    // The prompt must suit this terminal, and not the submitter's.
    trial
        .spec
        .environment
        .extend(&Environment::current(|it| ["TERM", "DISPLAY", "XAUTHORITY"].contains(&it)));
    trial.spec.environment.set(MARK, "1");
    let prepared = prepare(&node, &workspaces, &trial).await?;
    let paths = Paths {
        output: trial.output.clone(),
        checkpoint: trial.checkpoint.clone(),
        scratch: node.scratch.join("scratch"),
        previous: trial.previous.clone(),
        made: Vec::new(),
        logs: Default::default(),
    };
    let launch = launch_of(&node, &trial, trial.spec.clone(), prepared.clone());
    provide_files(&node, &launch, &paths)?;
    let own = launch::command(&node, &launch, &paths, None);
    tell(News::Ready(scavenge_common::text::command_line(&own.argv)));
    let mut command = match &trial.instead[..] {
        [] => own,
        words => {
            let staged = launch::staged_files(&launch);
            let values =
                scavenge_common::template::Values { staged: &staged, ..paths.values(&launch.work) };
            let command = words.iter().map(|it| values.expand(it)).collect();
            let recipe = Recipe {
                command,
                shell: false,
                no_placeholders: true,
                runs_its_input: false,
                ..trial.spec.recipe.clone()
            };
            let spec = BatchSpec {
                recipe,
                kind: scavenge_common::spec::Kind::Command,
                ..trial.spec.clone()
            };
            let other =
                launch::command(&node, &launch_of(&node, &trial, spec, prepared), &paths, None);
            Command { argv: other.argv, ..own }
        }
    };
    let workspace = workspaces.workspace(launch.work.clone());
    let mut recorder = watch(&node, &workspace, &trial, &mut command);
    loop {
        // With no receipt of saves to compare, it cannot refuse.
        let _ = recorder.begin(plan_of(&workspace, &trial));
        let code = terminal::run(&command, &mut recorder).await?;
        let ending = if code == 0 { Ending::Success } else { Ending::Unwound };
        let Some((_, Some(Repeat::Skipped(file)))) = recorder.finish(ending, None) else {
            return Ok(code);
        };
        tell(News::Skipped(file));
        if !trial.instead.is_empty() {
            return Ok(code);
        }
    }
}

/// Watches the command as an attempt's is watched. Otherwise it would skip a file that a failure has left
/// half written, and the next attempt would skip one that it leaves so.
fn watch(node: &Node, workspace: &Workspace, trial: &Trial, command: &mut Command) -> Recorder {
    let ring = node.scratch.join("records");
    if let (Some(library), None) = (&node.trace_library, workspace.unwatched(node)) {
        recorder::preload(&mut command.environment, library, Some(&ring));
    }
    let mut brief =
        Brief { is_warm: false, kept: Text::from(&*trial.aside), ..workspace.brief(node, &ring) };
    brief.own_folders.extend(trial.output.parent().map(Text::from));
    brief.notes.iter_mut().for_each(|(_, own)| *own = node.scratch.join("notes").into());
    let mut recorder = Recorder::default();
    recorder.brief(brief);
    recorder
}

fn plan_of(workspace: &Arc<Workspace>, Trial { spec, output, .. }: &Trial) -> Plan {
    Plan {
        output: Text::from(&**output),
        goes_on: spec.options.saving.saves_itself() || spec.saves_in_place(),
        saves_receipt: None,
        is_a_trial: true,
        ..workspace.plan()
    }
}

async fn prepare(
    node: &Node,
    workspaces: &Workspaces,
    Trial { spec, input, .. }: &Trial,
) -> anyhow::Result<Vec<Arc<Prepared>>> {
    let (keepers, mut prepared) = (Keepers::new()?, Vec::new());
    let preparer = Preparer { node, keepers: &keepers, log: node.scratch.join("setup.log").into() };
    let hint = "the task would fail here in the same way; try a compute node, with `srun --pty scavenge debug`";
    if spec.recipe.setup.is_some() {
        let left = setup::run(&preparer, spec, launch::batch_environment(node, spec, &[])).await;
        let (variables, settings) = left.map_err(|exit| {
            Problem::tasks(
                format!("--setup failed ({}):\n{}", exit.status, last_lines(&exit.log_tail, 20)),
                hint,
            )
        })?;
        prepared.push(Prepared::Setup(variables, settings).into());
    }
    if spec.recipe.container.is_some() {
        let image =
            container::provide(&preparer, spec, launch::batch_environment(node, spec, &prepared))
                .await;
        prepared
            .push(Prepared::Container(image.map_err(|cause| Problem::tasks(cause, hint))?).into());
    }
    for file in input.staged() {
        let copy = workspaces.copy_staged(&spec.name, &file, node.fresh_path("staged")).await;
        prepared.push(Prepared::File(copy.map_err(anyhow::Error::msg)?).into());
    }
    Ok(prepared)
}

fn launch_of(node: &Node, trial: &Trial, spec: BatchSpec, prepared: Vec<Arc<Prepared>>) -> Launch {
    let needs = spec.options.resources.needs;
    let wanted = needs.gpus.unwrap_or(WHOLE_GPU);
    let count = node.devices.len().min(wanted.div_ceil(WHOLE_GPU) as usize);
    let share = if count == 0 { 0 } else { wanted.min(WHOLE_GPU) };
    let gang = spec.options.execution.gang.map(|_| 1);
    let assignment = Assignment {
        input: trial.input.clone(),
        round: trial.round,
        seat: Seat {
            devices: (0..count).collect(),
            share,
            cpus: needs.cpus.unwrap_or(1),
            memory: 0,
        },
        gang,
        ..Assignment::bare(trial.task.attempt(trial.attempt))
    };
    let port = gang.and_then(|_| {
        std::net::TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).ok()
    });
    Launch {
        step: Step::Command,
        prepared,
        warm: spec.options.execution.warm.then_some(WarmId(0)),
        rendezvous: port.map(|it| Rendezvous {
            hosts: vec![it.ip().to_string()],
            port: it.port(),
            token: 0,
        }),
        time: Timestamp::now(),
        work: Work { assignment, spec: spec.into() }.into(),
    }
}

/// A warm command finds its one request in a plain file, and then the end of its requests.
fn provide_files(node: &Node, launch: &Launch, paths: &Paths) -> std::io::Result<()> {
    fs::create_dir(&paths.scratch)?;
    if let Some(script) = launch.work.spec.script() {
        fs::write(paths.scratch.join(SCRIPT), script.text.bytes())?;
    }
    if let Some(folder) = launch.warm.map(|it| node.warm_folder(it)) {
        let [requests, replies, in_hand] = WARM_FILES.map(|it| folder.join(it));
        let line = launch::request(node, launch, paths, None).line;
        fs::create_dir_all(launch::scratch(node, launch, paths))?;
        [requests, in_hand].iter().try_for_each(|it| fs::write(it, &line))?;
        std::os::unix::fs::symlink(paths.output.with_file_name("reply.json"), replies)?;
    }
    Ok(())
}
