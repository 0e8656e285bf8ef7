//! Receipts of tasks, steps and jobs that run on pilots.

use super::Cluster;
use crate::support::{Lab, assert_says};

#[test]
#[ignore = "needs root and Slurm"]
fn what_a_real_step_reads_is_in_the_receipt() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("rank", "cat data/$1 part$SLURM_PROCID");
    cluster.ok("mkdir data; for it in data/a data/b part0 part1; do echo old >$it; done");
    let run = "scavenge run --name fit --input a --input b --pilots 1 --partition scavenger --gres gpu:2 \
               --cpus-per-task 2 --gpus 2 -- srun -n2 -c1 rank";
    cluster.ok(run);
    assert_eq!(cluster.ok("cat pool/logs/fit/1.1.*"), "old\n".repeat(4));
    let said = cluster.exits(0, &format!("echo new >data/b; {run}")).stderr;
    assert_says(&said, &["1 already done", "fit/2: its input data/b has changed"]);
    assert_says(
        &cluster.exits(2, &format!("echo new >part1; {run}")).stderr,
        &["part1 has changed"],
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_preempted_job_does_not_skip_the_file_that_it_had_half_written() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script(
        "convert",
        "[[ -e out ]] && exit 0; { echo first; echo wrote 1 >>record; [[ ! -e hold ]] || sleep 99; echo second; } >out",
    );
    cluster.ok("touch hold; scavenge sbatch -p scavenger --gres gpu:1 bin/convert");
    cluster.await_record("wrote", 1);
    cluster.ok("rm hold");
    cluster.take_node(&cluster.pilots_in("RUNNING")[0].node, 1);
    cluster.ok("scavenge wait");
    assert_eq!((cluster.read("out").as_str(), cluster.total("evictions")), ("first\nsecond\n", 1));
}
