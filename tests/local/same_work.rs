//! The same command twice is the same work.

use crate::support::{Lab, assert_says};

#[test]
fn a_longer_list_adds_only_its_new_inputs() {
    let lab = Lab::new();
    lab.ok("scavenge run --input 7 --input 5 --local -- witness");
    let said = lab.exits(0, "scavenge run --range 5-7 --local -- witness").stderr;
    assert_says(&said, &["1 new task, 2 already done"]);
    assert_eq!(lab.inputs_that("start"), [5, 6, 7]);
    assert_eq!(lab.column("input"), ["7", "5", "6"]);
    assert_eq!(
        lab.ok("scavenge run --dry-run --redo --input 6 --input 9 -- witness {#} {}"),
        "witness 3 6\nwitness 4 9\n"
    );
}

#[test]
fn running_again_requeues_failures_with_the_new_limits() {
    let lab = Lab::new();
    lab.write("hold.2", "");
    lab.exits(1, "scavenge run --range 2 --local --retries 0 --timeout 100ms -- witness");
    let run = lab.start("scavenge run --range 1-2 --local --slots 2 -- witness {} 0.5");
    lab.ok("rm hold.2");
    run.exits(0);
    assert_eq!(lab.inputs_that("finish"), [1, 2]);
}

#[test]
fn other_work_under_the_same_name_is_refused_with_the_difference() {
    let lab = Lab::new();
    lab.write("fit.sh", "true");
    lab.ok("scavenge run --range 1-2 --local --env TOKEN=old-secret -- bash fit.sh");
    let refusal = |line: &str| lab.exits(2, line).stderr;
    let said = refusal(
        "scavenge run --range 1-3 --local --env TOKEN=new-secret --setup : -- bash fit.sh -v",
    );
    let differences =
        ["was: bash fit.sh\n", "now: bash fit.sh -v", "--env TOKEN differs", "--setup now: :"];
    assert_says(&said, &differences);
    assert_says(&said, &["--keep-done", "--redo", "--name"]);
    assert!(!said.contains("secret"));
    lab.write("sub/fit.sh", "true");
    assert_says(
        &refusal("cd sub; scavenge submit --env TOKEN=old-secret -- bash fit.sh"),
        &["is the work of another folder", "--name fit-sub"],
    );
    lab.write("fit.sh", "false");
    assert_says(
        &refusal("scavenge submit --range 1-2 --env TOKEN=old-secret -- bash fit.sh"),
        &["fit.sh has changed"],
    );
    assert_eq!(lab.column("state"), ["done"; 2]);
}

#[test]
fn keep_done_keeps_results_and_redo_replaces_those_that_it_lists() {
    let lab = Lab::new();
    let run = |options: &str, word: &str| {
        lab.ok(&format!(
            "scavenge run --local --name b {options} --shell -- 'echo {word} >{{out}}/{word}; :'"
        ));
        lab.ok("cd pool/results/b; echo */*")
    };
    assert_eq!(run("--range 1-2", "old"), "1/old 2/old\n");
    assert_eq!(run("--range 1-3 --keep-done", "new"), "1/old 2/old 3/new\n");
    assert_eq!(run("--range 1-3 --redo", "last"), "1/last 2/last 3/last\n");
    assert_eq!(run("--range 1 --redo", "final"), "1/final 2/last 3/last\n");
    // A result of an earlier command must never pass for one of this command's.
    lab.kill_coordinator();
    let refusal = lab
        .exits(
            2,
            "scavenge run --local --name b --range 1-3 --shell -- 'echo final >{out}/final; :'",
        )
        .stderr;
    assert_says(&refusal, &["2 results of b are stale", "was: 'echo last"]);
    run("--range 2-3 --keep-done", "final");
    assert_eq!(run("--range 1-3", "final"), "1/final 2/last 3/last\n");
}

#[test]
fn run_waits_for_its_own_inputs_only() {
    let lab = Lab::new();
    lab.write("hold.1", "");
    let _worker =
        lab.start("scavenge submit --range 1 -- witness && exec scavenge worker --slots 2");
    lab.await_record("start", 1);
    lab.ok("scavenge run --range 2 -- witness");
    assert_eq!(lab.column("state"), ["running", "done"]);
}

#[test]
fn the_nearest_pool_above_is_the_default() {
    let lab = Lab::new();
    lab.ok("unset SCAVENGE_POOL; mkdir -p a/b; scavenge submit -- true; cd a/b; scavenge submit -- echo");
    assert_eq!(lab.json("scavenge --pool scavenge-pool status --json")["tasks"]["waiting"], 2);
}

#[test]
fn commands_that_race_to_make_a_pool_share_one() {
    let lab = Lab::new();
    let racers: Vec<_> =
        (1..=6).map(|it| lab.start(&format!("scavenge submit --input {it} -- true"))).collect();
    racers.into_iter().for_each(|racer| drop(racer.exits(0)));
    assert_eq!(lab.count("waiting"), 6);
}

#[test]
fn another_command_does_not_inherit_a_checkpoint_unasked() {
    let lab = Lab::new();
    lab.script(
        "fit",
        r#"[[ $1 == typo ]] && exit 1; echo $1 >>"$SCAVENGE_OUTPUT/steps"; [[ $1 == good ]]"#,
    );
    let run = |code, rest: &str| {
        lab.exits(code, &format!("scavenge run --local --checkpoint --retries 0 {rest}"))
    };
    run(1, "-- fit typo");
    run(1, "-- fit bad");
    assert_says(&run(2, "-- fit good").stderr, &["1 checkpoint"]);
    run(0, "--keep-done -- fit good");
    assert_eq!(lab.read("pool/results/fit/1/steps"), "bad\ngood\n");
}

#[test]
fn a_local_run_leaves_other_batches_to_their_own_workers() {
    let lab = Lab::new();
    lab.ok("scavenge submit --range 1-2 --priority 9 -- witness && scavenge run --local -- true");
    assert_eq!(lab.column("attempts"), [0, 0, 1]);
}
