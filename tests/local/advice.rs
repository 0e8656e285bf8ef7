//! Warnings at submission, and that their hints work.

use crate::support::{Lab, assert_says};

fn said(lab: &Lab, line: &str) -> String {
    let all = lab.exits(0, &format!("scavenge run --dry-run --input 1 {line}")).stderr;
    all.split_once("a dry run, which").unwrap().0.to_owned()
}

#[test]
fn a_job_script_is_told_what_it_will_not_get() {
    let lab = Lab::new();
    lab.write("job.sbatch", "#!/bin/bash\r\n#SBATCH --gres=gpu:1\r\nmkdir $SLURM_JOB_ID\r\n");
    lab.write("fit.py", "import os\nprint(os.environ['SLURM_ARRAY_TASK_ID'])\n");
    lab.write("plain.sh", "# not #SBATCH\necho $SLURM_CPUS_PER_TASK\n");
    assert_says(&said(&lab, "-- bash job.sbatch"), &["job.sbatch has #SBATCH lines"]);
    assert_says(&said(&lab, "-- nohup python3 fit.py"), &["fit.py names a SLURM_ARRAY_ variable"]);
    assert_eq!(said(&lab, "-- bash plain.sh"), "");
    assert_eq!(said(&lab, "--shell -- 'mkdir $SLURM_JOBID'"), "");
}

#[test]
fn the_hint_for_inputs_that_are_commands_runs_them() {
    let lab = Lab::new();
    lab.write("commands", "echo 'ran a  b' >>record && true\n");
    let refusal = lab.exits(2, "scavenge run --local --list commands -- bash -c {}").stderr;
    let hint = refusal.split_once("say so: ").unwrap().1;
    lab.ok(&format!("scavenge run --local --list commands {hint}"));
    assert_eq!(lab.recorded("ran"), ["a  b"]);
}

#[test]
fn torchrun_is_told_of_its_gpus() {
    let lab = Lab::new();
    lab.script("torchrun", "");
    lab.write("train.py", "");
    assert_says(&said(&lab, "--gpus 2 -- torchrun train.py"), &["`torchrun --nproc-per-node 2`"]);
    assert_eq!(said(&lab, "--gpus 2 -- torchrun --nproc-per-node 2 train.py"), "");
    assert_eq!(said(&lab, "--gpus 1 -- torchrun train.py"), "");
}
