//! Keeping pilots, and what Slurm can answer.

use super::Cluster;
use crate::support::{Lab, assert_says, signal, until};
use nix::sys::signal::Signal;
use std::time::{Duration, Instant};

#[test]
#[ignore = "needs root and Slurm"]
fn options_that_slurm_refuses_or_never_starts_stop_the_command() {
    let cluster = Cluster::start(Lab::new(), "");
    let run = |code, options: &str| {
        cluster.exits(code, &format!("scavenge run --pilots 2 {options} -- true")).stderr
    };
    assert_says(&run(2, "--partition scavanger"), &["Invalid partition name specified"]);
    assert_says(&run(2, "--constraint H100"), &["Invalid feature specification"]);
    assert_says(&run(2, "--gres gpu:9"), &["Requested node configuration is not available"]);
    assert!(cluster.pilots().is_empty() && !cluster.pool().exists());

    assert_says(
        &run(3, "--partition scavenger --time 1:00 --estimate 1h"),
        &["need 1h or more", "live for 1m"],
    );
    assert!(cluster.pilots().is_empty());
    assert_says(
        &run(3, "--partition scavenger --time 9-0"),
        &["will never start", "PartitionTimeLimit", "again with --fleet scavenger-2"],
    );
    assert_says(&cluster.ok("scavenge pilots list"), &["1 pending (PartitionTimeLimit)"]);
    run(0, "--partition scavenger --time 9m30s --fleet scavenger-2");
    assert_eq!(cluster.json("scavenge pilots list --json")[1]["sbatch"][1], "--time=10");
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn fleets_run_side_by_side_and_can_be_resized_stopped_and_removed() {
    // Slurm expands % in the path of a log, and the path also goes into the pilot's script.
    let lab = Lab::new();
    let pool = lab.path("a pool's %j $(x)").display().to_string();
    let cluster = Cluster::start(lab.with("SCAVENGE_POOL", &pool), "");
    cluster.script(
        "place",
        r#"echo "on $SCAVENGE_TASK $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >>record; . witness"#,
    );
    cluster.ok(
        "touch hold; export SQUEUE_STATES=PD SBATCH_JOB_NAME=mine SBATCH_PARTITION=scavenger
        scavenge pilots add 2 --fleet old --constraint P100 --gres gpu:2
        scavenge pilots add 1 --fleet new --constraint A100 --gres gpu:2
        scavenge pilots add 1 --constraint A100 --gres gpu:2
        scavenge submit --name p --fleet old --range 1-6 -- place
        scavenge submit --name a --fleet new --range 7-12 -- place",
    );
    cluster.await_record("start", 6);
    let mut seats: Vec<String> =
        cluster.recorded("on").iter().map(|it| format!("{}{}", &it[..1], &it[3..])).collect();
    seats.sort();
    assert_eq!(seats, ["a n3 0", "a n3 1", "p n1 0", "p n1 1", "p n2 0", "p n2 1"]);
    assert!(cluster.pool().join(format!("pilots/{}.log", cluster.pilots()[0].id)).exists());

    cluster.kill_coordinator();
    cluster.ok("scavenge pilots scale new 2");
    cluster.await_record("start", 8);
    assert_eq!(cluster.pilots().len(), 4);
    cluster.ok("scavenge stop");
    cluster.await_empty_queue();
    cluster.ok("scavenge resume");
    cluster.await_record("start", 16);
    cluster.ok("scavenge pilots remove new && scavenge pilots scale old 1");
    until("only the old fleet's tasks run", || cluster.count("running") == 4);
    cluster.ok("touch hold.{5,6}; rm hold");
    until("one pilot is left", || {
        cluster.pilots_in("RUNNING").len() == 1 && cluster.count("done") == 4
    });
    cluster.ok("rm hold.*; scavenge wait p");
    assert_eq!(cluster.total("failures"), 0);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn pending_pilots_are_cancelled_when_the_work_runs_out_and_squeue_is_spared() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script(
        "squeue",
        r#"echo "squeue $*" >>"$(dirname "$0")/../record"; exec /usr/bin/squeue "$@""#,
    );
    cluster.write("hold", "");
    let started = Instant::now();
    let run = cluster.start("scavenge run --range 1-20 --pilots 4 --partition scavenger --constraint P100 --gres gpu:2 -- witness");
    cluster.await_record("start", 4);
    run.signal(Signal::SIGINT);
    assert_says(&run.exits(130).stderr, &["the work goes on"]);
    let listings = || cluster.recorded("squeue").iter().filter(|line| line.contains("-u ")).count();
    until("all have gone in", || cluster.pilots().len() == 4);
    let earlier = listings();
    until("another has been made", || listings() > earlier);
    assert!(started.elapsed() >= Duration::from_secs(75));
    assert_eq!(cluster.pilots_in("PENDING").len(), 2);

    cluster.ok("rm hold; scavenge wait");
    cluster.await_empty_queue();
    assert_eq!(
        (cluster.pilots_in("CANCELLED").len(), cluster.pilots_in("COMPLETED").len()),
        (2, 2)
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn pilots_that_see_no_gpu_leave_cause_a_backoff_and_show_their_log() {
    let lab = Lab::new();
    lab.script("prolog", "echo export CUDA_VISIBLE_DEVICES=NoDevFiles");
    let cluster = Cluster::start(lab, "EXTRA_CONF=TaskProlog=$PWD/bin/prolog");
    let said = cluster
        .exits(3, "scavenge run --range 1-9 --pilots 3 --partition scavenger -- true")
        .stderr;
    assert_says(
        &said,
        &["ended before it connected", "should have GPUs, but sees none on n", "NoDevFiles"],
    );
    // Once one has died they go in one at a time, for two more tries.
    let log = cluster.read("pool/coordinator.log");
    assert_eq!(log.split_once("before it connected").unwrap().1.matches("submitted").count(), 2);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_submit_limit_means_backing_off() {
    let cluster = Cluster::start(Lab::new(), "");
    // Limits need an accounting database, so their refusal is played here in Slurm's words.
    cluster.script("sbatch", r#"cd "$(dirname "$0")/.."; [[ -e limit ]] || { cd - >/dev/null; exec /usr/bin/sbatch "$@"; }
        echo "refused $1" >>record; echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit
        sbatch: error: Batch job submission failed: Job violates accounting/QOS policy' >&2; exit 1"#);
    cluster.write("limit", "");
    let (run, started) = (
        cluster.start("scavenge run --range 1-9 --pilots 3 --partition scavenger -- true"),
        Instant::now(),
    );
    // The command's own trial, then two of the coordinator's.
    cluster.await_record("refused", 3);
    assert!(started.elapsed() >= Duration::from_secs(5));
    assert_says(&cluster.ok("scavenge status"), &["QOSMaxSubmitJobPerUserLimit"]);
    cluster.ok("rm limit");
    run.exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_sbatch_that_timed_out_but_was_queued_is_not_repeated() {
    let cluster = Cluster::start(Lab::new().privileged(), "");
    // Owners hold every node, so that the pilot cannot make itself known by connecting.
    ["n1", "n2", "n3", "n4"].iter().for_each(|node| cluster.take_node(node, 999));
    cluster.script(
        "sbatch",
        r#"[[ $1 == --test-only ]] || kill -STOP "$(<"$(dirname "$SLURM_CONF")/run/slurmctld.pid")"
        exec /usr/bin/sbatch "$@""#,
    );
    let run = cluster.start("scavenge run --range 1-9 --pilots 1 --partition scavenger -- true");
    until("sbatch has given up", || {
        cluster.read("pool/coordinator.log").contains("Socket timed out")
    });
    cluster.ok("rm bin/sbatch");
    signal(cluster.read("slurm/run/slurmctld.pid").trim().parse().unwrap(), Signal::SIGCONT);
    until("the pilot has been found", || cluster.ok("scavenge pilots list").contains("1 pending"));
    cluster.ok("scancel -p owner");
    run.exits(0);
    assert_eq!(cluster.pilots().len(), 1);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_bad_node_is_quarantined_and_new_pilots_keep_off_it() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("fit", r#"[[ $SLURMD_NODENAME != n1 ]] && witness "$1" 1"#);
    cluster.write("hold.40", "");
    let run = cluster.start("scavenge run --range 1-40 --pilots 2 --partition scavenger --constraint P100 --gres gpu:2 -- fit");
    run.await_saying("n1 is quarantined");
    let excludes = || cluster.ok("scontrol -o show job").contains("ExcNodeList=n1 ");
    until("a new pilot excludes it", excludes);
    cluster.ok("rm hold.40");
    run.exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_fleet_can_opt_out_of_healing() {
    let cluster = Cluster::start(Lab::new().with("SCAVENGE_LEASE", "4s"), "");
    cluster.ok("touch hold; scavenge submit --range 1-3 -- witness; scavenge pilots add 1 --partition scavenger --no-heal");
    cluster.await_record("start", 1);
    let killed = cluster.coordinator();
    cluster.kill_coordinator();
    cluster.ok("rm hold");
    cluster.await_empty_queue();
    assert_eq!((cluster.coordinator(), cluster.inputs_that("finish")), (killed, vec![1]));
    cluster.ok("scavenge wait");
    assert_eq!(cluster.inputs_that("start"), [1, 2, 3]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_fleets_only_node_is_still_used_when_one_of_its_gpus_is_quarantined() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("fit", r#"[[ $CUDA_VISIBLE_DEVICES != 0 ]] && witness "$1" 0.5"#);
    cluster.write("hold.20", "");
    let run = cluster.start(
        "scavenge run --range 1-20 --pilots 1 --partition scavenger-cancel --constraint P100 --sbatch=--exclude=n2 --gres gpu:2 -- fit",
    );
    run.await_saying("GPU 0 of n1 is quarantined");
    cluster.take_node("n1", 1);
    until("the pilot is gone", || !cluster.pilots_in("PREEMPTED").is_empty());
    cluster.ok("rm hold.20");
    run.exits(0);
    assert_eq!(cluster.total("failures"), 0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_change_of_options_keeps_who_pays_and_is_told() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.write("hold", "");
    let fleet = "--pilots 1 --partition scavenger --mem 100M --time 20";
    cluster.ok(&format!("scavenge run {fleet} --range 1-2 --no-wait -- witness"));
    cluster.await_record("start", 1);
    let said = cluster.exits(0, "scavenge pilots add 2 --fleet scavenger --time 30").stderr;
    assert_says(&said, &["now --time=30 (was --time=20); dropped --mem=100M"]);
    cluster.await_record("start", 2);
    assert_eq!(cluster.ok("squeue -h -t R -S i -o '%P %l'"), "scavenger 20:00\nscavenger 30:00\n");
    cluster.kill_coordinator();
    cluster.ok("scavenge resume");
    until("old and new are told apart", || {
        cluster.ok("scavenge pilots list").contains("1 running, 1 running with earlier options")
    });

    let said = cluster.exits(0, "scavenge pilots add 1 --partition scavenger-cancel").stderr;
    let words =
        "no unfinished batch can use fleet scavenger-cancel: witness runs only on fleet scavenger";
    assert_says(&said, &[words]);
    assert_says(&cluster.exits(0, "scavenge pilots list").stderr, &[words]);
    let moved = "scavenge run --fleet scavenger-cancel --range 1-2 --no-wait -- witness";
    assert!(!cluster.ok(&format!("{moved}; scavenge pilots list 2>&1")).contains(words));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_local_run_submits_no_pilots_and_a_later_run_does() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.ok("scavenge pilots add 2 --partition scavenger");
    cluster.ok("scavenge run --slots 1 --range 1-8 -- witness {} 1");
    assert!(cluster.pilots().is_empty());
    cluster.ok("scavenge run --range 1-9 -- witness {} 1");
    assert_eq!((cluster.pilots().len(), cluster.count("done")), (1, 9));
}

#[test]
#[ignore = "needs root and Slurm"]
fn stopping_a_copy_of_the_pool_leaves_the_originals_pilots_alone() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.ok(
        "touch hold; scavenge run --input 1 --pilots 1 --partition scavenger --no-wait -- witness",
    );
    cluster.await_record("start", 1);
    cluster.ok("cp -a pool copy; scavenge stop --pool copy; scavenge cancel witness --pool copy");
    cluster.ok("scavenge resume --pool copy; scavenge stop --pool copy; rm hold; scavenge wait");
    assert_eq!((cluster.pilots().len(), cluster.inputs_that("start")), (1, vec![1]));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_backslash_in_the_pools_path_is_text() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.ok(r"mkdir 'p\q %j'; cd 'p\q %j'; export SCAVENGE_POOL=$PWD/pool
        scavenge run --pilots 1 --partition scavenger --input 1 -- touch {out}/{} &&
        grep -q connected pool/pilots/[0-9]*.log && scavenge doctor --partition scavenger && scavenge stop");
}
