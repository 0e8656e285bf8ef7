//! A cut network, which only root can arrange.

use crate::support::{Lab, Process, until};
use std::time::Duration;

/// Undoes what a test did to the machine, once the lab's processes are gone.
pub struct Undo<'a>(pub &'a Lab, pub String);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.clear();
        let _ = std::process::Command::new("bash").args(["-c", &self.1]).status();
    }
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
