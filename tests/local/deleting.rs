//! Deleting results: what is said of it, and what it must not hold up or take along.

use crate::support::{Lab, assert_says, until};

/// Batch x has a finished task that cannot be published.
fn stall(lab: &Lab) {
    lab.create_pool();
    lab.write("pool/results/x", "");
    lab.ok("scavenge run --name x --slots 1 --input 1 --stage w --no-wait -- witness");
    until("x is stuck", || lab.status()["notices"][0]["kind"] == "stuck_files");
}

#[test]
fn a_batch_that_cannot_be_published_holds_up_no_other() {
    let lab = Lab::new();
    lab.write("w", "weights");
    stall(&lab);
    let said = lab.exits(0, "scavenge run --slots 1 --range 1-3 -- witness").stderr;
    assert!(!said.contains("warning"), "{said}");
    lab.ok("scavenge remove witness");
    assert_eq!(lab.count("done"), 0);
    lab.ok("rm pool/results/x && scavenge wait x && test -e pool/results/x/1/ended");
}

#[test]
fn a_late_removal_leaves_the_files_of_the_next_batch_of_its_name() {
    let lab = Lab::new();
    lab.write("w", "weights");
    stall(&lab);
    assert_says(&lab.exits(0, "scavenge remove x").stderr, &["still there", "results/x"]);
    lab.kill_coordinator();
    lab.script("copy", "cp $1 $SCAVENGE_OUTPUT/w");
    lab.ok("scavenge run --name x --slots 1 --stage w --no-wait -- copy w");
    assert_says(&lab.ok("scavenge why x"), &["old results moved away"]);
    lab.ok("rm pool/results/x && scavenge wait x");
    assert_eq!(lab.read("pool/results/x/1/w"), "weights");
    assert_eq!(lab.ok("ls pool/private/staged/x | wc -l"), "1\n");
}

#[test]
fn thousands_of_tasks_are_redone_cancelled_and_removed_whole() {
    let lab = Lab::new();
    let run = "scavenge run --slots 4 --range 1-4500 --name b --shell -- ': >{out}/file'";
    lab.ok(run);
    let said = lab.exits(0, "scavenge stop; scavenge retry --redo b").stderr;
    assert_says(&said, &["requeued 4500 tasks", "set aside 4500 results"]);
    assert_says(
        &lab.exits(0, "scavenge resume; scavenge cancel b").stderr,
        &["cancelled 4500 tasks"],
    );
    lab.kill_coordinator();
    assert_eq!(lab.count("done"), 4500);
    assert_eq!(lab.ok("find pool/results -name file | wc -l"), "4500\n");
    lab.ok("scavenge remove b && scavenge stop");
    assert_eq!(lab.ok("find pool/results pool/kept pool/private/trash -mindepth 1"), "");
}
