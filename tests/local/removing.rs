//! Dropping tasks, and telling one input from another.

use crate::support::{Lab, assert_says};

fn with_data() -> Lab {
    let lab = Lab::new();
    lab.ok("mkdir data; for name in a b c; do echo $name >data/$name; done");
    lab
}

#[test]
fn a_wrong_row_goes_with_its_later_steps_and_comes_back_if_it_is_listed() {
    let lab = with_data();
    let (first, second) = (
        "scavenge run --local --glob 'data/*' -- cp {} {out}",
        "scavenge run --local --after-each cp -- ls {previous}",
    );
    lab.ok(&format!("{first}; {second}; scavenge results cp --to 'out/{{/}}'; mv data/b ."));
    let said = lab.exits(0, first).stderr;
    assert_says(&said, &["also has 1 task that this command does not list, for data/b"]);
    lab.ok(said.split('`').find(|it| it.starts_with("scavenge remove")).unwrap());
    lab.kill_coordinator();
    assert_eq!(lab.column("id"), ["cp/1", "cp/3", "ls/1", "ls/3"]);
    assert_eq!(lab.ok("ls pool/results/cp; cat pool/kept/cp/2/*/b"), "1\n3\nb\n");
    assert!(!lab.exits(0, first).stderr.contains("does not list"));
    lab.ok(&format!("{second}; scavenge retry; scavenge wait; scavenge run --local --after-each cp -- du {{previous}}"));
    assert_eq!((lab.count("done"), lab.count("cancelled")), (6, 0));
    assert_says(&lab.ok("scavenge why cp/2"), &["it was removed"]);
    assert_eq!(lab.ok("scavenge results cp --to 'out/{/}'; ls out"), "MANIFEST.json\na\nc\n");

    assert_says(
        &lab.exits(0, &format!("mv b data; {first}")).stderr,
        &["1 new task, 2 already done"],
    );
    lab.ok(second);
    assert_eq!(lab.column("id")[..6], ["cp/1", "cp/2", "cp/3", "ls/1", "ls/2", "ls/3"]);
    assert_eq!(lab.column("id").len(), 9);
}

#[test]
fn a_failed_task_that_is_removed_holds_nothing_up() {
    let lab = Lab::new();
    lab.exits(1, "scavenge run --local --retries 0 --input good --input bad -- test good = {}");
    lab.exits(2, "scavenge remove bad nothing");
    assert_eq!(lab.count("failed"), 1);
    lab.ok("scavenge remove bad; scavenge wait test; scavenge run --local --after test -- true");
}

#[test]
fn all_spellings_of_a_path_are_one_input() {
    let lab = with_data();
    lab.ok("printf 'data/a\\n./data/a\\ndata/b\\n' >list; scavenge run --local --list list -- cp {} {out}");
    for pattern in ["./data/*", "$PWD/data/*", "data//*"] {
        lab.ok(&format!("scavenge run --local --glob \"{pattern}\" -- cp {{}} {{out}}"));
    }
    assert_eq!(lab.column("input"), ["data/a", "data/b", "data/c"]);
    assert_says(&lab.ok("scavenge why $PWD/data/b"), &["cp/2"]);
    lab.ok("scavenge run --local --glob \"$PWD/data/*\" --after-each cp -- ls {previous}");
    lab.ok("printf 'n,file\\n1,data/a\\n' >one.csv; printf 'file,n\\n./data/a,1\\n./data/a,2\\n' >two.csv");
    lab.ok("for table in one two; do scavenge run --local --table $table.csv -- head -{n} {file}; done");
    assert_eq!(lab.count("done"), 8);
    // Values that are no files are taken as they are.
    lab.ok("scavenge run --local --input data/a --input x/y --input ./x/y -- echo");
    assert_eq!(lab.count("done"), 11);
}
