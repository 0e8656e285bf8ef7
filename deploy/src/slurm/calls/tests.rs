use super::*;
use scavenge_common::spec::Resubmission;

fn call(line: &str) -> Call {
    let mut words = line.split(' ');
    let (command, arguments) = (words.next().unwrap(), words.map(Into::into).collect::<Vec<_>>());
    let variable = |name: &str| match name {
        "SLURM_GPUS_ON_NODE" => Some("2".to_owned()),
        "SLURMD_NODENAME" => Some("n1".to_owned()),
        _ => None,
    };
    interpret(command, &arguments, JobId(7), variable)
}

fn split(action: Option<JobAction>, for_slurm: &str) -> Call {
    let words = for_slurm.split(' ').map(Into::into).collect();
    Call::Split { action, for_slurm: (!for_slurm.is_empty()).then_some(words) }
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
        "--version",
    ];
    for options in options {
        let rest = format!("{options} prog");
        assert_eq!(call(&format!("srun {rest}")), split(Some(JobAction::Step), &rest));
    }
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
        ("scancel -t PD 7", None, "-t PD 7"),
        ("scancel 7.1 8", None, "7.1 8"),
        ("scontrol requeue 7", Some(JobAction::Requeue), ""),
        (
            "scontrol -Q requeue Incomplete JobId=7,8",
            Some(JobAction::Requeue),
            "-Q requeue Incomplete 8",
        ),
        ("scontrol requeue 8", None, "requeue 8"),
        ("scontrol show job 7", None, "show job 7"),
    ];
    for (line, action, for_slurm) in cases {
        assert_eq!(call(line), split(action, for_slurm), "{line}");
    }
}

fn element() -> script::ScriptJob {
    let fields = vec![("JobId".into(), "904".into()), ("Command".into(), "/a b/job.sh".into())];
    let (element, pilot) = (Some((JobId(900), 3)), Some(JobId(7)));
    script::ScriptJob {
        id: JobId(904),
        element,
        states_its_array: false,
        pilot,
        next_id: JobId(950),
        fields,
    }
}

fn script_call(line: &str) -> script::ScriptCall {
    let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
    let command = words[0].to_str().unwrap();
    element().interpret(command, &words[1..], |_| None, |file| file.bytes() == b"job.sh")
}

#[test]
fn a_script_is_known_by_each_of_its_ids_and_slurm_hears_only_the_pilots() {
    let cases = [
        ("scontrol requeue 904", Some(JobAction::Requeue), ""),
        ("scontrol requeue 900_3", Some(JobAction::Requeue), ""),
        ("scancel 7", Some(JobAction::Cancel), ""),
        ("scancel -s USR1 904", Some(JobAction::Signal(10, SignalScope::Steps)), ""),
        ("scancel 900_31 9040", None, "900_31 9040"),
        ("squeue -h -j904 -o %L", None, "-h -j7 -o %L"),
        (
            "srun -n2 -o %A_%a.%t --jobid=904 prog 904",
            Some(JobAction::Step),
            "-n2 -o 900_3.%t --jobid=7 prog 904",
        ),
        ("sbatch other.sh", None, "other.sh"),
    ];
    for (line, action, for_slurm) in cases {
        assert_eq!(
            script_call(line),
            script::ScriptCall::Usual(split(action, for_slurm)),
            "{line}"
        );
    }
    assert_eq!(script_call("scancel 900"), script::ScriptCall::CancelArray);
    let update = script_call("scontrol update JobId=904 JobName=x");
    assert!(matches!(update, script::ScriptCall::Ignored(_)));
    let follower = script_call("sbatch -d afterok:904 other.sh");
    assert!(matches!(follower, script::ScriptCall::Refused(_)));
    let rewrite_answer = element().rewrite_answer(Some("JobId=7 Account=lab\n   Command=(null)\n"));
    assert_eq!(rewrite_answer, "JobId=904 Account=lab\n   Command=/a b/job.sh\n");
}

#[test]
fn a_script_that_submits_itself_asks_for_a_round() {
    let call = script_call("sbatch --parsable -a 3 -d afternotok:904 --export=ALL,N=2 job.sh -x");
    let variables = [("N".into(), "2".into())].into_iter().collect();
    let resubmission = Resubmission { arguments: vec!["-x".into()], variables };
    let action = JobAction::Resubmit(resubmission.into(), After::Failure);
    assert_eq!(call, script::ScriptCall::Resubmit(action, "950".into()));
}
