//! The scripts of `tests/jobs` leave the same files under `sbatch` and under `scavenge sbatch`.

use super::Cluster;
use crate::support::{Lab, assert_says, source, until};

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
    // One shard, and the three that exit with 75.
    assert_eq!(cluster.count("failed"), 4);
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
    assert_says(mail, &["Name=wrap: 3 of 4 done Failed", " me"]);

    let said = cluster.exits(2, "scavenge sbatch --name other -p nowhere --wrap true").stderr;
    assert_says(&said, &["Slurm rejects such a pilot"]);
}
