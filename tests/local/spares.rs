//! Short tasks that were sent ahead to a worker, and then stuck behind a long one.

use crate::support::{Lab, Process, until};
use nix::sys::signal::Signal;

/// A worker with one seat, held by the 30th of 40 tasks to start. Also those that have not started.
fn stuck_worker(lab: &Lab) -> (Process, Vec<u32>) {
    lab.script("slow", "[[ $(grep -c ^start record) != 29 ]] || touch hold.$1; . witness");
    lab.ok("scavenge submit --name witness --range 1-40 --retries 0 -- slow");
    let worker = lab.start("scavenge worker --slots 1");
    lab.await_record("start", 30);
    until("the short ones are done", || lab.count("done") == 29 && lab.count("running") == 1);
    assert_eq!(lab.count("waiting"), 10);
    let started = lab.inputs_that("start");
    (worker, (1..=40).filter(|input| !started.contains(input)).collect())
}

/// Only being sent ahead can have used up their first number.
fn assert_some_were_spares(lab: &Lab, inputs: &[u32]) {
    let starts = lab.recorded("start");
    assert!(inputs.iter().any(|input| !starts.contains(&format!("{input} 1"))));
}

#[test]
fn a_spare_goes_to_another_worker_while_the_task_ahead_of_it_runs_on() {
    let lab = Lab::new();
    let (_stuck, rest) = stuck_worker(&lab);
    let _other = lab.start("scavenge worker --slots 1");
    until("all the others are done", || lab.count("done") == 39);
    assert_some_were_spares(&lab, &rest);
    lab.ok("rm hold.*; scavenge wait");
    assert_eq!(lab.inputs_that("start"), Vec::from_iter(1..=40));
    assert_eq!((lab.total("attempts"), lab.total("evictions")), (40, 0));
    lab.assert_whole_results(40);
}

#[test]
fn losing_a_spare_is_neither_an_attempt_nor_an_eviction() {
    let lab = Lab::new();
    let (stuck, rest) = stuck_worker(&lab);
    stuck.signal(Signal::SIGKILL);
    until("it is known to be gone", || lab.count("running") == 0);
    let _other = lab.start("rm hold.*; exec scavenge worker --slots 1");
    lab.ok("scavenge wait");
    assert_some_were_spares(&lab, &rest);
    assert_eq!((lab.total("attempts"), lab.total("evictions")), (41, 1));
    lab.assert_whole_results(40);
    lab.await_no_work_folders();
}

#[test]
fn a_cancelled_spare_never_starts() {
    let lab = Lab::new();
    let (_stuck, rest) = stuck_worker(&lab);
    let rest: Vec<String> = rest.iter().map(u32::to_string).collect();
    // In this order, the worker has heard of the spares when the seat comes free.
    lab.ok(&format!("scavenge cancel witness/{}; scavenge cancel witness", rest.join(",")));
    lab.ok("scavenge run --name after --range 41 -- witness");
    assert_eq!(lab.recorded("start").len(), 31);
}
