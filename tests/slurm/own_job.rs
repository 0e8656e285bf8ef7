//! A task takes itself for a job.

use super::Cluster;
use crate::support::{Lab, assert_says, until};

const PILOT: &str = "--pilots 1 --partition scavenger --gres gpu:2";

#[test]
#[ignore = "needs root and Slurm"]
fn scancel_and_requeue_of_its_own_job_touch_that_task_alone() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script(
        "job",
        r#"case $1.$SCAVENGE_ATTEMPT in
        1.*) . witness ;;
        2.*) other=$(sbatch --parsable --hold -o /dev/null --wrap true); echo "other $other" >>record
            scontrol show job $other | grep -q JobHeldUser || exit 9
            scancel $other $SLURM_JOB_ID; exit 0 ;;
        3.1) trap 'scontrol requeue $SLURM_JOB_ID; echo "heard 3" >>record; exit 0' USR1
            trap '' TERM; scancel --batch --signal=USR1 $SLURM_JOB_ID; sleep 999 & wait ;;
        esac"#,
    );
    cluster.write("hold.1", "");
    let run = cluster.start(&format!("scavenge run --range 1-3 --retries 0 {PILOT} -- job"));
    cluster.await_record("start", 1);
    until("the two have ended", || cluster.count("failed") + cluster.count("done") == 2);
    cluster.ok("rm hold.1");
    assert_says(&run.exits(1).stderr, &["job/2 (2): it called scancel on its own job"]);
    assert_eq!(cluster.column("state"), ["done", "failed", "done"]);
    assert_eq!(
        (cluster.column("attempts"), cluster.total("failures")),
        (vec![1.into(), 1.into(), 2.into()], 1)
    );
    assert_says(&cluster.ok("scavenge why job/3"), &["it requeued itself"]);
    assert_eq!((cluster.pilots().len(), cluster.inputs_that("heard")), (1, vec![3]));
    for other in cluster.recorded("other") {
        assert_eq!(cluster.ok(&format!("squeue -h -t all -j {other} -o %T")), "CANCELLED\n");
    }

    let endless = "--checkpoint --shell -- 'scontrol requeue $SLURM_JOB_ID; sleep 999'";
    assert_says(
        &cluster.exits(1, &format!("scavenge run {PILOT} {endless}")).stderr,
        &["came back 10 times"],
    );
    let setup = "--name setup --retries 0 --setup 'scancel $SLURM_JOB_ID' -- true";
    assert_says(
        &cluster.exits(1, &format!("scavenge run {PILOT} {setup}")).stderr,
        &["--setup failed"],
    );
    assert!(cluster.pilots_in("CANCELLED").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_task_has_a_job_id_that_slurms_commands_take_and_that_only_a_redo_changes() {
    let cluster = Cluster::start(Lab::new().with_tools(), "");
    cluster.script(
        "job",
        r#"set -e; mkdir -p runs/$SLURM_JOB_ID; echo $1 >>runs/$SLURM_JOB_ID/starts
        [[ $1.$SCAVENGE_ATTEMPT != 1.1 ]] || { scontrol requeue $SLURM_JOB_ID; sleep 999; }
        [[ $(srun --overlap -n2 printenv SLURM_JOB_ID | uniq) == $SLURM_JOB_ID ]]
        [[ $(squeue -h -j $SLURM_JOB_ID -o '%i %T') == "$SLURM_JOB_ID RUNNING" ]]
        scontrol show job $SLURM_JOB_ID | grep "^JobId=$SLURM_JOB_ID ""#,
    );
    let run = format!("scavenge run --retries 0 {PILOT} --sbatch=--ntasks=2 --cpus-per-task 1");
    cluster.ok(&format!("{run} --range 1-4 -- job; {run} --input 2 --redo -- job"));
    let starts = cluster.ok("for run in runs/*; do xargs <$run/starts; done | sort");
    assert_eq!(starts, "1 1\n2\n2\n3\n4\n");

    let warm =
        "import os, scavenge\nfor task in scavenge.tasks(): os.mkdir(os.environ['SLURM_JOB_ID'])";
    cluster.write("warm.py", warm);
    cluster.ok(&format!("{run} --range 1-6 --warm -- python warm.py"));
}

fn ends_after_ten_pilots(deed: &str) {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("job", &format!("(($1 == 1)) && exec sleep 1; {deed}; sleep 999"));
    let said = cluster.exits(1, &format!("scavenge run --range 1-2 {PILOT} -- job")).stderr;
    assert_says(&said, &["job/2 (2): took 10 workers down"]);
    assert_eq!(cluster.column("state"), ["done", "failed"]);
    cluster.await_empty_queue();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_that_cancels_its_pilot_behind_our_back_ends() {
    ends_after_ten_pilots("/usr/bin/scancel $SCAVENGE_PILOT");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_that_has_slurm_kill_its_pilot_outright_ends() {
    ends_after_ten_pilots("/usr/bin/scancel --signal=KILL --batch $SCAVENGE_PILOT");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_that_signals_its_worker_ends() {
    ends_after_ten_pilots("kill $SLURM_TASK_PID");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_sees_what_a_job_of_its_own_would() {
    let lab = Lab::new();
    lab.script("prolog", "echo export JOB_SCRATCH=/scratch/$SLURM_JOB_ID");
    let settings =
        "EXTRA_CONF=\"TaskProlog=$PWD/bin/prolog\nPropagateResourceLimitsExcept=NOFILE\"";
    let cluster = Cluster::start(lab, settings);
    cluster.script(
        "look",
        r#"cd $SLURM_SUBMIT_DIR; [[ $JOB_SCRATCH == /scratch/$SLURM_JOB_ID ]] && scratch=own
        echo "saw ${PWD##*/} $scratch $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE $(umask) $(ulimit -Ss -St -Sn | awk '{ print $NF }' | xargs)" >>../record"#,
    );
    cluster.ok("mkdir work; umask 077; scavenge pilots add 1 --partition scavenger --gres gpu:2 --cpus-per-task 8");
    let submitter =
        "cd work; umask 002; ulimit -Ss unlimited -St 900 -Sn 100; export JOB_SCRATCH=stale";
    cluster.ok(&format!("{submitter}; sbatch -W -c 2 --gres gpu:1 -o /dev/null --wrap look"));
    cluster.ok(&format!("{submitter}; scavenge run --cpus 2 --pilot-job-id -- look"));
    let seen: Vec<_> = cluster
        .recorded("saw")
        .iter()
        .map(|it| {
            it.rsplit_once(' ').map(|(rest, files)| (rest.to_owned(), files == "100")).unwrap()
        })
        .collect();
    assert_eq!(seen, vec![("work own 2 1 0002 unlimited 900".to_owned(), false); 2]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn both_hints_for_a_gpu_child_of_a_cpu_task_work() {
    let cluster = Cluster::start(Lab::new(), "");
    cluster.script("parent", "scavenge submit --name $1-child --gpus 1 ${2:+--fleet $2} -- printenv CUDA_VISIBLE_DEVICES");
    let run = |name: &str| {
        format!(
            "scavenge run --name {name} --gpus 0 --pilots 1 --partition scavenger --fleet {name}"
        )
    };
    let said = cluster.exits(3, &format!("{} -- parent a", run("a"))).stderr;
    let hint = said.rsplit_once("hint: ").unwrap().1;
    let command =
        hint.split('`').nth(1).unwrap().replace(" N ", " 1 ").replace(" P ", " scavenger ");
    cluster.ok(&format!("{command} && scavenge wait a"));

    assert_says(hint, &["add --fleet NAME to the command that submits a-child"]);
    cluster.exits(3, &format!("{} -- parent b", run("b")));
    cluster.ok(&command.replace("--fleet a", "--fleet gpus"));
    cluster.ok(&format!("{} --redo -- parent b gpus", run("b")));
    assert_eq!(cluster.column("state"), ["done"; 4]);
}
