//! Short tasks that were sent ahead to a worker, and then stuck behind a long one.

use crate::support::{Lab, Process, until};
use nix::sys::signal::Signal;

/// A worker with one seat, which task 30 of 40 holds.
fn stuck_worker(lab: &Lab) -> Process {
    lab.write("hold.30", "");
    lab.ok("scavenge submit --range 1-40 --retries 0 -- witness");
    let worker = lab.start("scavenge worker --slots 1");
    lab.await_record("start", 30);
    until("the short ones are done", || lab.count("done") == 29);
    assert_eq!((lab.count("running"), lab.count("waiting")), (1, 10));
    worker
}

/// It did not start before, so only being sent ahead can have used up a number.
fn assert_31_was_sent_ahead(lab: &Lab) {
    assert!(!lab.recorded("start").contains(&"31 1".to_owned()));
}

#[test]
fn a_spare_goes_to_another_worker_while_the_task_ahead_of_it_runs_on() {
    let lab = Lab::new();
    let _stuck = stuck_worker(&lab);
    let _other = lab.start("scavenge worker --slots 1");
    until("all the others are done", || lab.count("done") == 39);
    assert_31_was_sent_ahead(&lab);
    lab.ok("rm hold.30; scavenge wait");
    assert_eq!(lab.inputs_that("start"), Vec::from_iter(1..=40));
    assert_eq!((lab.total("attempts"), lab.total("evictions")), (40, 0));
    lab.assert_whole_results(40);
}

#[test]
fn losing_a_spare_is_neither_an_attempt_nor_an_eviction() {
    let lab = Lab::new();
    stuck_worker(&lab).signal(Signal::SIGKILL);
    until("it is known to be gone", || lab.count("running") == 0);
    let _other = lab.start("rm hold.30; exec scavenge worker --slots 1");
    lab.ok("scavenge wait");
    assert_31_was_sent_ahead(&lab);
    assert_eq!((lab.total("attempts"), lab.total("evictions")), (41, 1));
    lab.assert_whole_results(40);
    lab.await_no_work_folders();
}

#[test]
fn a_cancelled_spare_never_starts() {
    let lab = Lab::new();
    let _worker = stuck_worker(&lab);
    // The worker hears of the cancellations in order, so it knows of 31 once 30 is gone.
    lab.ok("scavenge cancel witness/31; scavenge cancel witness/30");
    until("the rest are done", || lab.count("done") == 38);
    assert!(!lab.inputs_that("start").contains(&31));
}
