//! `holography simulate`

use crate::hologram::{Hologram, Setup};
use crate::reference::Fourier;
use crate::{optics, phantom};
use anyhow::Context;
use rustfft::num_complex::Complex32;
use std::fs;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Simulate {
    /// How many holograms
    count: u32,
    /// Where they go
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Pixels along each side, a power of two
    #[arg(long, default_value_t = 64)]
    size: usize,
}

impl Simulate {
    pub fn run(self) -> anyhow::Result<()> {
        let size = self.size;
        // The longest distance at which the transfer function is still sampled without aliasing.
        let fresnel_number = 1.0 / size as f64;
        let setup = Setup { size, fresnel_number, support_radius: 0.25, phantom: None };
        setup.check()?;
        let (fourier, propagator) = (Fourier::new(size), optics::propagator(&setup));
        let folder = std::path::absolute(&self.folder)?;
        let holograms = folder.join("holograms");
        fs::create_dir_all(&holograms)
            .with_context(|| format!("cannot make {}", holograms.display()))?;
        let mut list = Vec::new();
        for seed in 1..=u64::from(self.count) {
            let mut wave: Vec<_> =
                phantom::phase(&setup, seed).into_iter().map(Complex32::cis).collect();
            fourier.filter(&mut wave, propagator.iter().copied());
            let intensity = wave.iter().map(Complex32::norm_sqr).collect();
            let path = holograms.join(format!("{seed:04}.holo"));
            Hologram { setup: Setup { phantom: Some(seed), ..setup }, intensity }.write(&path)?;
            list.extend([path.as_os_str().as_encoded_bytes(), b"\n"].concat());
        }
        fs::write(folder.join("datasets.txt"), list)?;
        println!("{}", folder.join("datasets.txt").display());
        Ok(())
    }
}
