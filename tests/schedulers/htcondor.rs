//! Fleets on a real HTCondor.

use crate::support::examples::assert_twelve_evaluations;
use crate::support::{Lab, Site, assert_says, source, until};
use std::collections::BTreeSet;

const PILOTS: &str = "-constraint 'JobUniverse == 5'";

fn site(lab: Lab, configuration: &str) -> Site {
    Site::with(lab, &format!("SERVICES=htcondor EXTRA_CONF='{configuration}'"))
}

fn running(site: &Site) -> Vec<String> {
    let ids = site.ok("condor_q -constraint 'JobUniverse == 5 && JobStatus == 2' -af ClusterId");
    ids.lines().map(String::from).collect()
}

/// `how` is `-fast`, or nothing.
fn vacate(site: &Site, how: &str, job: &str) {
    site.as_root(&format!("condor_vacate_job {how} {job}"));
}

fn await_empty_queue(site: &Site) {
    until("the queue is empty", || site.ok("condor_q -af ClusterId").is_empty());
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn the_main_job_outlasts_vacates_of_both_kinds_and_a_coordinator_that_no_node_could_replace() {
    let site = site(Lab::new(), "");
    site.script(
        "seat",
        "echo \"seat $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS\" >>record; exec witness $1",
    );
    site.ok("touch hold; scavenge run --no-wait --retries 0 --pilots 2 --gres gpu:2 --idle-exit 2s --name witness --range 1-40 -- seat {}");
    site.await_record("start", 4);
    let seats = BTreeSet::from_iter(site.recorded("seat"));
    assert!(
        seats.len() == 4 && seats.iter().all(|it| it.starts_with("GPU-") && it.ends_with(" 2")),
        "{seats:?}"
    );
    for (how, starts) in [("", 6), ("-fast", 8)] {
        vacate(&site, how, &running(&site)[0]);
        site.await_record("start", starts);
        until("two pilots are left", || {
            site.ok(&format!("condor_q {PILOTS} -af ClusterId")).lines().count() == 2
        });
    }
    site.ok(&format!("kill -9 {}; condor_rm {PILOTS}", site.coordinator()));
    site.await_record("start", 12);
    site.ok("rm hold");
    site.await_published("witness", 40);
    await_empty_queue(&site);
    site.assert_whole_results(40);
    assert_eq!([site.total("evictions"), site.total("failures")], [8, 0]);
    assert_eq!(site.read("pool/coordinator.log").matches("did not end cleanly").count(), 1);
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn a_vacate_costs_no_step_and_a_fast_one_those_since_the_last_save() {
    let site = site(Lab::new(), "");
    let run = site.start("touch hold; scavenge run --checkpoint --retries 0 --pilots 1 --input 1 -- wrapped-stepper {} 400 25");
    let steps = || site.recorded("step").len();
    until("it is under way", || steps() >= 5);
    vacate(&site, "", &running(&site)[0]);
    site.await_record("start", 2);
    assert_eq!(site.recorded("saved"), site.recorded("start")[1..]);
    until("it has saved by itself", || steps() > 30);
    vacate(&site, "-fast", &running(&site)[0]);
    site.await_record("start", 3);
    site.ok("rm hold");
    run.exits(0);
    let resumed: usize = site.recorded("start")[2]["1 ".len()..].parse().unwrap();
    assert!(resumed >= 25 && resumed.is_multiple_of(25) && steps() <= 425, "{resumed}");
    assert_eq!([site.total("evictions"), site.total("failures")], [2, 0]);
}

#[test]
#[ignore = "needs root, and the tools that .ci/run installs"]
fn a_vacated_trainer_gets_twelve_evaluations_of_the_right_weights() {
    let site = site(Lab::new().with_tools(), "");
    let example = source("examples/workflows/evaluate/run");
    let run = site.start(&format!("{} --pilots 2 --gres gpu:2", example.display()));
    for (attempt, how) in [(1, ""), (2, "-fast")] {
        let log = format!("pool/logs/train/1.{attempt}.out");
        until("the trainer is under way", || site.read(&log).lines().count() >= 7);
        let history = site.json("scavenge why train/1 --json")["history"].clone();
        vacate(&site, how, &history[attempt - 1]["job"].to_string());
    }
    run.exits(0);
    assert_eq!(site.json("scavenge tasks train --json")[0]["evictions"], 2);
    assert_twelve_evaluations(&site);
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn options_become_requests_and_a_path_stays_text() {
    let lab = Lab::new();
    let pool = lab.path("it's \"a\" $(Cluster) $ENV(HOME) \\, #é").display().to_string();
    let site = site(lab.with("SCAVENGE_POOL", &pool), "");
    for (options, complaint) in [
        ("--partition gpu", "--partition is for Slurm, and these pilots go to HTCondor"),
        ("--sbatch=--nice=1", "--sbatch is for Slurm"),
        ("--gres gpu:a100:1", "cannot read --gres"),
        ("--submit-line $'a = 1\\nqueue 9'", "is not one line"),
        ("--submit-line 'queue 9'", "is not one line"),
        ("--submit-line 'Executable = /bin/id'", "has to set itself"),
        ("--submit-line 'request_memory = 1'", "use --mem"),
        ("--submit-line 'requirements = ('", "HTCondor rejects such a pilot"),
    ] {
        assert_says(
            &site.exits(2, &format!("scavenge run --pilots 1 {options} -- true")).stderr,
            &[complaint],
        );
    }
    let options =
        "--gres none --cpus-per-task 3 --mem 1G --time 1h --submit-line '+Project = \"a b\"'";
    let asked = "grep -E '^(Request(Cpus|Memory|GPUs)|Project|AllowedExecuteDuration) =' $_CONDOR_JOB_AD | sort";
    site.script("asked", &format!("{asked}; echo \"GPUs: $CUDA_VISIBLE_DEVICES\""));
    site.ok(&format!("scavenge run --pilots 1 {options} -- asked"));
    let expected = "AllowedExecuteDuration = 3660\nProject = \"a b\"\nRequestCpus = 3\nRequestMemory = 1024\nGPUs: \n";
    assert_eq!(site.ok("scavenge logs asked/1"), expected);

    assert_eq!(site.json("scavenge idle --json")[0]["free_gpus"], 4);
    let said = site.ok("scavenge doctor --gres gpu:1");
    assert_says(
        &said,
        &["a vacated pilot has 10s to save", "it saw 1 GPU: GPU-", "it reached the coordinator"],
    );
    site.ok("touch hold; scavenge run --no-wait --pilots 5 --range 1-9 -- witness");
    site.await_record("start", 4);
    assert_eq!(site.status()["fleets"][1]["scheduler"], "htcondor");
    site.ok("scavenge stop");
    await_empty_queue(&site);
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn a_pilot_that_is_held_for_memory_is_explained_and_the_hint_mends_it() {
    let policy = "WANT_HOLD = MemoryUsage > Memory\nPREEMPT = $(WANT_HOLD)\nWANT_SUSPEND = false
        WANT_HOLD_REASON = \"over its memory\"\nSTARTER_UPDATE_INTERVAL = 1\nSTARTER_INITIAL_UPDATE_INTERVAL = 1";
    let site = site(Lab::new(), policy);
    site.script("large", "exec python3 -c 'import os, time; kept = b\"x\" * (400 << 20)\nwhile os.path.exists(\"hold\"): time.sleep(0.1)'");
    site.ok("touch hold; scavenge run --no-wait --retries 0 --pilots 1 --mem 128M -- large");
    until("it is explained", || site.ok("scavenge status").contains("was held, and is replaced"));
    assert_says(&site.ok("scavenge status"), &["over its memory", "larger --mem"]);
    site.ok("rm hold; scavenge run --retries 0 --pilots 1 --mem 1G --fleet htcondor -- large");
    assert!(site.ok("condor_q -held -af ClusterId").is_empty());
    assert_eq!(site.total("failures"), 0);
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn a_pool_that_the_nodes_do_not_see_is_told_so() {
    let site = site(Lab::new(), "");
    let run = site.start("scavenge run --pool /var/tmp/unseen --pilots 1 -- true");
    run.await_saying("not see the pool");
    site.ok("scavenge stop --pool /var/tmp/unseen");

    site.as_root("echo 'TOOL.FILESYSTEM_DOMAIN = apart\nSUBMIT.FILESYSTEM_DOMAIN = apart' >/etc/condor/config.d/zz");
    let said = site.exits(2, "scavenge run --pilots 1 -- true").stderr;
    let mend = said.lines().find_map(|line| Some(line.split_once("if they do see it, add ")?.1));
    site.ok(&format!("scavenge run --pilots 1 {} -- true", mend.expect(&said)));
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn a_guard_that_is_removed_comes_back() {
    let site = site(Lab::new(), "");
    let guards = || site.ok("condor_q -constraint 'JobUniverse == 12' -af ClusterId");
    site.ok("touch hold; scavenge run --no-wait --pilots 1 --input 1 -- witness");
    site.await_record("start", 1);
    let first = guards();
    site.ok(&format!("condor_rm {first}"));
    // This brings the next listing forward, and calls for no new pilot.
    vacate(&site, "-fast", &running(&site)[0]);
    until("there is another", || ![String::new(), first.clone()].contains(&guards()));
    assert_eq!(site.read("pool/coordinator.log").matches("submitted pilot").count(), 1);
}

#[test]
#[ignore = "needs root, to start HTCondor"]
fn a_hold_for_disk_asks_for_no_more_memory_and_a_task_that_gets_every_pilot_held_fails() {
    let site = site(Lab::new(), "");
    site.ok("touch hold; scavenge run --no-wait --pilots 1 --pace 100ms --input 1 -- witness");
    for start in 1..=11 {
        site.await_record("start", start);
        let job = running(&site).pop().unwrap();
        assert_eq!(
            site.ok(&format!("condor_q {job} -af RequestMemory RequestDisk")),
            "4096 1048576\n"
        );
        // Only the starter gives code 34, so the hold is edited before any listing shows it.
        let coordinator = site.coordinator();
        site.ok(&format!("kill -STOP {coordinator}; condor_hold {job} &&
            condor_qedit {job} HoldReasonCode=34 'HoldReason=\"Job has exceeded request_disk\"'; kill -CONT {coordinator}"));
        if start == 1 {
            until("it is explained", || site.ok("scavenge status").contains("request_disk = 50G"));
        }
    }
    assert_says(&site.exits(1, "scavenge wait").stderr, &["took 10 workers down"]);
}
