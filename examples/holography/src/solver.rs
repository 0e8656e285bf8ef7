//! Choosing where the work runs, and saying so.

use crate::opencl::{self, OpenCl};
use crate::optics::Optics;
use crate::reference::Reference;
use anyhow::bail;
use rustfft::num_complex::Complex32;

/// Alternating projections. Each iteration propagates the wave to the detector, gives it the
/// measured amplitude, propagates it back, and makes it that of a phase object within the support.
pub trait Solver {
    /// Takes up another hologram of the same size.
    fn load(&mut self, optics: Optics) -> anyhow::Result<()>;

    fn iterate(&mut self, wave: &mut [Complex32], iterations: u32) -> anyhow::Result<()>;
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// A GPU if there is one; otherwise the CPU, with a warning if the task was given a GPU
    Auto,
    /// OpenCL on a GPU, or fail
    Gpu,
    /// OpenCL on any device, or fail
    Opencl,
    /// rustfft on the CPU
    Reference,
}

pub struct Choice {
    pub solver: Box<dyn Solver>,
    pub backend: &'static str,
    pub device: String,
    /// Why a task that was given a GPU did not run on one.
    pub fallback: Option<String>,
}

pub fn choose(backend: Backend, optics: Optics) -> anyhow::Result<Choice> {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let given = visible.as_deref().filter(|list| !list.is_empty());
    // An empty list means that the node's GPUs are not ours.
    let skips_opencl = backend == Backend::Reference
        || (backend == Backend::Auto && visible.as_deref() == Some(""));
    let device = if skips_opencl { None } else { opencl::best_device() };
    let is_gpu = device.as_ref().is_some_and(|device| device.is_gpu);
    match backend {
        Backend::Gpu if !is_gpu => {
            bail!("OpenCL shows no GPU here; is the vendor's ICD installed?")
        }
        Backend::Opencl if device.is_none() => {
            bail!("OpenCL shows no device here; is an ICD installed?")
        }
        _ => {}
    }
    let fallback = if backend == Backend::Auto && !is_gpu { given } else { None };
    let fallback =
        fallback.map(|gpu| format!("this task was given GPU {gpu}, but OpenCL shows no GPU"));
    let (solver, backend, device): (Box<dyn Solver>, _, _) = match device {
        Some(device) => (Box::new(OpenCl::new(&device, &optics)?), "opencl", device.name),
        None => (Box::new(Reference::new(optics)), "rustfft", "CPU".to_owned()),
    };
    Ok(Choice { solver, backend, device, fallback })
}
