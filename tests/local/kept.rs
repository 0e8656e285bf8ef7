//! Only `remove` and `clean` delete what a task has made.

use crate::support::{Lab, assert_says, until};

const FIT: &str = "scavenge run --slots 2";

fn fit(lab: &Lab, word: &str) {
    lab.script(
        "fit",
        &format!(r#"echo {word} >$1/v; echo "\"{word}\"" >$1/result.json; witness $2"#),
    );
}

fn values(lab: &Lab, folder: &str) -> String {
    lab.ok(&format!("find pool/{folder} -name v | sort | xargs -r cat | xargs")).trim().to_owned()
}

#[test]
fn a_redo_with_a_typo_costs_no_result_and_cancelling_it_brings_the_old_one_back() {
    let lab = Lab::new();
    fit(&lab, "good");
    lab.ok(&format!("{FIT} --range 1-3 -- fit {{out}} {{}}"));
    assert_says(
        &lab.exits(2, "scavenge retry --redo $(find . -name none)").stderr,
        &["needs the name"],
    );
    lab.script("fit", "ecoh better");
    let said =
        lab.exits(1, &format!("{FIT} --input 1 --redo --retries 0 -- fit {{out}} {{}}")).stderr;
    assert_says(&said, &["set aside 1 result\n"]);
    assert_eq!([values(&lab, "results"), values(&lab, "kept")], ["good good", "good"]);
    assert_says(
        &lab.ok("scavenge why fit/1"),
        &["an earlier result", "pool/kept/fit/1/result.1", "`scavenge cancel fit/1`"],
    );

    lab.kill_coordinator();
    assert_says(&lab.exits(0, "scavenge cancel fit/1").stderr, &["brought back"]);
    assert_eq!([values(&lab, "results"), values(&lab, "kept")], ["good good good", ""]);
    assert_eq!(lab.column("result"), ["good"; 3]);
    // The result is known to be of the script as it was.
    lab.exits(2, &format!("{FIT} --input 1 -- fit {{out}} {{}}"));
    fit(&lab, "good");
    assert_says(
        &lab.exits(0, &format!("{FIT} --range 1-3 -- fit {{out}} {{}}")).stderr,
        &["3 already done"],
    );
}

#[test]
fn later_steps_and_children_come_back_with_a_result_and_never_without_it() {
    let lab = Lab::new();
    lab.script(
        "first",
        "cp version $1/v; scavenge submit --name child -- cp version {out}/v; witness 1",
    );
    lab.ok("echo old >version; scavenge submit --input a -- first {out} {}");
    lab.ok("scavenge submit --name second --after-each first -- cp {previous}/v {out}");
    let worker = lab.worker("--slots 2");
    lab.ok("scavenge wait; echo new >version");
    worker.terminate();
    assert_says(&lab.exits(0, "scavenge retry --redo first").stderr, &["set aside 3 results"]);
    lab.ok("scavenge cancel second");
    assert_eq!(values(&lab, "results"), "");
    lab.ok("scavenge cancel first; scavenge wait");
    assert_eq!(values(&lab, "results"), "old old old");

    lab.ok("scavenge retry --redo first; scavenge cancel second");
    let worker = lab.worker("--slots 2");
    lab.ok("scavenge wait first");
    worker.terminate();
    lab.ok("scavenge retry --redo first; scavenge cancel first");
    until("the two are back", || values(&lab, "results") == "new new");
    assert!(!lab.pool().join("results/second/1").exists());
}

#[test]
fn the_last_failed_output_is_kept_and_so_is_one_that_got_much_further() {
    let lab = Lab::new();
    lab.script("train", r#"echo $SCAVENGE_ATTEMPT >$1/v
        [[ $2$SCAVENGE_ATTEMPT != far1 ]] || seq 1000 >$1/model; [[ $2 != held ]] || witness 1; exit 1"#);
    lab.exits(1, &format!("{FIT} --input near --input far -- train {{out}} {{}}"));
    assert_eq!([values(&lab, "kept/train/1"), values(&lab, "kept/train/2")], ["3", "1 3"]);
    assert_eq!(lab.json("scavenge why far --json")["kept"][0]["bytes"], 3895);

    lab.ok(&format!("touch hold; {FIT} --no-wait --input held -- train {{out}} {{}}"));
    lab.await_record("start", 1);
    lab.ok("scavenge cancel train");
    until("the cancelled output is kept", || values(&lab, "kept/train/3") == "1");
    lab.await_no_work_folders();
}

#[test]
fn a_gangs_output_is_kept_whichever_member_fails() {
    let lab = Lab::new();
    lab.script("train", "if ((NODE_RANK == 0)); then echo $1 >$SCAVENGE_OUTPUT/v; touch $1; [[ $1 == first ]] || sleep 99; else until [[ -e $1 ]]; do sleep 0.1; done; exit 1; fi");
    lab.exits(1, &format!("{FIT} --gang 2 --retries 0 --input first --input last -- train"));
    assert_eq!(values(&lab, "kept"), "first last");
}

#[test]
fn a_checkpoint_is_kept_or_is_the_result_and_only_our_helpers_saves_go() {
    let lab = Lab::new();
    lab.script(
        "train",
        r#"cd $1; echo $3 >v; ln -s $1/v best; mkdir own; touch own/.scavenge-disposable
        [[ $3 == alone ]] || cd $2; echo "[\"$1/v\"]" >result.json"#,
    );
    lab.ok(&format!("{FIT} --checkpoint --input alone --input beside --require result.json -- train {{checkpoint}} {{out}} {{}}"));
    assert_eq!(
        lab.ok("cd pool; cat results/train/1/best kept/train/2/checkpoint.1/best"),
        "alone\nbeside\n"
    );
    assert_eq!(
        lab.ok("scavenge results --json | jq -r '.[].result[0]' | xargs cat"),
        "alone\nbeside\n"
    );
    assert_eq!(
        lab.ok("ls pool/kept/train/2/* pool/results/train/2 | xargs"),
        "pool/kept/train/2/checkpoint.1: best v pool/results/train/2: result.json\n"
    );
    lab.exits(1, "echo edited >pool/results/train/1/v");
    lab.await_no_work_folders();
}

#[test]
fn a_redo_keeps_the_checkpoint_of_an_unfinished_task_and_why_names_it_before_and_after() {
    let lab = Lab::new();
    lab.exits(1, &format!("{FIT} --name train --checkpoint --retries 0 --shell -- 'echo saved >{{checkpoint}}/v; false'"));
    assert_says(&lab.ok("scavenge why train"), &["its checkpoint (6 B): pool/work/"]);
    assert_says(
        &lab.exits(0, "scavenge stop; scavenge retry --redo train").stderr,
        &["set aside 1 checkpoint"],
    );
    assert_says(
        &lab.ok("scavenge why train"),
        &["a checkpoint (6 B): pool/kept/train/1/checkpoint.1"],
    );
}

#[test]
fn what_is_written_into_a_snapshot_or_linked_from_scratch_outlasts_its_folder() {
    let lab = Lab::new();
    lab.write("project/train.sh", "mkdir runs; cp train.sh runs/copy; echo big >$SCAVENGE_SCRATCH/v; ln -s $SCAVENGE_SCRATCH/v $1");
    lab.ok("cd project; scavenge run --local --snapshot . -- bash train.sh {out}");
    assert_eq!(values(&lab, "results"), "big");
    assert_says(&lab.ok("scavenge clean; scavenge why train"), &["project/runs/copy"]);
    assert_says(
        &lab.exits(0, "scavenge remove train").stderr,
        &["kept in pool/unclaimed/snapshots/train"],
    );
    assert_eq!(lab.ok("find pool/unclaimed -type f -printf '%f '"), "copy ");
}

#[test]
fn standard_output_is_whole_and_only_of_the_attempts_that_the_result_built_on() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --input 2000000 -- seq; scavenge logs --stdout seq | cmp - <(seq 2000000)");
    lab.script("rows", r#"echo row$SCAVENGE_ATTEMPT; [[ $1 != *$SCAVENGE_ATTEMPT* ]] || echo >>$SCAVENGE_CHECKPOINT/s
        ((SCAVENGE_ATTEMPT == 4))"#);
    lab.ok("scavenge run --no-wait --slots 3 --retries 3 --input none -- rows");
    lab.ok("scavenge run --slots 3 --retries 3 --checkpoint --input 2 --input 1,3 -- rows; scavenge wait");
    let printed = |task| lab.ok(&format!("scavenge logs --stdout {task} | xargs"));
    assert_eq!(
        ["rows/1", "rows/2", "rows/3"].map(printed),
        ["row4\n", "row2 row4\n", "row1 row3 row4\n"]
    );
    assert_eq!(lab.ok("scavenge logs rows/1 | xargs"), "row1 row2 row3 row4\n");
}

#[test]
fn a_results_files_are_read_only_and_its_folders_can_be_deleted() {
    let lab = Lab::new();
    lab.ok("touch input; scavenge run --local --name a --input x --shell -- 'mkdir {out}/in; echo raw >{out}/in/v; ln input {out} # {}'");
    lab.exits(1, "scavenge results --to 'out/{}'; echo edited >out/x/in/v");
    lab.exits(1, "scavenge run --local --name b --retries 0 --after-each a --shell -- 'echo more >>{previous}/in/v'");
    assert_eq!(values(&lab, "results"), "raw");
    lab.ok("echo still mine >input; rm -rf out pool/results/a/1");
}

#[test]
fn clean_deletes_what_is_kept_and_no_current_result() {
    let lab = Lab::new();
    for (word, options) in [("old", ""), ("new", "--redo")] {
        fit(&lab, word);
        lab.ok(&format!(
            "for name in a b; do {FIT} --name $name --range 1-2 {options} -- fit {{out}} {{}}; done"
        ));
    }
    assert_says(
        &lab.ok("scavenge status"),
        &["kept beside the results: 56 B, which `scavenge clean` deletes"],
    );
    let dry = lab.exits(0, "scavenge clean a --dry-run");
    assert_eq!(dry.stdout, "pool/kept/a/1/result.1  14 B\npool/kept/a/2/result.1  14 B\n");
    assert_says(&lab.exits(2, "scavenge clean a typo").stderr, &["no batch named typo"]);
    assert_eq!(lab.exits(0, "scavenge clean a").stderr, "freed 28 B, which was kept for 2 tasks\n");
    assert_eq!([values(&lab, "results"), values(&lab, "kept")], ["new new new new", "old old"]);

    lab.ok("scavenge stop; scavenge retry --redo b/1; scavenge clean; scavenge cancel b/1");
    assert_eq!(lab.column("state"), ["done", "done", "cancelled", "done"]);
    assert_eq!(lab.ok("find pool/kept -mindepth 1"), "");
}

#[test]
fn kills_during_a_redo_a_cancel_and_a_clean_leave_each_result_whole_or_absent() {
    let lab = Lab::new();
    lab.script("many", "cd $1; for n in {1..40}; do echo $SCAVENGE_ATTEMPT >$n; done");
    let run = format!("{FIT} --range 1-60 -- many {{out}}");
    let partial = "find pool/results pool/kept -type f ! -path '*/.tmp-*' -printf '%h\\n' | sort | uniq -c | awk '$1 != 40'";
    lab.ok(&run);
    for (request, is_under_way) in
        [("retry --redo many", "pool/kept/many/5"), ("cancel many", "pool/results/many/5")]
    {
        lab.ok("scavenge stop; scavenge resume");
        let command = lab.start(&format!("scavenge {request}"));
        until("results move", || lab.path(is_under_way).exists());
        lab.kill_coordinator();
        command.exits(0);
        assert_eq!(lab.ok(partial), "");
    }
    lab.ok("scavenge wait");
    assert_eq!(lab.ok("cat pool/results/many/*/1 | uniq -c | xargs"), "60 1\n");

    lab.ok("scavenge stop; scavenge retry --redo many; scavenge resume");
    // The kill comes at a deletion within the third result.
    lab.start(
        "strace -f -o /dev/null -e inject=unlinkat:signal=KILL:when=100 scavenge clean; true",
    )
    .exits(0);
    assert_eq!(lab.ok("find pool/kept -name '.tmp-*' | wc -l"), "1\n");
    lab.ok("scavenge cancel many");
    assert_eq!((lab.count("done"), lab.count("cancelled"), &*lab.ok(partial)), (57, 3, ""));
    assert_eq!(lab.ok("scavenge clean; find pool/kept -mindepth 1"), "");
}

#[test]
fn repair_leaves_what_is_kept_and_takes_no_earlier_result_for_a_current_one() {
    let lab = Lab::new();
    fit(&lab, "old");
    lab.ok(&format!(
        "{FIT} --range 1-2 -- fit {{out}} {{}}; scavenge stop; scavenge retry --redo fit/1"
    ));
    let repair = || {
        lab.ok("scavenge stop");
        until("nothing runs", || lab.processes().is_empty());
        lab.exits(0, "rm -r pool/private/store.*; scavenge repair").stderr
    };
    assert_says(&repair(), &["1 done, 1 waiting"]);
    fit(&lab, "new");
    lab.ok(&format!("{FIT} --input 1 --keep-done -- fit {{out}} {{}}"));
    repair();
    lab.ok(&format!("{FIT} --input 1 --redo -- fit {{out}} {{}}"));
    assert_eq!([values(&lab, "results"), values(&lab, "kept")], ["new old", "old new"]);
}
