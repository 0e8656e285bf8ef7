//! The machines of an HTCondor pool.

use super::commands::{INFO, ads, command, setting};
use super::lines::has_key;
use crate::types::{GpuCounts, Offer, Preemption, Refusal};
use scavenge_common::finding::{Finding, Level};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const ATTRIBUTES: &str = "Machine,State,SlotType,FileSystemDomain,Cpus,Memory,GPUs,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs,GPUs_DeviceName,MachineMaxVacateTime";

/// A slot's ad. Sites may give any attribute as an expression, so one that need not be a number is
/// read as a `Value`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Slot {
    machine: String,
    state: String,
    slot_type: String,
    file_system_domain: String,
    cpus: f64,
    memory: f64,
    #[serde(rename = "GPUs", alias = "Gpus")]
    gpus: f64,
    total_slot_cpus: f64,
    total_slot_memory: f64,
    #[serde(rename = "TotalSlotGPUs", alias = "TotalSlotGpus")]
    total_slot_gpus: f64,
    #[serde(rename = "GPUs_DeviceName")]
    model: Option<String>,
    machine_max_vacate_time: Value,
}

/// Lists the slots, without the dynamic ones that are carved out of others.
async fn slots(site: &Site) -> Result<Vec<Slot>, Refusal> {
    let mut slots: Vec<Slot> = ads(command("condor_status", site), ATTRIBUTES).await?;
    slots.retain(|slot| slot.slot_type != "Dynamic");
    Ok(slots)
}

/// The most memory, in MiB, of any slot with at least this many GPUs.
pub(super) async fn most_memory(site: &Site, gpus: u32) -> Option<u32> {
    let slots = slots(site).await.ok()?.into_iter();
    slots.filter(|it| it.total_slot_gpus >= gpus.into()).map(|it| it.total_slot_memory as u32).max()
}

/// Checks that some slot fits such a pilot. HTCondor takes any job, and lets one that fits nowhere
/// wait for ever.
pub(super) async fn check_fit(spec: &FleetSpec) -> Result<(), Refusal> {
    let (mut slots, wanted) = (slots(&spec.site).await?, spec.shape.capacity);
    slots.retain(|slot| {
        slot.total_slot_gpus >= wanted.gpus.into()
            && slot.total_slot_cpus >= wanted.cpus.into()
            && slot.total_slot_memory >= wanted.memory.unwrap_or(0).into()
    });
    // A machine that fits may yet join, or be reached by flocking.
    if slots.is_empty() {
        return Err(Refusal::NotNow(format!("none of its machines has {wanted}")));
    }
    match setting(&spec.site, "FILESYSTEM_DOMAIN").await {
        Some(own)
            if !has_key(&spec.arguments, "should_transfer_files")
                && slots.iter().all(|it| !it.file_system_domain.eq_ignore_ascii_case(&own)) =>
        {
            Err(Refusal::Rejected(format!(
                "its machines share no file system with this host, as their FileSystemDomain is not {own}, \
                 and pilots must see the pool's folder; if they do see it, add \
                 --submit-line 'should_transfer_files = IF_NEEDED'"
            )))
        }
        _ => Ok(()),
    }
}

/// Returns one offer for each model of GPU.
pub(super) async fn offers(site: &Site) -> Result<Vec<Offer>, Refusal> {
    let (slots, mut models) = (slots(site).await?, BTreeMap::<_, Vec<_>>::new());
    for slot in slots.iter().filter(|slot| slot.total_slot_gpus > 0.0) {
        models.entry(slot.model.clone()).or_default().push(slot);
    }
    let offer = |(model, slots): (Option<String>, Vec<&Slot>)| {
        let is_free = |it: &&&Slot| it.state == "Unclaimed" && it.gpus > 0.0 && it.cpus > 0.0;
        let free = |count: fn(&Slot) -> f64| {
            slots.iter().filter(is_free).map(|it| count(it) as u64).fold(0, u64::saturating_add)
        };
        let counts = GpuCounts {
            gpus: slots.iter().map(|it| it.total_slot_gpus as u64).fold(0, u64::saturating_add),
            free_gpus: free(|it| it.gpus),
            free_cpus: free(|it| it.cpus),
            free_megabytes: free(|it| it.memory),
        };
        let mut options = vec!["--scheduler".into(), INFO.name.into()];
        if let Some(model) = &model {
            options.extend([
                "--submit-line".into(),
                format!("require_gpus = DeviceName == {model:?}"),
            ]);
        }
        let grace_seconds = vacate_time(slots.iter().copied()).unwrap_or(0);
        Offer {
            partition: INFO.name.into(),
            account: None,
            qos: None,
            gpu_type: model,
            counts,
            time_limit_seconds: None,
            preemption: Some(Preemption { mode: "VACATE".into(), grace_seconds }),
            options,
        }
    };
    Ok(models.into_iter().map(offer).collect())
}

/// The shortest time to vacate, in seconds, among the slots that state it as a number.
fn vacate_time<'a>(slots: impl Iterator<Item = &'a Slot>) -> Option<u32> {
    slots.filter_map(|it| it.machine_max_vacate_time.as_u64()?.try_into().ok()).min()
}

pub(super) async fn advice(spec: &FleetSpec) -> Vec<Finding> {
    let slots = match slots(&spec.site).await {
        Ok(slots) => slots,
        Err(refusal) => {
            let fact = format!("HTCondor does not answer: {}", refusal.message());
            return vec![Level::Problem.of(fact, "no pilot can be submitted until it does")];
        }
    };
    let machines = BTreeSet::from_iter(slots.iter().map(|it| &it.machine)).len();
    let mut findings = vec![
        Level::Ok.of(format!("HTCondor answers, and has {}", counted(machines, "machine")), ""),
    ];
    findings.extend(vacate_time(slots.iter()).map(|time| {
        Level::Ok.of(
            format!("a vacated pilot has {} to save", brief(seconds(time.into()))),
            "a fast vacate gives it none, so save every few minutes too",
        )
    }));
    findings.extend(check_fit(spec).await.err().map(|refusal| {
        let level =
            if matches!(refusal, Refusal::Rejected(_)) { Level::Problem } else { Level::Note };
        level.of("such a pilot would not start", refusal.message())
    }));
    let allowed = setting(&spec.site, "START_LOCAL_UNIVERSE").await;
    findings.push(match allowed.is_some_and(|it| it.eq_ignore_ascii_case("false")) {
        false => {
            Level::Ok.of("jobs may run on this host", "one restarts the coordinator if that dies")
        }
        true => Level::Note.of(
            "no job may run on this host",
            "if the coordinator dies, no further pilots come until you run `scavenge resume`",
        ),
    });
    findings
}
