//! Known objects: a few overlapping spheres that delay the wave and absorb nothing.

use crate::hologram::Setup;

/// In radians, and never above zero.
pub fn phase(setup: &Setup, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut between = |low: f32, high: f32| low + (high - low) * random.f32();
    let spheres: [_; 6] = std::array::from_fn(|_| {
        let radius = setup.support_radius * between(0.15, 0.4);
        let distance = between(0.0, setup.support_radius * 0.95 - radius);
        let (y, x) = between(0.0, std::f32::consts::TAU).sin_cos();
        (x * distance, y * distance, radius, between(0.1, 0.3))
    });
    let delay = |(x, y): (f32, f32)| {
        let through = |&(centre_x, centre_y, radius, depth): &(f32, f32, f32, f32)| {
            let off_centre = (x - centre_x).hypot(y - centre_y) / radius;
            depth * (1.0 - off_centre * off_centre).max(0.0).sqrt()
        };
        -spheres.iter().map(through).sum::<f32>()
    };
    setup.positions().map(delay).collect()
}

/// The root of the squared difference, relative to that of `truth`.
pub fn relative_error(found: &[f32], truth: &[f32]) -> f32 {
    let difference: f32 = found.iter().zip(truth).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / truth.iter().map(|it| it * it).sum::<f32>()).sqrt()
}
