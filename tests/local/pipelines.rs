//! `--after-each` and `--after-any`.

use crate::support::{Lab, assert_says, until};

/// Each step adds its name to what the one before has left. `bad.INPUT` fails the first.
fn lab() -> Lab {
    let lab = Lab::new();
    lab.script(
        "prep",
        "[[ ! -e bad.$1 ]] || { echo corrupt >&2; exit 3; }
        while [[ -e hold.$1 ]]; do sleep 0.1; done; echo $1 $(cat version) >$SCAVENGE_OUTPUT/x",
    );
    lab.script("step", "echo $(cat $1/x) ${SCAVENGE_TASK%/*} >$SCAVENGE_OUTPUT/x");
    lab.write("version", "v1");
    lab
}

const LATER_STEPS: &str = "scavenge submit --name fit --after-each prep -- step {previous}
    scavenge submit --name plot --after-each fit -- step {previous}";

#[test]
fn one_corrupt_dataset_holds_up_only_its_own_successors_until_it_is_retried() {
    let lab = lab();
    lab.ok("touch bad.b hold.c; scavenge submit --retries 0 --input a --input b --input c -- prep");
    lab.ok(LATER_STEPS);
    lab.ok("scavenge submit --name sum --after-any plot --shell -- 'cat pool/results/plot/*/x >{out}/all'");
    let run = lab.start("scavenge run --slots 2 --name plot --after-each fit -- step {previous}");
    let _worker = lab.worker("--slots 2");
    until("a is through", || lab.read("pool/results/plot/1/x") == "a v1 fit plot\n");
    until("b has failed", || lab.count("failed") == 1);
    let reasons = lab.column("reason");
    assert_eq!([&reasons[7], &reasons[8]], ["waits for prep/2, which failed", "waits for prep/3"]);
    lab.kill_coordinator();
    lab.ok("rm hold.c");
    assert_says(
        &run.exits(1).stderr,
        &[
            "2 of 3 done",
            "plot/2 (b) waits for prep/2, which failed: exit code 3: corrupt",
            "`scavenge retry prep`",
        ],
    );
    lab.ok("scavenge wait sum");
    assert_eq!(lab.read("pool/results/sum/1/all"), "a v1 fit plot\nc v1 fit plot\n");

    let said = lab.exits(0, "rm bad.b; scavenge retry prep; scavenge wait").stderr;
    assert_eq!(lab.read("pool/results/plot/2/x"), "b v1 fit plot\n");
    assert_says(&said, &["sum/1: pool/results/plot, which it read, has changed"]);
}

#[test]
fn later_inputs_flow_down_and_a_redo_takes_its_successors_with_it() {
    let lab = lab();
    let _worker = lab.worker("--slots 2");
    lab.ok(&format!("scavenge submit --input a --input b -- prep; {LATER_STEPS}"));
    lab.ok("scavenge submit --name some --after-each prep --input b --shell -- 'cp $SCAVENGE_PREVIOUS/x {out} #{}'");
    lab.ok("scavenge submit --input c -- prep; scavenge wait");
    assert_eq!(lab.read("pool/results/some/1/x"), "b v1\n");
    lab.write("version", "v2");
    let said = lab.exits(1, "scavenge retry --redo prep/2; scavenge wait").stderr;
    assert_says(&said, &["requeued 1 task\nset aside 4 results", "come from different versions"]);
    lab.ok("scavenge retry --keep-done prep; scavenge wait");
    assert_eq!(
        lab.ok("cat pool/results/{plot,some}/*/x"),
        "a v1 fit plot\nb v2 fit plot\nc v1 fit plot\nb v2\n"
    );
    let dry = lab.ok(
        "scavenge run --dry-run --redo --name some --after-each prep --input b -- step {previous}",
    );
    assert_eq!(dry, format!("step {}/results/prep/2\n", lab.pool().display()));

    let said =
        lab.exits(1, "scavenge remove prep; scavenge retry --redo fit/1; scavenge wait").stderr;
    assert_says(&said, &["fit needs the results of batch prep, which was removed"]);
    lab.ok("scavenge submit --input a -- prep; scavenge wait");
    assert_eq!(lab.read("pool/results/plot/1/x"), "a v2 fit plot\n");
}

#[test]
fn links_that_cannot_work_are_refused_and_a_later_input_is_never_code() {
    let lab = lab();
    lab.ok("scavenge submit --input a -- prep; scavenge submit --name fit --after-each prep -- sh -c 'echo {}'");
    for (line, words) in [
        ("--name x --after-each prep --input z -- true", "prep has no task for the input z"),
        ("--name x --after-each none -- true", "no batch named none"),
        ("--name x --after-any none -- true", "--after-any: there is no batch named none"),
        (
            "--name x --after-each prep --stage version -- true",
            "cannot link batches that use --stage",
        ),
        ("--after-each fit -- prep", "circle: prep waits for fit waits for prep"),
        (
            "--input '$(touch x)' -- prep",
            "batch fit gets these inputs too, and the shell behind -c",
        ),
    ] {
        assert_says(&lab.exits(2, &format!("scavenge submit {line}")).stderr, &[words]);
    }
    assert_eq!(lab.count("waiting"), 2);
}

#[test]
fn stranded_tasks_are_counted_anew_after_each_change_up_the_pipeline() {
    let lab = lab();
    lab.ok(&format!("scavenge submit --range 1-3 -- prep; {LATER_STEPS}; scavenge cancel prep"));
    let stranded = || {
        lab.ok("scavenge status --all")
            .lines()
            .filter(|it| it.contains("of plot cannot start"))
            .collect::<String>()
    };
    assert_says(&stranded(), &["3 tasks"]);
    lab.ok("scavenge retry prep/2");
    assert_eq!(stranded(), "");
    lab.ok("scavenge cancel prep/2 plot/1");
    assert_says(&stranded(), &["2 tasks"]);
}
