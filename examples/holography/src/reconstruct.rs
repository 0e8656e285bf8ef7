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
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, default_value_t = 200)]
    iterations: u32,
    #[arg(long, value_enum, default_value_t = Backend::Auto)]
    backend: Backend,
    /// Seconds between checkpoints, for sites that give no warning
    #[arg(long, default_value_t = 60.0)]
    save_every: f32,
}

/// Keeps its solver from one hologram to the next of the same size.
pub struct Reconstructor {
    settings: Settings,
    last: Option<(usize, Choice)>,
}

impl Reconstruct {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let folder = std::env::var_os("SCAVENGE_CHECKPOINT");
        let checkpoint = folder.map(|folder| Checkpoint::new(folder.as_ref())).transpose()?;
        let is_finished =
            Reconstructor::new(self.settings).run(&self.hologram, &self.output, checkpoint)?;
        Ok(if is_finished { ExitCode::SUCCESS } else { UNFINISHED.into() })
    }
}

impl Reconstructor {
    pub fn new(settings: Settings) -> Self {
        Self { settings, last: None }
    }

    /// False if it has saved and stopped at a warning.
    pub fn run(
        &mut self,
        hologram: &Path,
        output: &Path,
        checkpoint: Option<Checkpoint>,
    ) -> anyhow::Result<bool> {
        let Settings { iterations, backend, save_every } = self.settings;
        let hologram = Hologram::read(hologram)?;
        let optics = Optics::of(&hologram);
        let (size, choice) = match self.last.take().filter(|(size, _)| *size == optics.size) {
            Some((size, mut choice)) => {
                choice.solver.load(optics)?;
                (size, choice)
            }
            None => (optics.size, solver::choose(backend, optics)?),
        };
        let (_, Choice { solver, backend, device, fallback }) = self.last.insert((size, choice));
        if let Some(why) = &fallback {
            eprintln!("warning: {why}; running on the CPU (--backend gpu makes this an error)");
        }
        println!("{backend} on {device}");

        let pixels = hologram.intensity.len();
        let saved = checkpoint.as_ref().map(|it| it.load(pixels)).transpose()?.flatten();
        let mut state =
            saved.unwrap_or(State { iterations: 0, wave: vec![Complex32::ONE; pixels] });
        let (resumed_from, mut saved_at) = (state.iterations, Instant::now());
        while state.iterations < iterations {
            let stride = STRIDE.min(iterations - state.iterations);
            solver.iterate(&mut state.wave, stride)?;
            state.iterations += stride;
            let Some(checkpoint) = &checkpoint else { continue };
            let is_warned = checkpoint.is_warned();
            if is_warned || saved_at.elapsed().as_secs_f32() >= save_every {
                checkpoint.save(&state)?;
                saved_at = Instant::now();
            }
            if is_warned {
                return Ok(false);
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
        let written = write(output, &phase, hologram.setup.size as u32, &result);
        written.with_context(|| format!("cannot write to {}", output.display()))?;
        Ok(true)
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
