//! Results that the same command would no longer give, for reasons that no file shows.

use crate::support::{Lab, assert_says};

/// Runs the first command in backticks of a hint.
fn follow(lab: &Lab, said: &str) {
    let hint = said.split("hint: `").nth(1).unwrap();
    lab.ok(&format!(
        "{} && scavenge resume --slots 2 && scavenge wait",
        hint.split('`').next().unwrap()
    ));
}

#[test]
fn done_tasks_that_missed_a_new_option_are_counted() {
    let lab = Lab::new();
    let run = |code, options: &str| {
        lab.exits(code, &format!("scavenge run --slots 2 {options} -- witness")).stderr
    };
    run(0, "--range 1-2 --rounds 2");
    assert_says(
        &run(2, "--range 1-3 --rounds 5"),
        &["2 results of witness are stale", "--rounds has changed"],
    );
    run(0, "--input 3 --rounds 5");
    lab.kill_coordinator();
    assert_says(&run(2, "--range 1-3 --rounds 2"), &["1 result of witness is stale"]);
    run(0, "--range 1-3 --rounds 5 --redo-stale");
    assert_eq!(
        (lab.column("round"), lab.column("attempts")[2].clone()),
        (vec![5.into(); 3], 5.into())
    );

    for option in ["--until true", "--require ended", "--gang 2"] {
        let name = option.split(' ').next().unwrap();
        assert_says(
            &run(2, &format!("--range 1-3 --rounds 5 {option}")),
            &["3 results", name, "--redo-stale"],
        );
    }
    for options in ["--require ended --keep-done", "--require ended", ""] {
        assert_says(&run(0, &format!("--range 1-3 {options}")), &["3 already done"]);
    }
}

#[test]
fn a_result_that_was_not_watched_is_in_doubt_once_the_batch_before_it_has_changed() {
    let lab = Lab::new();
    lab.script("total", "ls pool/results/witness | wc -l >$SCAVENGE_OUTPUT/sum");
    let sum =
        |code| lab.exits(code, "scavenge run --slots 2 --no-trace --after witness -- total").stderr;
    for _ in 0..2 {
        lab.ok("scavenge run --slots 2 --range 1-2 -- witness");
        sum(0);
    }
    for change in ["--range 1-3", "--range 1 --redo"] {
        lab.ok(&format!("scavenge run --slots 2 {change} -- witness"));
        lab.kill_coordinator();
        assert_says(&sum(2), &["the results of witness, which it ran after, have changed"]);
        follow(&lab, &lab.exits(0, "scavenge results total").stderr);
        assert_eq!(lab.read("pool/results/total/1/sum"), "3\n");
        assert!(!sum(0).contains("warning"));
    }
}

#[test]
fn a_child_that_its_redone_parent_did_not_add_again_is_named_if_the_user_had_added_it() {
    let lab = Lab::new();
    lab.script("parent", "scavenge submit --range $(<children) -- witness");
    let run = |children, options| {
        lab.write("children", children);
        lab.exits(0, &format!("scavenge run --slots 2 {options} -- parent")).stderr
    };
    lab.ok("scavenge run --slots 2 --range 1-3 -- witness");
    assert!(!run("1-3", "").contains("warning"));
    run("1-2", "--redo");
    lab.kill_coordinator();
    let said = lab.exits(0, "scavenge results witness").stderr;
    assert_says(&said, &["1 result of witness is stale", "the task that added it"]);
    follow(&lab, &said);
    assert_eq!(lab.inputs_that("finish"), [1, 1, 2, 2, 3, 3]);
    assert!(!run("1-2", "").contains("warning"));
}

#[test]
fn retry_runs_a_mended_script_and_the_batch_is_then_mixed() {
    let lab = Lab::new();
    lab.script("fit", "[[ $1 = 1 ]]");
    lab.exits(1, "scavenge run --slots 2 --range 1-2 --retries 0 -- fit");
    lab.script("fit", "true");
    assert_says(
        &lab.exits(0, "scavenge retry").stderr,
        &["bin/fit has changed", "requeued 1 task"],
    );
    let said = lab.exits(1, "scavenge resume --local; scavenge wait").stderr;
    assert_says(&said, &["2 of 2 done", "different versions of bin/fit"]);
    follow(&lab, &said);
}

#[test]
fn a_new_column_is_explained_and_its_hint_keeps_the_results() {
    let lab = Lab::new();
    let run = |verb: &str, table| {
        lab.write("t.csv", table);
        lab.exits(0, &format!("scavenge {verb} --table t.csv -- witness {{n}}")).stderr
    };
    run("run --slots 2", "n,size\n1,a\n2,b\n");
    assert!(!run("run --slots 2", "Size,n\na,1\nb,2\nc,3\n").contains("warning"));
    let said = run("submit", "n,size,Note\n1,a,x\n2,b,y\n3,c,z\n");
    assert_says(
        &said,
        &["every row counts as a new task", "column Note is new", "earlier columns"],
    );

    lab.ok("scavenge cancel witness");
    assert_says(&run("run --slots 2", "n,size\n1,a\n2,b\n3,c\n"), &["3 already done"]);
    assert_eq!(lab.inputs_that("finish"), [1, 2, 3]);
}
