//! Checkpoints, rounds, slices and time limits.

use crate::support::{Lab, assert_says, is_alive, signal, until};
use nix::sys::signal::Signal;

/// Counts to its input, a step every 50 ms, and saves when it gets `$2`.
const COUNTER: &str = r#"trap 'warned=1' "$2"
    step=$(cat "$SCAVENGE_CHECKPOINT/step" 2>/dev/null || echo 0)
    echo "start $1 $step" >>record
    while ((step < $1)) && [[ ! $warned ]]; do
        sleep 0.05; echo "step $1 $((++step))" >>record; echo $step >>"$SCAVENGE_OUTPUT/steps"
    done
    echo $step >"$SCAVENGE_CHECKPOINT/step""#;

fn counted_to(last: u32) -> String {
    (1..=last).map(|step| format!("{step}\n")).collect()
}

#[test]
fn a_warned_task_resumes_with_its_checkpoint_and_output_though_it_exited_0() {
    let lab = Lab::new();
    lab.script("count", COUNTER);
    lab.ok("scavenge submit --input 60 --retries 0 --checkpoint=USR1 -- count {} USR1");
    let worker = lab.start("scavenge worker");
    lab.await_record("step", 3);
    worker.terminate();
    assert_eq!((lab.count("waiting"), lab.total("evictions")), (1, 1));
    let _worker = lab.start("scavenge worker");
    lab.ok("scavenge wait");
    assert_eq!(lab.read("pool/results/count/1/steps"), counted_to(60));
    lab.await_no_work_folders();
}

#[test]
fn the_warning_reaches_python_below_two_shells() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1 --checkpoint -- wrapped-stepper {} 9 1000");
    let worker = lab.start("scavenge worker");
    lab.await_record("step", 8);
    worker.terminate();
    assert_eq!(lab.recorded("saved"), ["1 8"]);
}

#[test]
fn a_task_that_ignores_its_warning_is_killed_after_the_grace() {
    let lab = Lab::new();
    lab.script("deaf", "trap '' TERM; . witness");
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1 --checkpoint --grace 500ms -- deaf");
    let worker = lab.start("scavenge worker");
    lab.await_record("start", 1);
    worker.terminate();
    assert!(!is_alive(lab.recorded("pid")[0].parse().unwrap()));
    assert_eq!((lab.total("evictions"), lab.total("failures")), (1, 0));
}

#[test]
fn a_frozen_attempt_that_wakes_cannot_touch_its_successors_folders() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "2s");
    lab.script("scribble", r#"here=$PWD; cd "$SCAVENGE_CHECKPOINT"
        echo "inherited $(cat state "$SCAVENGE_OUTPUT/out" | xargs)" >>$here/record
        write() { echo $1 >state; echo $1 >"$SCAVENGE_CHECKPOINT/state"; echo $1 >"$SCAVENGE_OUTPUT/out"; }
        write "by$SCAVENGE_ATTEMPT"; echo "start $$" >>$here/record
        until [[ -e $here/go.$SCAVENGE_ATTEMPT ]]; do sleep 0.05; done
        if ((SCAVENGE_ATTEMPT == 1)); then write spoilt; echo "woke up" >>$here/record; else cp state "$SCAVENGE_OUTPUT"; fi"#);
    lab.ok("scavenge submit --checkpoint -- scribble");
    let frozen = lab.start("scavenge worker --idle-exit 1s");
    lab.await_record("start", 1);
    let task = lab.recorded("start")[0].parse().unwrap();
    frozen.signal(Signal::SIGSTOP);
    signal(task, Signal::SIGSTOP);
    let _other = lab.start("scavenge worker");
    lab.await_record("start", 2);

    lab.write("go.1", "");
    signal(task, Signal::SIGCONT);
    until("the old attempt has exited 0", || !is_alive(task));
    frozen.signal(Signal::SIGCONT);
    frozen.exits(0);
    assert_eq!((lab.recorded("woke").len(), lab.count("running")), (1, 1));
    lab.ok("touch go.2; scavenge wait");
    assert_eq!(lab.recorded("inherited"), ["", "by1 by1"]);
    assert_eq!(lab.ok("cat pool/results/scribble/1/{out,state}"), "by2\nby2\n");
    lab.await_no_work_folders();
}

#[test]
fn slices_take_turns_and_lose_no_step() {
    let lab = Lab::new();
    lab.script("count", COUNTER);
    lab.ok(
        "scavenge run --range 30-31 --slice 700ms --retries 0 --local --slots 1 -- count {} TERM",
    );
    let turns: Vec<String> =
        lab.recorded("start").iter().take(4).map(|it| it[..2].to_owned()).collect();
    assert_eq!(turns, ["30", "31", "30", "31"]);
    assert_eq!(lab.read("pool/results/count/2/steps"), counted_to(31));
    assert_eq!((lab.column("round"), lab.total("evictions")), (vec![1.into(); 2], 0));
}

#[test]
fn rounds_go_to_the_back_of_the_queue() {
    let lab = Lab::new();
    lab.ok("scavenge run --range 1-2 --rounds 3 --local --slots 1 --shell -- \
        'echo round {} {round} >>record; echo $SCAVENGE_ROUND >>{checkpoint}/seen; cp {checkpoint}/seen {out}'");
    assert_eq!(lab.recorded("round"), ["1 1", "2 1", "1 2", "2 2", "1 3", "2 3"]);
    assert_eq!(lab.read("pool/results/echo/2/seen"), counted_to(3));
}

#[test]
fn until_ends_the_rounds_and_their_cap_fails_the_task() {
    let lab = Lab::new();
    let run = |cap: u32, code| {
        let options =
            format!("--range 2,4 --rounds {cap} --until '[ $(wc -l <{{out}}/log) -ge {{}} ]'");
        lab.exits(
            code,
            &format!("scavenge run --local {options} --shell -- 'echo {{round}} >>{{out}}/log; :'"),
        )
    };
    assert_says(&run(3, 1).stderr, &["still not finished after 3 rounds"]);
    assert_eq!(lab.column("state"), ["done", "failed"]);
    run(9, 0);
    assert_eq!(lab.read("pool/results/echo/2/log"), counted_to(4));
}

#[test]
fn exit_75_spends_no_retry_but_needs_progress() {
    let lab = Lab::new();
    lab.script("again", r#"echo $((SCAVENGE_ROUND * $1)) >"$SCAVENGE_CHECKPOINT/state"; ((SCAVENGE_ROUND == 12)) || exit 75"#);
    let said = lab
        .exits(1, "scavenge run --range 0-1 --checkpoint --retries 0 --local --slots 2 -- again")
        .stderr;
    assert_says(&said, &["again/1 (0): came back 10 times in a row with an unchanged checkpoint"]);
    assert_eq!(lab.column("state"), ["failed", "done"]);
}

#[test]
fn a_task_is_warned_before_its_workers_time_limit() {
    let lab = Lab::new();
    lab.script(
        "count",
        &format!("echo \"left $((SCAVENGE_DEADLINE - $(date +%s)))\" >>record; {COUNTER}"),
    );
    lab.ok(
        "scavenge submit --input 9999 --checkpoint -- count {} TERM && scavenge worker --time 4s",
    );
    assert!((1..=4).contains(&lab.recorded("left")[0].parse::<i32>().unwrap()));
    assert_eq!(
        lab.ok("cat pool/work/*.checkpoint/step").trim(),
        lab.recorded("step").len().to_string()
    );
    assert_eq!((lab.total("evictions"), lab.total("failures")), (1, 0));
}

#[test]
fn a_task_that_cannot_checkpoint_keeps_off_a_worker_that_ends_first() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name long --range 1 --estimate 2h -- witness
        scavenge submit --name saves --range 2 --estimate 2h --checkpoint -- witness");
    let _short = lab.start("scavenge worker --time 1h");
    lab.ok("scavenge wait saves");
    assert_says(
        &lab.ok("scavenge status"),
        &["long need 2h or more and cannot checkpoint", "live for 1h"],
    );
    assert_eq!(lab.inputs_that("start"), [2]);
    let _long = lab.start("scavenge worker --time 3h");
    lab.ok("scavenge wait");
}

#[test]
fn finished_tasks_tell_how_long_the_rest_will_take() {
    let lab = Lab::new();
    lab.ok("scavenge run --range 1 --local -- witness {} 3 && scavenge submit --range 2 -- witness {} 3");
    lab.ok("scavenge worker --time 2s");
    assert_eq!(lab.inputs_that("start"), [1]);
}

#[test]
fn a_task_that_outlasted_a_whole_worker_is_not_given_another_like_it() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1 -- witness && scavenge worker --time 2s && scavenge worker --time 2s");
    assert_eq!((lab.recorded("start").len(), lab.count("waiting")), (1, 1));
}

#[test]
fn a_resumed_reconstruction_gives_the_same_answer() {
    let lab = Lab::new();
    let command =
        "holography reconstruct {} {out} --backend reference --iterations 600 --save-every 0";
    lab.ok("holography simulate 1 --size 256");
    lab.ok(&format!("scavenge submit --list datasets.txt --name pieces --checkpoint -- {command}"));
    let mut saved = String::new();
    for ending in [Signal::SIGTERM, Signal::SIGKILL] {
        let (worker, before) = (lab.start("scavenge worker"), saved.clone());
        until("it has got further", || {
            saved = lab.ok("head -qn1 pool/work/*.checkpoint/wave || true");
            !saved.is_empty() && saved != before
        });
        worker.signal(ending);
        until("it is back in the queue", || lab.count("waiting") == 1);
        saved = lab.ok("head -qn1 pool/work/*.checkpoint/wave");
    }
    let _worker = lab.start("scavenge worker");
    lab.ok(&format!(
        "scavenge submit --list datasets.txt --name whole -- {command} && scavenge wait"
    ));
    let results = lab.column("result");
    assert!(results[0]["resumed_from"].as_u64() > Some(0));
    assert_eq!(results[0]["error"], results[1]["error"]);
    lab.ok("cmp pool/results/{pieces,whole}/1/phase.png");
}
