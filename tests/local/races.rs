//! Second copies of running tasks.

use crate::support::{Lab, Process, assert_says, until};
use nix::sys::signal::Signal;

/// One task, whose attempts each wait for a file with their exit code. The first two run, each on
/// a worker of its own.
fn race(options: &str) -> (Lab, [Process; 2]) {
    let lab = Lab::new();
    lab.script(
        "racer",
        "echo $SCAVENGE_ATTEMPT >$1/by; echo \"start $SCAVENGE_ATTEMPT\" >>record\n\
         until [ -s exit.$SCAVENGE_ATTEMPT ]; do sleep 0.02; done; echo \"end of $SCAVENGE_ATTEMPT\"\n\
         exit $(cat exit.$SCAVENGE_ATTEMPT)",
    );
    lab.ok(&format!("scavenge submit --race {options} -- racer {{out}}"));
    let workers = [1, 2].map(|count| {
        let worker = lab.worker("--slots 2");
        lab.await_record("start", count);
        worker
    });
    (lab, workers)
}

fn assert_won_by(lab: &Lab, attempt: u32) {
    lab.write(&format!("exit.{attempt}"), "0");
    lab.ok("scavenge wait");
    assert_eq!(lab.read("pool/results/racer/1/by"), format!("{attempt}\n"));
    until("the loser is gone", || !lab.runs("racer"));
    lab.await_no_work_folders();
}

#[test]
fn the_first_to_finish_is_the_result_and_the_other_is_stopped_also_after_a_restart() {
    for winner in [1, 2] {
        let (lab, _workers) = race("");
        lab.kill_coordinator();
        assert_won_by(&lab, winner);
        assert_eq!(lab.recorded("start"), ["1", "2"]);
        assert_eq!([lab.total("evictions"), lab.total("failures")], [0, 0]);
        assert_says(&lab.ok("scavenge why racer/1"), &["done", "no longer needed"]);
    }
}

#[test]
fn a_copy_outlives_the_eviction_of_the_first_and_gets_a_copy_in_its_turn() {
    let (lab, [first, _second]) = race("");
    first.signal(Signal::SIGTERM);
    until("the first is evicted", || lab.total("evictions") == 1);
    assert_eq!((lab.count("running"), lab.recorded("start").len()), (1, 2));
    let _third = lab.worker("--slots 1");
    lab.await_record("start", 3);
    assert_won_by(&lab, 2);
}

#[test]
fn a_copy_that_fails_does_not_fail_its_task_and_is_not_replaced() {
    let (lab, _workers) = race("--retries 0");
    lab.write("exit.2", "1");
    until("the copy has failed", || lab.total("failures") == 1);
    let logs = lab.start("scavenge logs -f racer/1");
    logs.await_saying("end of 2");
    assert_won_by(&lab, 1);
    assert_eq!(lab.recorded("start"), ["1", "2"]);
    assert_says(&logs.exits(0).stdout, &["end of 1"]);
}

#[test]
fn a_task_fails_when_both_have_and_cancel_ends_both() {
    let (lab, _workers) = race("--retries 1");
    lab.ok("echo 1 | tee exit.1 >exit.2");
    lab.exits(1, "scavenge wait");
    assert_eq!([lab.total("attempts"), lab.total("failures")], [2, 2]);

    lab.ok("scavenge retry");
    lab.await_record("start", 4);
    lab.ok("scavenge cancel racer");
    until("both are gone", || !lab.runs("racer"));
    lab.await_no_work_folders();
}

#[test]
fn what_two_copies_would_spoil_is_refused_or_warned_of() {
    let lab = Lab::new();
    for other in ["--checkpoint", "--makes x", "--gang 2", "--rounds 2", "--range 1-9%2"] {
        let refusal = lab.exits(2, &format!("scavenge submit --race {other} -- true")).stderr;
        assert_says(&refusal, &["--race", other.split(' ').next().unwrap()]);
    }
    let said = lab.exits(0, "scavenge submit --race --dry-run -- touch here").stderr;
    assert_says(&said, &["two copies would write to the same files"]);
}
