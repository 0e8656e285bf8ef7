//! Which GPUs a worker may use.

use nvml_wrapper::Nvml;
use scavenge_common::problem::Problem;
use scavenge_common::seats::MOST_DEVICES;
use scavenge_deploy::types::{Gpus, Job};
use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// What goes into a task's `CUDA_VISIBLE_DEVICES`: a number, a UUID or a MIG id.
    pub token: String,
    /// What every job on the node would call the device.
    pub name: String,
    /// Set if the token is our own number for the card, which holds only in [`BUS_ORDER`].
    pub uuid: Option<String>,
}

/// The setting that makes CUDA number cards by their bus. Without it, CUDA numbers the fastest card
/// first.
pub const BUS_ORDER: (&str, &str) = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");

impl Device {
    fn named(token: String) -> Self {
        Self { name: token.clone(), token, uuid: None }
    }

    /// NVML's handle for the device. A number that we were given is taken for NVML's, as Slurm
    /// takes it.
    pub fn card<'a>(&self, nvml: &'a Nvml) -> Option<nvml_wrapper::Device<'a>> {
        let id = self.uuid.as_deref().unwrap_or(&self.token);
        match id.parse() {
            Ok(index) => nvml.device_by_index(index).ok(),
            // HTCondor gives only the beginning of a UUID, as CUDA allows.
            Err(_) => nvml.device_by_uuid(id).ok().or_else(|| {
                let mut cards =
                    (0..nvml.device_count().ok()?).flat_map(|at| nvml.device_by_index(at));
                cards.find(|card| card.uuid().is_ok_and(|uuid| uuid.starts_with(id)))
            }),
        }
    }
}

/// AMD's runtime applies its own list of devices first, and counts CUDA's within what is left.
pub fn is_amd() -> bool {
    Path::new("/dev/kfd").exists() && !Path::new("/dev/nvidiactl").exists()
}

/// The worker's GPUs: from `--devices`, else from what the scheduler or the user granted, else from
/// NVML.
pub fn discover(given: Option<&str>, job: Option<&Job>) -> Result<Vec<Device>, Problem> {
    let granted =
        ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].map(|name| std::env::var(name).ok());
    choose(given, granted.into_iter().flatten().next().as_deref(), job, ask_nvml)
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
    let count = nvml.device_count().unwrap_or(0);
    let mut cards: Vec<_> = (0..count).filter_map(|at| nvml.device_by_index(at).ok()).collect();
    cards.sort_by_cached_key(|card| card.pci_info().ok().map(|it| (it.domain, it.bus, it.device)));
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
