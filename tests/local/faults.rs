//! Faults that only root can arrange: a full disk and a cut network.

use crate::support::{Lab, Process, assert_says, until};
use std::time::Duration;

/// Undoes what a test did to the machine, once the lab's processes are gone.
pub struct Undo<'a>(pub &'a Lab, pub String);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.clear();
        let _ = std::process::Command::new("bash").args(["-c", &self.1]).status();
    }
}

/// Puts the pool on a file system of its own.
fn small_disk(lab: &Lab, megabytes: u32) -> Undo<'_> {
    lab.as_root(&format!("mkdir pool && mount -t tmpfs -o size={megabytes}m scavenge-test pool"));
    lab.hand_over(&lab.pool());
    Undo(lab, format!("umount {}", lab.pool().display()))
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_disk_that_fills_and_is_freed_pauses_the_pool_and_loses_nothing() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, 16);
    lab.script("bulky", r#"head -c 50000 /dev/urandom >"$SCAVENGE_OUTPUT/data" && . witness"#);
    let run = lab.start(
        "scavenge run --name witness --range 1-90 --retries 0 --local --slots 3 -- bulky {} 0.2",
    );
    for finished in [10, 45] {
        lab.await_record("finish", finished);
        lab.exits(1, "cat /dev/zero >pool/filler");
        // Whatever the pool frees by deleting half-made outputs is taken too.
        let filling =
            lab.start("while sleep 0.05; do cat /dev/zero >>pool/filler; done 2>/dev/null");
        until("status says why", || lab.ok("scavenge status").contains("disk or quota is full"));
        assert_says(&lab.ok("scavenge status"), &["free some space", "`scavenge re"]);
        run.await_saying("disk or quota is full");
        drop(filling);
        lab.ok(": >pool/filler");
    }
    run.exits(0);
    assert_eq!(lab.total("failures"), 0);
    lab.assert_whole_results(90);
    assert_eq!(lab.ok("find pool/results -name data -size 50000c | wc -l"), "90\n");
}

/// The coordinator in one network namespace, and a busy worker in another.
struct Network<'a> {
    lab: &'a Lab,
    home: String,
    _worker: Process,
    _undo: Undo<'a>,
}

impl<'a> Network<'a> {
    fn with_a_busy_worker(lab: &'a Lab) -> Self {
        let name = lab.path("").file_name().unwrap().to_string_lossy().into_owned();
        let (home, away) = (format!("{name}-home"), format!("{name}-away"));
        let undo = Undo(lab, format!("ip netns del {home}; ip netns del {away}"));
        lab.ok(&format!(
            "set -e; ip netns add {home}; ip netns add {away}
            ip link add wire netns {home} type veth peer name wire netns {away}
            ip -n {home} addr add 10.99.0.1/24 dev wire; ip -n {away} addr add 10.99.0.2/24 dev wire
            ip -n {home} link set lo up; ip -n {home} link set wire up; ip -n {away} link set wire up
            touch hold
            SCAVENGE_LISTEN=10.99.0.1:0 ip netns exec {home} scavenge submit --range 1-3 --retries 0 -- witness"
        ));
        let worker = lab.start(&format!("exec ip netns exec {away} scavenge worker --slots 3"));
        lab.await_record("start", 3);
        Self { lab, home, _worker: worker, _undo: undo }
    }

    /// Only there does the coordinator's address mean anything.
    fn at_home(&self, command: &str) -> String {
        format!("exec ip netns exec {} {command}", self.home)
    }

    fn set_wire(&self, state: &str) {
        self.lab.ok(&self.at_home(&format!("ip link set wire {state}")));
    }

    fn await_workers(&self, count: u32) {
        until("the workers change", || {
            self.lab.json(&self.at_home("scavenge status --json"))["workers"] == count
        });
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_worker_cut_off_for_less_than_a_lease_reruns_nothing() {
    let lab = Lab::new().privileged().with("SCAVENGE_LEASE", "16s");
    let network = Network::with_a_busy_worker(&lab);
    let _spare = lab.start(&network.at_home("scavenge worker --slots 3"));
    network.await_workers(2);
    network.set_wire("down");
    network.await_workers(1);
    std::thread::sleep(Duration::from_secs(2));
    network.set_wire("up");
    network.await_workers(2);
    lab.ok(&format!("rm hold; {}", network.at_home("scavenge wait")));
    assert_eq!(lab.inputs_that("start"), [1, 2, 3]);
    lab.assert_whole_results(3);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_worker_cut_off_for_longer_leaves_one_accepted_result_per_task() {
    let lab = Lab::new().privileged().with("SCAVENGE_LEASE", "3s");
    let network = Network::with_a_busy_worker(&lab);
    let _spare = lab.start(&network.at_home("scavenge worker --slots 3"));
    network.set_wire("down");
    lab.await_record("start", 6);
    lab.ok(&format!("rm hold; {}", network.at_home("scavenge wait")));
    let published = lab.ok("cat pool/results/witness/*/ended");
    network.set_wire("up");
    network.await_workers(2);
    lab.await_no_work_folders();
    lab.assert_whole_results(3);
    assert_eq!(lab.ok("cat pool/results/witness/*/ended"), published);
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn output_cut_short_by_a_full_disk_is_not_done_though_the_task_exits_0() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, 8);
    lab.script(
        "careless",
        r#"((SCAVENGE_ATTEMPT == 1)) && size=9M; head -c ${size:-1M} /dev/zero >"$1/data"; true"#,
    );
    lab.ok("scavenge run --local --retries 0 -- careless {out}");
    assert_eq!(lab.ok("stat -c %s pool/results/careless/1/data"), "1048576\n");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_store_that_runs_out_of_room_recovers_with_all_that_it_acknowledged() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, 24);
    let coordinator = lab.start("scavenge coordinator");
    coordinator.await_saying("coordinating");
    lab.ok("scavenge submit --name kept --range 1-500 -- true; cat /dev/zero >pool/filler; true");
    let refused = lab.exits(3, "scavenge submit --name large --range 1-200000 -- true");
    assert_says(&refused.stderr, &["No space left on device", "free some space"]);
    coordinator.await_saying("waiting for room");
    assert_eq!(lab.count("waiting"), 500);

    lab.ok("rm pool/filler");
    until("it serves again", || lab.status()["coordinator"]["pid"] == coordinator.pid());
    lab.ok("scavenge submit --name large --range 1-200000 -- true");
    assert_eq!(lab.count("waiting"), 200_500);
}
