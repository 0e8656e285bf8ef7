//! A result is reused only if what it was made from is unchanged.

use crate::support::{Lab, assert_says, until};
use serde_json::json;

const RUN: &str = "scavenge run --slots 2";

/// A batch whose tasks read a module, a file of settings, a variable and their own input.
fn project() -> (Lab, String) {
    let lab = Lab::new().with_tools().with("PYTHONDONTWRITEBYTECODE", "");
    lab.write("model.py", "K = 1\n");
    lab.write("config.yaml", "one");
    lab.write(
        "train.py",
        r#"import os, sys, model
words = [open(sys.argv[1]).read(), model.K, open("config.yaml").read(), os.environ.get("LR", "none")]
print(*words, file=open(sys.argv[2] + "/v", "w"), sep="-")
print("start", sys.argv[1], file=open("record", "a"))"#,
    );
    lab.ok("mkdir data; printf a >data/a; printf b >data/b; python -c 'import model'");
    (lab, "--glob 'data/*' -- python train.py {} {out}".to_owned())
}

fn values(lab: &Lab, batch: &str) -> String {
    lab.ok(&format!("cat pool/results/{batch}/*/v | xargs")).trim().to_owned()
}

#[test]
fn a_changed_input_or_a_lost_result_is_computed_again_and_nothing_else() {
    let (lab, work) = project();
    lab.ok(&format!("{RUN} {work}; printf A >data/a"));
    assert_says(
        &lab.ok("scavenge tasks --state stale"),
        &["train/1", "its input data/a has changed"],
    );
    assert_says(&lab.ok("scavenge results"), &["output,stale\n", "its input data/a has changed\n"]);
    let said = lab.exits(0, &format!("{RUN} {work}")).stderr;
    assert_says(&said, &["1 requeued, 1 already done", "train/1: its input data/a has changed"]);
    assert_eq!(values(&lab, "train"), "A-1-one-none b-1-one-none");

    lab.ok("rm -r pool/results/train/2");
    assert_says(&lab.exits(1, "scavenge results").stderr, &["train/2: its result is gone"]);
    lab.ok("scavenge retry; scavenge resume --local; scavenge wait");
    assert_eq!(lab.sorted_record("start"), ["data/a", "data/a", "data/b", "data/b"]);
    assert_eq!(lab.exits(0, "scavenge results").stderr, "");
}

#[test]
fn a_shared_change_is_refused_by_name_until_the_user_chooses() {
    let (lab, work) = project();
    lab.ok(&format!("{RUN} {work}"));
    for (change, named, value) in [
        ("echo 'K = 22' >model.py;", "model.py has changed", "a-22-one-none"),
        ("printf two >config.yaml;", "config.yaml has changed", "a-22-two-none"),
        ("export LR=5;", "the variable LR has changed", "a-22-two-5"),
    ] {
        let said = lab.exits(2, &format!("{change} {RUN} {work}")).stderr;
        assert_says(&said, &["2 results of train are stale", "GPU-hours", named, "--redo-stale"]);
        lab.ok(&format!("{change} {RUN} --redo-stale {work}"));
        assert_says(&values(&lab, "train"), &[value]);
    }
    // Accepting is for good, and does not cover a task's own input or the next change.
    lab.ok(&format!("echo '# a comment' >>model.py; printf B >data/b; {RUN} --keep-done {work}"));
    lab.kill_coordinator();
    assert_says(&lab.exits(0, &format!("{RUN} {work}")).stderr, &["2 already done"]);
    assert_eq!(values(&lab, "train"), "a-22-two-5 B-22-two-none");
    lab.exits(2, &format!("echo 'K = 333' >model.py; {RUN} {work}"));
}

#[test]
fn what_no_task_depends_on_changes_nothing() {
    let (lab, work) = project();
    lab.ok("python -m venv --without-pip env; cp $(command -v cat) env/bin/tool; mkdir tmp/.config; echo 1 >tmp/.config/rc");
    lab.ok("echo 'X = 1' >$(echo env/lib/python3.*[0-9][0-9]/site-packages)/package.py; echo 1 >feature.cache");
    lab.ok(r#"echo 'import os, package; os.system("env/bin/tool ~/.config/rc feature.cache"); os.environ.get("SSH_TTY"), os.environ.get("HF_TOKEN"), os.listdir()' >>model.py"#);
    let run = format!("PATH=$PWD/env/bin:$PATH {RUN} {work}");
    lab.ok(&run);
    for change in [
        "touch model.py config.yaml data/* train.py",
        "cp -r data copy; rm -r data; mv copy data",
        "scavenge results >results.csv; echo notes >README.md; echo 1 >other.py",
        "export SSH_TTY=/dev/pts/9 HF_TOKEN=rotated TERM=other UNUSED=1 PATH=/opt/new:$PATH",
        "echo 'X = 22' >$(echo env/lib/python3.*[0-9][0-9]/site-packages)/package.py; cp $(command -v tac) env/bin/tool",
        "echo 22 | tee tmp/.config/rc feature.cache; echo start elsewhere >>record",
    ] {
        let said = lab.exits(0, &format!("{change}; {run}")).stderr;
        assert!(said.contains("2 already done") && !said.contains("warning"), "{change}: {said}");
    }
}

#[test]
fn a_folder_and_a_file_that_only_the_inputs_number_names_are_the_tasks_own() {
    let lab = Lab::new();
    lab.ok("mkdir -p s/{a,b} data; echo 1 | tee s/{a,b}/x data/part00{1,2}.txt");
    lab.script("whole", "cat $1/x* >$2/v; echo own >$1/made");
    lab.script("numbered", "cat data/part00$1.txt >$2/v");
    let runs = format!(
        "{RUN} --glob 's/*' -- whole {{}} {{out}} && {RUN} --range 1-2 -- numbered {{}} {{out}}"
    );
    lab.ok(&runs);
    // A later step writes into the same folders.
    lab.ok(&format!("{RUN} --name later --glob 's/*' --shell -- 'echo more >{{}}/later'"));
    assert_eq!(lab.exits(0, &runs).stderr.matches("2 already done").count(), 2);
    let said = lab.exits(0, &format!("echo 2 | tee s/b/x2 data/part001.txt; {runs}")).stderr;
    assert_eq!(said.matches("1 requeued, 1 already done").count(), 2, "{said}");
    assert_eq!([values(&lab, "whole"), values(&lab, "numbered")], ["1 1 2", "2 1"]);
}

#[test]
fn a_large_file_whose_time_has_moved_is_the_users_to_judge() {
    let lab = Lab::new();
    let run = format!("{RUN} --input big -- wc -c");
    lab.ok(&format!("truncate -s 20M big; {run}"));
    assert_says(
        &lab.exits(2, &format!("touch -d tomorrow big; {run}")).stderr,
        &["big may have changed"],
    );
    assert_says(&lab.exits(0, &format!("truncate -s 21M big; {run}")).stderr, &["1 requeued"]);
}

#[test]
fn a_summary_follows_the_results_that_it_read_and_a_batch_that_only_waited_does_not() {
    let lab = Lab::new();
    let measure = |options: &str| {
        lab.ok(&format!(
            "{RUN} --name measure {options} --shell -- 'echo {{}}$SCAVENGE_ATTEMPT >{{out}}/v'"
        ))
    };
    let later = format!(
        "{RUN} --name files --after measure --shell -- 'cat pool/results/measure/*/v >{{out}}/v' &&
         {RUN} --name table --shell -- 'scavenge results measure | wc -l >{{out}}/v' &&
         {RUN} --after measure -- witness 1"
    );
    measure("--range 1-2");
    lab.ok(&later);
    measure("--range 1-3");
    lab.ok(&later);
    assert_eq!([values(&lab, "files"), values(&lab, "table")], ["11 21 31", "4"]);
    measure("--input 2 --redo");
    assert_says(
        &lab.exits(0, &later).stderr,
        &["pool/results/measure/2/v, which it read, has changed"],
    );
    assert_eq!((values(&lab, "files"), lab.inputs_that("start")), ("11 22 31".into(), vec![1]));
    assert_says(
        &lab.exits(2, &format!("rm -r pool/results/measure/1; {later}")).stderr,
        &["measure/1: its result is gone"],
    );
}

#[test]
fn other_rounds_and_another_step_before_are_other_work() {
    let lab = Lab::new();
    let fit = |options: &str| {
        format!(
            "{RUN} --name fit {options} --shell -- 'echo $(cat {{previous}}/v){{round}} >{{out}}/v'"
        )
    };
    lab.ok(&format!(
        "for v in a b; do {RUN} --name $v --input 1 --shell -- \"echo $v >{{out}}/v # {{}}\"; done"
    ));
    lab.ok(&fit("--after-each a --rounds 2"));
    for (options, named, value) in [
        ("--after-each a --rounds 3", "--rounds has changed", "a3"),
        ("--after-each b --rounds 3", "--after-each has changed", "b3"),
        ("--after-each b --until true", "--until has changed", "b1"),
    ] {
        assert_says(&lab.exits(2, &fit(options)).stderr, &[named]);
        lab.ok(&fit(&format!("{options} --redo-stale")));
        assert_eq!(values(&lab, "fit"), value);
    }
}

#[test]
fn an_edit_in_the_night_stops_nothing_and_the_mixed_batch_waits_for_a_choice() {
    for (choice, value) in [("--redo-stale", "new new"), ("--keep-done", "old new")] {
        let lab = Lab::new();
        lab.script("fit", "cat setting >$2/v; witness $1; rm $2/{begun,ended}");
        lab.ok("echo old >setting; touch hold");
        let run = lab.start("scavenge run --slots 1 --range 1-2 --notify '(echo $SCAVENGE_EVENT; cat) >>told' -- fit {} {out}");
        lab.await_record("start", 1);
        lab.ok("scavenge submit --name next --after-each fit -- cp {previous}/v {out}");
        lab.ok(
            "scavenge submit --name sum --after fit --shell -- 'cat pool/results/fit/*/v >{out}/v'",
        );
        lab.ok("echo new >setting; rm hold");
        let words = [
            "the results of fit come from different versions of setting",
            "retry --redo-stale fit",
        ];
        assert_says(&run.exits(1).stderr, &words);
        until("the user is told", || lab.read("told").contains(words[0]));
        lab.kill_coordinator();
        let _worker = lab.worker("--slots 1");
        for command in ["wait fit", "results fit", "wait next", "wait sum"] {
            assert_says(&lab.exits(1, &format!("scavenge {command}")).stderr, &words);
        }
        assert_says(&lab.ok("scavenge status"), &words);
        assert_eq!(lab.json("scavenge tasks --state stale --json")[0]["id"], "fit/1");
        lab.ok(&format!("scavenge retry {choice} fit; scavenge wait; scavenge results"));
        assert_eq!(["fit", "next", "sum"].map(|it| values(&lab, it)), [value; 3]);
        until("the end is told", || lab.read("told").contains("ended\n"));
    }
}

#[test]
fn a_checkpoint_is_given_up_for_other_data_and_resumed_with_other_code() {
    for (change, code, value) in [
        ("echo new >data", 0, "new"),
        ("echo >>step.sh", 1, "old old"),
        ("touch data step.sh", 0, "old old"),
    ] {
        let lab = Lab::new();
        lab.write("step.sh", "cat $1 >>$SCAVENGE_CHECKPOINT/s; echo saved 1 >>record; [[ ! -e hold ]] || sleep 99; cp $SCAVENGE_CHECKPOINT/s $2/v\n");
        let run = "scavenge run --local --checkpoint --input data";
        lab.ok(&format!(
            "touch hold; echo old >data; {run} --no-wait -- bash step.sh {{}} {{out}}"
        ));
        lab.await_record("saved", 1);
        let said = lab
            .exits(
                code,
                &format!("scavenge stop; rm hold; {change}; {run} -- bash step.sh {{}} {{out}}"),
            )
            .stderr;
        assert_eq!(
            (values(&lab, "step"), said.contains("different versions of step.sh")),
            (value.into(), code == 1)
        );
        assert_eq!(
            lab.ok("scavenge why step").contains("started over: data has changed"),
            value == "new"
        );
    }
}

#[test]
fn a_warm_process_ends_when_a_file_that_it_loaded_has_changed() {
    let lab = Lab::new().with_tools();
    lab.write("fit.py", "import os, scavenge, model\nweights = open('weights').read()\nfor it in scavenge.tasks(): it.result = [model.K, weights, os.getpid()]");
    lab.ok("echo 'K = 1' >model.py; printf a >weights");
    let _worker = lab.worker("--slots 1");
    let ask = |options: &str| {
        format!("scavenge submit --warm {options} -- python fit.py && scavenge wait")
    };
    lab.ok(&format!("{}; touch model.py; {}", ask("--input 1"), ask("--input 2")));
    assert_eq!(lab.column("result")[0], lab.column("result")[1]);
    for (change, value) in
        [("echo 'K = 22' >model.py", json!([22, "a"])), ("printf b >weights", json!([22, "b"]))]
    {
        assert_says(
            &lab.exits(2, &format!("{change}; {}", ask("--range 1-2"))).stderr,
            &["2 results of fit are stale"],
        );
        lab.ok(&ask("--range 1-2 --redo-stale"));
        assert!(lab.column("result").iter().all(|it| json!([it[0], it[1]]) == value));
    }
}

#[test]
fn every_member_of_a_gang_and_the_files_of_setup_are_in_the_receipt() {
    let lab = Lab::new();
    lab.script("train", "cat shard-$NODE_RANK; echo $SET >$SCAVENGE_OUTPUT/v");
    lab.ok("echo 1 | tee shard-{0,1}; echo 'export SET=old' >env.sh");
    let _worker = lab.worker("--slots 2");
    let ask = |options: &str| {
        format!(
            "scavenge submit --gang 2 --setup 'source env.sh' {options} -- train && scavenge wait"
        )
    };
    lab.ok(&ask(""));
    let said = lab
        .exits(2, &format!("echo 2 >shard-1; echo 'export SET=new' >env.sh; {}", ask("")))
        .stderr;
    assert_says(&said, &["shard-1 has changed", "env.sh has changed"]);
    lab.ok(&ask("--redo-stale"));
    assert_eq!(values(&lab, "train"), "new");
}

#[test]
fn a_child_is_checked_with_its_parent_and_does_not_make_it_stale() {
    let lab = Lab::new();
    lab.write("evaluate.sh", "cat weights >$1/v\n");
    lab.script("train", "witness 1; for n in 1 2; do echo $n >weights; scavenge submit --input $n -- bash evaluate.sh {out} {}; scavenge wait evaluate; done; scavenge results evaluate");
    lab.ok(&format!("{RUN} -- train && {RUN} -- train"));
    let said = lab.exits(2, &format!("echo >>evaluate.sh; {RUN} -- train")).stderr;
    assert_says(&said, &["2 results of evaluate are stale"]);
    lab.ok(&format!("{RUN} --redo-stale -- train"));
    assert_eq!(lab.column("attempts"), [1, 2, 2]);
}

#[test]
fn another_folder_gets_a_batch_of_its_own_and_a_moved_one_keeps_its_results() {
    let lab = Lab::new();
    lab.ok(
        "for it in one two; do mkdir $it; echo $it >$it/a; echo 'cat $1 >$2/v' >$it/train.sh; done",
    );
    let run = |folder: &str, options: &str| {
        format!("cd {folder}; {RUN} {options} --input a -- bash train.sh {{}} {{out}}")
    };
    lab.ok(&run("one", ""));
    for options in ["", "--keep-done", "--redo"] {
        assert_says(&lab.exits(2, &run("two", options)).stderr, &["add --name train-two"]);
    }
    lab.ok(&run("two", "--name train-two"));
    assert_says(
        &lab.exits(0, &format!("mv one moved; {}", run("moved", "--keep-done"))).stderr,
        &["1 already done"],
    );
    lab.ok(&format!("echo new >moved/a; {}", run("moved", "")));
    assert_eq!([values(&lab, "train"), values(&lab, "train-two")], ["new", "two"]);
}

#[test]
fn a_job_has_a_receipt_and_is_never_computed_again_for_a_change() {
    let lab = Lab::new();
    lab.ok("echo 1 >data; scavenge sbatch --local --wait --wrap 'cat data; echo start 1 >>record'; echo 22 >data");
    assert_eq!(lab.json("scavenge tasks --state stale --json")[0]["stale"], "data has changed");
    lab.ok("scavenge retry; scavenge wait; scavenge results");
    assert_eq!(lab.inputs_that("start"), [1]);
}

#[test]
fn a_dataset_of_many_files_is_summed_up_by_folder() {
    let lab = Lab::new();
    lab.ok("for it in a b c; do mkdir -p set/$it; (cd set/$it; seq -f %.0f.jpg 3000 | xargs touch); done");
    lab.script("train", "printf 'set/%s.jpg\\n' {a,b,c}/{1..3000} | xargs cat");
    let run = format!("{RUN} --range 1-2 -- train");
    lab.ok(&format!("{run}; touch set/c/notes.txt; {run}"));
    assert_says(
        &lab.exits(2, &format!("echo 1 >set/c/2999.jpg; {run}")).stderr,
        &["set/c/*.jpg has changed"],
    );
    assert_says(
        &lab.exits(2, &format!("echo 1 >set/a/1.jpg; {run}")).stderr,
        &["set/a/1.jpg has changed"],
    );
}

#[test]
fn a_result_with_no_receipt_is_held_to_its_script() {
    let (lab, work) = project();
    lab.ok(&format!("{RUN} {work}; scavenge stop"));
    until("nothing runs", || lab.processes().is_empty());
    lab.ok(&format!("rm -r pool/private/store.*; scavenge repair; {RUN} {work}"));
    assert_says(&lab.ok("scavenge why train/1"), &["before a repair"]);
    for _ in 0..2 {
        assert_says(
            &lab.exits(2, &format!("echo >>train.py; {RUN} {work}")).stderr,
            &["train.py has changed"],
        );
        lab.ok(&format!("{RUN} --keep-done {work}; {RUN} {work}"));
    }
    assert_eq!(lab.recorded("start").len(), 2);
}

#[test]
fn a_task_that_rewrites_its_input_or_its_settings_still_follows_them() {
    let lab = Lab::new();
    lab.script("fit", r#"sed -i s/,/./ $1; settings=$(<settings.ini); echo $settings >settings.ini; old=$(<table); printf '%s\n' "$old" $1 >table; echo $settings$(<$1) >$2/v"#);
    let run = "scavenge run --slots 1 --input a --input b -- fit {} {out}";
    let said = lab
        .exits(
            0,
            &format!("echo 1,0 | tee a >b; echo x >settings.ini; echo head >table; {run} && {run}"),
        )
        .stderr;
    assert_says(&said, &["2 already done"]);
    assert_says(
        &lab.exits(0, &format!("echo 2,0 >a; {run} && {run}")).stderr,
        &["1 requeued", "2 already done"],
    );
    assert_eq!(values(&lab, "fit"), "x2.0 x1.0");
    assert_says(
        &lab.exits(2, &format!("echo y >settings.ini; {run}")).stderr,
        &["settings.ini has changed"],
    );
}

#[test]
fn a_task_that_uses_what_another_has_made_was_made_from_its_sources() {
    let lab = Lab::new();
    lab.write("Makefile", "sim: sim.c\n\tcc -o sim sim.c\n");
    lab.write("sim.c", "#include <stdio.h>\nint main() { puts(\"A\"); }");
    lab.script("fit", "make -s; ./sim >$SCAVENGE_OUTPUT/v");
    let run = "scavenge run --slots 1 --range 1-3";
    lab.ok(&format!("{run} -- fit && {run} -- fit && sed -i s/A/B/ sim.c"));
    assert_says(
        &lab.exits(2, &format!("{run} -- fit")).stderr,
        &["3 results", "sim.c has changed"],
    );
    lab.ok(&format!("{run} --redo-stale -- fit && {run} -- fit"));
    assert_eq!(values(&lab, "fit"), "B B B");

    lab.script("fit", "[[ -e norm ]] || cp calibration norm; cp norm $SCAVENGE_OUTPUT/v");
    lab.ok(&format!("echo 1 >calibration; {run} --redo -- fit"));

    lab.exits(1, &format!("echo 2 >calibration; {run} --redo-stale -- fit"));
    assert_says(
        &lab.exits(2, &format!("{run} -- fit")).stderr,
        &["norm was made from an earlier calibration; delete it"],
    );
    lab.ok(&format!("rm norm; {run} --redo-stale -- fit && {run} -- fit"));
    assert_eq!(values(&lab, "fit"), "2 2 2");
}

#[test]
fn a_later_step_is_not_computed_from_a_stale_step_before_it() {
    let lab = Lab::new();
    let second = "scavenge run --local --name second --after-each cp -- cp {previous}/a {out}/v";
    lab.ok(&format!(
        "echo old >a; scavenge run --local --input a -- cp {{}} {{out}}; {second}; echo new >a"
    ));
    assert_says(
        &lab.exits(2, second).stderr,
        &["cp/1: its input a has changed", "`scavenge retry cp`"],
    );
    lab.ok("scavenge retry second; scavenge resume --local; scavenge wait");
    assert_eq!(values(&lab, "second"), "new");
}
