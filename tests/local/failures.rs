//! Tasks that fail.

use crate::support::{Lab, assert_says, is_alive};

#[test]
fn a_failure_spends_a_retry_and_publishes_nothing() {
    let lab = Lab::new();
    lab.script(
        "flaky",
        r#"touch "$SCAVENGE_OUTPUT/try$SCAVENGE_ATTEMPT"
        ((SCAVENGE_ATTEMPT >= $1)) || { printf 'no luck\033[2J\n' >&2; exit 7; }"#,
    );
    let said = lab.exits(1, "scavenge run --range 2-3 --retries 1 --local -- flaky").stderr;
    assert_says(
        &said,
        &["1 task failed", "flaky/2 (3): exit code 7", "no luck\\u{1b}[2J", "scavenge why flaky/2"],
    );
    assert_eq!(lab.column("failures"), [1, 2]);
    assert_eq!(lab.column("exit_code"), [0, 7]);
    assert_eq!(lab.ok("cd pool; find results work -type f"), "results/flaky/1/try2\n");
}

#[test]
fn each_kind_of_failure_is_named() {
    let lab = Lab::new();
    lab.write("no-shebang", "echo");
    lab.ok("chmod +x no-shebang");
    let cases = [
        ("--shell -- 'kill -SEGV $$'", "killed by SIGSEGV"),
        ("--shell -- 'kill -40 $$'", "killed by signal 40"),
        ("--require phase.png -- true", "the required output phase.png is missing"),
        ("--setup 'echo no module >&2; false' -- true", "--setup failed: exit code 1\nno module"),
        ("--setup : -- not-even-after-setup", "not-even-after-setup: no such program"),
        ("-- ./no-shebang", "needs a #! line"),
        ("--until no-such-check -- true", "the --until command could not be run"),
    ];
    for (number, (command, _)) in cases.iter().enumerate() {
        lab.ok(&format!("scavenge submit --name b{number} --retries 0 {command}"));
    }
    let _worker = lab.start("scavenge worker --slots 8");
    lab.exits(1, "scavenge wait");
    for (error, (_, cause)) in lab.column("error").iter().zip(cases) {
        assert_says(error.as_str().unwrap(), &[cause]);
    }
}

#[test]
fn a_required_file_may_be_named_after_the_input() {
    let lab = Lab::new();
    lab.ok("scavenge run --range 1-2 --local --retries 0 --require {}.png --require log -- touch {}.png {out}/log");
}

#[test]
fn a_timeout_ends_even_a_task_that_ignores_sigterm() {
    let lab = Lab::new();
    let line = r#"scavenge run --local --retries 0 --timeout 1s --shell -- 'trap "" TERM; echo $$ >pid; sleep 999'"#;
    assert_says(&lab.exits(1, line).stderr, &["timed out after 1s"]);
    assert!(!is_alive(lab.read("pid").trim().parse().unwrap()));
}

#[test]
fn a_broken_command_pauses_its_batch_until_it_is_mended() {
    let lab = Lab::new();
    lab.script("fit", "echo 'No module named torch' >&2; exit 1");
    let line = "scavenge run --range 1-200 --retries 0 --local --slots 4 -- fit";
    assert_says(
        &lab.exits(1, line).stderr,
        &["paused", "none has succeeded", "No module named torch"],
    );
    assert!(lab.total("attempts") < 20);
    lab.script("fit", "true");
    lab.ok(line);
}

#[test]
fn max_failures_moves_the_pause() {
    let lab = Lab::new();
    lab.exits(
        1,
        "scavenge run --range 1-12 --retries 0 --max-failures 0 --local --slots 6 -- false",
    );
    assert_eq!(lab.count("failed"), 12);
    let line =
        "scavenge run --range 1-9 --retries 0 --max-failures 1 --local --slots 1 -- test {} != 2";
    assert_says(&lab.exits(1, line).stderr, &["--max-failures is 1"]);
    assert_eq!((lab.count("done"), lab.count("waiting")), (1, 7));
}

#[test]
fn a_last_retry_runs_on_another_gpu() {
    let lab = Lab::new();
    lab.script("where", r#"echo "on $CUDA_VISIBLE_DEVICES" >>record; false"#);
    lab.exits(1, "scavenge run --retries 1 --local --devices a,b -- where");
    assert_eq!(lab.recorded("on"), ["a", "b"]);
}
