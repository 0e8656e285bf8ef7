//! `scavenge sbatch`, with no Slurm. `tests/slurm/sbatch.rs` compares it with the real one.

use crate::support::{Lab, assert_says, signal, until};
use nix::sys::signal::Signal;

const SBATCH: &str = "scavenge sbatch --slots 2 --wait";

fn lab_with(body: &str) -> Lab {
    let lab = Lab::new();
    lab.write("job.sh", &format!("#!/bin/bash\n{body}\n"));
    lab
}

#[test]
fn the_same_command_resumes_and_some_indices_are_part_of_the_whole() {
    let lab = lab_with(
        "#SBATCH --array=0-5%1
        echo \"ran $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_JOB_ID\" >>record
        [[ $SLURM_ARRAY_TASK_ID != 3 || -e mended ]] || { echo broken >&2; exit 9; }",
    );
    let first = lab.exits(1, &format!("{SBATCH} job.sh"));
    assert_eq!(first.stdout, "job\n");
    assert_says(&first.stderr, &["job/4 (3): exit code 9", "broken"]);
    assert_eq!(lab.ok("scavenge logs job/4"), "broken\n");
    lab.write("mended", "");
    let said = lab.exits(0, &format!("{SBATCH} --array=3,4 ./job.sh")).stderr;
    assert_says(&said, &["1 requeued, 1 already done", "so it resumes"]);
    assert!(!said.contains("options changed"), "{said}");
    lab.ok(&format!("{SBATCH} -a 4 --redo job.sh"));
    let ran = lab.recorded("ran");
    assert_eq!((&ran[6..], ran.len()), (&ran[3..5], 8));

    lab.ok(&format!("sed -i '2s/$/ --time=9/' job.sh; {SBATCH} job.sh"));
    let said = lab.exits(2, &format!("sed -i s/0-5/0-7/ job.sh; {SBATCH} job.sh")).stderr;
    assert_says(&said, &["not the same work", "SLURM_ARRAY_TASK_COUNT differs"]);
    assert_eq!(lab.recorded("ran").len(), 8);
}

#[test]
fn a_script_that_is_also_on_the_path_does_not_pass_for_an_edited_one() {
    let lab = Lab::new();
    lab.script("job.sh", "exit 1");
    lab.exits(1, &format!("{SBATCH} bin/job.sh"));
    assert_eq!(lab.exits(0, "scavenge retry").stderr.lines().next(), Some("requeued 1 task"));
}

#[test]
fn a_loop_over_arguments_or_variables_makes_a_batch_for_each() {
    let lab = lab_with("echo \"ran $1$RATE\" >>record");
    let each = format!(
        "{SBATCH} job.sh 1; {SBATCH} job.sh 2; RATE=3 {SBATCH} job.sh; {SBATCH} --export=ALL,RATE=4 job.sh"
    );
    let names = lab.ok(&each);
    assert_eq!(lab.ok(&format!("export UNRELATED=1; {each}")), names);
    assert_eq!(lab.inputs_that("ran"), [1, 2, 3, 4]);
}

#[test]
fn the_script_is_frozen_and_dependencies_name_batches() {
    let lab = lab_with(
        "until [[ -e go ]]; do sleep 0.05; done; echo \"ran 1$SLURM_ARRAY_TASK_ID\" >>record",
    );
    lab.ok("first=$(scavenge sbatch --slots 4 --parsable -a 1-2 job.sh); echo exit >job.sh
        second=$(scavenge sbatch --local -a 1-2 -d aftercorr:$first --wrap 'grep -q \"ran 1$SLURM_ARRAY_TASK_ID\" record')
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
        ("-d afterok:123 job.sh", "not for Slurm's jobs"),
        ("-d singleton job.sh", "no such way to wait"),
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
    until("it is evicted", || lab.total("evictions") + u64::from(lab.column("round") != [1]) > 0);
}

const HOLD: &str = "echo \"holding $(cut -d' ' -f4 /proc/$PPID/stat)\" >>record; sleep 600 & wait";

#[test]
fn a_script_that_answers_its_signal_with_sbatch_gets_a_round_and_keeps_what_it_makes() {
    let lab = lab_with(&format!(
        "#SBATCH --signal=B:USR2
        trap 'sbatch job.sh again; exit' USR2
        echo \"start $1\" >>made; [[ $1 ]] && exit; {HOLD}"
    ));
    evict(&lab, "--makes made");
    lab.ok("scavenge resume --local; scavenge wait");
    assert_eq!(lab.read("made"), "start \nstart again\n");
    assert_eq!(lab.ok("ls slurm-*.out | wc -l"), "2\n");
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
