//! Which GPUs a worker may use.

use nvml_wrapper::Nvml;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use scavenge_common::problem::Problem;
use scavenge_common::seats::MOST_DEVICES;
use scavenge_deploy::types::{Gpus, Job};
use std::collections::BTreeSet;
use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// What goes into a task's `CUDA_VISIBLE_DEVICES`: a number, a UUID or a MIG id.
    pub token: String,
    /// What every job on the node would call the device.
    pub name: String,
    /// Set if it was looked up which card the token's number stands for.
    uuid: Option<String>,
}

pub struct Devices {
    pub all: Vec<Device>,
    /// The value of [`ORDER`] under which their numbers hold, if they have any.
    pub order: Option<String>,
}

/// The variable that says how CUDA numbers cards. Without it, the fastest comes first.
pub const ORDER: &str = "CUDA_DEVICE_ORDER";
const BY_BUS: &str = "PCI_BUS_ID";
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";

impl Device {
    fn named(token: String) -> Self {
        Self { name: token.clone(), token, uuid: None }
    }

    /// NVML's handle for the device. A number that was not looked up is the card's place on the bus.
    pub fn card<'a>(&self, nvml: &'a Nvml) -> Option<nvml_wrapper::Device<'a>> {
        let id = self.uuid.as_deref().unwrap_or(&self.token);
        match id.parse() {
            Ok(index) => by_bus(nvml).into_iter().nth(index),
            // HTCondor gives only the beginning of a UUID, as CUDA allows.
            Err(_) => nvml.device_by_uuid(id).ok().or_else(|| {
                let mut cards =
                    (0..nvml.device_count().ok()?).flat_map(|at| nvml.device_by_index(at));
                cards.find(|card| card.uuid().is_ok_and(|uuid| uuid.starts_with(id)))
            }),
        }
    }
}

pub fn is_amd() -> bool {
    Path::new("/dev/kfd").exists() && !Path::new("/dev/nvidiactl").exists()
}

/// The lists that tasks get: those that the worker was given, or else its vendor's. Some programs
/// refuse to run with the other vendor's.
pub fn lists() -> Vec<&'static str> {
    let given = Vec::from_iter([CUDA, ROCR, HIP].into_iter().filter(|it| variable(it).is_some()));
    if given.is_empty() { vec![if is_amd() { ROCR } else { CUDA }] } else { given }
}

/// Whether AMD's runtime counts the devices of this list within those of its own, which is set too.
pub fn is_within_rocr(list: &str, is_amd: bool) -> bool {
    list == HIP || (list == CUDA && is_amd)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The devices that the worker's own lists leave it.
fn granted() -> Option<String> {
    let name =
        if variable(HIP).is_some() && (is_amd() || variable(CUDA).is_none()) { HIP } else { CUDA };
    let (inner, outer) = (variable(name), variable(ROCR));
    let Some((inner, outer)) =
        inner.as_ref().zip(outer.as_ref()).filter(|_| is_within_rocr(name, is_amd()))
    else {
        return inner.or(outer);
    };
    // Slurm gives both lists the node's own numbers, which then lead out of the outer one.
    let all = parse(outer);
    let picked = parse(inner).into_iter().map(|it| all.get(it.parse::<usize>().ok()?).cloned());
    Some(picked.collect::<Option<Vec<_>>>().unwrap_or(all).join(","))
}

/// The worker's GPUs: from `--devices`, else from what the scheduler or the user granted, else from
/// NVML.
pub fn discover(given: Option<&str>, job: Option<&Job>) -> Result<Devices, Problem> {
    let mut all = choose(given, granted().as_deref(), job, ask_nvml)?;
    // Schedulers and `nvidia-smi` count by the bus. A list in the user's own shell means what it does to CUDA.
    let is_the_shells = given.is_none() && job.is_none_or(|it| it.gpus == Gpus::OfTheMachine);
    let order = match variable(ORDER) {
        _ if all.iter().all(|it| it.token.parse::<u32>().is_err()) => {
            return Ok(Devices { all, order: None });
        }
        _ if all.iter().any(|it| it.uuid.is_some()) => BY_BUS.into(),
        own => own.unwrap_or(if is_the_shells { "FASTEST_FIRST" } else { BY_BUS }.into()),
    };
    if order != BY_BUS && has_mixed_cards() {
        let (seen, listed) =
            (super::cuda::uuids().unwrap_or_default(), variable(CUDA).map(|it| parse(&it)));
        for device in &mut all {
            let Ok(number) = device.token.parse::<usize>() else { continue };
            let at = listed
                .as_ref()
                .map_or(Some(number), |all| all.iter().position(|it| *it == device.token));
            // To watch no card is better than to watch another.
            device.uuid = Some(at.and_then(|at| seen.get(at)).cloned().unwrap_or("unknown".into()));
        }
    }
    Ok(Devices { all, order: Some(order) })
}

fn has_mixed_cards() -> bool {
    let models = |nvml| BTreeSet::from_iter(by_bus(&nvml).iter().map(|it| it.name().ok())).len();
    load_nvml().map(models) > Some(1)
}

fn by_bus(nvml: &Nvml) -> Vec<nvml_wrapper::Device<'_>> {
    let mut cards = Vec::from_iter(
        (0..nvml.device_count().unwrap_or(0)).flat_map(|at| nvml.device_by_index(at)),
    );
    cards.sort_by_cached_key(|card| card.pci_info().ok().map(|it| (it.domain, it.bus, it.device)));
    cards
}

/// The processes that compute on a card. Drivers before 510 have only the older call, and the
/// clients of MPS have a list of their own.
pub fn processes_on(card: &nvml_wrapper::Device) -> Option<Vec<ProcessInfo>> {
    let mut all =
        card.running_compute_processes().or_else(|_| card.running_compute_processes_v2()).ok()?;
    let mut clients = card.mps_running_compute_processes().unwrap_or_default();
    clients.retain(|client| all.iter().all(|it| it.pid != client.pid));
    all.append(&mut clients);
    Some(all)
}

fn choose(
    given: Option<&str>,
    granted: Option<&str>,
    job: Option<&Job>,
    installed: impl FnOnce() -> Vec<Device>,
) -> Result<Vec<Device>, Problem> {
    let list = match job.map_or(&Gpus::OfTheMachine, |job| &job.gpus) {
        Gpus::Named(list) => Some(&**list),
        // The node's other GPUs belong to other jobs.
        Gpus::Visible => granted.or(Some("")),
        Gpus::OfTheMachine => granted,
    };
    let mut devices = match given.or(list) {
        Some(list) => parse(list).into_iter().map(Device::named).collect(),
        None => installed(),
    };
    if devices.len() > MOST_DEVICES {
        return Err(Problem::usage(
            format!("a worker takes at most {MOST_DEVICES} GPUs, and has {}", devices.len()),
            "split them among several workers with --devices",
        ));
    }
    let numbers = job.map_or(&[][..], |job| &job.gpu_numbers);
    if given.is_none() && numbers.len() == devices.len() {
        for (device, number) in devices.iter_mut().zip(numbers) {
            if device.token.parse::<u32>().is_ok() {
                device.name = number.clone();
            }
        }
    }
    Ok(devices)
}

fn parse(list: &str) -> Vec<String> {
    let mut tokens: Vec<String> = Vec::new();
    // CUDA stops reading at the first entry that names no device.
    let is_device =
        |token: &&str| !["", "nodevfiles", "none", "void", "-1"].contains(&&*token.to_lowercase());
    for token in list.split(',').map(str::trim).take_while(is_device) {
        if !tokens.iter().any(|known| known == token) {
            tokens.push(token.to_owned());
        }
    }
    tokens
}

pub fn load_nvml() -> Option<Nvml> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()
}

/// The node's GPUs, named by numbers where those are sure to mean the same cards to CUDA, as some
/// programs read no UUID. Empty without NVIDIA's driver.
fn ask_nvml() -> Vec<Device> {
    let Some(nvml) = load_nvml() else { return Vec::new() };
    let (count, cards) = (nvml.device_count().unwrap_or(0), by_bus(&nvml));
    let is_split = |card: &nvml_wrapper::Device| card.mig_mode().is_ok_and(|it| it.current == 1);
    let mut uuids = Vec::new();
    for card in &cards {
        if is_split(card) {
            let parts =
                (0..card.mig_device_count().unwrap_or(0)).map(|it| card.mig_device_by_index(it));
            uuids.extend(parts.flatten().flat_map(|part| part.uuid()));
        } else {
            uuids.extend(card.uuid());
        }
    }
    // How CUDA counts beside a card that is split, or out of reach, is not ours to know.
    if cards.iter().any(is_split) || uuids.len() != count as usize {
        return uuids.into_iter().map(Device::named).collect();
    }
    let numbered = |(at, uuid): (usize, String)| Device {
        token: at.to_string(),
        name: uuid.clone(),
        uuid: Some(uuid),
    };
    uuids.into_iter().enumerate().map(numbered).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::JobId;

    fn chosen(given: Option<&str>, granted: Option<&str>, numbers: Option<&[&str]>) -> String {
        let job = numbers.map(|numbers| Job {
            gpu_numbers: numbers.iter().map(|it| it.to_string()).collect(),
            ..Job::plain(JobId(1))
        });
        let devices =
            choose(given, granted, job.as_ref(), || vec![Device::named("GPU-n".into())]).unwrap();
        devices.iter().map(|it| format!("{}={}", it.token, it.name)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_source_outranks_the_next() {
        assert_eq!(chosen(Some("a, b,a"), Some("0"), None), "a=a b=b");
        assert_eq!(chosen(None, Some("2,5"), Some(&["2", "5"])), "2=2 5=5");
        assert_eq!(
            chosen(None, Some("GPU-1f,MIG-GPU-2e/1/0"), Some(&["0", "1"])),
            "GPU-1f=GPU-1f MIG-GPU-2e/1/0=MIG-GPU-2e/1/0"
        );
        assert_eq!(chosen(None, None, None), "GPU-n=GPU-n");
    }

    #[test]
    fn a_constrained_device_keeps_the_nodes_name_for_it() {
        assert_eq!(chosen(None, Some("0"), Some(&["3"])), "0=3");
    }

    #[test]
    fn a_job_that_was_granted_nothing_takes_nothing() {
        for granted in [None, Some(""), Some("NoDevFiles"), Some("-1")] {
            assert_eq!(chosen(None, granted, Some(&[])), "");
        }
    }
}
