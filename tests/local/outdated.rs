//! Results that the same command would no longer give are kept, and named.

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
    let run = |options: &str| {
        lab.exits(0, &format!("scavenge run --slots 2 {options} -- witness")).stderr
    };
    assert!(!run("--range 1-2 --rounds 2").contains("warning"));
    let said = run("--range 1-3 --rounds 5");
    assert_says(&said, &["2 done tasks of witness did not run with the present --rounds"]);
    assert_eq!(
        (said.matches("warning").count(), lab.column("round")),
        (1, [2, 2, 5].map(Into::into).into())
    );
    lab.kill_coordinator();
    assert_says(&run("--range 1-3 --rounds 2"), &["1 done task", "retry --redo witness/3`"]);
    follow(&lab, &run("--range 1-3 --rounds 5"));
    assert_eq!(lab.column("round"), [5, 5, 5]);
    assert!(!run("--range 1-3 --rounds 5").contains("warning"));

    for option in ["--until true", "--require ended", "--gang 2"] {
        let name = option.split(' ').next().unwrap();
        assert_says(
            &run(&format!("--range 1-3 --rounds 5 {option}")),
            &["3 done tasks", name, "--redo"],
        );
    }
    assert!(!run("--range 1-3 --require ended --keep-done").contains("warning"));
    assert!(!run("--range 1-3 --require ended").contains("warning"));
}

#[test]
fn a_result_that_is_older_than_its_inputs_is_named_until_it_is_redone() {
    let lab = Lab::new();
    lab.script("total", "ls pool/results/witness | wc -l >$SCAVENGE_OUTPUT/sum");
    let sum = || lab.exits(0, "scavenge run --slots 2 --after witness -- total").stderr;
    lab.ok("scavenge run --slots 2 --range 1-2 -- witness");
    assert!(!sum().contains("warning"));
    lab.ok("scavenge run --slots 2 --range 1-2 -- witness");
    assert!(!sum().contains("warning"));

    for change in ["--range 1-3", "--range 1 --redo"] {
        lab.ok(&format!("scavenge run --slots 2 {change} -- witness"));
        lab.kill_coordinator();
        let (said, words) = (sum(), "1 result of total is older than its inputs: batch witness");
        assert_says(&said, &["1 already done", words]);
        assert_says(&lab.ok("scavenge status"), &[words, "--redo"]);
        assert_eq!(lab.status()["notices"][0]["kind"], "outdated");
        follow(&lab, &said);
        assert_eq!(lab.read("pool/results/total/1/sum"), "3\n");
        assert!(!sum().contains("warning") && !lab.ok("scavenge status").contains("older"));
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
    let (said, words) = (run("1-2", "--redo"), "1 result of witness is older than its parent");
    assert_says(&said, &[words, "retry --redo witness/3`"]);
    lab.kill_coordinator();
    assert_says(&run("1-2", ""), &[words]);
    assert_says(&lab.ok("scavenge status"), &[words]);
    follow(&lab, &said);
    assert_eq!(lab.inputs_that("finish"), [1, 1, 2, 2, 3, 3]);
    assert!(!run("1-2", "").contains("warning"));
}

#[test]
fn retry_says_when_the_script_has_changed() {
    let lab = Lab::new();
    lab.script("fit", "[[ $1 = 1 ]]");
    lab.exits(1, "scavenge run --slots 2 --range 1-2 --retries 0 -- fit");
    assert!(!lab.exits(0, "scavenge retry").stderr.contains("has changed"));
    lab.ok("scavenge cancel fit");
    lab.script("fit", "true");
    let said = lab.exits(0, "scavenge retry").stderr;
    assert_says(&said, &["the script of fit has changed", "--redo", "requeued 1 task"]);
    lab.ok("scavenge run --slots 2 --range 1-2 --keep-done -- fit");
    assert!(!lab.exits(0, "scavenge retry --redo fit").stderr.contains("has changed"));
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
