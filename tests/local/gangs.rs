//! Gangs, with members that are scripts. Real DDP is among the Slurm tests.

use crate::support::{Lab, Process, assert_says, until};
use nix::sys::signal::Signal;
use serde_json::json;
use std::collections::BTreeSet;

/// Stays while the file hold exists. As under DDP, it fails a moment after another member dies,
/// which is longer than the members' starts lie apart.
const MEMBER: &str = r#"trap 'echo "warned $NODE_RANK" >>record; echo $NODE_RANK >$SCAVENGE_CHECKPOINT/$NODE_RANK; exit' TERM
    pids=pids.$1.$SCAVENGE_ATTEMPT; echo $$ >>$pids
    echo "start $1 $SCAVENGE_ATTEMPT $NODE_RANK/$SCAVENGE_GANG_SIZE $CUDA_VISIBLE_DEVICES $MASTER_ADDR:$MASTER_PORT" >>record
    echo "inherits $SCAVENGE_ATTEMPT $(ls ${SCAVENGE_CHECKPOINT:-/dev/null} | xargs)" >>record
    echo "printed by $NODE_RANK"
    echo "{\"rank\": $NODE_RANK}" >$SCAVENGE_OUTPUT/result.json
    [[ -e fail.$NODE_RANK ]] && exit 7
    while [[ -e hold ]]; do
        [[ $SCAVENGE_CHECKPOINT ]] || for pid in $(cat $pids); do kill -0 $pid 2>&- || [[ ! -e hold ]] || { sleep 0.5; exit 1; }; done
        sleep 0.05
    done"#;

fn lab_with_workers(devices: &[&str]) -> (Lab, Vec<Process>) {
    let lab = Lab::new();
    lab.script("member", MEMBER);
    lab.ok("touch hold");
    let workers = devices.iter().map(|it| lab.worker(&format!("--devices {it}"))).collect();
    (lab, workers)
}

/// One word of each start, in no order.
fn words(lab: &Lab, at: usize) -> BTreeSet<String> {
    lab.recorded("start").iter().map(|line| line.split(' ').nth(at).unwrap().to_owned()).collect()
}

#[test]
fn members_start_only_when_all_seats_are_held_and_the_result_is_the_first_ones() {
    let (lab, _workers) = lab_with_workers(&["a,b"]);
    lab.ok("scavenge submit --input 1 --gang 3 -- member");
    until("status says what it lacks", || {
        lab.ok("scavenge status").contains("needs 3 seats at once, but its workers have at most 2")
    });
    assert!(lab.recorded("start").is_empty());
    let _third = lab.worker("--devices c");
    lab.await_record("start", 3);
    lab.ok("rm hold && scavenge wait");
    assert_eq!(Vec::from_iter(words(&lab, 2)), ["0/3", "1/3", "2/3"]);
    assert_eq!(
        (Vec::from_iter(words(&lab, 3)), words(&lab, 4).len()),
        (["a", "b", "c"].map(String::from).into(), 1)
    );
    assert_eq!(lab.column("result"), [json!({"rank": 0})]);
    assert_eq!(lab.ok("scavenge logs member/1"), "printed by 0\nprinted by 1\nprinted by 2\n");
    assert_eq!(lab.ok("scavenge logs member/1 --rank 1"), "printed by 1\n");
}

#[test]
fn one_evicted_member_has_all_warned_and_restarted_from_the_checkpoint() {
    let (lab, mut workers) = lab_with_workers(&["a", "b"]);
    lab.ok("scavenge submit --input 1 --gang 2 --checkpoint --retries 0 -- member");
    lab.await_record("inherits", 2);
    let evicted = workers.pop().unwrap();
    evicted.terminate();
    lab.await_record("warned", 2);
    let _replacement = lab.worker("--devices c");
    lab.await_record("inherits", 4);
    lab.ok("rm hold && scavenge wait");
    assert_eq!(lab.recorded("inherits")[2..], ["2 0 1", "2 0 1"]);
    assert_eq!((lab.total("attempts"), lab.total("evictions"), lab.total("failures")), (2, 1, 0));
}

#[test]
fn members_that_fail_because_one_was_killed_spend_no_retry() {
    let (lab, workers) = lab_with_workers(&["a", "b"]);
    lab.ok("scavenge submit --input 1 --gang 2 --retries 0 -- member");
    lab.await_record("start", 2);
    // Frozen, its worker cannot speak before the other member has failed.
    workers[1].signal(Signal::SIGSTOP);
    lab.ok("for pid in $(cat pids.1.1); do grep -qz CUDA_VISIBLE_DEVICES=b /proc/$pid/environ && kill -9 $pid; done; true");
    until("the survivor has failed", || {
        lab.start("kill -0 $(cat pids.1.1) 2>&1 | wc -l").exits(0).stdout == "2\n"
    });
    workers[1].signal(Signal::SIGKILL);
    let _replacement = lab.worker("--devices c");
    lab.await_record("start", 4);
    lab.ok("rm hold && scavenge wait");
    assert_eq!((lab.total("evictions"), lab.total("failures")), (1, 0));
}

#[test]
fn a_failure_of_any_member_fails_the_attempt_and_publishes_nothing() {
    for first_member in ["finishes", "waits"] {
        let (lab, _workers) = lab_with_workers(&["a,b"]);
        lab.ok(if first_member == "waits" { "touch fail.1" } else { "touch fail.1; rm hold" });
        lab.ok("scavenge submit --input 1 --gang 2 --retries 1 -- member");
        assert_says(&lab.exits(1, "scavenge wait").stderr, &["exit code 7", "printed by 1"]);
        assert_eq!((lab.total("evictions"), lab.total("failures")), (0, 2));
        assert!(!lab.path("pool/results").exists());
        lab.await_no_work_folders();
    }
}

#[test]
fn gangs_that_each_want_most_of_the_seats_never_deadlock() {
    let (lab, _workers) = lab_with_workers(&["a", "b", "c"]);
    lab.ok("rm hold; scavenge submit --range 1-3 --gang 2 --name two -- member");
    lab.ok("scavenge submit --range 4-6 --gang 3 --name three -- member && scavenge wait");
    assert_eq!((lab.recorded("start").len(), lab.total("attempts")), (15, 6));
}

#[test]
fn a_cancelled_gang_is_ended_on_every_worker() {
    let (lab, _workers) = lab_with_workers(&["a", "b"]);
    lab.ok("scavenge submit --input 1 --gang 2 --checkpoint -- member");
    lab.await_record("start", 2);
    lab.ok("scavenge cancel member && scavenge submit --gang 2 -- true && scavenge wait true");
    lab.exits(1, "kill -0 $(cat pids.1.1)");
}

#[test]
fn an_impossible_gang_is_refused() {
    let lab = Lab::new();
    let refusal = lab.exits(2, "scavenge run --gang 3 --devices a,b -- true").stderr;
    assert_says(
        &refusal,
        &["a gang needs 3 seats at once, but this machine has 2", "smaller --gang"],
    );
    assert!(!lab.pool().exists());
}
