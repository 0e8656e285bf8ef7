//! Starting, finding and ending the pilots of one pool.

use super::register::{self, Entry};
use super::remote::{self, INFO};
use crate::pilot;
use crate::running::variable;
use crate::types::{Gpus, Job, JobEnd, JobState, ListedJob, Listing, PilotOrder, Refusal};
use futures_util::future::join_all;
use scavenge_common::fresh;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::text::{Text, quoted};
use std::io;
use std::path::Path;

const MARK: &str = "SCAVENGE_SSH_PILOT";
/// The script that ends a pilot. Like Slurm, it leaves half a minute between SIGTERM and SIGKILL.
const ENDING: &str = r#"runs && kill "$pid"
for _ in $(seq 150); do runs || exit 0; sleep 0.2; done
kill -9 "$pid""#;

/// Runs the script that follows where it outlasts the login. With `KillUserProcesses`, systemd ends a
/// login's scope even for a user who lingers, and keeps only those of the user's own manager.
const OUTSIDE_THE_LOGIN: &str = r#"setting() {
    busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager "$1" 2>/dev/null
}
names_me() { setting "$1" | grep -qF "\"$(id -un)\""; }
scope=
if ! names_me KillExcludeUsers && { names_me KillOnlyUsers || [ "$(setting KillUserProcesses) $(setting KillOnlyUsers)" = "b true as 0" ]; } && [ "$(id -u)" != 0 ]; then
    scope="systemd-run --user --scope --quiet"
    [ "$(loginctl show-user "$(id -u)" --property Linger)" = Linger=yes ] ||
        { echo 'it ends your processes at logout; run `loginctl enable-linger` there once' >&2; exit 1; }
fi
$scope sh -c "#;

/// The variable by which a pilot knows itself, and by which its process is told from a later one
/// with the same pid.
pub(super) fn mark(pool: impl std::fmt::Display, job: JobId, host: &str) -> String {
    format!("{MARK}={pool} {job} {host}")
}

pub(super) fn current() -> Option<Job> {
    let mark = variable(MARK)?;
    let [_, job, host] = Vec::from_iter(mark.split(' '))[..] else { return None };
    Some(Job {
        node: Some(host.into()),
        gpus: Gpus::OfTheMachine,
        ..Job::plain(JobId(job.parse().ok()?))
    })
}

pub(super) async fn submit(pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal> {
    let mut words = pilot::command(pool, order)?;
    words.extend(pilot::time_limit(order));
    let (mut free, mut refusals) = (free_hosts(pool, order)?, Vec::new());
    if free.is_empty() {
        let own = ask_hosts(pool)
            .await?
            .into_iter()
            .filter(|(it, _)| order.spec.arguments.contains(&it.host));
        refusals.extend(own.filter_map(|(Entry { host, fleet, .. }, answer)| match answer {
            Ok(true) if fleet != order.fleet => Some(Refusal::NotNow(format!(
                "{host}: it works for fleet {fleet}; with --fleet {fleet}, both batches share it"
            ))),
            answer => answer.err(),
        }));
        free = free_hosts(pool, order)?;
    }
    // Hosts take turns at being first, so that one whose pilots fail does not keep out the others.
    let turn = register::next_id(pool).map_err(unrecorded)?.0.checked_rem(free.len() as u64);
    free.rotate_left(turn.unwrap_or(0) as usize);
    for host in free {
        match start(pool, &order.fleet, host, &words).await {
            Ok(job) => return Ok(job),
            Err(refusal) => refusals.push(refusal),
        }
    }
    Err(match remote::merge_refusals(&refusals) {
        _ if refusals.is_empty() => Refusal::NotNow("each of its hosts has a pilot".into()),
        // Not every host has refused, so the refusal is only for now.
        refusal if refusals.len() < order.spec.arguments.len() => {
            Refusal::NotNow(refusal.message().into())
        }
        refusal => refusal,
    })
}

fn free_hosts<'a>(pool: &Pool, order: &'a PilotOrder) -> Result<Vec<&'a String>, Refusal> {
    let entries = register::entries(pool).map_err(unrecorded)?;
    let is_free = |host: &&String| {
        entries.iter().all(|it| it.host != **host) && !order.exclude.contains(host)
    };
    Ok(order.spec.arguments.iter().filter(is_free).collect())
}

/// Starts a pilot on `host`. Its entry stays even if this fails, as the connection may have dropped
/// after the pilot started.
async fn start(pool: &Pool, fleet: &Name, host: &str, words: &[Text]) -> Result<JobId, Refusal> {
    let entry = Entry::add(pool, fleet, host).map_err(unrecorded)?;
    let (log, pid) = (path(&INFO.log(pool, entry.job)), path(&entry.pid_file(pool)));
    let rest =
        [b"</dev/null >>", &log[..], b" 2>&1 &\necho $! >", &pid, b" || { kill $!; exit 1; }"];
    let script =
        remote::exec_script(pool.root(), &mark(pool.id(), entry.job, host), words, rest.concat());
    remote::run(host, &[OUTSIDE_THE_LOGIN.as_bytes(), &quoted(&script)].concat())
        .await
        .map(|_| entry.job)
}

pub(super) async fn list(pool: &Pool) -> Result<Listing, Refusal> {
    let listed = |(Entry { job, fleet, .. }, answer): (Entry, Result<bool, Refusal>)| {
        let state = match answer {
            Ok(true) => JobState::Running,
            Ok(false) => JobState::Over(JobEnd::Exited),
            Err(_) => JobState::Over(JobEnd::Unreachable),
        };
        ListedJob { job, fleet, state, preempted: false, is_standby: false, is_requeued: false }
    };
    let pilots = ask_hosts(pool).await?.into_iter().map(listed).collect();
    Ok(Listing { pilots, has_live_jobs: true, is_exact: true })
}

/// Asks each entry's host whether its pilot runs, and removes the entry if the host says no.
async fn ask_hosts(pool: &Pool) -> Result<Vec<(Entry, Result<bool, Refusal>)>, Refusal> {
    let ask = async |entry: Entry| {
        let answer = about(pool, &entry, "if runs; then echo runs; fi")
            .await
            .map(|it| it.starts_with("runs"));
        if answer == Ok(false) {
            entry.remove(pool);
        }
        (entry, answer)
    };
    Ok(join_all(register::entries(pool).map_err(unrecorded)?.into_iter().map(ask)).await)
}

pub(super) async fn cancel(pool: &Pool, fleet: &Name, jobs: &[JobId]) -> Result<(), Refusal> {
    let entries = register::entries(pool).map_err(unrecorded)?;
    let has_run = |entry: &&Entry| fresh::exists(&entry.pid_file(pool)).unwrap_or(true);
    let meant =
        entries.iter().filter(|it| it.fleet == *fleet && jobs.contains(&it.job)).filter(has_run);
    let answers = join_all(meant.map(|entry| about(pool, entry, ENDING))).await;
    let refusals = Vec::from_iter(answers.into_iter().filter_map(Result::err));
    if refusals.is_empty() { Ok(()) } else { Err(remote::merge_refusals(&refusals)) }
}

/// Runs `script` on the entry's host. The script has the pilot's `$pid`, and a function `runs` that
/// tells whether that process is still the pilot.
async fn about(pool: &Pool, entry: &Entry, script: &str) -> Result<String, Refusal> {
    let (pid, mark) =
        (path(&entry.pid_file(pool)), quoted(mark(pool.id(), entry.job, &entry.host).as_bytes()));
    let parts = [
        b"pid=$(cat ",
        &pid[..],
        b" 2>/dev/null)\nruns() { grep -qszxF ",
        &mark,
        b" \"/proc/$pid/environ\"; }\n",
        script.as_bytes(),
    ];
    remote::run(&entry.host, &parts.concat()).await
}

fn path(path: &Path) -> Vec<u8> {
    quoted(path.as_os_str().as_encoded_bytes())
}

fn unrecorded(error: io::Error) -> Refusal {
    Refusal::NotNow(format!("cannot use the pool's record of its pilots: {error}"))
}
