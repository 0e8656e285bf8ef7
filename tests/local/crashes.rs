//! A coordinator that is killed, frozen or doubled.

use crate::support::{Lab, assert_says, is_alive, signal, until};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;

fn once_each(count: u32) -> Vec<u32> {
    (1..=count).collect()
}

#[test]
fn a_submission_survives_kill_9_right_after_it_returns() {
    let lab = Lab::new();
    for round in 1..=8 {
        lab.ok(&format!(
            r#"scavenge submit --range 1-{round}000 -- true && kill -9 $(sed -n 's/.*"pid": \([0-9]*\).*/\1/p' pool/coordinator.json)"#
        ));
        assert_eq!(lab.count("waiting"), round * 1000);
    }
}

#[test]
fn after_kill_9_of_everything_the_same_run_computes_nothing_that_was_done() {
    let lab = Lab::new();
    // Short tasks start only roughly in order, so any of these may be the four that hold the seats.
    lab.ok("touch hold.{11..20}");
    let line = "scavenge run --range 1-20 --retries 0 --local --slots 4 -- witness";
    let run = lab.start(line);
    until("ten are done", || lab.recorded("start").len() == 14 && lab.count("done") == 10);
    run.signal(Signal::SIGKILL);
    lab.processes().into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
    until("all are dead", || lab.processes().is_empty());
    lab.ok(&format!("rm hold.*; {line}"));
    assert_eq!(lab.inputs_that("finish"), once_each(20));
    lab.assert_whole_results(20);
}

#[test]
fn killed_twenty_times_in_one_run_it_loses_and_repeats_nothing() {
    let lab = Lab::new();
    lab.write("hold.240", "");
    let run =
        lab.start("scavenge run --range 1-240 --retries 0 --local --slots 4 -- witness {} 0.15");
    let (mut killed, mut addresses) = (0, BTreeSet::new());
    for kill in 1..=20 {
        lab.await_record("finish", kill * 11);
        until("another one runs", || lab.coordinator() != killed);
        addresses.insert(lab.contact().unwrap()["addresses"].to_string());
        killed = lab.coordinator();
        lab.kill_coordinator();
    }
    lab.ok("rm hold.240");
    run.exits(0);
    assert!(addresses.len() > 10);
    assert_eq!(lab.inputs_that("start"), once_each(240));
    lab.assert_whole_results(240);
}

#[test]
fn what_finishes_with_no_coordinator_outlives_its_worker() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-10 --retries 0 -- witness");
    let workers = [1, 2].map(|_| lab.start("scavenge worker --slots 3 --idle-exit 1s"));
    lab.await_record("start", 6);
    lab.kill_coordinator();
    lab.ok("rm hold");
    workers.into_iter().for_each(|worker| drop(worker.exits(0)));
    until("their keepers have followed them", || lab.processes().is_empty());
    assert_eq!(lab.inputs_that("finish"), once_each(6));
    assert_eq!(lab.ok("scavenge tasks | grep -c finished"), "6\n");

    lab.ok("scavenge run --range 1-10 --retries 0 --local -- witness");
    assert_eq!(lab.inputs_that("start"), once_each(10));
    lab.assert_whole_results(10);
    until("the inbox is empty", || lab.ok("ls pool/private/inbox").is_empty());
}

#[test]
fn a_restart_finishes_publishing_what_was_accepted() {
    let lab = Lab::new();
    lab.ok("scavenge submit --range 1-2 -- witness && touch pool/results");
    lab.ok("scavenge worker --idle-exit 1s");
    until("it says what is wrong", || {
        lab.ok("scavenge status").contains("cannot update the results")
    });
    assert_eq!(lab.count("done"), 0);
    lab.kill_coordinator();
    lab.ok("scavenge resume && scavenge stop");
    lab.ok("rm pool/results; scavenge resume && scavenge wait");
    assert_eq!(lab.inputs_that("start"), once_each(2));
    lab.assert_whole_results(2);
}

#[test]
fn a_second_coordinator_is_refused() {
    let lab = Lab::new();
    let first = lab.start_coordinator("");
    assert_says(&lab.exits(3, "scavenge coordinator").stderr, &["already has a coordinator"]);
    first.terminate();
    lab.start_coordinator("");
}

#[test]
fn a_frozen_coordinator_that_was_replaced_harms_nothing_when_it_wakes() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "2s");
    let frozen = lab.start_coordinator("");
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-4 --retries 0 -- witness");
    let _worker = lab.start("scavenge worker --slots 4");
    lab.await_record("start", 4);
    frozen.signal(Signal::SIGSTOP);
    // These reports wait in its socket, for it to write when it wakes.
    lab.ok("rm hold");
    lab.ok("scavenge submit --range 1-30 --retries 0 -- witness && scavenge wait");
    assert_ne!(lab.coordinator(), frozen.pid());

    frozen.signal(Signal::SIGCONT);
    assert_says(&frozen.exits(3).stderr, &["another coordinator has taken the pool over"]);
    lab.ok("scavenge submit --name later --fleet none -- true");
    lab.kill_coordinator();
    lab.ok("scavenge resume");
    assert_eq!((lab.count("done"), lab.count("waiting")), (30, 1));
    assert_eq!(lab.inputs_that("start"), once_each(30));
    lab.assert_whole_results(30);
}

#[test]
fn an_owner_on_another_host_is_waited_out_and_its_store_copied() {
    let lab = Lab::new();
    lab.ok("scavenge submit --range 1-5 -- true");
    lab.kill_coordinator();
    lab.ok("mv pool/private/owner/* pool/private/owner/1.7.1500.another-host_1_1; ln pool/private/store.1/db old-db");
    let started = std::time::Instant::now();
    lab.ok("scavenge resume && test ! old-db -ef pool/private/store.2/db");
    assert!(started.elapsed().as_millis() >= 1500);
    assert_eq!(lab.count("waiting"), 5);
}

#[test]
fn a_worker_that_heals_restarts_the_coordinator_but_not_after_stop() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "4s");
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-4 -- witness");
    let worker = lab.start("scavenge worker --slots 1 --heal");
    lab.await_record("start", 1);
    lab.kill_coordinator();
    lab.ok("rm hold");
    until("all are done", || lab.count("done") == 4);
    assert!(is_alive(lab.coordinator()));

    worker.signal(Signal::SIGSTOP);
    lab.kill_coordinator();
    let last = lab.coordinator();
    lab.ok("scavenge stop");
    worker.signal(Signal::SIGCONT);
    worker.exits(0);
    until("its keeper has followed it", || lab.processes().is_empty());
    assert_eq!(lab.coordinator(), last);
}

#[test]
fn deleting_the_pool_ends_its_processes() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "2s");
    let _worker = lab.start("scavenge submit -- true && exec scavenge worker");
    until("it has run", || lab.contact().is_some() && lab.count("done") == 1);
    lab.ok("mv pool elsewhere");
    until("nothing runs", || lab.processes().is_empty());
}
