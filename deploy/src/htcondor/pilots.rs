//! Submitting, listing and cancelling the pilots of one pool, and the job that guards its
//! coordinator.

use super::commands::INFO;
use super::description::Description;
use super::queue::{self, Ad};
use crate::pilot;
use crate::types::{ListedJob, Listing, PilotOrder, Refusal};
use scavenge_common::fleet::Site;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::process::own_program;

pub(super) async fn submit(pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal> {
    let mut words = pilot::command(pool, order)?;
    words.extend(pilot::time_limit(order));
    if order.spec.heals
        && !queue::jobs(&order.spec.site, &of(pool)).await?.iter().any(Ad::is_a_guard)
    {
        submit_a_guard(pool, &order.spec.site).await?;
    }
    let mut pilot = tagged(Description::like_a_pilot(&order.spec, &words)?, pool)
        .with("MY.ScavengeFleet", &format!("\"{}\"", order.fleet))
        .with("MY.ScavengeGuarded", &order.spec.heals.to_string())
        .with("batch_name", &format!("scavenge-{}", order.fleet))
        .logging_to(&format!("{}-$(Cluster).log", INFO.name));
    if let Some(memory) = order.memory {
        pilot = pilot.with("request_memory", &memory.to_string());
    }
    // A node's name comes from its worker, so it is checked before it goes into an expression.
    let is_plain =
        |node: &&String| node.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
    for node in order.exclude.iter().filter(is_plain) {
        pilot = pilot.with(
            "requirements",
            &format!("($(requirements:true)) && TARGET.Machine != \"{node}\""),
        );
    }
    pilot.submit(&order.spec.site, &pool.pilot_logs()).await
}

/// Submits the job that restarts the coordinator. It runs on the access point, because nodes can
/// seldom submit jobs.
async fn submit_a_guard(pool: &Pool, site: &Site) -> Result<(), Refusal> {
    let program = own_program().map_err(|error| Refusal::NotNow(error.to_string()))?;
    let words = [program.into(), "guard".into(), "--pool".into(), pool.root().into()];
    let guard = tagged(Description::running(&words)?, pool)
        .with("universe", "local")
        .with("batch_name", "scavenge-guard")
        .with("on_exit_remove", "ExitBySignal =!= true")
        .logging_to(&format!("{}-guard.log", INFO.name));
    match guard.submit(site, &pool.pilot_logs()).await {
        // A site may forbid such jobs. A pilot then takes the coordinator over, as elsewhere.
        Ok(_) | Err(Refusal::Rejected(_)) => Ok(()),
        Err(refusal) => Err(refusal),
    }
}

pub(super) async fn list(pool: &Pool, site: &Site) -> Result<Listing, Refusal> {
    let listed = |ad: &Ad| {
        Some(ListedJob {
            job: JobId(ad.cluster_id),
            fleet: ad.scavenge_fleet.as_ref()?.parse().ok()?,
            state: ad.state(),
            preempted: false,
            is_standby: false,
            is_requeued: ad.is_requeued(),
        })
    };
    let jobs = queue::jobs(site, &of(pool)).await?;
    if jobs.iter().any(Ad::wants_a_guard) && !jobs.iter().any(Ad::is_a_guard) && !pool.is_stopped()
    {
        // If this fails, the next listing tries again.
        let _ = submit_a_guard(pool, site).await;
    }
    let pilots = jobs.iter().filter_map(listed).collect();
    Ok(Listing { pilots, has_live_jobs: true, is_exact: true })
}

pub(super) async fn cancel(
    pool: &Pool,
    site: &Site,
    fleet: &Name,
    jobs: &[JobId],
    only_if_pending: bool,
) -> Result<(), Refusal> {
    let ids = Vec::from_iter(jobs.iter().map(JobId::to_string)).join(",");
    let state = if only_if_pending { queue::IS_PENDING } else { "true" };
    let which = format!("ScavengeFleet == \"{fleet}\" && member(ClusterId, {{{ids}}}) && {state}");
    queue::remove(site, &format!("{} && {which}", of(pool))).await
}

fn tagged(description: Description, pool: &Pool) -> Description {
    description.with("MY.ScavengePool", &format!("\"{}\"", pool.id()))
}

fn of(pool: &Pool) -> String {
    format!("ScavengePool == \"{}\"", pool.id())
}
