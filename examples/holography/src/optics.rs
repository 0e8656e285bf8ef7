//! What both solvers are given.

use crate::hologram::{Hologram, Setup};
use rustfft::num_complex::Complex32;
use std::f64::consts::PI;

pub struct Optics {
    pub size: usize,
    pub propagator: Vec<Complex32>,
    /// What the detector measured.
    pub amplitude: Vec<f32>,
    /// 1 where the object may be.
    pub support: Vec<u8>,
}

impl Optics {
    pub fn of(Hologram { setup, intensity }: &Hologram) -> Self {
        let inside = |(x, y): (f32, f32)| u8::from(x.hypot(y) <= setup.support_radius);
        Self {
            size: setup.size,
            propagator: propagator(setup),
            amplitude: intensity.iter().map(|it| it.sqrt()).collect(),
            support: setup.positions().map(inside).collect(),
        }
    }
}

/// Fresnel's transfer function, exp(-iπ|ν|²/F), with the scale of a forward and an inverse FFT.
pub fn propagator(&Setup { size, fresnel_number, .. }: &Setup) -> Vec<Complex32> {
    let frequency = |index: usize| index.min(size - index) as f64 / size as f64;
    let factor = |pixel: usize| {
        let squared = frequency(pixel % size).powi(2) + frequency(pixel / size).powi(2);
        let (sin, cos) = (-PI * squared / fresnel_number).sin_cos();
        Complex32::new(cos as f32, sin as f32) / (size * size) as f32
    };
    (0..size * size).map(factor).collect()
}
