//! Which GPUs a worker may use.

use nvml_wrapper::Nvml;
use scavenge_common::problem::Problem;
use scavenge_common::seats::MOST_DEVICES;
use scavenge_deploy::job::Job;

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// What goes into a task's `CUDA_VISIBLE_DEVICES`: a number, a UUID or a MIG id.
    pub token: String,
    /// What every job on the node would call it.
    pub name: String,
}

/// From `--devices`, else from what Slurm or the user granted, else from NVML.
pub fn discover(given: Option<&str>, job: Option<&Job>) -> Result<Vec<Device>, Problem> {
    let granted =
        ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].map(|name| std::env::var(name).ok());
    choose(given, granted.into_iter().flatten().next().as_deref(), job, ask_nvml)
}

fn choose(
    given: Option<&str>,
    granted: Option<&str>,
    job: Option<&Job>,
    installed: impl FnOnce() -> Vec<String>,
) -> Result<Vec<Device>, Problem> {
    let tokens = match (given.or(granted), job) {
        (Some(list), _) => parse(list),
        // The node's GPUs belong to other jobs.
        (None, Some(_)) => Vec::new(),
        (None, None) => installed(),
    };
    if tokens.len() > MOST_DEVICES {
        return Err(Problem::usage(
            format!("a worker takes at most {MOST_DEVICES} GPUs, and has {}", tokens.len()),
            "split them among several workers with --devices",
        ));
    }
    let numbers =
        job.map(|job| &job.gpu_numbers).filter(|it| given.is_none() && it.len() == tokens.len());
    let device = |(at, token): (usize, String)| {
        let number = numbers.filter(|_| token.parse::<u32>().is_ok()).map(|it| it[at].clone());
        Device { name: number.unwrap_or_else(|| token.clone()), token }
    };
    Ok(tokens.into_iter().enumerate().map(device).collect())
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

/// The card that a token names. A number is taken for NVML's, as Slurm takes it.
pub fn card<'a>(nvml: &'a Nvml, token: &str) -> Option<nvml_wrapper::Device<'a>> {
    match token.parse() {
        Ok(index) => nvml.device_by_index(index).ok(),
        Err(_) => nvml.device_by_uuid(token).ok(),
    }
}

/// UUIDs, as NVML and CUDA may number the cards differently. Empty without NVIDIA's driver.
fn ask_nvml() -> Vec<String> {
    let Some(nvml) = load_nvml() else { return Vec::new() };
    let uuid = |index| nvml.device_by_index(index).and_then(|device| device.uuid()).ok();
    (0..nvml.device_count().unwrap_or(0)).filter_map(uuid).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::JobId;

    fn chosen(given: Option<&str>, granted: Option<&str>, numbers: Option<&[&str]>) -> String {
        let job = numbers.map(|numbers| Job {
            id: JobId(1),
            node: None,
            cpus: None,
            gpu_numbers: numbers.iter().map(|it| it.to_string()).collect(),
        });
        let devices = choose(given, granted, job.as_ref(), || vec!["GPU-n".into()]).unwrap();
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
