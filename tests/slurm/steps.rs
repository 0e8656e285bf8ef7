//! Tasks that call `srun`.

use super::Cluster;
use crate::support::{Lab, assert_says, until};

const PILOT: &str = "--retries 0 --pilots 1 --partition scavenger --gres gpu:2";
/// Answers SIGTERM with exit 0, as Lightning does, having saved if it can.
const QUITTER: &str = r#"trap 'sleep 0.3; echo "saved $1" >>record; touch ${SCAVENGE_CHECKPOINT:-.}/state; exit 0' TERM
    echo "start $1 $CUDA_VISIBLE_DEVICES $SLURM_PROCID/$SLURM_NTASKS" >>record
    while [[ -e hold && ! -e $SCAVENGE_CHECKPOINT/state ]]; do sleep 0.05; done
    echo "finish $1" >>record"#;

#[test]
#[ignore = "needs root and Slurm"]
fn one_process_runs_in_its_tasks_seat_and_hears_the_tasks_warnings() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=3");
    cluster.script("quitter", QUITTER);
    cluster.write("hold", "");
    let run = cluster.start(&format!("scavenge run --range 1-2 {PILOT} -- srun -u quitter"));
    cluster.await_record("start", 2);
    assert_eq!(cluster.sorted_record("start"), ["1 0 0/1", "2 1 0/1"]);
    cluster.await_grace_listener();
    assert!(!cluster.ok("squeue -hs").contains("quitter"));
    cluster.take_node(&cluster.pilots()[0].node, 1);
    cluster.await_record("start", 4);
    assert_eq!(cluster.count("done"), 0);
    cluster.ok("rm hold");
    run.exits(0);
    assert_eq!((cluster.inputs_that("finish"), cluster.total("evictions")), (vec![1, 2], 2));
    assert_says(&cluster.ok("scavenge why srun/1"), &["its worker was preempted"]);

    cluster.ok(&format!(
        "touch hold; scavenge run --name sliced --input 3 --slice 1s {PILOT} -- srun quitter"
    ));
    assert!(
        cluster.inputs_that("saved").contains(&3) && cluster.inputs_that("finish").contains(&3)
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn sruns_options_hold_and_steps_that_ask_for_a_gpu_each_get_one() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.write("sub/here", "#!/bin/sh\necho $A $(cat) ${PWD##*/}; echo wrong >&2; exit 7\n");
    cluster.script(
        "claim",
        "mkdir gpu$CUDA_VISIBLE_DEVICES && echo got $CUDA_VISIBLE_DEVICES >>record || echo got clash >>record
        until grep -q 'got 0' record && grep -q 'got 1' record; do sleep 0.05; done; rmdir gpu$CUDA_VISIBLE_DEVICES",
    );
    cluster.script(
        "job",
        "chmod +x sub/here; echo fed | srun -D sub --export=ALL,A=set -J fit -o %x.%t.log here; echo code $? >>record
        for _ in 1 2 3 4; do srun -n1 --exact --gres=gpu:1 claim & done; wait",
    );
    cluster.ok(&format!("scavenge run --gpus 2 {PILOT} -- job"));
    assert_eq!(
        (cluster.read("sub/fit.0.log"), cluster.recorded("code")),
        ("set fed sub\nwrong\n".into(), vec!["7".into()])
    );
    let got = cluster.recorded("got");
    assert!(got.len() == 4 && got.iter().all(|it| it == "0" || it == "1"), "{got:?}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_real_step_that_a_preemption_cuts_short_is_never_done() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=20");
    cluster.script("quitter", QUITTER);
    let pilot = format!("{PILOT} --sbatch=--ntasks=2 --cpus-per-task 1");
    for (name, srun, count) in [("several", "srun -n2", 2), ("bypass", "/usr/bin/srun -n1", 1)] {
        cluster.ok("touch hold; : >record");
        // Slurm's own commands know only the pilot's id.
        let id = if name == "bypass" { "--pilot-job-id" } else { "" };
        let run = cluster
            .start(&format!("scavenge run --name {name} --input 1 {pilot} {id} -- {srun} quitter"));
        cluster.await_record("start", count);
        assert_says(&cluster.ok("squeue -hs"), &["quitter"]);
        let running = cluster.pilots_in("RUNNING").pop().unwrap();
        cluster.take_node(&running.node, 1);
        until("it runs again", || {
            assert!(run.is_running());
            cluster.recorded("start").len() == 2 * count
        });
        assert_eq!((cluster.recorded("saved").len(), cluster.recorded("finish").len()), (count, 0));
        cluster.ok("rm hold");
        run.exits(0);
        assert_eq!(cluster.recorded("finish").len(), count);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_real_step_hears_a_slice_and_does_not_outlive_its_task() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("quitter", QUITTER);
    cluster.script("deaf", "trap '' TERM; echo pid $$ >>record; exec sleep 999");
    let pilot = format!("{PILOT} --sbatch=--ntasks=2 --cpus-per-task 1");
    cluster
        .ok(&format!("touch hold; scavenge run --input 1 --slice 3s {pilot} -- srun -n2 quitter"));
    assert_eq!(
        (cluster.inputs_that("saved"), cluster.inputs_that("finish")),
        (vec![1, 1], vec![1, 1])
    );

    cluster.exits(1, &format!("scavenge run --name deaf --timeout 3s {pilot} -- srun -n2 deaf"));
    let pids = cluster.inputs_that("pid");
    assert!(pids.len() == 2 && !pids.into_iter().any(crate::support::is_alive));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_bare_srun_starts_as_many_as_its_pilot_asked_for_and_a_submitted_job_is_left_alone() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("other", "echo pid $$ >>record; until [[ -e go ]]; do sleep 0.05; done");
    cluster.script(
        "job",
        "sbatch -o /dev/null --wrap other; until grep -q pid record; do sleep 0.05; done
        srun bash -c 'echo rank $SLURM_PROCID >>record'",
    );
    cluster.ok(&format!("scavenge run {PILOT} --sbatch=--ntasks=2 --cpus-per-task 1 -- job"));
    assert_eq!(cluster.inputs_that("rank"), [0, 1]);
    assert!(crate::support::is_alive(cluster.inputs_that("pid")[0]));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_login_shell_finds_the_same_srun() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.write("job", "srun bash -c 'echo gpus $CUDA_VISIBLE_DEVICES >>record'");
    cluster.ok(&format!("scavenge run {PILOT} -- bash -l job"));
    assert_eq!(cluster.recorded("gpus"), ["0"]);
}
