//! Training that starts its own evaluations, and a pipeline.

use super::Cluster;
use crate::support::examples::assert_twelve_evaluations;
use crate::support::{Lab, assert_says, source, until};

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
    assert_twelve_evaluations(&cluster);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root, Slurm and the tools that .ci/run installs"]
fn a_pipeline_flows_past_a_corrupt_dataset_and_a_preemption_and_only_fits_on_gpus() {
    let cluster = Cluster::start(Lab::new().with_tools(), "GRACE_TIME=0");
    let line = |slope: u32| format!("0,1\n1,{}\n2,{}\n", 1 + slope, 1 + 2 * slope);
    (1..=4).for_each(|slope| cluster.write(&format!("data/{slope}.csv"), &line(slope)));
    cluster.write("data/3.csv", "0,1\n1,");
    let example = source("examples/workflows/pipeline/run");
    let run = cluster.start(&format!("{} --pilots 3 --partition scavenger", example.display()));
    until("a fit is under way", || cluster.read("pool/logs/fit/1.1.out") == "fitting\n");
    cluster.take_node(cluster.json("scavenge tasks fit/1 --json")[0]["node"].as_str().unwrap(), 1);
    let said = run.exits(1).stderr;
    assert_says(&said, &["grade/3 (data/3.csv) waits for clean/3, which failed", "is corrupt"]);
    assert_eq!(cluster.json("scavenge tasks fit/1 --json")[0]["evictions"], 1);
    assert_eq!(cluster.total("failures"), 1);
    let states = cluster.ok("cut -d, -f4 pool/results/summary/1/grades.csv | xargs");
    assert_eq!(states, "state done done waiting done\n");
    let status = cluster.status();
    let options = |batch: usize| {
        let mut fleets = status["fleets"].as_array().unwrap().iter();
        fleets.find(|it| it["name"] == status["batches"][batch]["fleet"]).unwrap()["sbatch"]
            .to_string()
    };
    assert_eq!([0, 1, 2].map(|batch| options(batch).contains("gpu")), [false, true, false]);
    cluster.await_empty_queue();

    cluster.write("data/3.csv", &line(3));
    cluster.ok("scavenge retry clean; scavenge wait");
    let grades = cluster.json("scavenge results grade --json");
    assert_eq!(
        [0, 1, 2, 3].map(|at| grades[at]["result"]["slope"].as_f64().unwrap()),
        [1.0, 2.0, 3.0, 4.0]
    );
}
