//! Sites that differ from the test cluster in one way or another.

use super::Cluster;
use crate::support::{Lab, assert_says, until};

const RUN: &str = "scavenge run --pilots 1 --partition scavenger";

#[test]
#[ignore = "needs root and Slurm"]
fn a_pilot_hears_its_grace_under_the_variables_of_other_releases() {
    let lab = Lab::new();
    // As Slurm 26.05 does.
    lab.script("prolog", "[ -n \"$SLURM_STEP_ID\" ] || echo export SLURM_STEP_ID=-5");
    let cluster = Cluster::start(lab, "GRACE_TIME=900 EXTRA_CONF=TaskProlog=$PWD/bin/prolog");
    cluster.ok(&format!(
        "touch hold; {RUN} --sbatch=--gpus-per-node=2 --no-wait --input 1 -- witness"
    ));
    cluster.await_record("start", 1);
    cluster.await_grace_listener();
    cluster.take_node(&cluster.pilots()[0].node, 1);
    until("it has heard", || cluster.read("pool/pilots/2.log").contains("warned that"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_listener_that_fails_is_reported_and_doctor_tries_it() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("srun", "echo 'srun: error: no steps here' >&2; exit 1");
    assert_says(
        &cluster.ok("scavenge doctor --partition scavenger"),
        &["cannot hear GraceTime start: srun: error: no steps"],
    );
    let run = cluster.start(&format!("touch hold; {RUN} --input 1 -- witness"));
    run.await_saying("pilots cannot hear GraceTime start: srun: error: no steps here");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pilot_gets_the_sites_cpus_for_each_gpu() {
    let partition = "PartitionName=rich Nodes=ALL DefCpuPerGPU=4";
    let cluster = Cluster::start(Lab::new(), &format!("EXTRA_CONF='{partition}'"));
    cluster.script("look", "echo \"has $(squeue -h -t R -o %C)\" >>record");
    cluster.ok("scavenge run --pilots 1 --partition rich --gres gpu:2 -- look");
    assert_eq!(cluster.recorded("has"), ["8"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn pilots_wait_for_drained_nodes_and_for_the_partition_that_allows_their_time() {
    let partition = "PartitionName=brief Nodes=ALL MaxTime=5";
    let cluster = Cluster::start(Lab::new(), &format!("EXTRA_CONF='{partition}'"));
    cluster.as_root("scontrol update node=n[1-2] state=drain reason=test");
    let drained = cluster.start(&format!("{RUN} --gres gpu:p100:1 --name drained -- true"));
    drained.await_saying("up to 1 pilot");
    drained.await_saying("`sinfo -R` says why");

    let line = "scavenge run --pilots 1 --partition scavenger,brief --constraint A100 --gres gpu:2";
    assert_says(
        &cluster.exits(3, &format!("{line} --time 2-0 -- true")).stderr,
        &["allows more than 1d"],
    );
    ["n3", "n4"].iter().for_each(|node| cluster.take_node(node, 999));
    until("the owners run", || cluster.ok("squeue -h -t R -p owner").lines().count() == 2);
    let listed = cluster.start(&format!("{line} --time 30 -- true"));
    listed.await_saying("up to 1 pilot");
    until("Slurm has given a reason", || {
        cluster.json("scavenge pilots list --json")[1]["pilots"][0]["reason"].is_string()
    });
    cluster.as_root("scontrol update node=n[1-2] state=resume; scancel -p owner");
    drained.exits(0);
    listed.exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_held_pilot_is_named_with_the_command_that_releases_it() {
    let cluster = Cluster::start(Lab::new(), "");
    let run = cluster.start(&format!("{RUN} --sbatch=--hold -- true"));
    run.await_saying("pilot 2 of fleet scavenger is held: Slurm says JobHeldUser");
    run.await_saying("`scontrol release 2`");
    cluster.ok("scontrol release 2");
    run.exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_wrapper_around_squeue_works_or_is_named() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("squeue", r#"[[ " $*" == *" --"* ]] && { echo "squeue: illegal option" >&2; exit 2; }; exec /usr/bin/squeue "$@""#);
    cluster.ok(&format!("{RUN} -- true; scavenge stop"));
    cluster.script("squeue", "exec /usr/bin/squeue");
    let said = cluster.exits(3, &format!("{RUN} --name other -- true")).stderr;
    assert_says(
        &said,
        &["cannot be listed", "squeue ignores its options", "Slurm's own first on PATH"],
    );
    assert!(
        !cluster
            .read("pool/coordinator.log")
            .split_once("cannot list")
            .unwrap()
            .1
            .contains("submitted")
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn two_clusters_with_the_same_job_ids_serve_one_pool() {
    let (one, other) = (Cluster::start(Lab::new(), ""), Cluster::start(Lab::new(), ""));
    let add = "scavenge pilots add 1 --partition scavenger";
    let conf = other.path("slurm/slurm.conf").display().to_string();
    assert_eq!(
        one.ok(&format!("{add}; SLURM_CONF={conf} {add}; {add}; SLURM_CONF={conf} {add}")),
        "scavenger\nscavenger-2\nscavenger\nscavenger-2\n"
    );
    one.kill_coordinator();
    one.ok("touch hold; env -u SLURM_CONF scavenge submit --range 1-4 -- witness");
    one.await_record("start", 2);
    let [here, there] = [&one, &other].map(|it| it.pilots_in("RUNNING")[0].id);
    assert_eq!(here, there);
    other.ok(&format!("scancel --batch --signal=KILL {there}"));
    one.await_record("start", 3);
    until("its end is known", || one.total("evictions") > 0);
    assert_eq!((one.pilots().len(), one.total("evictions")), (1, 1));
    one.ok("scavenge stop");
    one.await_empty_queue();
    other.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn where_nodes_cannot_submit_doctor_says_so_and_a_waiting_command_takes_the_coordinator_back() {
    let cluster = Cluster::start(Lab::new().with("SCAVENGE_LEASE", "4s"), "");
    cluster.script("sbatch", r#"[[ $(tr '\0' '\n' </proc/$PPID/environ) == *SLURM_JOB_ID=* ]] || exec /usr/bin/sbatch "$@"
        echo 'sbatch: not available on compute nodes' >&2; exit 1"#);
    assert_says(
        &cluster.ok("scavenge doctor --partition scavenger"),
        &["no pilot can be submitted from n", "not available"],
    );
    cluster.ok(&format!("touch hold; {RUN} --no-wait --range 1-2 -- witness"));
    cluster.await_record("start", 1);
    cluster.kill_coordinator();
    until("a pilot hosts it", || {
        cluster.read("pool/coordinator.log").matches("coordinating").count() == 2
    });
    cluster.ok("scavenge pilots scale scavenger 2");
    let wait = cluster.start("scavenge wait");
    cluster.await_record("start", 2);
    cluster.ok("rm hold");
    assert_says(&wait.exits(0).stderr, &["so it moves to this host"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pilot_starts_in_a_window_that_is_too_short_for_its_time() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.as_root(
        "scontrol create res starttime=now+20minutes duration=600 nodes=ALL users=root flags=maint",
    );
    let line = format!("{RUN} --time 2h --estimate 5m");
    cluster.start(&format!("{line} --no-time-min -- true")).await_saying("before the reservation");
    cluster.ok(&format!("scavenge pilots remove scavenger; {line} -- true"));
    let limit = cluster.ok("squeue -h -t R,CG,CD -o %l");
    assert!(matches!(limit.trim_end_matches(":00\n").parse(), Ok(7..=20)), "{limit}");
}
