//! The probe: one short job, which looks at the pool from a compute node.

use super::{Finding, Level};
use crate::render::say;
use scavenge_common::environment::Environment;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::JobId;
use scavenge_common::link::{Link, Router};
use scavenge_common::pool::{Contact, Pool};
use scavenge_common::problem::Problem;
use scavenge_common::process::{host_name, own_program};
use scavenge_common::protocol::worker::DEFAULT_LEASE;
use scavenge_common::text::{Text, counted, last_lines};
use scavenge_common::time::{brief, seconds};
use scavenge_common::{addresses, files, fresh};
use scavenge_deploy::scheduler;
use scavenge_deploy::types::{DelayKind, Job, ProbeState, Refusal};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// What the probe job found, which it prints as one line of JSON.
#[derive(Serialize, Deserialize)]
pub struct ProbeReport {
    node: String,
    gpus: Vec<String>,
    /// Each of the coordinator's addresses, with the error if the job could not reach it.
    tries: Vec<(String, Option<String>)>,
    /// Why no coordinator can start on the node.
    start_error: Option<String>,
    /// Why a pilot on the node would not hear Slurm's GraceTime start.
    grace_error: Option<String>,
    /// Why no pilot can be submitted from the node.
    refusal: Option<String>,
    /// Why no processes can be saved there.
    unsaved: Option<Problem>,
}

/// Makes the checks that the probe job runs on its node.
pub async fn run_checks(
    pool: &Pool,
    listen: SocketAddr,
    spec: &FleetSpec,
    path: Text,
) -> anyhow::Result<ProbeReport> {
    let (job, key, mut tries) = (Job::current(), pool.key()?, Vec::new());
    let devices = scavenge_worker::discover_devices(None, job.as_ref())?;
    for address in pool.contact().map(|contact| contact.addresses).unwrap_or_default() {
        let failure =
            Link::try_address(&address, &key).await.err().map(|error| format!("{error:#}"));
        tries.push((address, failure));
    }
    let grace_error = match job.as_ref().and_then(Job::listen_for_grace) {
        Some(listener) => listener.try_out().await.err(),
        None => None,
    };
    // Only under Slurm does the pool count on submitting pilots from a compute node.
    let tried = match job.as_ref().is_some_and(|job| job.is_slurms) {
        true => scheduler::at(&spec.site).try_out(spec).await,
        false => Ok(()),
    };
    let refusal = match tried {
        Err(Refusal::Rejected(words) | Refusal::Unanswered(words)) => Some(words),
        _ => None,
    };
    let node = job.and_then(|job| job.node).unwrap_or_else(host_name);
    let start_error = super::store::start_error(&pool.private(), listen).await;
    let unsaved = scavenge_worker::try_out_saving(
        &Environment::from_iter([("PATH".into(), path)]),
        &devices.all,
    )
    .err();
    Ok(ProbeReport {
        unsaved,
        node,
        gpus: devices.all.into_iter().map(|device| device.name).collect(),
        tries,
        start_error,
        grace_error,
        refusal,
    })
}

/// Answers as a coordinator on this host would, for as long as the returned Tokio task lives.
pub async fn mock_coordinator(
    trial: &Pool,
    listen: SocketAddr,
) -> anyhow::Result<tokio::task::JoinHandle<()>> {
    let listener = tokio::net::TcpListener::bind(listen).await?;
    let addresses = addresses::to_publish(listener.local_addr()?, &[]);
    trial.publish(&Contact::of_this_process(addresses, DEFAULT_LEASE, trial))?;
    let mut router = Router::open(listener, trial.key()?).await?;
    Ok(tokio::spawn(async move {
        loop {
            router.receive().await;
        }
    }))
}

/// Submits probe jobs, which try to reach the coordinator of `pool`. Their logs go in `trial`.
pub async fn send(
    spec: &FleetSpec,
    pool: &Pool,
    trial: &Pool,
    listen: SocketAddr,
    patience: Duration,
) -> anyhow::Result<Vec<Finding>> {
    // A compute node cannot bind an address of the login node.
    let listen =
        if listen.ip().is_loopback() { "--listen=127.0.0.1:0" } else { "--listen=0.0.0.0:0" };
    let own = format!("--spec={}", serde_json::to_string(spec)?);
    let words: [Text; 7] = [
        own_program()?.into(),
        "probe".into(),
        listen.into(),
        own.into(),
        [b"--path=", std::env::var_os("PATH").unwrap_or_default().as_encoded_bytes()]
            .concat()
            .into(),
        "--pool".into(),
        pool.root().into(),
    ];
    let mut interrupt = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let scheduler = scheduler::at(&spec.site);
    let jobs = match scheduler.start_probes(spec, &words, trial.root()).await {
        Ok(jobs) => jobs,
        Err(refusal) => {
            return Ok(vec![Level::Problem.of(
                format!("{} takes no probe job: {}", scheduler.info().title, refusal.message()),
                "it would take no pilot either",
            )]);
        }
    };
    let mut findings = Vec::new();
    for job in jobs {
        say(format!("waiting up to {} for probe job {job}", brief(patience)));
        let outcome = tokio::select! {
            outcome = follow(spec, job, trial, patience) => Ok(outcome),
            _ = interrupt.recv() => Err(crate::exit::Interrupted),
        };
        if !matches!(outcome, Ok(Ok(_))) {
            scheduler.cancel_probe(spec, job).await;
        }
        findings
            .extend(outcome?.map_or_else(|finding| vec![finding], |report| judge(&report, spec)));
    }
    Ok(findings)
}

async fn follow(
    spec: &FleetSpec,
    job: JobId,
    trial: &Pool,
    patience: Duration,
) -> Result<ProbeReport, Finding> {
    let (started, log) = (Instant::now(), trial.root().join(format!("{job}.log")));
    // A shared file system may show the log some moments after the job has ended.
    let mut ended: Option<Instant> = None;
    loop {
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(500), seconds(5))).await;
        fresh::folder(trial.root());
        let (state, tail) =
            (scheduler::at(&spec.site).probe_state(spec, job).await, files::tail(&log));
        if let Some(report) = tail.lines().find_map(|line| serde_json::from_str(line).ok()) {
            return Ok(report);
        }
        match state {
            Ok(None) if ended.get_or_insert_with(Instant::now).elapsed() < seconds(5) => {}
            Ok(None) if !log.exists() => {
                return Err(Level::Problem.of(
                    "the probe job ended, and left no log",
                    "its node may not see this folder; put the pool on a shared file system",
                ));
            }
            Ok(None) => {
                let fact = format!("the probe job failed: {}", last_lines(&tail, 4));
                return Err(Level::Problem.of(fact, "pilots would too; compute nodes must be able to run this program and read the pool"));
            }
            Ok(Some(ProbeState { delay: Some(delay), .. }))
                if matches!(delay.kind, DelayKind::Never | DelayKind::Unstartable) =>
            {
                return Err(Level::Problem
                    .of(format!("the probe job can never start: {}", delay.reason), delay.hint));
            }
            _ if started.elapsed() > patience => {
                let state = match state {
                    Ok(Some(ProbeState { word, delay: Some(delay) })) => {
                        format!("{word} ({})", delay.reason)
                    }
                    Ok(state) => state.map(|it| it.word).unwrap_or_default(),
                    Err(refusal) => refusal.message().to_owned(),
                };
                let fact = format!(
                    "the probe job was still {state} after {}, and was cancelled",
                    brief(patience)
                );
                return Err(Level::Note
                    .of(fact, "pilots would wait too; a longer --wait gives it more time"));
            }
            _ => {}
        }
    }
}

fn judge(report: &ProbeReport, spec: &FleetSpec) -> Vec<Finding> {
    let ProbeReport { node, gpus, tries, start_error, grace_error, refusal, unsaved } = report;
    let seen = format!(
        "on {node}, it saw {}{}{}",
        counted(gpus.len(), "GPU"),
        if gpus.is_empty() { "" } else { ": " },
        gpus.join(", ")
    );
    let mut findings = vec![
        Level::Ok.of(
            format!("the probe job ran on {node}"),
            "that node can run this program, and read and write the pool",
        ),
        match gpus.is_empty() && spec.shape.capacity.gpus > 0 {
            true => Level::Problem.of(seen, "it asked for some; tell the cluster's administrators"),
            false => Level::Ok.of(seen, ""),
        },
        super::store::judge(&format!("on {node}"), start_error.as_deref()),
match unsaved {
 None if gpus.is_empty() => Level::Ok.of("--checkpoint=process works there", "it saved and restored a tiny program"),
 None => Level::Ok.of("--checkpoint=process works there", "it saved and restored a tiny CUDA program; no other has yet been tried on a real GPU"),
 Some(problem) => Level::Note.of(format!("--checkpoint=process would save nothing there, as {}", problem.cause), &problem.hint),
}];
    let under_slurm = [
        match grace_error {
            None => Level::Ok.of("a pilot there hears GraceTime start", ""),
            Some(words) => Level::Note.of(
                format!("a pilot there cannot hear GraceTime start: {words}"),
                "tasks are warned only by Slurm's last SIGTERM, so save every few minutes too",
            ),
        },
        match refusal {
            None => Level::Ok.of("pilots can be submitted from there", ""),
            Some(words) => Level::Note.of(
                format!("no pilot can be submitted from {node}: {words}"),
                "if the coordinator dies, a pilot takes over but cannot replace itself, so the pool \
                 may stop; `scavenge wait` on this host takes the coordinator back",
            ),
        },
    ];
    if spec.site.scheduler().is_none() {
        findings.extend(under_slurm);
    }
    findings.extend(tries.iter().map(|(address, failure)| match failure {
        None => Level::Ok.of(format!("it reached the coordinator at {address}"), ""),
        Some(cause) => {
            Level::Note.of(format!("it did not reach the coordinator at {address}: {cause}"), "")
        }
    }));
    if tries.iter().all(|(_, failure)| failure.is_some()) {
        let meaning = "ask which ports are open and set SCAVENGE_LISTEN, or give `scavenge coordinator --advertise` a name that nodes know";
        findings.push(
            Level::Problem.of("no address of the coordinator's can be reached from there", meaning),
        );
    }
    findings
}
