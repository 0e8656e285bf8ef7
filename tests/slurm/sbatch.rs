//! The scripts of `tests/jobs` and the drivers of `tests/drivers` leave the same files under `sbatch`
//! and under `scavenge sbatch`.

use super::Cluster;
use crate::support::{Lab, assert_says, source, until};
use serde_json::Value;

/// So that a job's id is known by its length.
const LONG_IDS: &str = "FirstJobId=7000000";
const COMMANDS: [(&str, &str); 2] =
    [("real", "sbatch"), ("ours", "scavenge sbatch --idle-exit 1s")];

fn cluster(settings: &str) -> Cluster {
    let lab = Lab::new().with("INHERITED", "yes").with("LEFT_OUT", "no");
    let record = lab.path("record").display().to_string();
    Cluster::start(lab.with("RECORD", &record), &format!("EXTRA_CONF='{LONG_IDS}\n{settings}'"))
}

fn submit(cluster: &Cluster, (side, command): (&str, &str), script: &str) {
    let file = source(&format!("tests/jobs/{script}.sbatch"));
    cluster.ok(&format!(
        "mkdir -p {side}/{script}/logs; cd {side}/{script}; echo read >input.txt; cp {} job.sh
        {command} job.sh 'a b' -x",
        file.display()
    ));
}

/// Runs a driver, whose `sbatch` is that side's command. The jobs that it submits have their own.
fn drive(cluster: &Cluster, (side, command): (&str, &str), driver: &str) {
    let file = source(&format!("tests/drivers/{driver}.sh"));
    cluster.ok(&format!(
        r#"mkdir -p {side}/{driver}; cd {side}/{driver}; sbatch() {{ command {command} "$@"; }}
        . {} >printed"#,
        file.display()
    ));
}

/// Runs the driver on one side after the other, as its jobs need the whole cluster.
fn assert_driven_alike(driver: &str, phrases: &[&str]) -> Cluster {
    let cluster = cluster("");
    for side in COMMANDS {
        drive(&cluster, side, driver);
        cluster.await_empty_queue();
    }
    await_the_end(&cluster);
    assert_alike(&cluster, &Vec::from_iter(phrases.iter().map(|phrase| (driver, *phrase))));
    cluster
}

/// Each file's name and content, without what tells the two sides apart.
fn left(cluster: &Cluster, side: &str, script: &str) -> String {
    cluster.ok(&format!(
        r"cd {side}/{script}; find . -type f ! -name job.sh | while read -r file; do
            echo $file: $(tr '\n' '|' <$file)
        done | sed -E 's/[0-9]{{7,}}/ID/g; s,/{side}/,/,g' | sort"
    ))
}

fn assert_alike(cluster: &Cluster, scripts: &[(&str, &str)]) {
    for (script, phrase) in scripts {
        let ours = left(cluster, "ours", script);
        assert_eq!(ours, left(cluster, "real", script), "{script}");
        assert_says(&ours, &[phrase]);
    }
}

fn await_the_end(cluster: &Cluster) {
    until("every task has ended", || cluster.count("waiting") + cluster.count("running") == 0);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn scripts_in_many_idioms_leave_what_sbatch_leaves() {
    let cluster = cluster("");
    let scripts = [
        ("variables", "SLURM_ARRAY_TASK_COUNT=3"),
        ("shards", "./shard3: 3|7|11|15|19|"),
        ("shared-log", "read here yes logs"),
        ("steps", "1 of 2, for 2"),
        ("plain", "LEFT_OUT None"),
        ("requeue", "start 0|start 1|start 2|1 id|"),
        ("chain", "round 3 with from 3"),
        ("next-array", "wave 3, element 0"),
        ("time-limit", "told that time is short|its child lives|resumed 1|"),
    ];
    for side in COMMANDS {
        scripts.iter().for_each(|(script, _)| submit(&cluster, side, script));
    }
    await_the_end(&cluster);
    assert_alike(&cluster, &scripts);
    // One shard, the three that exit with 75, and two links of the chain.
    assert_eq!(cluster.count("failed"), 6);
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_call_of_a_loop_is_a_job() {
    let phrases = ["./seed3: seed 3|", "size 4", "./seen: old|new|", "case2|7|"];
    assert_eq!(assert_driven_alike("loops", &phrases).count("done"), 22);
}

#[test]
#[ignore = "needs root and Slurm"]
fn ids_that_are_cut_from_the_output_order_the_jobs() {
    let phrases = [
        "./order: first|second|third|rescue|last|",
        "ids rise",
        "./beside/saw: made4|",
        "in 1|out 1|in 2|out 2|in 3|out 3|",
    ];
    let cluster = assert_driven_alike("dependencies", &phrases);
    assert_eq!((cluster.count("failed"), cluster.count("cancelled")), (1, 1));
}

#[test]
#[ignore = "needs root and Slurm"]
fn sbatch_in_a_job_is_the_same_submission() {
    let phrases = [
        "./part-c: c as slurm_script|",
        "step 3 in run3 as step3 with 2 CPUs, for 2",
        "./evaluated: trained|",
        "polled for|waited for|",
        "./wide: 2 nodes|",
        "./wave2-1: + echo kept|kept|",
        "./survivor: it ran|",
    ];
    let cluster = assert_driven_alike("nested", &phrases);
    assert_eq!((cluster.count("failed"), cluster.count("cancelled")), (1, 1));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_and_its_steps_get_what_slurm_gives_them() {
    let phrases = [
        "./cards.out: 0|1|",
        "at most 2, steps 0 1 2 3 4 5 6 7",
        "./ranks.out: 0|1|",
        "./whole.out: 0,1 2 8|",
        "./none.out: unset unset|",
        "./element3: 3|3|",
        "0: own|1: second 1|unseen|inner|timed-ID=3:00|",
        "./step.log: last|",
    ];
    assert_driven_alike("steps", &phrases);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_drivers_jobs_outlive_a_preemption_and_a_chain_goes_on_once() {
    let cluster = cluster("SlurmctldParameters=preempt_send_user_signal");
    for (before, side) in [0, 3].into_iter().zip(COMMANDS) {
        drive(&cluster, side, "preempted");
        cluster.await_record("holding", before + 3);
        cluster.take_node("n3", 1);
        cluster.take_node("n4", 1);
        cluster.await_empty_queue();
    }
    await_the_end(&cluster);
    let phrases = ["seed 2, start 0|seed 2, start 1|", "./summary: 1|2|", "piece 2|"];
    assert_alike(&cluster, &phrases.map(|phrase| ("preempted", phrase)));
    assert_eq!((cluster.count("done"), cluster.count("failed")), (5, 0));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_link_whose_real_step_is_preempted_runs_again_before_its_chain_goes_on() {
    let cluster = cluster("");
    cluster.script(
        "work",
        "[[ -e record ]] || { echo holding 1 >>record; exec sleep 600; }; echo ran $1 >>record",
    );
    cluster.write("job.sh", "#!/bin/bash\n#SBATCH -p scavenger --gres=gpu:2\nsrun work $1\n(($1 == 3)) || sbatch $0 $(($1 + 1))\n");
    cluster.ok("scavenge sbatch job.sh 1");
    cluster.await_record("holding", 1);
    cluster.take_node(&cluster.pilots()[0].node, 1);
    cluster.ok("scavenge wait job");
    assert_eq!(
        (cluster.recorded("ran"), cluster.total("evictions")),
        (["1", "2", "3"].map(String::from).into(), 1)
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_loop_of_jobs_shares_its_pilots_and_asks_slurm_nothing_more() {
    let cluster = cluster("");
    for command in ["sbatch", "scontrol", "sinfo"] {
        let note = format!("echo \"call {command} $*\" >>{}", cluster.path("record").display());
        cluster.script(command, &format!("{note}; exec /usr/bin/{command} \"$@\""));
    }
    let job = "--pilots 2 -J sweep -o /dev/null --wrap 'until [ -e go ]; do sleep 0.1; done'";
    let said =
        cluster.exits(0, &format!("for t in {{1..30}}; do scavenge sbatch -t $t {job}; done"));
    assert_eq!((said.stdout.lines().count(), &*said.stderr), (30, "created the pool pool\n"));
    cluster.ok("touch go; scavenge wait sweep");
    let trials = cluster.recorded("call").into_iter().filter(|it| it.contains("--test-only"));
    assert_eq!((trials.count(), cluster.status()["fleets"].as_array().unwrap().len()), (1, 1));
    assert!(cluster.pilots().len() <= 2);

    // The job that waits holds the only pilot of its fleet.
    cluster.ok(
        "scavenge sbatch --pilots 1 -W -c 2 --wrap 'sbatch -W -c 2 -o inner --wrap \"echo ran\"'",
    );
    assert_eq!(cluster.read("inner"), "ran\n");
    let sizes = |fleets: &Value| {
        Vec::from_iter(fleets.as_array().unwrap().iter().map(|it| it["size"].clone()))
    };
    assert_eq!(sizes(&cluster.status()["fleets"]), [2, 1, 1]);
    let wide = "sbatch -N 2 -d afterany:$SLURM_JOB_ID --wrap true";
    let said = cluster.exits(1, &format!("scavenge sbatch -W --wrap '{wide}'")).stderr;
    assert_says(&said, &["runs on one node; and Slurm cannot wait for"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_home_folder_that_nodes_cannot_write_to_is_refused_at_once_and_the_remedy_works() {
    let lab = Lab::new();
    lab.ok("mkdir home");
    // Slurm's daemons, and so its jobs, see the folder read-only.
    let nodes = r#"unshare --mount sh -c 'mount --bind -o ro home home && exec "$@"' sh"#;
    let cluster = Cluster::start(lab, nodes);
    let submit = "scavenge sbatch -W -o log --wrap 'echo ran'";
    let said = cluster.exits(3, &format!("unset SCAVENGE_POOL; HOME=$PWD/home {submit}")).stderr;
    assert_says(&said, &["compute nodes cannot write to", "export SCAVENGE_POOL=DIR"]);
    assert!(cluster.pilots().is_empty());
    cluster.ok(&format!("HOME=$PWD/home {submit}"));
    assert_eq!(cluster.read("log"), "ran\n");

    let said = cluster.exits(0, &format!("unset SCAVENGE_POOL; {submit}; scavenge stop")).stderr;
    assert_says(&said, &["jobs go to your own: tmp/.scavenge/pool"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn and_the_same_under_preemption() {
    // Without this, Slurm sends no --signal at a preemption.
    let cluster = cluster("SlurmctldParameters=preempt_send_user_signal");
    let scripts = [
        ("preempted-trap", "start 0, from nothing|start 1, from half|"),
        ("preempted-step", "start 1|saved|"),
    ];
    for (before, side) in [0, 4].into_iter().zip(COMMANDS) {
        scripts.iter().for_each(|(script, _)| submit(&cluster, side, script));
        cluster.await_record("holding", before + 4);
        cluster.take_node("n1", 1);
        cluster.take_node("n2", 1);
        cluster.await_empty_queue();
    }
    await_the_end(&cluster);
    assert_alike(&cluster, &scripts);
    assert_eq!((cluster.count("done"), cluster.total("evictions")), (4, 4));
}

#[test]
#[ignore = "needs root and Slurm"]
fn one_mail_is_sent_for_the_batch_and_a_pilot_runs_job_after_job_for_as_long_as_it_may() {
    let lab = Lab::new();
    lab.script("mail", &format!("echo \"mail $*\" >>{}", lab.path("record").display()));
    lab.write("record", "");
    let settings = "EXTRA_CONF=\"MailProg=$PWD/bin/mail\nPartitionName=brief MaxTime=45\"";
    let cluster = Cluster::start(lab, settings);
    let job = "--wrap 'echo \"ran $SLURM_JOB_ID $SCAVENGE_PILOT\" >>record; [ $SLURM_ARRAY_TASK_ID != 4 ]'";
    let options =
        "-W --pilots 1 --pilot-job-id -p brief -t 20 -a 1-4 --mail-type=ALL --mail-user=me";
    cluster.exits(1, &format!("scavenge sbatch {options} {job}"));
    let pilot = cluster.pilots()[0].id;
    assert_eq!(cluster.recorded("ran"), vec![format!("{pilot} {pilot}"); 4]);
    // Backfill may have cut the limit of the pilot itself down to its --time-min.
    assert_says(&cluster.ok("scavenge pilots list"), &["--time=45"]);
    cluster.await_record("mail", 1);
    cluster.await_empty_queue();
    let [mail] = &cluster.recorded("mail")[..] else { panic!("{}", cluster.read("record")) };
    assert_says(mail, &["Name=wrap ", ": 3 of 4 done Failed", " me"]);

    let said = cluster.exits(2, "scavenge sbatch --name other -p nowhere --wrap true").stderr;
    assert_says(&said, &["Slurm rejects such a pilot"]);
}
