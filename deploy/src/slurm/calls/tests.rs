use super::*;

const PILOT: JobId = JobId(7);
const ARRAY: u64 = 1_500_000_900;

/// A task of `scavenge run` that has its pilot's id.
fn task() -> OwnJob {
    OwnJob { id: PILOT, element: None, pilot: Some(PILOT), script: None }
}

fn element(steps: Steps) -> OwnJob {
    let script = Some(ScriptJob {
        steps,
        given: Default::default(),
        fields: vec![("Command".into(), "/a b/job.sh".into())],
    });
    OwnJob { id: JobId(ARRAY + 4), element: Some((JobId(ARRAY), 3)), script, ..task() }
}

/// In these lines, `#` stands for the first digits of the pool's ids.
fn spelt(line: &str) -> Vec<OsString> {
    line.replace('#', "1500000").split(' ').map(Into::into).collect()
}

fn call_in(job: &OwnJob, line: &str) -> Call {
    let words = spelt(line);
    let variable = |name: &str| match name {
        "SLURM_GPUS_ON_NODE" => Some("2".to_owned()),
        "SLURMD_NODENAME" => Some("n1".to_owned()),
        "SLURM_JOB_ID" => Some(job.id.to_string()),
        _ => None,
    };
    interpret(job, words[0].to_str().unwrap(), &words[1..], variable, || 5)
}

fn call(line: &str) -> Call {
    call_in(&task(), line)
}

fn split(action: Option<JobAction>, for_slurm: &str) -> Call {
    let for_slurm = (!for_slurm.is_empty()).then(|| spelt(for_slurm));
    Call::Split(Split { action, for_slurm, cancelled: PoolJobs::default() })
}

fn real_step(job: &OwnJob, line: &str) -> Vec<OsString> {
    match call_in(job, line) {
        Call::RealStep(step) => step.arguments(|_| unreachable!()).unwrap(),
        other => panic!("{line}: {other:?}"),
    }
}

fn one_process(line: &str) -> OneProcess {
    match call(line) {
        Call::OneProcess(process) => process,
        other => panic!("{line}: {other:?}"),
    }
}

#[test]
fn one_process_is_found_in_every_spelling_and_keeps_its_own_arguments() {
    let options = [
        "--",
        "-n1",
        "-ul -N 1 -n 1",
        "-K1 --cpu-bind=none --mem 4G",
        "--unbuf --ntasks-per-n=1 --exclusive --kill-on-bad-exit=1",
        "--ntasks=1 --ntasks-per-node=4 --jobid 7",
    ];
    for options in options {
        assert_eq!(one_process(&format!("srun {options} prog -n 2")).argv, ["prog", "-n", "2"]);
    }
}

#[test]
fn several_processes_and_unknown_options_go_to_slurm() {
    let options = [
        "-n2",
        "-Xn2",
        "-En2",
        "--nodes=2",
        "--ntasks-per-node 2",
        "--ntasks-per-gpu=1",
        "--jobid=8",
        "--container-image=x",
        "--multi-prog",
    ];
    for options in options {
        assert_eq!(real_step(&task(), &format!("srun {options} prog")).last().unwrap(), "prog");
    }
    assert_eq!(call("srun --version"), split(None, "--version"));
}

#[test]
fn files_are_named_as_srun_names_them() {
    let process = one_process("srun -J fit -o %x-%4j.%N.%2t%%%q -i none --gres=gpu:1 prog");
    let log = Some("fit-0007.n1.00%%q".into());
    assert_eq!(process.streams, [Some("/dev/null".into()), log.clone(), log]);
    assert_eq!(process.gpus, Some(1));
}

#[test]
fn only_the_own_job_is_taken_out_of_a_call() {
    let cases = [
        ("scancel 7", Some(JobAction::Cancel), ""),
        ("scancel -Q 6,7 77", Some(JobAction::Cancel), "--quiet 6 77"),
        ("scancel --signal=KILL 7.batch", Some(JobAction::Cancel), ""),
        ("scancel 7 -bs USR1", Some(JobAction::Signal(10, SignalScope::Top)), ""),
        ("scancel -n 7", None, "-n 7"),
        ("scancel -t PD 7", None, ""),
        ("scancel 7.1 8", None, "7.1 8"),
        ("scontrol requeue 7", Some(JobAction::Requeue), ""),
        (
            "scontrol -Q requeue Incomplete JobId=7,8",
            Some(JobAction::Requeue),
            "-Q requeue Incomplete 8",
        ),
        ("scontrol requeue 8", None, "requeue 8"),
        ("scontrol show job 8", None, "show job 8"),
    ];
    for (line, action, for_slurm) in cases {
        assert_eq!(call(line), split(action, for_slurm), "{line}");
    }
}

#[test]
fn a_script_is_known_by_each_of_its_ids_and_slurm_hears_only_the_pilots() {
    let job = element(Steps::All);
    let cases = [
        ("scontrol requeue #904", Some(JobAction::Requeue), ""),
        ("scontrol requeue #900_3", Some(JobAction::Requeue), ""),
        ("scancel 7", Some(JobAction::Cancel), ""),
        ("scancel -s USR1 #904", Some(JobAction::Signal(10, SignalScope::Steps)), ""),
        ("scancel 900_31 9040", None, "900_31 9040"),
        ("sstat -j #904.batch", None, "-j 7.batch"),
        ("sbatch --version", None, "--version"),
    ];
    for (line, action, for_slurm) in cases {
        assert_eq!(call_in(&job, line), split(action, for_slurm), "{line}");
    }
    let Call::Split(Split { cancelled, for_slurm, action: None }) = call_in(&job, "scancel #900,8")
    else {
        panic!("the array is the pool's to cancel");
    };
    assert_eq!((cancelled.ids, for_slurm), (vec![ARRAY.to_string()], Some(spelt("8"))));
    assert!(matches!(call_in(&job, "scontrol update JobId=#904 JobName=x"), Call::Ignored(_)));
    assert_eq!(call_in(&job, "sbatch -d afterok:#904 other.sh"), Call::Submit);
    assert_eq!(
        call_in(&job, "squeue -h -j#904 -t pd,R"),
        Call::List(
            PoolJobs {
                ids: vec![job.id.to_string()],
                names: vec![],
                states: vec!["pd".into(), "R".into()]
            },
            spelt("-h -j7 -t pd,R --states=RUNNING")
        )
    );
    assert_eq!(job.rewrite_row("0:07 7|R 7", "9_3", true), "0:07 9_3|PD 7");
    let answer = job.rewrite_answer(Some("JobId=7 Account=lab\n   Command=(null)\n"));
    assert_eq!(answer, "JobId=1500000904 Account=lab\n   Command=/a b/job.sh\n");
}

#[test]
fn a_real_job_that_waits_for_a_task_waits_for_its_pilot() {
    let job = OwnJob { id: JobId(ARRAY), ..task() };
    assert_eq!(
        call_in(&job, "sbatch -d afterok:#900:8 -o #900 next.sh"),
        split(None, "--output=#900 --dependency=afterok:7:8 -- next.sh")
    );
}

#[test]
fn a_real_step_gets_the_jobs_id_in_its_variables_and_its_files() {
    let job = element(Steps::All);
    let wrapper = "/usr/bin/env SLURM_JOB_ID=#904 SLURM_STEPID=5 SLURM_STEP_ID=5";
    let cases = [
        (
            "-n2 -o %A_%a.%t.%J.%r%%j --jobid=#904 prog #904",
            "--ntasks=2 --output=#900_3.%t.#904.5.0%%j --jobid=7 --job-name=prog ENV prog #904",
        ),
        (
            "-J fit ./lr=1/go",
            "--job-name=fit /usr/bin/env SLURM_JOB_ID=#904 SLURM_JOB_NAME=fit SLURM_STEPID=5 SLURM_STEP_ID=5 nice -n0 ./lr=1/go",
        ),
        ("--site-value v --site-flag sh x", "--site-value=v --site-flag --job-name=sh ENV sh x"),
        ("--container-writable inside x", "--container-writable --job-name=inside ENV inside x"),
        ("a : -K b", "--job-name=a ENV a : --kill-on-bad-exit --job-name=b ENV b"),
        ("--jobid 8 prog", "--jobid=8 prog"),
    ];
    for (given, expected) in cases {
        let expected = spelt(&expected.replace("ENV", wrapper));
        assert_eq!(real_step(&job, &format!("srun {given}")), expected);
    }
}

#[test]
fn only_a_plain_step_stays_to_hear_its_jobs_signal() {
    let job = element(Steps::AllButAPlainOne);
    for (options, stays) in [("-u", true), ("--export=ALL", true), ("-l", false), ("-t1", false)] {
        let call = call_in(&job, &format!("srun {options} prog"));
        assert_eq!(matches!(call, Call::OneProcess(_)), stays, "{options}");
    }
}
