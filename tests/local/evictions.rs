//! Workers that are signalled, killed and frozen.

use crate::support::{Lab, Process, assert_says, is_alive, signal, until};
use nix::sys::signal::Signal;

/// A worker in the middle of the batch's only task, with no retry to spend.
fn busy_worker(lab: &Lab, command: &str) -> Process {
    lab.write("hold", "");
    lab.ok(&format!("scavenge submit --name witness --range 1 --retries 0 -- {command}"));
    let worker = lab.start("scavenge worker --slots 1");
    lab.await_record("start", 1);
    worker
}

fn assert_evicted_and_then_done(lab: &Lab) {
    until("it waits again", || lab.count("running") == 0);
    assert_eq!((lab.count("waiting"), lab.total("evictions"), lab.total("failures")), (1, 1, 0));
    assert!(!lab.path("pool/results").exists());
    let _worker = lab.start("rm hold; exec scavenge worker");
    lab.ok("scavenge wait");
    lab.assert_whole_results(1);
    lab.await_no_work_folders();
}

#[test]
fn sigterm_hands_tasks_back_without_waiting_for_a_lease() {
    let lab = Lab::new();
    let worker = busy_worker(&lab, "witness");
    worker.terminate();
    assert!(!is_alive(lab.inputs_that("pid")[0]));
    assert_evicted_and_then_done(&lab);
}

#[test]
fn a_task_signalled_200_ms_before_its_worker_is_evicted_not_failed() {
    let lab = Lab::new();
    let worker = busy_worker(&lab, "witness");
    signal(lab.inputs_that("pid")[0], Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_millis(200));
    worker.signal(Signal::SIGTERM);
    assert_evicted_and_then_done(&lab);
}

#[test]
fn a_task_that_traps_the_evictions_sigterm_and_exits_0_is_not_done() {
    let lab = Lab::new();
    lab.script("polite", r#"trap 'echo "trapped it" >>record; exit 0' TERM; . witness"#);
    let worker = busy_worker(&lab, "polite");
    // Held still, so that the task has surely exited 0 before the worker hears anything.
    worker.signal(Signal::SIGSTOP);
    signal(lab.inputs_that("pid")[0], Signal::SIGTERM);
    until("the task has exited", || !is_alive(lab.inputs_that("pid")[0]));
    worker.signal(Signal::SIGTERM);
    worker.signal(Signal::SIGCONT);
    assert_eq!(lab.recorded("trapped"), ["it"]);
    assert_evicted_and_then_done(&lab);
}

/// Leaves a double-forked process in its own session that ignores SIGTERM.
const DAEMON: &str = r#"(setsid bash -c 'trap "" TERM HUP; echo "pid $$" >>record; touch up; exec sleep 999' &)
    until rm up 2>/dev/null; do sleep 0.02; done"#;

#[test]
fn no_descendant_survives_kill_9_of_its_worker() {
    let lab = Lab::new();
    lab.script("stubborn", &format!("{DAEMON}; . witness"));
    let worker = busy_worker(&lab, "stubborn");
    let family = lab.inputs_that("pid");
    assert!(family.len() == 2 && family.iter().all(|&pid| is_alive(pid)));
    worker.signal(Signal::SIGKILL);
    until("they are all gone", || !family.iter().any(|&pid| is_alive(pid)));
    assert_evicted_and_then_done(&lab);
}

#[test]
fn no_descendant_survives_kill_9_of_its_keeper() {
    let lab = Lab::new();
    lab.script("stubborn", &format!(r#"echo "keeper $PPID" >>record; {DAEMON}; . witness"#));
    let _worker = busy_worker(&lab, "stubborn");
    let family = lab.inputs_that("pid");
    signal(lab.recorded("keeper")[0].parse().unwrap(), Signal::SIGKILL);
    lab.await_record("start", 2);
    assert!(!family.iter().any(|&pid| is_alive(pid)));
    lab.ok("rm hold; scavenge wait");
}

#[test]
fn a_seat_is_passed_on_only_when_every_process_has_left_it() {
    let lab = Lab::new();
    let check =
        r#"for pid in $(sed -n 's/^pid //p' record); do [[ ! -e /proc/$pid ]] || exit 1; done"#;
    lab.script("litter", &format!("{check}; {DAEMON}"));
    lab.ok("scavenge run --range 1-5 --retries 0 --local --slots 1 -- litter");
    assert_eq!(lab.inputs_that("pid").len(), 5);
}

#[test]
fn an_evicted_task_goes_ahead_of_fresh_ones() {
    let lab = Lab::new();
    lab.write("hold.2", "");
    lab.ok("scavenge submit --range 1-4 -- witness");
    let worker = lab.start("scavenge worker --slots 1");
    until("the second runs", || lab.count("done") == 1 && lab.recorded("start").len() == 2);
    worker.terminate();
    lab.ok("rm hold.2; scavenge worker --slots 1 --idle-exit 1s");
    assert_eq!(lab.recorded("start"), ["1 1", "2 1", "2 2", "3 1", "4 1"]);
}

#[test]
fn a_worker_frozen_past_its_lease_and_woken_leaves_one_result_per_task() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "2s");
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-3 --retries 0 -- witness");
    let frozen = lab.start("scavenge worker --slots 3 --idle-exit 2s");
    lab.await_record("start", 3);
    frozen.signal(Signal::SIGSTOP);
    let _other = lab.start("rm hold; exec scavenge worker --slots 3");
    lab.ok("scavenge wait");
    assert_eq!(lab.inputs_that("finish"), [1, 1, 2, 2, 3, 3]);

    frozen.signal(Signal::SIGCONT);
    frozen.exits(0);
    lab.await_no_work_folders();
    lab.assert_whole_results(3);
    assert_eq!(lab.ok("cat pool/results/witness/*/ended"), "2\n2\n2\n");
}

#[test]
fn a_woken_worker_keeps_the_tasks_that_nobody_else_took() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "2s");
    let worker = busy_worker(&lab, "witness");
    worker.signal(Signal::SIGSTOP);
    until("its lease has run out", || lab.count("waiting") == 1);
    worker.signal(Signal::SIGCONT);
    until("it is back", || lab.count("running") == 1);
    lab.ok("rm hold; scavenge wait");
    assert_eq!((lab.recorded("start").len(), lab.total("evictions")), (1, 0));
}

#[test]
fn a_task_that_finishes_rounds_between_the_deaths_of_its_workers_does_not_fail() {
    let lab = Lab::new();
    lab.ok("scavenge submit --input 1 --rounds 500 -- witness {} 0.05");
    for _ in 0..11 {
        let (worker, before) = (lab.worker("--slots 1"), lab.total("round"));
        until("a round is over", || lab.total("round") > before);
        lab.write("hold", "");
        until("the next one is held", || {
            lab.recorded("pid").last().is_some_and(|pid| is_alive(pid.parse().unwrap()))
        });
        worker.signal(Signal::SIGKILL);
        until("it is requeued", || lab.status()["worker_list"][0].is_null());
        lab.ok("rm hold");
    }
    assert_eq!((lab.count("waiting"), lab.total("failures")), (1, 0));
    assert!(lab.total("evictions") >= 10);
}

#[test]
fn tasks_whose_worker_was_killed_twice_say_why_they_wait_and_all_run_again() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-4 -- witness");
    for started in [4, 8] {
        let worker = lab.worker("--slots 4");
        lab.await_record("start", started);
        worker.signal(Signal::SIGKILL);
        until("they are requeued", || lab.count("waiting") == 4);
    }
    let _worker = lab.worker("--slots 4");
    lab.await_record("start", 9);
    assert_says(&lab.ok("scavenge why witness/4"), &["kept apart", "workers were lost"]);
    until("all four run", || lab.count("running") == 4);
}
