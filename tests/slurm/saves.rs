//! Unedited programs under `--checkpoint=process`, whose nodes are taken back three times.

use super::Cluster;
use crate::support::{Lab, assert_says, until};

/// With a grace time the task is saved at the warning, and without one only at intervals.
fn preempt_three_times(
    cluster: &Cluster,
    submit: impl Fn(&str) -> String,
    has_grace: bool,
    task: &str,
) {
    let (partition, every) =
        if has_grace { ("scavenger", "1h") } else { ("scavenger-cancel", "1s") };
    cluster.ok(&submit(&format!(
        "--checkpoint=process --save-every {every} --pilots 1 --partition {partition}"
    )));
    for gate in 1..=3 {
        cluster.await_gate(gate);
        if has_grace {
            cluster.await_grace_listener()
        } else {
            cluster.await_image()
        }
        let pilot = cluster.pilots_in("RUNNING").into_iter().find(|it| !it.is_preempted()).unwrap();
        cluster.ok(&format!(
            "sbatch -p owner -w {} --exclusive -o /dev/null --wrap 'sleep 1'",
            pilot.node
        ));
        until("it has been restored", || cluster.restores(task) == gate as usize);
        cluster.open(gate);
    }
    cluster.open(4);
    cluster.ok("scavenge wait");
    assert_eq!(cluster.reached()[..4], [1, 2, 3, 4]);
    assert_eq!((cluster.total("evictions"), cluster.total("failures")), (3, 0));
    cluster.await_no_work_folders();
}

fn cluster() -> Cluster {
    Cluster::start(Lab::new().with_criu(), "PROCTRACK=cgroup GRACE_TIME=60")
}

fn survives(command: &str, has_grace: bool) {
    let cluster = cluster();
    cluster.ok("cc -static bin/static.c -o bin/static");
    let command = command.replace("bin/", &cluster.path("bin/").display().to_string());
    let submit = |options: &str| {
        format!(
            "scavenge run --no-wait --name t --gpus 0 --gres gpu:2 --retries 0 {options} -- {command} {{out}}"
        )
    };
    preempt_three_times(&cluster, submit, has_grace, "t/1");
    assert_eq!(cluster.reached().len(), 4);
    cluster.assert_undisturbed(&command);
}

fn a_job_script_survives(has_grace: bool) {
    let cluster = cluster();
    preempt_three_times(
        &cluster,
        |options| format!("scavenge sbatch {options} -c 2 bin/tee.sbatch"),
        has_grace,
        "tee/1",
    );
    let twice = "step 1\nstep 2\nstep 3\nstep 4\n".repeat(2);
    assert_eq!([cluster.read("results.txt"), cluster.read("job.log")], [&*twice; 2]);
}

macro_rules! with_and_without_grace {
    ($($name:ident: $test:expr;)+) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs root, Slurm, cgroup v1 and CRIU"]
            fn with_grace() {
                $test(true);
            }

            #[test]
            #[ignore = "needs root, Slurm, cgroup v1 and CRIU"]
            fn without_grace() {
                $test(false);
            }
        }
    )+};
}

with_and_without_grace! {
    octave: |it| survives("octave -q bin/iterate.m", it);
    numpy: |it| survives("python bin/relax.py", it);
    pytorch: |it| survives("python bin/train.py", it);
    static_c: |it| survives("bin/static", it);
    job_script: a_job_script_survives;
}

#[test]
#[ignore = "needs root, Slurm, cgroup v1 and CRIU"]
fn a_script_with_a_step_of_several_processes_runs_unsaved() {
    let cluster = cluster();
    cluster.script("wide", "echo before >> lines; srun -n 2 sh -c 'sleep 1; echo step' >> lines");
    cluster.ok("scavenge sbatch --wait --checkpoint=process -p scavenger -n 2 bin/wide");
    assert_says(
        &cluster.ok("scavenge why wide/1"),
        &["started over unsaved, as it runs a step that needs Slurm"],
    );
    assert_eq!(cluster.read("lines"), "before\nstep\nstep\n");
}

#[test]
#[ignore = "needs root, Slurm, cgroup v1 and CRIU"]
fn doctor_tries_it_on_a_compute_node() {
    let cluster = cluster();
    let doctor = "scavenge doctor --partition scavenger --gres gpu:1 || true";
    assert_says(
        &cluster.ok(doctor),
        &["--checkpoint=process would save nothing there", "a tiny CUDA program"],
    );
    assert_says(
        &cluster.ok(&doctor.replace("gpu:1", "none")),
        &["--checkpoint=process works there"],
    );
}
