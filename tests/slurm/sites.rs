//! The scripts in `deploy/`, and a program that is replaced under its pilots.

use super::Cluster;
use crate::support::{Lab, source, until};

#[test]
#[ignore = "needs root and Slurm"]
fn ones_own_pilot_comes_back_after_a_preemption() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=2");
    cluster.ok("touch hold; scavenge submit --range 1-6 --retries 0 -- witness");
    let script = source("deploy/pilot.sbatch");
    cluster.ok(&format!(
        "env -u SCAVENGE_POOL sbatch -p scavenger -w n1 --gres gpu:2 {} --pool pool --idle-exit 1s",
        script.display()
    ));
    cluster.await_record("start", 2);
    cluster.take_node("n1", 1);
    cluster.await_record("start", 4);
    cluster.ok("rm hold; scavenge wait");
    assert_eq!((cluster.total("evictions"), cluster.total("failures")), (2, 0));
    cluster.assert_whole_results(6);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_coordinator_in_a_job_submits_pilots_and_ends_on_stop() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.ok(&format!("sbatch -p owner {}", source("deploy/coordinator.sbatch").display()));
    until("it is up", || cluster.contact().is_some());
    let pid = cluster.coordinator();
    cluster.ok(&format!("grep -qz '^SLURM_JOB_NAME=coordinator$' /proc/{pid}/environ"));
    cluster.ok("scavenge run --range 1-6 --pilots 2 --partition scavenger -- witness");
    cluster.assert_whole_results(6);
    assert_eq!(cluster.coordinator(), pid);
    cluster.ok("scavenge stop");
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn replacing_the_program_breaks_neither_running_pilots_nor_queued_ones() {
    let cluster = Cluster::start(Lab::new(), "");
    let install = format!("cp {} bin/new; mv bin/new bin/scavenge", env!("CARGO_BIN_EXE_scavenge"));
    cluster.ok(&format!("mkdir bin; touch hold; {install}"));
    let fleet = "--pilots 2 --partition scavenger --gres gpu:2 --sbatch=--nodelist=n1";
    cluster.ok(&format!("scavenge run --no-wait --range 1-9 --retries 0 {fleet} -- witness"));
    cluster.await_record("start", 2);
    until("one is queued", || cluster.pilots_in("PENDING").len() == 1);
    cluster.ok(&install);
    cluster.ok("touch hold.{3..9}; rm hold");
    cluster.await_record("start", 4);

    // The queued pilot takes over, and the coordinator submits a third.
    cluster.ok(&format!("scancel {}", cluster.pilots_in("RUNNING")[0].id));
    cluster.await_record("start", 6);
    until("it is replaced", || cluster.pilots().len() == 3);
    cluster.ok("rm hold.*; scavenge wait");
    cluster.assert_whole_results(9);
    assert_eq!(cluster.total("failures"), 0);
}
