//! `holography reconstruct`

use crate::checkpoint::{Checkpoint, State};
use crate::hologram::Hologram;
use crate::optics::Optics;
use crate::phantom;
use crate::solver::{self, Backend, Choice};
use anyhow::Context;
use rustfft::num_complex::Complex32;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// Iterations between looks at the clock and the warning.
const STRIDE: u32 = 20;
/// Scavenge's code for "not finished, run me again".
const UNFINISHED: u8 = 75;
/// The phase, in radians, that is drawn white.
const DEEPEST: f32 = -1.5;

#[derive(clap::Args)]
pub struct Reconstruct {
    hologram: PathBuf,
    /// The folder for phase.png and result.json
    output: PathBuf,
    #[arg(long, default_value_t = 200)]
    iterations: u32,
    #[arg(long, value_enum, default_value_t = Backend::Auto)]
    backend: Backend,
    /// Seconds between checkpoints, for sites that give no warning
    #[arg(long, default_value_t = 60.0)]
    save_every: f32,
}

impl Reconstruct {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let checkpoint = Checkpoint::provided()?;
        let hologram = Hologram::read(&self.hologram)?;
        let Choice { mut solver, backend, device, fallback } =
            solver::choose(self.backend, Optics::of(&hologram))?;
        if let Some(why) = &fallback {
            eprintln!("warning: {why}; running on the CPU (--backend gpu makes this an error)");
        }
        println!("{backend} on {device}");

        let pixels = hologram.intensity.len();
        let saved = checkpoint.as_ref().map(|it| it.load(pixels)).transpose()?.flatten();
        let mut state =
            saved.unwrap_or(State { iterations: 0, wave: vec![Complex32::ONE; pixels] });
        let (resumed_from, mut saved_at) = (state.iterations, Instant::now());
        while state.iterations < self.iterations {
            let stride = STRIDE.min(self.iterations - state.iterations);
            solver.iterate(&mut state.wave, stride)?;
            state.iterations += stride;
            let Some(checkpoint) = &checkpoint else { continue };
            let is_warned = checkpoint.is_warned();
            if is_warned || saved_at.elapsed().as_secs_f32() >= self.save_every {
                checkpoint.save(&state)?;
                saved_at = Instant::now();
            }
            if is_warned {
                return Ok(UNFINISHED.into());
            }
        }

        let phase: Vec<f32> = state.wave.iter().map(|value| value.arg()).collect();
        let truth = hologram.setup.phantom.map(|seed| phantom::phase(&hologram.setup, seed));
        let result = serde_json::json!({
            "error": truth.map(|truth| phantom::relative_error(&phase, &truth)),
            "backend": backend,
            "device": device,
            "fallback": fallback,
            "iterations": state.iterations,
            "resumed_from": resumed_from,
        });
        let written = write(&self.output, &phase, hologram.setup.size as u32, &result);
        written.with_context(|| format!("cannot write to {}", self.output.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn write(
    folder: &Path,
    phase: &[f32],
    size: u32,
    result: &serde_json::Value,
) -> anyhow::Result<()> {
    let level = |phase: &f32| ((phase / DEEPEST * f32::from(u16::MAX)) as u16).to_be_bytes();
    let mut image = Vec::new();
    let mut encoder = png::Encoder::new(&mut image, size, size);
    encoder.set_depth(png::BitDepth::Sixteen);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&phase.iter().flat_map(level).collect::<Vec<u8>>())?;
    writer.finish()?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("phase.png"), image)?;
    Ok(fs::write(folder.join("result.json"), format!("{result:#}\n"))?)
}
