//! `scavenge sbatch`, with no Slurm. `tests/slurm/sbatch.rs` compares it with the real one.

use crate::support::{Lab, assert_says, is_alive, signal, until};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;

const SBATCH: &str = "scavenge sbatch --slots 2 --wait";

fn lab_with(body: &str) -> Lab {
    let lab = Lab::new();
    lab.write("job.sh", &format!("#!/bin/bash\n{body}\n"));
    lab
}

/// Submits a job that runs here, and returns its id.
fn submit(lab: &Lab, words: &str) -> String {
    lab.ok(&format!("scavenge sbatch --slots 2 --parsable {words}")).trim().to_owned()
}

#[test]
fn retry_runs_a_jobs_failed_elements_and_another_call_is_another_job() {
    let lab = lab_with(
        "#SBATCH --array=[0-5]%1
        echo \"ran $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_JOB_ID\" >>record
        [[ $SLURM_ARRAY_TASK_ID != 3 || -e mended ]] || { echo broken >&2; exit 9; }",
    );
    let first = lab.exits(1, &format!("{SBATCH} job.sh"));
    let id = first.stdout.strip_prefix("Submitted batch job ").unwrap().trim();
    let hint = format!("`scavenge retry {id}` tries again");
    assert_says(&first.stderr, &[&format!("{id}_3 (job): exit code 9"), "broken", &hint]);
    let own_id = lab.recorded("ran")[3].rsplit(' ').next().unwrap().to_owned();
    for word in [&format!("{id}_3"), &own_id, "job/4"] {
        assert_eq!(lab.ok(&format!("scavenge logs {word}")), "broken\n");
    }
    lab.write("mended", "");
    lab.ok(&format!("scavenge retry {id}; scavenge wait job.sh"));
    let ran = lab.recorded("ran");
    assert_eq!((&ran[6..], ran.len()), (&ran[3..4], 7));

    lab.ok(&format!("{SBATCH} --array=3,4 job.sh"));
    assert!(lab.recorded("ran")[7..].iter().all(|it| it.split(' ').nth(1) == Some("2")));
    assert_eq!(lab.count("done"), 8);
}

#[test]
fn a_name_stands_for_all_its_jobs_and_only_an_id_removes_one_of_them() {
    let lab = lab_with("until [[ -e go$1 ]]; do sleep 0.05; done; echo \"ran $1\" >>record");
    let ids =
        [submit(&lab, "job.sh 1"), submit(&lab, "job.sh 2"), submit(&lab, "-J 'a b' job.sh 1")];
    lab.ok(&format!("touch go1; scavenge wait {} 'a b'", ids[0]));
    let waiting = lab.start("scavenge wait job");
    let after = lab.start("scavenge run --slots 2 --name job2 --after job -- cp record summary");
    waiting.await_saying("1 of 2 done");
    until("the summary is submitted", || lab.count("waiting") == 1);
    lab.ok("touch go2");
    [waiting, after].into_iter().for_each(|it| _ = it.exits(0));
    assert_eq!(lab.read("summary").lines().count(), 3);

    let said = lab.exits(2, &format!("scavenge remove {} job", ids[2])).stderr;
    assert_says(&said, &["2 jobs are named job", &format!("{} or {}", ids[0], ids[1])]);
    lab.ok(&format!("scavenge remove {} 'a b'", ids[0]));
    assert_says(&lab.exits(2, &format!("scavenge why {}", ids[0])).stderr, &["there is no job"]);
    assert_says(
        &lab.exits(2, &format!("scavenge submit --name {} -- true", ids[1])).stderr,
        &["id of a job"],
    );
    lab.ok("scavenge run --local --name job -- true");
    assert_says(&lab.exits(2, "scavenge remove job").stderr, &["write job/ for the batch"]);
    lab.ok("scavenge remove job/; scavenge remove job");
    assert_eq!(lab.column("batch"), ["job2"]);
}

#[test]
fn calls_at_one_moment_all_succeed_and_are_one_row_of_status() {
    let lab = lab_with("echo broken $1 >&2; exit $(($1 % 2))");
    let ids =
        lab.ok("for n in {1..40}; do scavenge sbatch --slots 2 --parsable job.sh $n & done; wait");
    assert_eq!(BTreeSet::from_iter(ids.lines()).len(), 40);
    assert_says(&lab.exits(1, "scavenge wait job").stderr, &["20 tasks failed", "retry job`"]);
    lab.ok("for _ in {1..9}; do scavenge sbatch --slots 2 -J late -d afterok:job job.sh; done");
    let status = lab.ok("scavenge status");
    assert_says(&status, &["job    40 jobs", "late   9 jobs", "20 failed like"]);
    assert!(status.lines().count() < 15, "{status}");
}

#[test]
fn with_no_pool_near_jobs_share_the_users_own_and_other_commands_find_it() {
    let lab = lab_with("pwd >result");
    let typed = |line: &str| lab.exits(0, &format!("unset SCAVENGE_POOL; {line}"));
    let said =
        typed("for n in 1 2 3; do (mkdir $n; cd $n; scavenge sbatch --local ../job.sh); done");
    assert_eq!(said.stderr.matches("jobs go to your own").count(), 1);
    typed("scavenge run --local --after job -- cp 3/result last");
    assert_says(&typed("cd 2; scavenge status").stdout, &["tmp/.scavenge/pool", "4 of 4 done"]);
    assert!(lab.read("last").ends_with("/3\n") && lab.ok("find . -name scavenge-pool").is_empty());

    // Work that waits for no job keeps its results in its own folder.
    typed("cd 1; scavenge run --local -- true");
    let said = lab.exits(2, "unset SCAVENGE_POOL; cd 1; scavenge wait job").stderr;
    let option = &said[said.find("--pool").unwrap()..];
    typed(&format!("cd 1; scavenge wait job {option}"));
}

#[test]
fn a_broken_dependency_is_named_and_a_retry_mends_it() {
    let lab = lab_with("[[ -e mended ]]");
    let first = submit(&lab, "job.sh");
    let second = submit(&lab, &format!("-d afterok:{first} --wrap true"));
    let third = submit(&lab, "-d singleton --wrap true");
    let said = lab.exits(1, &format!("scavenge wait {third}")).stderr;
    assert_says(
        &said,
        &[&format!("{second} waits for {first} to succeed"), &format!("retry {first}`")],
    );
    lab.ok(&format!("touch mended; scavenge retry {first}; scavenge wait"));

    let needless = submit(&lab, &format!("-d afternotok:{first} job.sh"));
    let said = lab.exits(1, &format!("scavenge wait {needless}")).stderr;
    assert_says(&said, &["to fail, and that has succeeded"]);
    lab.ok("scavenge wait");
    let either = submit(&lab, &format!("-d 'afterok:{needless}?afterok:{first}' job.sh"));
    let orphan = submit(&lab, &format!("-d afterok:{first},afterany:{needless} job.sh"));
    lab.ok(&format!("scavenge remove {first} {needless}; scavenge wait {either}"));
    let said = lab.exits(3, &format!("scavenge wait {orphan}")).stderr;
    assert_says(&said, &[&format!("waits for {needless}, which was removed")]);
    let said = lab.exits(2, &format!("scavenge sbatch --local -d {first} job.sh")).stderr;
    assert_says(&said, &["--dependency: there is no job"]);
}

#[test]
fn a_chain_that_runs_away_is_held_and_named_and_can_be_let_go() {
    let lab =
        lab_with("echo \"ran $1\" >>record; (($1 == 120)) || sbatch -o /dev/null $0 $(($1 + 1))");
    let first = submit(&lab, "job.sh 1");
    let said = lab.exits(1, &format!("scavenge wait {first}")).stderr;
    assert_says(&said, &["(job) is held", &format!("began with job {first} has run away")]);
    assert_eq!(lab.recorded("ran").len(), 100);
    lab.ok(&format!("{}; scavenge wait job", said.rsplit('`').nth(1).unwrap()));
    assert_eq!(lab.inputs_that("ran"), Vec::from_iter(1..=120));
}

#[test]
fn files_are_named_after_a_jobs_restarts() {
    let lab = lab_with(
        "echo $SLURM_RESTART_COUNT; [[ $SLURM_RESTART_COUNT ]] || scontrol requeue $SLURM_JOB_ID",
    );
    let id = submit(&lab, "-W -o out.%2r.%S job.sh");
    assert_eq!(lab.ok("ls out.*"), format!("out.00.s{id}000\nout.01.s{id}001\n"));
}

#[test]
fn a_script_that_is_also_on_the_path_does_not_pass_for_an_edited_one() {
    let lab = Lab::new();
    lab.script("job.sh", "exit 1");
    lab.exits(1, &format!("{SBATCH} bin/job.sh"));
    assert_eq!(lab.exits(0, "scavenge retry").stderr.lines().next(), Some("requeued 1 task"));
}

#[test]
fn the_script_is_frozen_as_it_is_submitted() {
    let lab = lab_with(
        "until [[ -e go ]]; do sleep 0.05; done; echo \"ran 1$SLURM_ARRAY_TASK_ID\" >>record",
    );
    lab.ok("first=$(scavenge sbatch --slots 4 --parsable -a 1-2 job.sh); echo exit >job.sh
        second=$(scavenge sbatch --parsable --local -a 1-2 -d aftercorr:$first --wrap 'grep -q \"ran 1$SLURM_ARRAY_TASK_ID\" record')
        scavenge sbatch --local -d afterok:$second -o count <<<$'#!/bin/sh\\nwc -l <record'
        touch go; scavenge wait");
    assert_eq!(lab.read("count"), "2\n");
}

#[test]
fn what_cannot_work_is_refused_before_a_pool_is_made() {
    let lab = lab_with("true");
    lab.write("dos.sh", "\u{feff}#!/bin/bash\r\ntrue\r\n");
    lab.write("pbs.sh", "#!/bin/bash\n#PBS -l nodes=2\ntrue\n");
    lab.ok("truncate -s 5M huge.sh; echo true >bare.sh");
    let cases = [
        ("-N 2 job.sh", "runs on one node"),
        ("--hold job.sh", "cannot be held"),
        ("-d afterok:123 job.sh", "123 is a job of Slurm's"),
        ("-d afterok: job.sh", "is not a job's id"),
        ("-d after:job+5 job.sh", "cannot wait for a time"),
        ("-d before:job job.sh", "there is no before"),
        ("-d afterok:job job.sh", "there is no pool"),
        ("--redo job.sh", "each call is a new job"),
        ("--array=5-1 job.sh", "cannot read the range"),
        ("--array=0-99999999 job.sh", "more inputs than the limit"),
        ("--chdir=nowhere job.sh", "there is no folder"),
        ("--time", "--time needs a value"),
        ("--mem=1G --pilot-time 1m -t 5 job.sh", "less than the job's own"),
        ("absent.sh", "cannot read the script absent.sh"),
        ("huge.sh", "limit of 4 MiB"),
        ("bare.sh", "#!/bin/bash"),
        ("pbs.sh", "#PBS"),
        ("dos.sh", "DOS line breaks"),
    ];
    let mut said = String::new();
    for (words, cause) in cases {
        said = lab.exits(2, &format!("scavenge sbatch --local {words}")).stderr;
        assert_says(&said, &[cause]);
    }
    assert!(!lab.pool().exists());
    let mend = said.split_once("mend it with: ").unwrap().1.replace("FILE", "dos.sh");
    lab.ok(&format!("{mend}{SBATCH} dos.sh"));
}

/// Submits the script, and evicts it once it holds.
fn evict(lab: &Lab, options: &str) {
    lab.ok(&format!("scavenge sbatch --local {options} job.sh"));
    lab.await_record("holding", 1);
    signal(lab.recorded("holding")[0].parse().unwrap(), Signal::SIGTERM);
    until("it is evicted", || lab.total("evictions") + lab.count("done") + lab.count("failed") > 0);
}

const HOLD: &str = "echo \"holding $(cut -d' ' -f4 /proc/$PPID/stat)\" >>record; sleep 600 & wait";

#[test]
fn a_script_that_answers_its_signal_with_sbatch_goes_on_once_and_keeps_what_it_makes() {
    let lab = lab_with(&format!(
        "#SBATCH --signal=B:USR2
        trap 'sbatch job.sh again; exit 0' USR2
        echo \"start $1\" >>made; [[ $1 ]] && exit; {HOLD}"
    ));
    evict(&lab, "--makes made");
    lab.ok("scavenge resume --local; scavenge wait");
    assert_eq!(lab.read("made"), "start \nstart again\n");
    assert_eq!(lab.ok("ls slurm-*.out | wc -l"), "2\n");
}

#[test]
fn a_script_whose_step_an_eviction_cut_short_submits_nothing_until_it_has_run_again() {
    let lab = lab_with(
        r#"#SBATCH --signal=TERM@1
        worker=$(cut -d' ' -f4 /proc/$PPID/stat)
        srun bash -c "[[ -e record ]] || { echo holding $worker >>record; exec sleep 600; }; echo ran $1 >>record"
        (($1 == 3)) || sbatch $0 $(($1 + 1))"#,
    );
    lab.ok("scavenge sbatch --local job.sh 1");
    lab.await_record("holding", 1);
    signal(lab.recorded("holding")[0].parse().unwrap(), Signal::SIGTERM);
    until("it is evicted", || lab.total("evictions") + lab.count("done") > 0);
    until("the worker has gone", || !is_alive(lab.inputs_that("holding")[0]));
    lab.ok("scavenge resume --local; scavenge wait");
    assert_eq!(lab.recorded("ran"), ["1", "2", "3"]);
}

#[test]
fn a_script_that_submits_itself_keeps_its_options_and_only_the_last_link_must_make_the_file() {
    let lab = lab_with(
        "[[ $1 != 2 || -e tried ]] || { touch tried; exit 1; }
        if (($1 < 3)); then sbatch $0 $(($1 + 1)); else touch ${MADE:-made}; fi",
    );
    let options = "--retries 1 --notify 'echo told $SCAVENGE_DONE >>record'";
    lab.ok(&format!("{SBATCH} {options} --makes made job.sh 1"));
    lab.await_record("told", 3);
    let said = lab.exits(1, &format!("MADE=other {SBATCH} --makes wanted job.sh 1")).stderr;
    assert_says(&said, &["2 of 3 done", "wanted is missing"]);
}

#[test]
fn a_job_cancels_and_waits_for_the_jobs_that_it_submits() {
    let lab = lab_with(
        r#"after="-d afterany:$SLURM_JOB_ID"
        scancel --state=PENDING $(sbatch --parsable $after --wrap 'touch wrong')
        sbatch -J next $after --wrap 'touch wrong'; scancel --name=next
        scancel --state=RUNNING $(sbatch --parsable $after --wrap 'touch right')
        SLURM_MINE=7 sbatch -W -a 4-5 --wrap 'exit $((SLURM_ARRAY_TASK_ID + SLURM_MINE))'; echo "code $?" >>record"#,
    );
    lab.exits(1, &format!("{SBATCH} job.sh"));
    assert_eq!((lab.count("cancelled"), lab.inputs_that("code")), (2, vec![12]));
    assert!(lab.path("right").exists() && !lab.path("wrong").exists());
}

#[test]
fn an_element_whose_counterpart_has_failed_is_cancelled_if_the_job_asks_for_that() {
    let lab = lab_with("((SLURM_ARRAY_TASK_ID == 1))");
    let first = submit(&lab, "-a 1-2 job.sh");
    let second =
        submit(&lab, &format!("-a 1-2 -d aftercorr:{first} --kill-on-invalid-dep=yes job.sh"));
    submit(&lab, &format!("-W -d afterany:{second} --wrap true"));
    assert_eq!(lab.column("state"), ["done", "failed", "done", "cancelled", "done"]);
}

#[test]
fn a_restarted_job_does_not_double_the_successors_that_still_wait_for_it() {
    let lab = lab_with(&format!(
        "[[ $1 ]] && {{ echo \"ran $1\" >>record; exit; }}
        for _ in 1 2; do sbatch -d afterany:$SLURM_JOB_ID $0 1; done
        sbatch -d afterany:$SLURM_JOB_ID $0 $((2 + SLURM_RESTART_COUNT))
        [[ $SLURM_RESTART_COUNT ]] && exit; {HOLD}"
    ));
    evict(&lab, "");
    lab.ok("scavenge resume --local; scavenge wait");
    assert_eq!(lab.inputs_that("ran"), [1, 1, 2, 3]);
}

#[test]
fn without_a_signal_an_evicted_script_starts_afresh_unless_it_forbids_that() {
    let body = format!(
        "echo \"start $SLURM_RESTART_COUNT\" | tee -a made; [[ $SLURM_RESTART_COUNT ]] && exit; {HOLD}"
    );
    let lab = lab_with(&body);
    evict(&lab, "--makes made -o log");
    lab.ok("scavenge resume --local; scavenge wait");
    assert_eq!([lab.read("made"), lab.read("log")], ["start 1\n"; 2]);

    let lab = lab_with(&body);
    evict(&lab, "--no-requeue");
    assert_says(&lab.exits(1, "scavenge wait").stderr, &["its script has --no-requeue"]);
}

#[test]
fn a_signal_without_b_reaches_steps_alone_and_a_script_may_cancel_its_array() {
    let lab = lab_with(
        "#SBATCH -t 1 --signal=USR1@58
        sleep 600 & other=$!
        srun bash -c 'trap \"echo heard 1 >>record; exit\" USR1; sleep 600 & wait'
        kill $other",
    );
    lab.ok(&format!("{SBATCH} job.sh"));
    assert_eq!(lab.inputs_that("heard"), [1]);
    lab.exits(1, &format!("{SBATCH} -a 1-9%1 --wrap 'scancel $SLURM_ARRAY_JOB_ID; sleep 600'"));
    assert_eq!(lab.count("cancelled"), 9);
}

#[test]
fn an_element_that_submits_other_indices_of_its_script_is_waited_for_with_them() {
    let lab = lab_with(
        "echo \"ran $SLURM_ARRAY_TASK_ID\" >>record
        [[ $SLURM_ARRAY_TASK_ID != 2 ]] || { sbatch -a 3-4 $0; sbatch -a 5 $0; }",
    );
    lab.ok(&format!("{SBATCH} -a 1-2 job.sh"));
    assert_eq!(lab.inputs_that("ran"), [1, 2, 3, 4, 5]);
}
