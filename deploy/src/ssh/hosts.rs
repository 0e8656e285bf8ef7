//! The hosts that the user names, and what each has.

use super::pilots::mark;
use super::remote::{self, INFO};
use crate::types::{FleetRequest, GpuCounts, Inventory, Offer, Preemption, Refusal};
use futures_util::future::join_all;
use scavenge_common::fleet::{DEFAULT_YIELD_IDLE, FleetSpec, PilotShape, Site};
use scavenge_common::ids::JobId;
use scavenge_common::problem::Problem;
use scavenge_common::process::own_program;
use scavenge_common::quantity;
use scavenge_common::seats::{Capacity, WHOLE_GPU};
use std::path::Path;

/// The hosts are limited in number, because each listing connects to all of them at once.
const MOST_HOSTS: usize = 100;

pub(super) async fn spec(request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
    let (hosts, needs) = (named(request)?, request.needs);
    let lifetime = request.read("time", quantity::time_limit)?;
    let answers = inventories(&hosts, request.folder).await;
    let refusals = Vec::from_iter(answers.iter().filter_map(|it| it.as_ref().err().cloned()));
    if let (Refusal::Rejected(words), true) =
        (remote::merge_refusals(&refusals), refusals.len() == hosts.len())
    {
        return Err(Problem::usage(format!("no host can be used:\n{words}"), INFO.if_rejected));
    }
    let has = |it: &Inventory| {
        let gpus = if needs.gpus == Some(0) { 0 } else { it.gpus };
        Capacity { gpus, cpus: it.cpus, slots: None, memory: it.megabytes }
    };
    let known = Vec::from_iter(answers.iter().map(|answer| answer.as_ref().ok().map(has)));
    // A host that is down is assumed to have what the tasks need.
    let gpus = needs.gpus.map_or(0, |it| it.div_ceil(WHOLE_GPU));
    let wanted = Capacity { gpus, cpus: needs.cpus_for_pilot(gpus), slots: None, memory: None };
    let all = known.iter().map(|it| it.unwrap_or(wanted));
    let largest =
        all.max_by_key(|it| (it.seats_for(needs) > 0, it.gpus, it.cpus)).unwrap_or_default();
    // Beside hosts with GPUs, one with none would run their tasks on its CPUs.
    let is_of_no_use =
        |it: &Capacity| it.seats_for(needs) == 0 || (it.gpus == 0 && largest.gpus > 0);
    let (mut arguments, mut left_out) = (Vec::new(), Vec::new());
    for (host, capacity) in hosts.into_iter().zip(known) {
        match capacity.filter(is_of_no_use) {
            Some(capacity) => left_out.push(format!("{host} has {}", capacity.beside(needs))),
            None => arguments.push(host),
        }
    }
    Ok(FleetSpec {
        arguments,
        left_out,
        shape: PilotShape { capacity: largest, lifetime },
        site: Site::of(INFO.name, Default::default()),
        pilots_differ: true,
        yields: Some(request.read("yield", quantity::duration)?.unwrap_or(DEFAULT_YIELD_IDLE)),
        ..FleetSpec::default()
    })
}

/// The hosts that `--ssh` names, each once.
fn named(request: &FleetRequest<'_>) -> Result<Vec<String>, Problem> {
    let is_a_host = |text: &str| {
        !text.starts_with('-')
            && text.chars().all(|it| it.is_alphanumeric() || "._-@:/[]%".contains(it))
    };
    let (mut hosts, hint) =
        (Vec::new(), "name them as you would for ssh, as in --ssh lab1,me@lab2");
    for host in request.values("ssh") {
        if !is_a_host(host) {
            return Err(Problem::usage(format!("{host:?} is not the name of a host"), hint));
        } else if hosts.len() == MOST_HOSTS {
            let cause = format!("--ssh names more hosts than the limit of {MOST_HOSTS}");
            return Err(Problem::usage(cause, "name fewer"));
        } else if hosts.iter().all(|known| known != host) {
            hosts.push(host.to_owned());
        }
    }
    if hosts.is_empty() { Err(Problem::usage("--ssh names no host", hint)) } else { Ok(hosts) }
}

async fn inventories(hosts: &[String], folder: &Path) -> Vec<Result<Inventory, Refusal>> {
    let ask = async |host: &String| {
        let program = own_program().map_err(|error| Refusal::NotNow(error.to_string()))?;
        let words = [program.into(), "inventory".into()];
        let printed = remote::run(
            host,
            &remote::exec_script(folder, &mark("none", JobId(0), host), &words, ""),
        )
        .await?;
        let found = printed.lines().find_map(|line| serde_json::from_str(line).ok());
        found.ok_or_else(|| Refusal::Rejected(format!("{host}: its scavenge says: {printed}")))
    };
    join_all(hosts.iter().map(ask)).await
}

/// Tries each host. The refusal names those that cannot be used now.
pub(super) async fn try_out(spec: &FleetSpec) -> Result<(), Refusal> {
    let answers = inventories(&spec.arguments, Path::new("/")).await;
    let refusals = Vec::from_iter(answers.into_iter().filter_map(Result::err));
    if refusals.is_empty() {
        Ok(())
    } else {
        Err(Refusal::NotNow(remote::merge_refusals(&refusals).message().into()))
    }
}

/// Returns one offer for each host. A host that does not answer is shown with no GPUs, and with the
/// reason in place of a model.
pub(super) async fn offers(request: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal> {
    let hosts = named(request).map_err(|problem| Refusal::Rejected(problem.cause))?;
    let offer = |(host, answer): (&String, Result<Inventory, Refusal>)| {
        let has = answer.unwrap_or_else(|it| Inventory {
            model: Some(it.message().into()),
            ..Inventory::default()
        });
        Offer {
            partition: host.clone(),
            account: None,
            qos: None,
            gpu_type: has.model,
            counts: GpuCounts {
                gpus: has.gpus.into(),
                free_gpus: has.free_gpus.into(),
                free_cpus: has.cpus.into(),
                free_megabytes: has.megabytes.unwrap_or(0).into(),
            },
            time_limit_seconds: None,
            preemption: Some(Preemption { mode: "YIELD".into(), grace_seconds: 0 }),
            options: vec!["--ssh".into(), host.clone()],
        }
    };
    Ok(hosts.iter().zip(inventories(&hosts, Path::new("/")).await).map(offer).collect())
}
