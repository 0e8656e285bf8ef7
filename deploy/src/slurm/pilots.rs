//! Submitting, listing and cancelling the pilots of one pool.

use super::commands::{ask, command, run};
use super::{listing, options, reasons, script};
use crate::running::call;
use crate::types::{Listing, PilotOrder, Refusal};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

/// The options that every pilot gets. Pilots are not requeued, as a requeued job is held for two
/// minutes and a new one is not. Logs are appended to, as two clusters may give the same id.
pub(super) const OUR_OPTIONS: [&str; 4] =
    ["--parsable", "--no-requeue", "--export=ALL", "--open-mode=append"];

pub(crate) async fn try_out(spec: &FleetSpec) -> Result<(), Refusal> {
    // Before Slurm 25.11.7, testing a list of partitions could crash its controller.
    let first = options::partition(&spec.arguments).and_then(|it| it.split_once(','));
    let first = first.map(|(first, _)| format!("--partition={first}"));
    let mut sbatch = command("sbatch", &spec.site);
    sbatch.arg("--test-only").args(&spec.arguments).args(&first);
    match run(sbatch, script::EMPTY).await {
        // A test also refuses a job whose nodes are all drained, which Slurm would queue.
        Err(Refusal::Rejected(words))
            if first.is_some() || words.contains("node configuration") =>
        {
            // Slurm does not compare a held job with its nodes, so this one begins late instead.
            let mut sbatch = command("sbatch", &spec.site);
            sbatch.args(&spec.arguments);
            sbatch.args([
                "--parsable",
                "--begin=now+1day",
                "--output=/dev/null",
                "--job-name=scavenge_trial",
            ]);
            let job = job_id(run(sbatch, script::EMPTY).await?)?;
            ask("scancel", &spec.site, &[&job.to_string()]).await.map(drop)
        }
        Err(Refusal::AtLimit(words)) if words.contains("AssocMaxSubmit") => {
            let user = nix::unistd::getuid().to_string();
            let jobs = ask("squeue", &spec.site, &["-h", "-a", "-u", &user, "-o", "|%i"]).await?;
            // If the user has no job that could end, the account's limit must be zero.
            Err(if jobs.contains('|') { Refusal::AtLimit(words) } else { Refusal::Rejected(words) })
        }
        outcome => outcome.map(drop),
    }
}

pub(crate) async fn submit(pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal> {
    let mut sbatch = command("sbatch", &order.spec.site);
    sbatch.args(options::for_order(order)).args(OUR_OPTIONS);
    sbatch.arg(log_option(&pool.pilot_logs()));
    sbatch.arg(format!("--job-name={}{}", job_prefix(pool), order.fleet));
    sbatch.current_dir(pool.pilot_logs());
    job_id(run(sbatch, &script::pilot(pool, order)?).await?)
}

pub(crate) async fn list(pool: &Pool, site: &Site) -> Result<Listing, Refusal> {
    let user = nix::unistd::getuid().to_string();
    // Some sites wrap squeue in a script that knows only short options.
    let arguments = ["-h", "-a", "-t", "all", "-u", &user, "-O", listing::FORMAT];
    listing::parse(&ask("squeue", site, &arguments).await?, &job_prefix(pool))
}

pub(crate) async fn cancel(
    pool: &Pool,
    site: &Site,
    fleet: &Name,
    jobs: &[JobId],
    only_if_pending: bool,
) -> Result<(), Refusal> {
    let mut scancel = command("scancel", site);
    scancel.args(only_if_pending.then_some("--state=PENDING"));
    scancel.arg(format!("--name={}{fleet}", job_prefix(pool)));
    scancel.arg("--quiet").args(jobs.iter().map(JobId::to_string));
    // With a filter, scancel exits with 1 if one of the jobs has ended already.
    call(scancel, b"", &[1]).await.map(drop).map_err(reasons::refusal)
}

pub(crate) async fn hold_back(
    site: &Site,
    job: JobId,
    time: Option<Duration>,
) -> Result<(), Refusal> {
    let mut scontrol = command("scontrol", site);
    scontrol.args(["update", &format!("JobId={job}")]);
    match time {
        Some(time) => scontrol.arg(format!("StartTime=now+{}", time.as_secs())),
        None => scontrol.args(["StartTime=now", "Dependency="]),
    };
    run(scontrol, b"").await.map(drop)
}

/// Reads the id that sbatch prints: `19`, or `19;cluster`. A site's wrapper may print other lines
/// first.
pub(super) fn job_id(printed: String) -> Result<JobId, Refusal> {
    let id = printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
    id.map(JobId).ok_or_else(|| Refusal::Unanswered(format!("sbatch printed no job id: {printed}")))
}

/// Sends a job's output to `JOB.log` in `folder`. Slurm expands % in the whole path.
pub(super) fn log_option(folder: &Path) -> OsString {
    if !script::can_name(folder) {
        return "--output=/dev/null".into();
    }
    let parts: Vec<&[u8]> =
        folder.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec([b"--output=", &parts.join(&b"%%"[..])[..], b"/%j.log"].concat())
}

fn job_prefix(pool: &Pool) -> String {
    format!("scavenge-{}-", pool.id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_id_is_found_below_a_banner() {
        assert_eq!(job_id("a banner\n19;local\n".into()), Ok(JobId(19)));
    }
}
