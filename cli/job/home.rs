//! Whether compute nodes can write to the pool below the home folder. Some sites mount home folders
//! read-only there, or not at all.

use scavenge_common::fleet::FleetSpec;
use scavenge_common::fresh;
use scavenge_common::pool::{Pool, unwritable};
use scavenge_common::problem::Problem;
use scavenge_common::time::seconds;
use scavenge_deploy::scheduler;
use scavenge_deploy::types::ProbeState;
use std::time::{Duration, Instant};

/// The longest wait for the trial job to start. It is not waited for at all once Slurm has a reason
/// to keep it pending.
const PATIENCE: Duration = seconds(10);
/// How long a shared file system may take to show the log of a job that has ended.
const DELAY_OF_A_LOG: Duration = seconds(5);

/// Refuses the pool if a trial job leaves no log in it. There is no trial once any job has left one.
pub async fn check(pool: &Pool, spec: &FleetSpec) -> Result<(), Problem> {
    let (logs, scheduler) = (pool.pilot_logs(), scheduler::at(&spec.site));
    let has_a_log = || {
        fresh::folder(&logs);
        fresh::names(&logs).is_ok_and(|names| !names.is_empty())
    };
    if has_a_log() {
        return Ok(());
    }
    std::fs::create_dir_all(&logs).map_err(|error| unwritable(pool.root(), &error))?;
    // A trial with its own short time limit starts sooner.
    let mut spec = spec.clone();
    spec.arguments.retain(|it| !it.starts_with("--time="));
    let jobs = scheduler.start_probes(&spec, &["true".into()], &logs).await;
    let Some(job) = jobs.ok().and_then(|mut jobs| jobs.pop()) else { return Ok(()) };
    let (started, mut ended) = (Instant::now(), None);
    while !has_a_log() {
        match scheduler.probe_state(&spec, job).await {
            Ok(None) if ended.get_or_insert_with(Instant::now).elapsed() > DELAY_OF_A_LOG => {
                return Err(refusal(pool));
            }
            Ok(None) => {}
            Ok(Some(ProbeState { delay: None, .. })) if started.elapsed() < PATIENCE => {}
            _ => {
                scheduler.cancel_probe(&spec, job).await;
                break;
            }
        }
        tokio::time::sleep((started.elapsed() / 2).clamp(Duration::from_millis(50), seconds(1)))
            .await;
    }
    Ok(())
}

fn refusal(pool: &Pool) -> Problem {
    Problem::pool(
        format!(
            "compute nodes cannot write to {}, where your jobs would be kept: a trial job left no \
             log there; nothing was submitted",
            pool.root().display()
        ),
        "put `export SCAVENGE_POOL=DIR` in your ~/.bashrc and in this shell, with a new folder on a \
         file system that jobs can write to, such as your scratch space",
    )
}
