//! NVIDIA's Multi-Process Service, which lets the tasks on one card run their kernels at once.
//!
//! Nothing here fails a task: without MPS, tasks take turns on the card and give the same results.

use crate::attempt::Runner;
use crate::keeper::{Command, KeeperOrder};
use crate::machine::{Exit, MpsDaemon, Prepared, Status};
use crate::node::devices::{ORDER, load_nvml};
use scavenge_common::environment::Environment;
use scavenge_common::node_dir::NodeDir;
use scavenge_common::problem::Problem;
use scavenge_common::process::find_program;
use scavenge_common::template::bash;
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::seconds;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

const CONTROL: &str = "nvidia-cuda-mps-control";
const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
const USUAL_PIPES: &str = "/tmp/nvidia-mps";
const PATIENCE: Duration = seconds(10);

/// The worker's own MPS daemon. It lives under a keeper, and so never outlives the worker.
pub struct OwnDaemon {
    environment: Environment,
    orders: UnboundedSender<KeeperOrder>,
    ended: JoinHandle<Exit>,
    folder: NodeDir,
}

pub async fn provide(runner: &Runner, mut environment: Environment) -> Prepared {
    let node = &runner.node.name;
    let without = |cause: String, hint: &str| {
        let cause = format!("tasks on {node} share GPUs without MPS, taking turns: {cause}");
        Prepared::Mps { daemon: None, remark: Some(Problem::pool(cause, hint)) }
    };
    let path = environment.get("PATH").map(Text::os);
    let Some(control) = find_program(CONTROL.as_ref(), path, Path::new("/")) else {
        let hint = "if a module provides it, add --setup 'module load NAME'; or drop --mps";
        return without(format!("there is no {CONTROL} on PATH"), hint);
    };
    // The lock is held throughout, so that the last daemon has gone before the next one starts.
    let mut own = runner.mps.lock().await;
    let pipes = std::env::var_os(PIPES).map_or(PathBuf::from(USUAL_PIPES), PathBuf::from);
    environment.set(PIPES, pipes.clone());
    if pipes.exists() && tell(runner, &environment, "get_server_list").await {
        let cause = format!("{node} has an MPS daemon of its own, so tasks use that one");
        let remark = Problem::pool(cause, "their shares are set, and the daemon is left running");
        return Prepared::Mps {
            daemon: Some(of_the_site(runner, control, pipes).await),
            remark: Some(remark),
        };
    }
    match start(runner, environment).await {
        Ok(daemon) => {
            let pipes = daemon.folder.path().to_owned();
            *own = Some(daemon);
            // The daemon numbers the devices that it was given from zero. UUIDs stay as they are.
            let token = |(at, token): (usize, &String)| match token.parse::<u32>() {
                Ok(_) => at.to_string(),
                Err(_) => token.clone(),
            };
            let tokens = runner.node.devices.iter().map(|it| &it.token).enumerate().map(token);
            let daemon = MpsDaemon { control, pipes, tokens: tokens.collect(), percent: 100.0 };
            Prepared::Mps { daemon: Some(daemon), remark: None }
        }
        Err(cause) => {
            without(format!("{CONTROL} did not start: {cause}"), "mend that, or drop --mps")
        }
    }
}

/// Describes the site's own daemon. How it numbers its devices is unknown, so they go by UUID where
/// NVML gives one.
async fn of_the_site(runner: &Runner, control: PathBuf, pipes: PathBuf) -> MpsDaemon {
    let given = runner.node.devices.clone();
    let mut tokens: Vec<String> = given.iter().map(|it| it.token.clone()).collect();
    let naming = spawn_blocking(move || {
        let nvml = load_nvml()?;
        given.iter().map(|device| device.card(&nvml)?.uuid().ok()).collect::<Option<Vec<_>>>()
    });
    if let Ok(Ok(Some(uuids))) = timeout(PATIENCE, naming).await {
        tokens = uuids;
    }
    // Slurm sets this for a job that has a part of a card.
    let granted = std::env::var("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").ok();
    MpsDaemon {
        control,
        pipes,
        tokens,
        percent: granted.and_then(|it| it.parse().ok()).unwrap_or(100.0),
    }
}

async fn start(runner: &Runner, mut environment: Environment) -> Result<OwnDaemon, String> {
    let folder = NodeDir::for_socket().map_err(|error| error.to_string())?;
    let tokens: Vec<&str> = runner.node.devices.iter().map(|it| it.token.as_str()).collect();
    environment.set("CUDA_VISIBLE_DEVICES", tokens.join(","));
    runner.node.device_order.iter().for_each(|order| environment.set(ORDER, &**order));
    environment.set(PIPES, folder.path());
    environment.set("CUDA_MPS_LOG_DIRECTORY", folder.path());
    // This variable would cap every client of the daemon.
    environment.remove("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    // A keeper ends all below it when its command exits, so the command stays.
    let script = format!("{CONTROL} -d && : >\"${PIPES}/started\" && exec sleep infinity");
    let (command, keepers) = (command(script, &environment), runner.keepers.clone());
    let (orders, mut heard) = unbounded_channel();
    let mut ended = tokio::spawn(async move { keepers.run(command, &mut heard).await });
    let started = async {
        while !folder.path().join("started").exists() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let exit = tokio::select! {
        started = timeout(PATIENCE, started) => match started {
            Ok(()) => return Ok(OwnDaemon { environment, orders, ended, folder }),
            Err(_) => {
                let _ = orders.send(KeeperOrder::Kill);
                return Err("it hung".to_owned());
            }
        },
        exit = &mut ended => exit.map_err(|error| error.to_string())?,
    };
    Err(format!("{}\n{}", exit.status, last_lines(&exit.log_tail, 2)).trim_end().to_owned())
}

/// Whether a failed command's log tail names an error that MPS gives to every client on a GPU, whichever
/// caused it, or with which it refuses new clients afterwards.
pub fn names_a_fault(log_tail: &str) -> bool {
    const SIGNS: [&str; 12] = [
        "illegal memory access",
        "illegal_address",
        "cudaerrorillegal",
        "illegal instruction was",
        "misaligned address",
        "unspecified launch failure",
        "launch_failed",
        "device-side assert",
        "hardware stack error",
        "mps server",
        "mps client",
        "cuda_error_mps",
    ];
    let words = log_tail.to_lowercase();
    SIGNS.iter().any(|sign| words.contains(sign))
}

pub async fn stop(runner: &Runner) {
    let mut own = runner.mps.lock().await;
    if let Some(daemon) = own.take() {
        tell(runner, &daemon.environment, "quit").await;
        let _ = daemon.orders.send(KeeperOrder::Kill);
        let _ = daemon.ended.await;
    }
}

/// Sends `order` to the MPS daemon. True if a daemon took it.
async fn tell(runner: &Runner, environment: &Environment, order: &str) -> bool {
    let command = command(format!("echo {order} | {CONTROL}"), environment);
    let exit = timeout(PATIENCE / 2, runner.keepers.run(command, &mut unbounded_channel().1)).await;
    exit.is_ok_and(|exit| exit.status == Status::Code(0))
}

fn command(script: String, environment: &Environment) -> Command {
    Command {
        argv: bash(script.into()),
        environment: environment.clone(),
        folder: "/".into(),
        logs: ["/dev/null", "/dev/null"].map(Text::from),
        ..Command::default()
    }
}
