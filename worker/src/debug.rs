//! Running one task on the terminal, as a worker would, but in folders of its own.

use crate::attempt::launch;
use crate::attempt::prepare::{Preparer, container, setup};
use crate::job_script::shims::{SCRIPT, ShimServer};
use crate::keeper::{Command, Keepers, WARM_FILES};
use crate::machine::{Launch, Prepared, Step, WarmId, Work};
use crate::node::{Node, devices};
use crate::workspace::Paths;
use crate::workspace::staged::copy_staged;
use nix::sys::resource::setrlimit;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use scavenge_common::environment::Environment;
use scavenge_common::ids::TaskId;
use scavenge_common::input::Input;
use scavenge_common::node_dir::NodeDir;
use scavenge_common::problem::Problem;

use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::seats::{Seat, WHOLE_GPU};
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::Timestamp;
use scavenge_common::tree;
use scavenge_deploy::types::Job;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};

/// The variable by which commands know that they must leave the pool as it is.
pub const MARK: &str = "SCAVENGE_DEBUG";

pub struct Trial {
    pub pool_folder: PathBuf,
    /// Where the batch's staged files are.
    pub staged: PathBuf,
    pub spec: BatchSpec,
    pub task: TaskId,
    pub input: Input,
    pub attempt: u32,
    pub round: u32,
    pub output: PathBuf,
    pub checkpoint: PathBuf,
    pub previous: Option<PathBuf>,
    /// What runs in place of the task's command. It takes placeholders.
    pub instead: Vec<Text>,
}

/// Returns the command's exit code. `announce` is given the task's own command once all is prepared.
pub async fn run(mut trial: Trial, announce: impl FnOnce(Text)) -> anyhow::Result<u8> {
    let scratch = NodeDir::new()?;
    // The shims' requests to end or requeue the task go nowhere.
    let shims = ShimServer::open(tokio::sync::mpsc::unbounded_channel().0)?;
    let job = Job::current();
    let devices = devices::discover(None, job.as_ref())?;
    let node = Node::new(&trial.pool_folder, scratch.path(), shims.shims(), devices, job.as_ref());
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
    let prepared = prepare(&node, &trial).await?;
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
    announce(scavenge_common::text::command_line(&own.argv));
    let command = match &trial.instead[..] {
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
    on_the_terminal(command).await
}

async fn prepare(
    node: &Node,
    Trial { spec, input, staged, .. }: &Trial,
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
        let copy = copy_staged(staged, &file, node.fresh_path("staged")).await;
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

#[allow(unsafe_code)]
async fn on_the_terminal(command: Command) -> anyhow::Result<u8> {
    let Command { argv, environment, folder, umask: mask, ulimits, .. } = command;
    let (program, arguments) =
        argv.split_first().ok_or_else(|| anyhow::anyhow!("the command is empty"))?;
    let mut child = tokio::process::Command::new(program.os());
    child.args(arguments.iter().map(Text::os)).current_dir(folder.path());
    child.env_clear().envs(environment.iter().map(|(name, value)| (name.os(), value.os())));
    // SAFETY: the closure makes only system calls.
    unsafe {
        child.pre_exec(move || {
            mask.into_iter().for_each(|bits| _ = umask(Mode::from_bits_truncate(bits)));
            Ok(ulimits
                .iter()
                .try_for_each(|&(it, soft, hard)| setrlimit(it.resource(), soft, hard))?)
        });
    }
    // Ctrl-C and Ctrl-\ reach the command from the terminal, and a debugger outlives them.
    let _heard = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    let (mut ended, mut hung_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = child.spawn().map_err(|error| {
        Problem::usage(
            format!("cannot start {program} in {folder}: {error}"),
            "check its spelling, or try a compute node, with `srun --pty scavenge debug`",
        )
    })?;
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8);
            }
            _ = ended.recv() => Signal::SIGTERM,
            _ = hung_up.recv() => Signal::SIGHUP,
        };
        child
            .id()
            .into_iter()
            .for_each(|pid| _ = kill(Pid::from_raw(pid.cast_signed()), passed_on));
    }
}
