//! Priorities, and the commands that steer.

use crate::support::{Lab, assert_says, is_alive, until};
use nix::sys::signal::Signal;

#[test]
fn higher_priorities_start_first() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name low --range 1-2 --priority -1 -- witness
        scavenge submit --name usual --range 3-4 -- witness
        scavenge submit --name high --range 5-6 --priority 9 -- witness
        scavenge worker --slots 1 --idle-exit 1s");
    assert_eq!(lab.recorded("start"), ["5 1", "6 1", "3 1", "4 1", "1 1", "2 1"]);
}

#[test]
fn cancel_keeps_results_retry_brings_tasks_back_and_remove_deletes_all() {
    let lab = Lab::new();
    lab.write("hold.2", "");
    assert_eq!(lab.ok("scavenge submit --range 1-3 -- witness"), "witness\n");
    let _worker = lab.start("scavenge worker --slots 1");
    until("one is done and one runs", || {
        lab.count("done") == 1 && lab.recorded("start").len() == 2
    });
    lab.ok("scavenge cancel witness");
    until("the running one is killed", || !is_alive(lab.recorded("pid")[1].parse().unwrap()));
    assert_says(&lab.exits(1, "scavenge wait").stderr, &["2 tasks cancelled"]);
    assert_eq!(lab.json("scavenge tasks --state done --json").as_array().unwrap().len(), 1);

    lab.ok("rm hold.2; scavenge retry witness/3 && scavenge wait witness/3");
    assert_eq!(lab.column("state"), ["done", "cancelled", "done"]);
    lab.ok("scavenge retry && scavenge retry witness/1 --redo && scavenge wait");
    assert_eq!(lab.inputs_that("finish"), [1, 1, 2, 3]);
    assert_eq!(lab.read("pool/results/witness/1/ended"), "2\n");
    lab.assert_whole_results(3);

    lab.ok("scavenge remove witness && test ! -e pool/results/witness");
    lab.kill_coordinator();
    assert_eq!(lab.ok("scavenge tasks --json"), "[]\n");
    lab.ok("scavenge submit --range 1 -- witness && scavenge wait");
    lab.assert_whole_results(1);
}

#[test]
fn stop_ends_every_process_and_resume_goes_on() {
    let lab = Lab::new();
    lab.write("hold", "");
    let run = lab.start("scavenge run --range 1-3 --local --slots 2 -- witness");
    lab.await_record("start", 2);
    lab.ok("scavenge stop");
    assert_says(&run.exits(3).stderr, &["the pool is stopped", "scavenge resume"]);
    until("nothing runs", || lab.processes().is_empty());
    assert_eq!((lab.count("waiting"), lab.total("failures")), (3, 0));

    lab.ok("rm hold; scavenge submit --range 4 -- witness && scavenge worker");
    lab.exits(3, "scavenge wait");
    assert_eq!(lab.count("waiting"), 4);
    let _worker = lab.start("scavenge resume && exec scavenge worker");
    until("all are done", || lab.count("done") == 4);
}

#[test]
fn looking_needs_no_coordinator_and_starts_none() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --shell -- 'echo hello; echo 42 >{out}/result.json' && scavenge submit -- true");
    lab.kill_coordinator();
    until("the worker's keeper has gone too", || lab.processes().is_empty());
    let listing = "find pool -type f -printf '%p %T@\n' | sort";
    let before = lab.ok(listing);
    assert_says(&lab.ok("scavenge status"), &["no coordinator", "1 of 2 done", "scavenge resume"]);
    assert_eq!(lab.column("result")[0], 42);
    assert_says(&lab.ok("scavenge results"), &[",42\n"]);
    assert_eq!(lab.ok("scavenge logs echo/1"), "hello\n");
    assert_eq!((lab.processes(), lab.ok(listing)), (vec![], before));
}

#[test]
fn ctrl_c_evicts_local_tasks_and_a_hangup_does_not() {
    let lab = Lab::new();
    lab.write("hold", "");
    let line = "scavenge run --range 1-2 --retries 0 --local --slots 2 -- witness";
    let run = lab.start(line);
    lab.await_record("start", 2);
    run.signal(Signal::SIGINT);
    assert_says(&run.exits(130).stderr, &["the same command resumes"]);
    assert_eq!((lab.count("waiting"), lab.total("evictions")), (2, 2));

    let run = lab.start(line);
    lab.await_record("start", 4);
    run.signal(Signal::SIGHUP);
    run.exits(-1);
    let watching_again = lab.start(line);
    watching_again.await_saying("2 running");
    watching_again.signal(Signal::SIGINT);
    watching_again.exits(130);
    assert_eq!(lab.total("evictions"), 4);

    let run = lab.start(line);
    lab.await_record("start", 6);
    run.signal(Signal::SIGHUP);
    run.exits(-1);
    lab.ok("rm hold");
    until("both are done", || lab.count("done") == 2);
    assert_eq!(lab.column("attempts"), [3, 3]);
}

#[test]
fn a_batch_tied_to_a_fleet_waits_for_it_and_says_so() {
    let lab = Lab::new();
    let _other = lab.start("scavenge submit --fleet big -- true && exec scavenge worker");
    until("the worker has joined", || {
        lab.pool().join("coordinator.json").exists() && lab.status()["workers"] == 1
    });
    assert_says(&lab.ok("scavenge status"), &["runs only on fleet big"]);
    let _own = lab.start("scavenge worker --fleet big");
    lab.ok("scavenge wait");
}

#[test]
fn a_reader_who_has_gone_does_not_hide_a_failure() {
    let lab = Lab::new();
    let unread = |line: &str| format!("{line} | true; exit ${{PIPESTATUS[0]}}");
    lab.exits(1, &unread("scavenge run --slots 1 --json --retries 0 -- false"));
    lab.exits(1, &unread("scavenge wait --json"));
    lab.exits(0, &unread("{ sleep 0.2; scavenge results; }"));
}

#[test]
fn stop_ends_when_the_pool_is_resumed_under_it() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --input 1 -- witness");
    let worker = lab.worker("--slots 1");
    lab.await_record("start", 1);
    worker.signal(Signal::SIGSTOP);
    let stop = lab.start("scavenge stop");
    stop.await_saying("waiting for the workers");
    lab.ok("scavenge resume");
    assert_says(&stop.exits(3).stderr, &["resumed the pool meanwhile"]);
    assert_eq!(lab.status()["stopped"], false);
    worker.signal(Signal::SIGCONT);
    lab.ok("rm hold; scavenge run --slots 1 --input 1 -- witness");
}
