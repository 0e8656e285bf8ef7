//! From fleet options to the lines of a pilot's submit description.

use super::{commands, lines, slots};
use crate::types::FleetRequest;
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::problem::Problem;
use scavenge_common::quantity;
use scavenge_common::seats::Capacity;

/// The default memory, in MiB, for each GPU or for a pilot with none. HTCondor's own is 128.
const USUAL_MEMORY: u32 = 4096;
/// The disk for tasks' scratch folders and staged files, in KiB. HTCondor's own default is the size of
/// the job's program.
const USUAL_DISK: u64 = 1 << 20;
/// The seconds that a job is allowed beyond its time limit. The worker ends by itself at that
/// limit, and HTCondor holds a job that runs for longer than it is allowed.
const TIME_TO_LEAVE: u64 = 60;

pub(super) async fn of(request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
    let needs = request.needs;
    let gpus = request.read("gres", gpus)?.unwrap_or(needs.whole_gpus());
    let cpus = request.read("cpus-per-task", |text| {
        text.parse().ok().filter(|it| *it > 0).ok_or("give a whole number above zero".into())
    })?;
    let cpus = cpus.unwrap_or_else(|| needs.cpus_for_pilot(gpus));
    let (memory, lifetime) =
        (request.read("mem", quantity::memory)?, request.read("time", quantity::time_limit)?);
    let site = request.earlier.map_or_else(commands::own_site, |it| it.site.clone());
    let largest = if memory.is_none() { slots::most_memory(&site, gpus).await } else { None };
    let usual = USUAL_MEMORY.saturating_mul(gpus.max(1)).min(largest.unwrap_or(u32::MAX));
    let memory = memory.unwrap_or(usual);

    let mut arguments =
        vec![format!("request_cpus = {cpus}"), format!("request_memory = {memory}")];
    arguments.push(format!("request_disk = {USUAL_DISK}"));
    arguments.extend((gpus > 0).then(|| format!("request_gpus = {gpus}")));
    arguments.extend(
        lifetime.map(|it| format!("allowed_execute_duration = {}", it.as_secs() + TIME_TO_LEAVE)),
    );
    for line in request.values("submit-line") {
        arguments.push(lines::checked(line)?);
    }
    let capacity = Capacity { gpus, cpus, slots: None, memory: Some(memory) };
    let shape = PilotShape { capacity, lifetime };
    Ok(FleetSpec { arguments, shape, most_memory: largest, site, ..FleetSpec::default() })
}

fn gpus(gres: &str) -> Result<u32, String> {
    let count = match gres {
        "none" => Some(0),
        "gpu" => Some(1),
        _ => gres.strip_prefix("gpu:").and_then(|count| count.parse().ok()),
    };
    count.ok_or("write it as gpu:2 or none; `scavenge idle` shows how to ask for one model".into())
}
