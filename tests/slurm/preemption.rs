//! Owners take their nodes back.

use super::Cluster;
use crate::support::{Lab, assert_says, is_alive, source, until};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;

fn survives_a_storm(proctrack: &str, partition: &str) {
    let cluster = Cluster::start(Lab::new(), &format!("PROCTRACK={proctrack} GRACE_TIME=2"));
    // Half of the tasks answer Slurm's SIGTERM with exit 0, a fifth outlast the grace, and the
    // last few outlast the storm.
    cluster.script("mixed", "(($1 % 2)) && trap 'exit 0' TERM; . witness $1 $(($1 % 5 ? 2 : 10))");
    cluster.ok("touch hold.{43..48}");
    let run = cluster.start(&format!(
        "scavenge run --name witness --range 1-48 --retries 0 --pilots 3 --partition {partition} --gres gpu:2 -- mixed"
    ));
    let young = || cluster.pilots().iter().filter(|it| it.was_preempted_young()).count();
    let has_cut_one_short = || {
        let (starts, finishes) = (cluster.inputs_that("start"), cluster.inputs_that("finish"));
        let count = |all: &[u32], input: &u32| all.iter().filter(|it| *it == input).count();
        starts.iter().any(|input| count(&starts, input) > count(&finishes, input) + 1)
    };
    cluster.storm(3, |preemptions| preemptions >= 10 && young() >= 2 && has_cut_one_short());
    cluster.ok("rm hold.*");
    assert!(!run.exits(0).stderr.contains("warning"));

    cluster.assert_whole_results(48);
    assert_eq!(cluster.total("failures"), 0);
    assert!(cluster.recorded("start").len() > cluster.recorded("finish").len());
    // A preemption taken for a cancellation would count against the task.
    assert!(
        !cluster
            .ok("for task in {1..48}; do scavenge why witness/$task; done")
            .contains("not by preemption")
    );
    assert!(!cluster.read("pool/coordinator.log").contains("before it connected"));
    cluster.await_empty_queue();
    cluster.await_no_work_folders();
}

#[test]
#[ignore = "needs root and Slurm"]
fn storm_with_linuxproc_and_grace() {
    survives_a_storm("linuxproc", "scavenger");
}

#[test]
#[ignore = "needs root and Slurm"]
fn storm_with_linuxproc_and_no_grace() {
    survives_a_storm("linuxproc", "scavenger-cancel");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn storm_with_cgroup_and_grace() {
    survives_a_storm("cgroup", "scavenger");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn storm_with_cgroup_and_no_grace() {
    survives_a_storm("cgroup", "scavenger-cancel");
}

#[test]
#[ignore = "needs root and Slurm"]
fn nine_hundred_holograms_come_back_whole() {
    // With no OpenCL platform to be found the tasks use rustfft, which two cores can keep up with.
    let cluster =
        Cluster::start(Lab::new().with("OCL_ICD_VENDORS", "/nonexistent"), "GRACE_TIME=2");
    cluster.ok("holography simulate 900 --size 128");
    let run = cluster.start(
        "scavenge run --list datasets.txt --pilots 4 --partition scavenger --gres gpu:2 -- holography reconstruct {} {out}",
    );
    cluster.storm(4, |_| !run.is_running());
    run.exits(0);
    assert!(cluster.pilots().iter().filter(|pilot| pilot.is_preempted()).count() >= 4);
    assert_eq!(cluster.total("failures"), 0);
    for (number, result) in (1..).zip(cluster.column("result")) {
        let folder = cluster.path(&format!("pool/results/holography/{number}"));
        let picture = std::fs::read(folder.join("phase.png")).unwrap();
        assert!(picture.starts_with(b"\x89PNG") && picture.ends_with(b"IEND\xae\x42\x60\x82"));
        assert_eq!(
            std::fs::read_to_string(folder.join("result.json")).unwrap(),
            format!("{result:#}\n")
        );
        assert!(result["error"].as_f64().unwrap() < 0.01, "{number}: {result}");
    }
    assert_eq!(cluster.count("done"), 900);
    cluster.await_empty_queue();
}

/// Runs 48 tasks of 25 steps through a storm, and returns how many steps each computed twice.
fn repeated_steps(cluster: &Cluster, partition: &str, stepper: &str) -> Vec<u64> {
    // These outlast the storm, and so also the seconds between Slurm's SIGTERM and its SIGKILL.
    cluster.ok("touch hold.{2,8,14}");
    let run = cluster.start(&format!(
        "scavenge run --range 1-48 --checkpoint --retries 0 --pilots 3 --partition {partition} --gres gpu:2 -- wrapped-stepper {{}} {stepper}"
    ));
    cluster.storm(3, |preemptions| preemptions >= 10 && cluster.total("evictions") >= 8);
    cluster.ok("rm hold.*");
    run.exits(0);
    assert_eq!(cluster.column("result"), vec![serde_json::json!({"steps": 25}); 48]);
    assert!(cluster.total("evictions") >= 8 && cluster.total("failures") == 0);
    assert_eq!(cluster.recorded("step").iter().collect::<BTreeSet<_>>().len(), 48 * 25);
    let steps = cluster.inputs_that("step");
    (1..=48).map(|task| steps.iter().filter(|&&it| it == task).count() as u64 - 25).collect()
}

#[test]
#[ignore = "needs root, Slurm and python3"]
fn with_grace_time_no_step_is_computed_twice() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=3");
    assert_eq!(repeated_steps(&cluster, "scavenger", "25 1000"), [0; 48]);
    assert!(cluster.recorded("saved").len() >= 5);
}

#[test]
#[ignore = "needs root, Slurm and python3"]
fn a_sigterm_to_every_process_still_leaves_time_to_save() {
    let cluster = Cluster::start(Lab::new(), "PROCTRACK=linuxproc");
    assert_eq!(repeated_steps(&cluster, "scavenger-cancel", "25 1000"), [0; 48]);
}

#[test]
#[ignore = "needs root, Slurm, cgroup v1 and python3"]
fn a_bare_sigkill_costs_at_most_one_checkpoint_interval() {
    let cluster = Cluster::start(Lab::new(), "PROCTRACK=cgroup");
    let repeated = repeated_steps(&cluster, "scavenger-cancel", "25 5 deaf");
    assert!(repeated.iter().any(|&steps| steps > 0));
    for (steps, evictions) in repeated.into_iter().zip(cluster.column("evictions")) {
        assert!(steps <= 5 * evictions.as_u64().unwrap());
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_replacement_goes_in_at_the_warning_and_a_plain_task_may_still_finish() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=90");
    cluster.write("hold", "");
    let run = cluster
        .start("scavenge run --range 1 --pilots 1 --partition scavenger --gres gpu:2 -- witness");
    cluster.await_record("start", 1);
    cluster.await_grace_listener();
    cluster.take_node(&cluster.pilots()[0].node, 1);
    until("two pilots run", || cluster.pilots_in("RUNNING").len() == 2);
    cluster.ok("rm hold");
    run.exits(0);
    assert_eq!(cluster.recorded("start"), ["1 1"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_suspended_pilot_that_resumes_leaves_one_result_per_task() {
    let cluster = Cluster::start(Lab::new().with("SCAVENGE_LEASE", "3s"), "");
    cluster.write("hold", "");
    let run = cluster.start(
        "scavenge run --range 1-4 --retries 0 --pilots 2 --partition scavenger-suspend --gres gpu:2 -- witness",
    );
    cluster.await_record("start", 4);
    let node = &cluster.pilots()[0].node;
    cluster.ok(&format!("sbatch -p owner -J owner -w {node} -c 8 -o /dev/null --wrap 'sleep 999'"));
    until("its tasks are taken back", || cluster.count("waiting") == 2);
    assert_eq!(cluster.pilots_in("SUSPENDED").len(), 1);
    cluster.ok("touch hold.1 hold.3; rm hold");
    until("one has moved", || cluster.recorded("start").len() >= 5);
    cluster.ok("scancel -n owner");
    until("the pilot has resumed", || cluster.pilots_in("SUSPENDED").is_empty());
    cluster.ok("rm hold.*");
    run.exits(0);
    cluster.assert_whole_results(4);
    cluster.await_empty_queue();
    cluster.await_no_work_folders();
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurms_word_that_a_job_is_over_outruns_the_lease() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.write("hold", "");
    let run = cluster
        .start("scavenge run --range 1 --retries 0 --pilots 1 --partition scavenger -- witness");
    cluster.await_record("start", 1);
    cluster.ok(&format!("scancel --batch --signal=KILL {}", cluster.pilots()[0].id));
    cluster.await_record("start", 2);
    cluster.ok("rm hold");
    run.exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn killed_for_good_the_coordinator_comes_back_on_a_pilot_and_the_run_completes() {
    let cluster = Cluster::start(Lab::new().with("SCAVENGE_LEASE", "6s"), "GRACE_TIME=2");
    cluster.write("hold.30", "");
    let run = cluster.start("scavenge run --range 1-30 --retries 0 --pilots 1 --partition scavenger --gres gpu:2 -- witness {} 0.5");
    cluster.await_record("finish", 4);
    run.signal(Signal::SIGKILL);
    let mut last = cluster.coordinator();
    cluster.kill_coordinator();
    // The only pilot hosts it, and is then preempted, twice.
    for _ in 0..2 {
        until("a pilot has started another", || {
            cluster.contact().is_some_and(|it| it["pid"] != last)
                && cluster.status()["workers"] == 1
        });
        last = cluster.coordinator();
        assert_says(
            &std::fs::read_to_string(format!("/proc/{last}/environ")).unwrap(),
            &["SLURM_JOB_ID="],
        );
        cluster.take_node(&cluster.pilots_in("RUNNING").last().unwrap().node, 1);
        until("it has gone with its pilot", || !is_alive(last));
    }
    cluster.ok("rm hold.30");
    until("all are done", || cluster.count("done") == 30);
    cluster.assert_whole_results(30);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root, Slurm and python3"]
fn ten_folds_take_turns_on_two_gpus_in_short_pilots_until_each_converges() {
    let cluster = Cluster::start(Lab::new(), "");
    let example = source("examples/cross-validation");
    // A pilot of one minute, the least that Slurm gives, is too short for them all.
    cluster
        .start(&format!("{}/run --partition scavenger --time 1", example.display()))
        .exits_within(std::time::Duration::from_secs(400), 0);
    assert!(cluster.pilots().len() >= 2 && cluster.pilots_in("TIMEOUT").is_empty());
    assert_eq!((cluster.count("done"), cluster.total("failures")), (10, 0));
    assert!(cluster.column("round").iter().all(|round| round.as_u64() > Some(1)));
    assert!(cluster.column("result").iter().all(|it| it["accuracy"].as_f64() > Some(0.8)));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_warned_pilot_gives_its_node_back_at_once_unless_its_task_may_finish() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=900");
    let run = "scavenge run --no-wait --pilots 1 --partition scavenger --gres gpu:2 --input 1";
    for (estimate, evictions) in [("1m", 0), ("30m", 1)] {
        let starts = cluster.recorded("start").len();
        cluster
            .ok(&format!("touch hold; {run} --name in{estimate} --estimate {estimate} -- witness"));
        cluster.await_record("start", starts + 1);
        cluster.await_grace_listener();
        let pilot = cluster.pilots_in("RUNNING").pop().unwrap();
        cluster.take_node(&pilot.node, 1);
        let log = format!("pool/pilots/{}.log", pilot.id);
        until("it has heard", || cluster.read(&log).contains("leaving"));
        if evictions == 0 {
            // Its successor goes in after the heartbeat that could have ended it.
            until("it is replaced", || {
                cluster.pilots_in("RUNNING").iter().any(|it| it.id > pilot.id)
            });
        } else {
            cluster.await_record("start", starts + 2);
        }
        cluster.ok("rm hold; scavenge wait; scavenge stop");
        cluster.await_empty_queue();
        assert_eq!(cluster.total("evictions"), evictions);
    }
}
