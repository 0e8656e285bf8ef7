//! Gangs across pilots, in a partition that allows one node for each job.

use super::Cluster;
use crate::support::{Lab, assert_says, source, until};

#[test]
#[ignore = "needs root, Slurm and the tools that .ci/run installs"]
fn ddp_over_two_pilots_survives_a_preemption_beside_another_gang() {
    // Gloo would listen at whatever address the host's name has.
    let lab = Lab::new().with_tools().with("GLOO_SOCKET_IFNAME", "lo");
    let cluster = Cluster::start(lab.with("STEPS", "150"), "GRACE_TIME=5");
    let train = format!(
        "--gang 2 --checkpoint --retries 0 --pilots 2 --partition scavenger --constraint P100 --gres gpu:2 -- torchrun {}",
        source("examples/ddp/train.py").display()
    );
    // Two GPUs for each member force a gang across both pilots.
    let disturbed =
        cluster.start(&format!("scavenge run --name disturbed --input 1 --gpus 2 {train}"));
    until("it has saved", || cluster.read("pool/logs/disturbed/1.1.out").contains("saved step"));
    let pilots = cluster.pilots_in("RUNNING");
    assert!(pilots.len() == 2 && pilots[0].node != pilots[1].node, "{pilots:?}");
    cluster.take_node(&pilots[1].node, 1);
    disturbed.exits(0);
    assert_eq!((cluster.total("evictions"), cluster.total("failures")), (1, 0));
    assert!(cluster.column("result")[0]["resumed_after"].as_u64().unwrap() >= 25);

    let calm = cluster.start(&format!("scavenge run --name calm --range 1-2 {train}"));
    until("two gangs train at once", || {
        let has_saved =
            |task| cluster.read(&format!("pool/logs/calm/{task}.1.out")).contains("saved step");
        has_saved(1) && has_saved(2) && cluster.count("running") == 2
    });
    calm.exits(0);
    assert_eq!(cluster.column("attempts")[1..], [1, 1]);
    let compare = "import sys, torch
a, b, other = (torch.load(f\"pool/results/{task}/weights.pt\") for task in sys.argv[1:])
print(all(a[name].equal(b[name]) for name in a), any(a[name].equal(other[name]) for name in a))";
    assert_eq!(
        cluster.ok(&format!("python -c '{compare}' disturbed/1 calm/1 calm/2")),
        "True False\n"
    );
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn half_a_gang_waits_for_the_rest_and_then_gives_its_gpus_back() {
    let cluster = Cluster::start(Lab::new(), "");
    let gang =
        "--gang 2 --gpus 2 --partition scavenger --constraint P100 --idle-exit 300ms -- true";
    let refusal = cluster.exits(2, &format!("scavenge run --pilots 1 {gang}")).stderr;
    assert_says(&refusal, &["a gang needs 2 seats at once, but these pilots have 1"]);

    cluster.take_node("n2", 600);
    until("the owner runs", || cluster.ok("squeue -h -t R -p owner").contains("n2"));
    let run = cluster.start(&format!("scavenge run --pilots 2 {gang}"));
    run.await_saying("has 1 of its 2 seats");
    let first = cluster.pilots_in("RUNNING")[0].id;
    run.await_saying("gave their GPUs back");
    assert_says(
        &cluster.read(&format!("pool/pilots/{first}.log")),
        &["the rest of a gang's workers did not come"],
    );
    cluster.ok("scancel -p owner");
    run.exits(0);
    cluster.await_empty_queue();
}
