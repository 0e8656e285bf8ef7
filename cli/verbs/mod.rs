//! The commands.

mod clean;
mod coordinator;
mod debug;
mod doctor;
mod dry_run;
mod get_criu;
mod guard;
pub mod help;
mod idle;
mod logs;
mod manual;
mod pilots;
mod provide;
mod repair;
mod report;
mod results;
mod run;
pub mod sbatch;
mod status;
mod steer;
mod stop;
mod submit;
mod tasks;
mod wait;
mod why;
mod worker;

use crate::exit;
use crate::locate::Location;
use clap::Subcommand;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::shared_log::SharedLog;
use std::path::PathBuf;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

#[derive(Subcommand)]
pub enum Verb {
    /// Submit tasks, provide workers, and wait until they have ended
    Run(Box<run::Run>),
    /// Add tasks, and print the batch's name once they are on disk
    Submit(Box<submit::Submit>),
    /// Take a job script or array as sbatch does, and run it in pilots
    Sbatch(Box<sbatch::Sbatch>),
    /// Show how the pool is getting on
    Status(status::Status),
    /// List tasks
    Tasks(tasks::Tasks),
    /// Print the done tasks and their results, as CSV
    Results(results::Results),
    /// Print what a task has printed
    Logs(logs::Logs),
    /// Tell one task's story: its command, what it read, and what it waits for
    Why(why::Why),
    /// Run one task here, on the terminal, with throwaway copies of its folders
    Debug(debug::Debug),
    /// Write a page with a timeline, charts and a table of the tasks
    Report(report::Report),
    /// Check the file system and the scheduler, and say what they mean for your work
    Doctor(Box<doctor::Doctor>),
    /// Show the GPUs that you could have now, and the options that ask for them
    Idle(idle::Idle),
    /// Wait until tasks have ended
    Wait(wait::Wait),
    /// Requeue failed and cancelled tasks
    Retry(steer::Retry),
    /// End unfinished tasks, and keep the results so far
    Cancel(steer::Cancel),
    /// Delete what is kept beside the results: earlier results, failed outputs and checkpoints
    Clean(clean::Clean),
    /// Delete a batch with its results and logs, or drop tasks from one
    Remove(steer::Remove),
    /// Manage fleets of pilots
    #[command(subcommand)]
    Pilots(pilots::Pilots),
    /// Manage nodes and GPUs that were set aside for failing tasks
    #[command(subcommand)]
    Quarantine(steer::Quarantine),
    /// End the pilots, the workers and the coordinator, and keep the queue
    Stop,
    /// Undo a stop, and restart a dead coordinator
    Resume(stop::Resume),
    /// Rebuild a damaged store, and keep the results
    Repair,
    /// Run the coordinator in the foreground
    Coordinator(coordinator::Coordinator),
    /// Run a worker in the foreground, in any job script or shell
    Worker(worker::Worker),
    /// Fetch CRIU, which --checkpoint=process needs; no root is needed
    GetCriu(get_criu::GetCriu),
    /// Print the script that completes these commands in a shell
    Completions(manual::Completions),
    /// Make man pages
    Man(manual::Man),
    /// What the job of `doctor` runs
    #[command(hide = true)]
    Probe {
        #[arg(long)]
        listen: std::net::SocketAddr,
        #[arg(long, value_parser = crate::options::stored_spec)]
        spec: FleetSpec,
        /// The PATH of the user who asks, on which CRIU may be.
        #[arg(long)]
        path: std::ffi::OsString,
    },
    /// What restarts the coordinator on an access point of HTCondor's
    #[command(hide = true)]
    Guard,
    /// What an SSH host is asked
    #[command(hide = true)]
    Inventory,
    #[command(hide = true, name = scavenge_coordinator::check::VERB)]
    CheckStore,
}

impl Verb {
    pub async fn run(self, pool: Location) -> anyhow::Result<()> {
        // A panic need not end a worker: it has no store, and its other tasks can go on.
        if !matches!(self, Self::Worker(_) | Self::CheckStore) {
            exit::on_any_panic(exit::report);
        }
        match self {
            Self::Repair => repair::repair(pool),
            Self::CheckStore => repair::check_store(pool),
            Self::Run(verb) => verb.run(pool).await,
            Self::Submit(verb) => verb.run(pool).await,
            Self::Sbatch(verb) => verb.run(pool).await,
            Self::Status(verb) => verb.run(pool).await,
            Self::Tasks(verb) => verb.run(pool).await,
            Self::Results(verb) => verb.run(pool).await,
            Self::Logs(verb) => verb.run(pool).await,
            Self::Why(verb) => verb.run(pool).await,
            Self::Debug(verb) => verb.run(pool).await,
            Self::Report(verb) => verb.run(pool).await,
            Self::Doctor(verb) => verb.run(pool).await,
            Self::Idle(verb) => verb.run().await,
            Self::Completions(verb) => Ok(verb.run()?),
            Self::Man(verb) => verb.run(),
            Self::GetCriu(verb) => verb.run(),
            Self::Probe { listen, spec, path } => {
                let report =
                    crate::doctor::probe::run_checks(&pool.open()?, listen, &spec, path.into())
                        .await?;
                Ok(crate::render::print(serde_json::to_string(&report)?)?)
            }
            Self::Guard => guard::guard(pool).await,
            Self::Inventory => {
                Ok(crate::render::print(serde_json::to_string(&scavenge_worker::inventory()?)?)?)
            }
            Self::Wait(verb) => verb.run(pool).await,
            Self::Retry(verb) => verb.run(pool).await,
            Self::Cancel(verb) => verb.run(pool).await,
            Self::Clean(verb) => verb.run(pool).await,
            Self::Remove(verb) => verb.run(pool).await,
            Self::Pilots(verb) => verb.run(pool).await,
            Self::Quarantine(verb) => verb.run(pool).await,
            Self::Stop => stop::stop(pool).await,
            Self::Resume(verb) => verb.run(pool).await,
            Self::Coordinator(verb) => verb.run(pool).await,
            Self::Worker(verb) => verb.run(pool).await,
        }
    }
}

/// Sets up logging for a coordinator or a worker. It logs to stderr, unless it is given a `shared`
/// log in the pool, in which case it also detaches.
fn become_a_daemon(shared: Option<PathBuf>) {
    let writer = match shared {
        Some(log) => {
            scavenge_common::process::detach();
            BoxMakeWriter::new(move || SharedLog::at(&log))
        }
        None => BoxMakeWriter::new(std::io::stderr),
    };
    // Reporting that a log line could not be written would panic on a full disk.
    let log = tracing_subscriber::fmt().with_writer(writer).log_internal_errors(false);
    log.with_target(false).with_max_level(tracing::Level::INFO).init();
}
