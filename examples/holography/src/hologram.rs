//! A hologram's file: one line of JSON, then the intensities as little-endian `f32`, row by row.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// One line of the largest field fills half of the local memory that every OpenCL GPU has.
const SIZES: std::ops::RangeInclusive<usize> = 16..=2048;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    /// Pixels along each side.
    pub size: usize,
    /// pixel² / (wavelength × distance)
    pub fresnel_number: f64,
    /// The object lies within this fraction of the side from the centre.
    pub support_radius: f32,
    /// Names the phantom, if this is a simulation.
    pub phantom: Option<u64>,
}

pub struct Hologram {
    pub setup: Setup,
    pub intensity: Vec<f32>,
}

impl Setup {
    pub fn check(&self) -> anyhow::Result<()> {
        let Self { size, fresnel_number, .. } = *self;
        ensure!(
            size.is_power_of_two() && SIZES.contains(&size),
            "the size must be a power of two in {SIZES:?}"
        );
        ensure!(fresnel_number > 0.0, "the Fresnel number must be above zero");
        Ok(())
    }

    /// Each pixel's position, from -0.5 to 0.5.
    pub fn positions(&self) -> impl Iterator<Item = (f32, f32)> {
        let size = self.size;
        let along = move |index: usize| (index as f32 + 0.5) / size as f32 - 0.5;
        (0..size * size).map(move |pixel| (along(pixel % size), along(pixel / size)))
    }
}

impl Hologram {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let parse = || {
            let (setup, intensity): (Setup, Vec<f32>) = decode(&std::fs::read(path)?)?;
            setup.check()?;
            ensure!(
                intensity.len() == setup.size * setup.size,
                "it has the wrong number of pixels"
            );
            ensure!(
                intensity.iter().all(|it| it.is_finite() && *it >= 0.0),
                "an intensity is not valid"
            );
            Ok(Self { setup, intensity })
        };
        parse().with_context(|| format!("cannot read the hologram {}", path.display()))
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        std::fs::write(path, encode(&self.setup, self.intensity.iter().copied())?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn encode(
    header: &impl Serialize,
    values: impl Iterator<Item = f32>,
) -> anyhow::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(header)?;
    bytes.push(b'\n');
    bytes.extend(values.flat_map(f32::to_le_bytes));
    Ok(bytes)
}

pub fn decode<H: serde::de::DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<(H, Vec<f32>)> {
    let end = bytes.iter().position(|&byte| byte == b'\n').context("it has no header")?;
    let header = serde_json::from_slice(&bytes[..end]).context("its header is not valid")?;
    Ok((header, bytes[end + 1..].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
}
