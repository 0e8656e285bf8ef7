//! Training that starts its own evaluations.

use super::Cluster;
use crate::support::{Lab, source, until};

#[test]
#[ignore = "needs root, Slurm and the tools that .ci/run installs"]
fn a_trainer_preempted_three_times_gets_twelve_evaluations_of_the_right_weights() {
    let cluster = Cluster::start(Lab::new().with_tools(), "GRACE_TIME=2");
    let run = cluster.start(&format!(
        "{} --pilots 2 --partition scavenger --gres gpu:2",
        source("examples/workflows/evaluate/run").display()
    ));
    let trainer = || cluster.json("scavenge tasks train --json")[0].clone();
    let is_past = |attempt: u32, epoch: u32| {
        let log = cluster.read(&format!("pool/logs/train/1.{attempt}.out"));
        log.lines().any(|line| line["epoch ".len()..].parse().is_ok_and(|done: u32| done >= epoch))
    };
    for (attempt, epoch) in [(1, 5), (2, 14), (3, 25)] {
        until("the trainer is under way", || is_past(attempt, epoch));
        cluster.take_node(trainer()["node"].as_str().unwrap(), 1);
    }
    until("the trainer is under way", || is_past(4, 0));
    until("an evaluation has overlapped the training", || cluster.count("done") > 0);
    assert_eq!(trainer()["state"], "running");
    cluster.kill_coordinator();
    run.exits(0);

    assert_eq!([&trainer()["evictions"], &trainer()["failures"]], [3, 0]);
    let evaluations = cluster.json("scavenge tasks evaluate --json");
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
    assert_eq!(cluster.read("pool/results/summary/1/losses.csv").lines().count(), 13);
    cluster.await_empty_queue();
}
