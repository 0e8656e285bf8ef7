//! What a task is given, and what comes back from it.

use crate::support::{Lab, assert_says, until};
use serde_json::{Value, json};

const HOSTILE: &str = "a b'; $(touch x) \"`touch x`\" \\ * {out}";

#[test]
fn outputs_are_published_and_results_returned() {
    let lab = Lab::new();
    lab.script(
        "square",
        r#"echo "{\"square\": $(($1 * $1)), \"note\": \"=1+1\"}" >"$2/result.json""#,
    );
    let said = lab.exits(0, "scavenge run --range 2-4 --local -- square {} {out}").stderr;
    assert_says(
        &said,
        &["created the pool pool", "3 of 3 done", "results are in pool/results/square"],
    );
    let output = lab.path("pool/results/square/2");
    let expected = json!({
        "id": "square/2", "batch": "square", "input": "3", "fields": {}, "state": "done",
        "attempts": 1, "evictions": 0, "failures": 0, "round": 1, "exit_code": 0, "output": output,
        "result": {"square": 9, "note": "=1+1"}, "error": null, "reason": null, "node": null,
        "gpu": null, "staged": [], "job_name": null,
    });
    let mut task = lab.json("scavenge tasks --json")[1].take();
    assert!(task.as_object_mut().unwrap().remove("elapsed_seconds").unwrap().is_f64());
    assert!(task.as_object_mut().unwrap().remove("peak_memory_bytes").unwrap().is_u64());
    assert_eq!(task, expected);
    let row = format!("square/2,3,{},9,'=1+1\n", output.display());
    assert_says(&lab.ok("scavenge results"), &["id,input,output,square,note\n", &row]);
    let counts = json!({"waiting": 0, "running": 0, "done": 3, "failed": 0, "cancelled": 0});
    assert_eq!(lab.status()["tasks"], counts);
}

#[test]
fn quick_tasks_find_fresh_folders_whatever_the_last_one_did_to_its_own() {
    let lab = Lab::new();
    lab.script(
        "deed",
        r#"for folder in "$SCAVENGE_OUTPUT" "$SCAVENGE_SCRATCH"; do
            echo "found $(stat -c %a "$folder") $(ls -A "$folder")" >>record
        done
        case $(($1 % 12)) in
            1) echo "$1" >"$SCAVENGE_OUTPUT/.number" ;;
            3) mkdir "$SCAVENGE_SCRATCH/litter" ;;
            5) chmod 700 "$SCAVENGE_OUTPUT" ;;
            7) chmod 500 "$SCAVENGE_SCRATCH" ;;
            9) rmdir "$SCAVENGE_OUTPUT" "$SCAVENGE_SCRATCH"; mkdir "$SCAVENGE_OUTPUT" ;;
            11) rmdir "$SCAVENGE_SCRATCH"; ln -s "$SCAVENGE_OUTPUT" "$SCAVENGE_SCRATCH" ;;
        esac"#,
    );
    lab.ok("umask 022; scavenge run --range 1-120 --slots 2 -- deed");
    assert_eq!(lab.recorded("found"), ["755 "; 240]);
    let published: String = (1..120).step_by(12).map(|it| format!("{it}/.number:{it}\n")).collect();
    assert_eq!(lab.ok("cd pool/results/deed; grep -r . | sort -n"), published);
    lab.await_no_work_folders();
}

#[test]
fn a_task_starts_with_no_signal_blocked_or_ignored_and_nothing_to_read() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name it -- grep -hE '^Sig(Blk|Ign)' /proc/self/status -");
    let _worker = lab.start("trap '' QUIT CHLD; exec scavenge worker");
    lab.ok("scavenge wait");
    let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap();
    // The C library keeps those from 32 on for itself.
    let masks: Vec<u64> = lab.ok("scavenge logs it").lines().map(|it| mask(it) << 33).collect();
    assert_eq!(masks, [0, 0]);
}

#[test]
fn a_silent_task_leaves_no_file() {
    let lab = Lab::new();
    lab.ok("scavenge run --range 1-20 --local -- true");
    assert_eq!(lab.ok("find pool -mindepth 2 -not -path 'pool/private/*'"), "");
    assert_eq!(lab.column("output"), vec![Value::Null; 20]);
}

#[test]
fn a_bad_or_huge_result_is_published_but_not_returned() {
    let lab = Lab::new();
    lab.write("1", "{\"loss\": }");
    lab.write("2", &format!("\"{}\"", "x".repeat(1 << 20)));
    lab.write("3", &format!("\"{}\"", "x".repeat((1 << 20) - 2)));
    let said = lab.exits(0, "scavenge run --range 1-3 --local -- cp {} {out}/result.json").stderr;
    assert_says(&said, &["the result.json of 2 tasks was not returned"]);
    assert_says(&lab.ok("scavenge tasks"), &["is not valid JSON", "at most 1 MiB"]);
    assert_eq!(lab.read("pool/results/cp/1/result.json"), lab.read("1"));
    assert_eq!(lab.column("result")[2].as_str().unwrap().len(), (1 << 20) - 2);
}

#[test]
fn an_input_arrives_as_its_own_characters() {
    let lab = Lab::new();
    lab.write("list", HOSTILE);
    let commands = [
        "-- printf %s",
        "--shell -- printf %s",
        "--shell -- 'printf %s \"{}\"'",
        "--shell -- \"printf %s '{}' | cat\"",
        "--no-placeholders -- sh -c 'printf %s \"$SCAVENGE_INPUT\"'",
    ];
    for (number, command) in commands.iter().enumerate() {
        lab.ok(&format!("scavenge run --list list --local --name b{number} {command}"));
        assert_eq!(lab.ok(&format!("scavenge logs b{number}/1")), HOSTILE, "{command}");
    }
    let refusal = lab.exits(2, "scavenge run --list list --local -- sh -c 'echo {}'").stderr;
    assert_says(&refusal, &["as code", "--shell"]);
    assert!(!lab.path("x").exists());
}

#[test]
fn a_name_that_is_not_utf8_reaches_its_task() {
    let lab = Lab::new();
    lab.ok(r"echo found >$'caf\xe9' && printf 'caf\xe9\n' | scavenge run --list - --local -- cat");
    assert_eq!(lab.ok("scavenge logs cat/1"), "found\n");
}

#[test]
fn a_dry_run_prints_the_commands_of_every_source_and_changes_nothing() {
    let lab = Lab::new();
    lab.write("d/b.h5", "");
    lab.write("d/a 1.h5", "");
    lab.write("sweep.csv", "rate,seed\n0.10,007\n");
    let dry = |line: &str| lab.ok(&format!("scavenge run --dry-run {line}"));
    assert_eq!(dry("--glob 'd/*.h5' -- echo {#} {/.} {//}"), "echo 1 'a 1' d\necho 2 b d\n");
    assert_eq!(dry("--table sweep.csv -- echo --seed={seed} {rate}"), "echo --seed=007 0.10\n");
    assert_eq!(
        dry("--range 09-10 --shell -- 'echo ${HOME} >{}.txt'"),
        "echo ${HOME} >09.txt\necho ${HOME} >10.txt\n"
    );
    assert_eq!(dry("--input x --input -y -- echo"), "echo x\necho -y\n");
    assert_eq!(dry("-- echo"), "echo\n");
    assert!(!lab.pool().exists());
}

#[test]
fn a_task_sees_the_submitters_world_and_the_workers_node() {
    let lab = Lab::new();
    lab.script("look", r#"pwd; ls -A "$SCAVENGE_OUTPUT"; touch "$SCAVENGE_SCRATCH/f" && env"#);
    lab.write("sub/table.csv", "file,n\nx.h5,2\n");
    lab.ok("cd sub && MINE=1 SLURM_JOB_NAME=login TMPDIR=/nowhere SCAVENGE_CHECKPOINT=/stale \
            scavenge submit --table table.csv --env GIVEN=a=b -- look");
    let _worker = lab.start("THEIRS=1 SLURM_JOB_NAME=pilot SLURM_NTASKS=4 SLURM_PROCID=0 exec scavenge worker --devices 5");
    lab.ok("scavenge wait");
    let (seen, root) = (lab.ok("scavenge logs look/1"), lab.path("").display().to_string());
    assert!(seen.starts_with(&format!("{root}sub\n")), "{seen}");
    let (pool, tmp) = (format!("SCAVENGE_POOL={root}pool"), format!("TMPDIR={root}tmp"));
    let lines = [
        "MINE=1",
        "GIVEN=a=b",
        "SLURM_JOB_NAME=pilot",
        "CUDA_VISIBLE_DEVICES=5",
        "SCAVENGE_TASK=look/1",
        "SCAVENGE_INPUT=x.h5",
        r#"SCAVENGE_FIELDS={"file":"x.h5","n":"2"}"#,
        "SCAVENGE_ATTEMPT=1",
        "SCAVENGE_ROUND=1",
        &pool,
        &tmp,
    ];
    for line in lines {
        assert!(seen.lines().any(|it| it == line), "{line} is not in:\n{seen}");
    }
    for hidden in
        ["THEIRS", "ROCR_VISIBLE_DEVICES", "SLURM_NTASKS", "SLURM_PROCID", "SCAVENGE_CHECKPOINT"]
    {
        assert!(!seen.contains(hidden), "{hidden}");
    }
    let scratch = seen.lines().find_map(|line| line.strip_prefix("SCAVENGE_SCRATCH=")).unwrap();
    assert!(!std::path::Path::new(scratch).exists());
}

#[test]
fn scratch_is_empty_and_writable_whatever_the_last_task_did_to_its_own() {
    let lab = Lab::new();
    lab.script(
        "messy",
        r#"s=$SCAVENGE_SCRATCH; [[ ! -L $s && ! $(ls -A $s) && $(stat -c %a $s) == 7* ]] || exit 1
        case $1 in 2) touch $s/.left ;; 4) chmod 500 $s ;; 6) rmdir $s; ln -s $PWD/own $s ;; esac"#,
    );
    lab.ok("mkdir own; scavenge run --range 1-8 --retries 0 --slots 1 -- messy");
    assert!(lab.path("own").is_dir());
}

#[test]
fn no_two_tasks_hold_one_gpu() {
    let lab = Lab::new();
    lab.script(
        "claim",
        r#"set -e; gpus=${CUDA_VISIBLE_DEVICES//,/ }
        echo "got $SCAVENGE_TASK $gpus" >>record; mkdir $gpus; sleep 0.05; rmdir $gpus"#,
    );
    let wide = lab.start("scavenge run --name wide --range 1-4 --gpus 2 --retries 0 --local --devices GPU-a,GPU-b,MIG-c -- claim");
    lab.ok("scavenge run --range 1-12 --retries 0 --local --devices GPU-a,GPU-b,MIG-c -- claim");
    wide.exits(0);
    let got = lab.recorded("got");
    assert_eq!((got.len(), lab.total("failures")), (16, 0));
    for line in &got {
        assert_eq!(line.split(' ').count(), if line.starts_with("wide") { 3 } else { 2 }, "{line}");
    }
    assert!(got.iter().any(|line| line.ends_with("MIG-c")));
}

#[test]
fn slots_say_how_many_run_at_once() {
    let lab = Lab::new();
    lab.write("hold", "");
    let run = lab.start("scavenge run --range 1-9 --local --slots 7 --cpus 64 -- witness");
    lab.await_record("start", 7);
    assert_eq!((lab.count("running"), lab.count("waiting")), (7, 2));
    lab.ok("rm hold");
    run.exits(0);
}

#[test]
fn setup_runs_once_and_leaves_its_variables() {
    let lab = Lab::new();
    lab.write("modules/only-after-setup", "#!/bin/sh\necho \"saw $LOADED\" >>record\n");
    lab.ok(r#"chmod +x modules/*; scavenge run --range 1-6 --local --slots 3 \
        --setup 'echo "setup $#" >>record; export LOADED="a b" PATH=$PWD/modules:$PATH' -- only-after-setup"#);
    assert_eq!(lab.recorded("setup"), ["0"]);
    assert_eq!(lab.recorded("saw"), ["a b"; 6]);
}

#[test]
fn logs_can_be_followed_across_attempts() {
    let lab = Lab::new();
    lab.script(
        "talk",
        r#"echo "out $SCAVENGE_ATTEMPT"; echo "err $SCAVENGE_ATTEMPT" >&2
        until [[ -e go ]]; do sleep 0.05; done; ((SCAVENGE_ATTEMPT == 2))"#,
    );
    let run = lab.start("scavenge run --local -- talk");
    until("it has printed", || lab.path("pool/logs/talk/1.1.err").exists());
    let follow = lab.start("scavenge logs talk/1 -f");
    follow.await_saying("err 1");
    lab.write("go", "");
    assert_says(&follow.exits(0).stdout, &["out 1\n", "err 1\n", "out 2\n", "err 2\n"]);
    run.exits(0);
    assert_eq!(lab.ok("scavenge logs talk/1 --stderr --attempt 2"), "err 2\n");
}

#[test]
fn a_read_only_output_is_published_and_can_be_removed() {
    let lab = Lab::new();
    lab.script("sealed", r#"mkdir "$1/sub"; touch "$1/sub/file"; chmod -R a-w "$1""#);
    lab.ok("scavenge run --local -- sealed {out} && test -e pool/results/sealed/1/sub/file");
    lab.ok(
        "chmod -R a-w pool/results/sealed; scavenge remove sealed; test ! -e pool/results/sealed",
    );
}

#[test]
fn bash_does_not_read_the_users_bashrc() {
    let lab = Lab::new();
    lab.write(".bashrc", "export CUDA_VISIBLE_DEVICES=7 MINE=spoilt");
    lab.ok("HOME=$PWD SSH_CLIENT='1 2 3' MINE=kept scavenge run --local --devices 0 --setup : --shell -- \
        'echo $CUDA_VISIBLE_DEVICES $MINE'");
    assert_eq!(lab.ok("scavenge logs echo/1"), "0 kept\n");
}

#[test]
fn a_value_is_refused_where_bash_cannot_keep_it_data() {
    let lab = Lab::new();
    let sum = |input: &str| {
        format!("scavenge run --local --input '{input}' --shell -- 'echo $(({{}} + 1))'")
    };
    assert_says(&lab.exits(2, &sum("a[$(touch x)]")).stderr, &["as code"]);
    lab.ok(&sum("41"));
    assert_eq!(lab.ok("scavenge logs echo/1"), "42\n");
    let document = "scavenge run --local --input 1 --shell -- 'cat <<END\npath: {}\nEND'";
    assert_says(&lab.exits(2, document).stderr, &["here-document"]);
}

#[test]
fn a_slow_setup_is_named_and_has_a_log() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "16s");
    let run = lab.start(
        "scavenge run --local --setup 'echo solving; until [ -e go ]; do sleep 0.1; done' -- true",
    );
    run.await_saying("waiting for their --setup");
    assert_eq!(lab.ok("touch go; cat pool/logs/true/setup.*.log"), "solving\n");
    run.exits(0);
}
