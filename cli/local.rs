//! The worker that `run --local` provides.
//!
//! It is detached, so that a dropped connection stops nothing, and there is one per pool and host,
//! so that two commands never hand out the same GPU.

use crate::client::Client;
use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::process::{self, ProcessId, host_name};
use scavenge_common::protocol::view::{BatchView, Status};
use scavenge_common::text::last_lines;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;
use tokio::process::Child;

#[derive(Default)]
pub struct LocalOptions {
    pub slots: Option<u32>,
    pub devices: Option<String>,
    pub yields: Option<Duration>,
}

pub struct LocalWorker {
    pool: Pool,
    arguments: Vec<String>,
    process: Option<ProcessId>,
    child: Option<Child>,
}

impl LocalWorker {
    pub fn new(pool: Pool, LocalOptions { slots, devices, yields }: LocalOptions) -> Self {
        // The idle time outlasts any retry's backoff, in case no command is left to start
        // the worker again.
        let fixed = ["--local", "--idle-exit=90s"].map(String::from);
        let given = [
            slots.map(|it| format!("--slots={it}")),
            devices.map(|it| format!("--devices={it}")),
            yields.map(|it| format!("--yield={}ms", it.as_millis())),
        ];
        let arguments = fixed.into_iter().chain(given.into_iter().flatten()).collect();
        Self { pool, arguments, process: None, child: None }
    }

    /// The worker that was last started on this machine, with its options, if one was.
    pub fn as_before(pool: Pool) -> Option<Self> {
        let worker = Self::new(pool, LocalOptions::default());
        let (process, arguments) = worker.recorded();
        process
            .map(|_| Self { arguments: arguments.split(' ').map(String::from).collect(), ..worker })
    }

    fn record(&self) -> PathBuf {
        self.pool.local_worker(&host_name())
    }

    /// The last worker that was started here, and its arguments.
    fn recorded(&self) -> (Option<ProcessId>, String) {
        let recorded = fs::read_to_string(self.record()).unwrap_or_default();
        let (process, arguments) = recorded.split_once(' ').unwrap_or_default();
        (ProcessId::parse(process), arguments.to_owned())
    }

    /// Whether a worker that any command has started runs here.
    pub fn is_running(&self) -> bool {
        self.recorded().0.is_some_and(|process| process.is_alive() == Some(true))
    }

    fn is_alive(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_alive() == Some(true))
    }

    /// Starts the worker, unless it is running already.
    pub fn provide(&mut self) -> anyhow::Result<()> {
        if self.is_alive() {
            return Ok(());
        }
        let log = self.pool.local_worker_log();
        let exit = self.child.as_mut().and_then(|child| child.try_wait().ok()?);
        if exit.and_then(|status| status.code()).is_some_and(|code| code != 0) {
            let cause = format!("the local worker failed:\n{}", last_lines(&files::tail(&log), 4));
            return Err(Problem::pool(cause, format!("its log is {}", log.display())).into());
        }
        let lock = File::options().create(true).append(true).open(self.record())?;
        // Where locks fail, only two commands in the same millisecond can start two workers.
        let _ = lock.lock();
        let (process, arguments) = self.recorded();
        self.process = process;
        if !self.is_alive() {
            let child = process::detached("worker", self.pool.root(), &log)?
                .args(&self.arguments)
                .spawn()?;
            (self.process, self.child) = (child.id().and_then(ProcessId::of), Some(child));
            let process = self.process.as_ref().map(ProcessId::to_string).unwrap_or_default();
            let _ = fs::write(self.record(), format!("{process} {}", self.arguments.join(" ")));
        } else if arguments != self.arguments.join(" ") {
            crate::render::say(
                "a local worker already runs here, and keeps its own --slots, --devices and --yield; \
                 `scavenge stop` ends it",
            );
        }
        Ok(())
    }

    /// Ends the worker, which evicts its tasks, and waits until it has gone.
    pub async fn end(&self) {
        // The worker may have been started by an earlier command.
        let process = if self.is_alive() { self.process.clone() } else { self.recorded().0 };
        let Some(process) = process else {
            return;
        };
        process.terminate();
        while process.is_alive() == Some(true) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Ends the worker, unless another command's tasks need it.
    pub async fn dismiss(&self, client: &mut Client) {
        let Status { worker_list, batches, .. } = client.status().await.unwrap_or_default();
        let is_busy = worker_list.iter().any(|it| it.local && it.running + it.finishing > 0);

        if !(is_busy || batches.iter().any(is_a_local_job_to_run)) {
            self.end().await;
        }
    }
}

pub fn is_a_local_job_to_run(batch: &BatchView) -> bool {
    batch.local
        && batch.job_name.is_some()
        && batch.tasks.unfinished() > 0
        && batch.dead_end.is_none()
}
