//! From fleet options to the spec of a Slurm fleet.

use super::site::Rules;
use super::{commands, memory, options};
use crate::types::FleetRequest;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::problem::Problem;
use scavenge_common::quantity::duration;
use scavenge_common::seats::Needs;
use scavenge_common::time::seconds;
use std::time::Duration;

pub(super) async fn of(request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
    let FleetRequest { needs, earlier, runs_job_scripts, .. } = *request;
    // sbatch knows no units, and counts whole minutes.
    let in_minutes = |span: Duration| span.as_millis().div_ceil(60_000).to_string();
    let argument = |(name, value): &(&str, String)| match *name {
        "no-time-min" | "fallback" => None,
        "sbatch" => Some(value.clone()),
        "time" => Some(format!("--time={}", duration(value).map_or(value.clone(), in_minutes))),
        _ => Some(format!("--{name}={value}")),
    };
    let arguments = request.options.iter().filter_map(argument).collect();
    let mut asked = options::keeping_the_payer(arguments, earlier.map_or(&[], |it| &it.arguments));
    if let (None, Some(each)) = (request.value("time"), request.time_for) {
        asked.push(format!("--time={}", in_minutes(time_for_several(each, &asked).await?)));
    }
    // A job that asks for no GPU is given none.
    let needs = if runs_job_scripts { Needs { gpus: Some(0), ..needs } } else { needs };
    let (arguments, mut shape) =
        options::complete(asked.clone(), needs, |name| std::env::var(name).ok())?;
    shape.capacity.slots = runs_job_scripts.then_some(1);
    let cluster = options::cluster(&arguments)?;
    let site = match earlier {
        Some(earlier)
            if options::cluster(&earlier.arguments)? == cluster && earlier.site.0.is_some() =>
        {
            earlier.site.clone()
        }
        _ => commands::site(cluster),
    };
    let needs_full_time = request.value("no-time-min").is_some();
    let mut spec = FleetSpec { arguments, shape, site, needs_full_time, ..FleetSpec::default() };
    // If Slurm does not answer, the trial of the pilot says so.
    let rules = Rules::of(&spec.site).await.unwrap_or_default();
    rules.check_time(&spec)?;
    let usual = rules.cpus_per_gpu(&spec);
    options::leave_cpus_to_the_site(&mut spec, &asked, usual);
    memory::settle(&mut spec, &rules).await;
    Ok(spec)
}

/// A time limit for a pilot that runs several jobs of length `each`. A job starts only where it has
/// all of its time, so the last part of every pilot is wasted.
async fn time_for_several(each: Duration, arguments: &[String]) -> Result<Duration, Problem> {
    let site = commands::site(options::cluster(arguments)?);
    let rules = Rules::of(&site).await.unwrap_or_default().with_accounting(&site).await;
    let wanted = (each * 4).max(seconds(3600));
    Ok(rules.longest_time(arguments).map_or(wanted, |most| most.min(wanted)).max(each))
}
