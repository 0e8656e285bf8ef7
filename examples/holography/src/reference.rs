//! The reference solver, on rustfft.

use crate::optics::Optics;
use crate::solver::Solver;
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};
use std::sync::Arc;

pub struct Reference {
    optics: Optics,
    fourier: Fourier,
}

impl Reference {
    pub fn new(optics: Optics) -> Self {
        Self { fourier: Fourier::new(optics.size), optics }
    }
}

impl Solver for Reference {
    fn load(&mut self, optics: Optics) -> anyhow::Result<()> {
        self.optics = optics;
        Ok(())
    }

    fn iterate(&mut self, wave: &mut [Complex32], iterations: u32) -> anyhow::Result<()> {
        let Optics { propagator, amplitude, support, .. } = &self.optics;
        for _ in 0..iterations {
            self.fourier.filter(wave, propagator.iter().copied());
            for (value, amplitude) in wave.iter_mut().zip(amplitude) {
                *value = direction(*value) * amplitude;
            }
            self.fourier.filter(wave, propagator.iter().map(Complex32::conj));
            for (value, &inside) in wave.iter_mut().zip(support) {
                // Matter only delays the wave, so its phase is never above zero.
                *value =
                    if inside == 1 && value.im < 0.0 { direction(*value) } else { Complex32::ONE };
            }
        }
        Ok(())
    }
}

fn direction(value: Complex32) -> Complex32 {
    let length = value.norm_sqr().sqrt();
    if length > 0.0 { value / length } else { Complex32::ONE }
}

pub struct Fourier {
    size: usize,
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
}

impl Fourier {
    pub fn new(size: usize) -> Self {
        let mut planner = FftPlanner::new();
        Self {
            size,
            forward: planner.plan_fft_forward(size),
            inverse: planner.plan_fft_inverse(size),
        }
    }

    /// Multiplies the wave's spectrum by `factors`. The spectrum is left transposed, so they must
    /// be the same along both axes.
    pub fn filter(&self, wave: &mut [Complex32], factors: impl Iterator<Item = Complex32>) {
        self.transform(&*self.forward, wave);
        wave.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        self.transform(&*self.inverse, wave);
    }

    fn transform(&self, rows: &dyn Fft<f32>, wave: &mut [Complex32]) {
        rows.process(wave);
        for row in 0..self.size {
            for column in 0..row {
                wave.swap(row * self.size + column, column * self.size + row);
            }
        }
        rows.process(wave);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hologram::Setup;
    use crate::optics::propagator;

    /// At half the Talbot distance, a grating's image is the grating moved by half its period.
    #[test]
    fn propagation_shows_the_talbot_effect() {
        let (size, period) = (32, 8);
        let fresnel_number = 1.0 / (period * period) as f64;
        let setup = Setup { size, fresnel_number, support_radius: 0.0, phantom: None };
        let grating = |shift: usize| -> Vec<Complex32> {
            (0..size * size).map(|pixel| f32::from((pixel + shift) % period < 3).into()).collect()
        };
        let mut wave = grating(0);
        Fourier::new(size).filter(&mut wave, propagator(&setup).into_iter());
        assert!(
            wave.iter().zip(grating(period / 2)).all(|(found, due)| (found - due).norm() < 1e-4)
        );
    }
}
