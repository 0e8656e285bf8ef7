//! What the examples must come to, wherever they run.

use super::Lab;

/// For `examples/workflows/evaluate`.
pub fn assert_twelve_evaluations(lab: &Lab) {
    let evaluations = lab.json("scavenge tasks evaluate --json");
    let mut epochs = Vec::new();
    for task in evaluations.as_array().unwrap() {
        let epoch: i32 = task["input"].as_str().unwrap().parse().unwrap();
        // Each epoch takes the weight a tenth of the way to 3.
        let loss = (3.0 * 0.9_f64.powi(epoch)).powi(2);
        assert!(
            task["result"]["epoch"] == epoch
                && (task["result"]["loss"].as_f64().unwrap() / loss - 1.0).abs() < 1e-9,
            "{task}"
        );
        epochs.push(epoch);
    }
    epochs.sort_unstable();
    assert_eq!(epochs, Vec::from_iter((5..=60).step_by(5)));
    assert_eq!(lab.read("pool/results/summary/1/losses.csv").lines().count(), 13);
}
