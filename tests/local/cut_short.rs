//! What was cut short is not done.

use crate::support::{Lab, assert_says, until};

#[test]
fn processes_that_are_still_writing_are_waited_for() {
    let lab = Lab::new();
    lab.write(
        "lines",
        r#"seq 3000000 > >(sort -rn | wc -l >$SCAVENGE_OUTPUT/n)
seq 3000000 | tail -1 > >(sleep 6; cat >$SCAVENGE_OUTPUT/n)
(sleep 6; echo 3000000) >$SCAVENGE_OUTPUT/n &
(sleep 1; echo 3000000 >$SCAVENGE_OUTPUT/n) &
awk 'BEGIN { while (n++ < 30000000); print 3000000 >ENVIRON["SCAVENGE_OUTPUT"] "/n" }' &
exec > >(tee $SCAVENGE_OUTPUT/n); tail -F nothing 2>/dev/null & sleep 999 & echo 3000000
touch log; tail -F log >>$SCAVENGE_OUTPUT/n & echo 3000000 >>$SCAVENGE_OUTPUT/n
"#,
    );
    lab.ok("scavenge run --slots 7 --retries 0 --commands lines");
    assert_eq!(lab.ok("cat pool/results/lines/*/n"), "3000000\n".repeat(7));
    assert!(!lab.runs("tail") && !lab.runs("sleep"));
}

#[test]
fn a_writer_that_must_be_killed_fails_the_attempt_by_name_and_an_idle_process_does_not() {
    let lab = Lab::new();
    lab.write(
        "lines",
        &["$SCAVENGE_OUTPUT/load", "load"]
            .map(|to| format!("python3 -c 'import time; time.sleep(999)' >{to} &\n"))
            .concat(),
    );
    let said = lab.exits(1, "scavenge run --slots 2 --retries 0 --commands lines").stderr;
    assert_says(&said, &["time.sleep(999)'` was still at work", "end the script with `wait`"]);
    assert_eq!(lab.column("state"), ["failed", "done"]);
    assert!(lab.pool().join("kept/lines/1/output.1/load").exists());
}

#[test]
fn a_failure_within_a_line_fails_the_task_and_a_job_script_keeps_its_own_rules() {
    let lab = Lab::new();
    lab.write("lines", "false | gzip >x.gz\nfalse; yes | head -1\n");
    let run = "scavenge run --local --retries 0";
    lab.exits(1, &format!("{run} --name tee --shell -- 'false | tee {{out}}/log'"));
    lab.exits(1, &format!("{run} --name list --shell -- 'false; echo finished'"));
    lab.exits(1, &format!("{run} --name until --rounds 2 --until 'false | cat' -- true"));
    lab.exits(1, &format!("{run} --commands lines"));
    lab.ok(&format!("{run} --name head --shell -- 'yes | head -1; echo finished'"));
    lab.ok("scavenge sbatch --local --wait --wrap 'false | cat; false; true'");
    assert_eq!(
        lab.column("state"),
        ["failed", "failed", "failed", "failed", "done", "done", "done"]
    );
}

#[test]
fn a_step_neither_runs_nor_counts_without_the_result_before_it() {
    let lab = Lab::new();
    lab.ok("scavenge run --slots 3 --name a --range 1-3 --shell -- 'seq 5 >{out}/{}'; rm -r pool/results/a/2");
    lab.script("count", "witness $2; cat $1/* | wc -l >$SCAVENGE_OUTPUT/n");
    let refusal = lab.exits(2, "scavenge submit --after-each a -- count {previous} {}").stderr;
    assert_says(&refusal, &["a/2: its result is gone", "--keep-done"]);
    let run = lab.start(
        "touch hold; scavenge run --slots 3 --keep-done --after-each a -- count {previous} {}",
    );
    lab.await_record("start", 2);
    lab.ok("rm -f pool/results/a/3/3; rm hold");
    assert_says(
        &run.exits(1).stderr,
        &["the result of a/2, its step before, is gone", "`scavenge retry a/3`"],
    );
    assert_eq!(lab.inputs_that("start"), [1, 3]);
    lab.ok("scavenge retry a/2 a/3; scavenge resume --slots 3; scavenge wait");
    assert_eq!(lab.ok("cat pool/results/count/*/n"), "5\n5\n5\n");

    lab.ok("touch hold; scavenge retry --redo count/1; scavenge resume --slots 3");
    lab.await_record("start", 5);
    lab.ok("scavenge remove a; rm hold");
    assert_says(&lab.exits(3, "scavenge wait").stderr, &["removed"]);
    assert_eq!(lab.column("state"), ["waiting", "done", "done"]);
}

#[test]
fn repair_goes_on_from_the_round_that_a_checkpoint_is_ready_for() {
    let lab = Lab::new();
    lab.script("round", "[[ $SCAVENGE_ROUND != 3 ]] || witness $1; cd $SCAVENGE_CHECKPOINT; echo $SCAVENGE_ROUND >>all; cp all $SCAVENGE_OUTPUT
        [[ $1 != 3 || $SCAVENGE_ROUND == 4 ]] || exit 75");
    lab.write("hold", "");
    for (input, options) in
        (1..).zip(["--until '((SCAVENGE_ROUND >= 4))'", "--rounds 4", "--checkpoint"])
    {
        lab.ok(&format!("scavenge run --no-wait --slots 3 --input {input} {options} -- round"));
    }
    lab.await_record("start", 3);
    lab.ok("scavenge stop");
    until("nothing runs", || lab.processes().is_empty());
    lab.ok("rm -r hold pool/private/store.*; scavenge repair; scavenge resume --slots 3; scavenge wait");
    assert_eq!(
        lab.ok("for n in 1 2 3; do xargs <pool/results/round/$n/all; done"),
        "1 2 3 4\n".repeat(3)
    );
}

#[test]
fn the_children_of_an_attempt_that_is_given_up_are_not_those_of_the_next() {
    for options in ["", "--checkpoint"] {
        let lab = Lab::new();
        lab.script(
            "train",
            r#"echo $SCAVENGE_ATTEMPT >weights
            scavenge submit --name live --input last -- cp weights {out}/{}
            scavenge submit --name staged --input last --stage weights -- cp {staged} {out}/{}
            scavenge submit --name same --input last --stage fixed -- cp weights {out}/{}
            scavenge wait live staged same; echo waited 1 >>record; [[ ! -e hold ]] || sleep 99"#,
        );
        lab.ok(&format!("touch hold fixed; scavenge run --no-wait --slots 2 {options} -- train"));
        lab.await_record("waited", 1);
        lab.ok("scavenge stop; rm hold");
        let said = lab.exits(0, &format!("scavenge run --slots 2 {options} -- train")).stderr;
        assert!(said.contains("4 of 4 done") && !said.contains("warning"), "{said}");
        assert_eq!(lab.ok("cat pool/results/{live,staged,same}/*/last"), "2\n2\n1\n");
        assert_eq!(lab.ok("cat pool/kept/{live,staged}/1/*/last"), "1\n1\n");
        assert_says(
            &lab.ok("scavenge why staged/1"),
            &["has started over, and has not added it again"],
        );
        assert_says(&lab.exits(0, "scavenge retry").stderr, &["requeued 0 tasks"]);
        lab.ok("scavenge wait; scavenge run --local --name summary --after staged -- true");
    }
}
