//! Tasks that add tasks, and batches that wait for others.

use crate::support::{Lab, assert_says, signal, until};
use nix::sys::signal::Signal;

#[test]
fn run_waits_for_descendants_and_running_again_retries_them() {
    let lab = Lab::new();
    lab.script("parent", "scavenge submit --input $1 -- child");
    lab.script("child", "scavenge submit --input $1 --retries 0 -- grandchild");
    lab.script("grandchild", r#"sleep 0.3; [[ ! -e broken.$1 ]] && echo "finish $1" >>record"#);
    lab.ok("touch broken.2 && scavenge submit --name other -- true");
    let run = "scavenge run --range 1-2 --slots 1 -- parent";
    assert_says(&lab.exits(1, run).stderr, &["5 of 6 done", "grandchild/2"]);
    lab.ok("rm broken.2");
    assert_says(&lab.exits(0, run).stderr, &["6 of 6 done"]);
    assert_eq!((lab.inputs_that("finish"), lab.total("attempts")), (vec![1, 2], 7));
}

#[test]
fn a_parent_that_resumes_and_repeats_its_call_adds_and_reruns_nothing() {
    let lab = Lab::new();
    lab.script("parent", "touch $SCAVENGE_CHECKPOINT/state; scavenge submit --range 1-2 --retries 0 -- test 1 = && exec witness 9");
    lab.ok("touch hold && scavenge submit --checkpoint -- parent");
    let worker = lab.worker("--slots 2");
    until("the children have ended", || (lab.count("done"), lab.count("failed")) == (1, 1));
    worker.terminate();
    let _worker = lab.worker("--slots 2");
    lab.ok("rm hold");
    lab.exits(1, "scavenge wait parent");
    assert_eq!(lab.column("attempts"), [2, 1, 1]);
}

#[test]
fn a_task_adds_tasks_with_the_coordinator_dead_or_frozen_and_starts_none() {
    for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
        let lab = Lab::new();
        lab.script(
            "parent",
            "witness 0; scavenge submit --range 1-3 -- witness; echo added $? >>record",
        );
        lab.ok("touch hold.0 && scavenge submit -- parent");
        let _worker = lab.worker("--slots 1");
        lab.await_record("start", 1);
        let coordinator = lab.coordinator();
        signal(coordinator, fault);
        lab.ok("rm hold.0");
        lab.await_record("added", 1);
        assert_eq!((lab.inputs_that("added"), lab.coordinator()), (vec![0], coordinator));
        signal(coordinator, Signal::SIGCONT);
        assert_says(&lab.exits(0, "scavenge wait parent").stderr, &["4 of 4 done"]);
        assert_eq!(lab.inputs_that("finish"), [0, 1, 2, 3]);
    }
}

#[test]
fn a_refusal_that_the_task_could_not_hear_reaches_the_user() {
    let lab = Lab::new();
    lab.script(
        "parent",
        "witness 0; scavenge submit --name taken -- false; echo added $? >>record",
    );
    lab.ok("touch hold; scavenge submit --name taken -- true; scavenge submit -- parent");
    let _worker = lab.worker("--slots 1");
    lab.await_record("start", 1);
    lab.kill_coordinator();
    lab.ok("rm hold");
    lab.await_record("added", 1);
    let said = lab.exits(1, "scavenge wait parent").stderr;
    assert_says(&said, &["parent/1 could not add its tasks", "this is not the same work"]);
    let said = lab
        .exits(1, "scavenge submit --name last --after parent -- true; scavenge wait last")
        .stderr;
    assert_says(&said, &["last waits for batch parent, and parent/1 could not add"]);
}

#[test]
fn a_child_inherits_nothing_of_its_parents_seat() {
    let lab = Lab::new();
    lab.write("rows.csv", "a\n1\n");
    lab.script("parent", "echo $PET_MASTER_PORT >port; OWN=kept LOCAL_RANK=0 scavenge submit --gpus 0 --name child -- env");
    lab.ok("scavenge run --table rows.csv --gang 1 --cpus 1 --checkpoint --stage rows.csv --devices a -- parent");
    let variables = lab.ok("scavenge logs child/1");
    assert_says(
        &variables,
        &["OWN=kept\n", "CUDA_VISIBLE_DEVICES=\n", "SCAVENGE_TASK=child/1\n", "SCAVENGE_INPUT=\n"],
    );
    // Every task has a port for torchrun.
    let (ports, others): (Vec<_>, Vec<_>) =
        variables.lines().partition(|it| it.starts_with("PET_MASTER_PORT="));
    assert!(ports.len() == 1 && !ports[0].ends_with(lab.read("port").trim()), "{ports:?}");
    let variables = others.join("\n");
    for name in [
        "MASTER_",
        "_RANK",
        "PET_",
        "GANG",
        "CHECKPOINT",
        "SIGNAL",
        "FIELDS",
        "STAGED",
        "WARNING",
        "THREADS",
        "TORCH",
    ] {
        assert!(
            !variables.lines().any(|line| line.split('=').next().unwrap().contains(name)),
            "{name} in {variables}"
        );
    }
}

#[test]
fn after_holds_a_batch_for_another_and_its_descendants() {
    let lab = Lab::new();
    lab.script("parent", "scavenge submit --input 1 -- witness");
    let _worker = lab.worker("--slots 4");
    lab.ok("touch hold; scavenge submit -- parent; scavenge submit --name last --input 2 --after parent -- witness");
    lab.await_record("start", 1);
    lab.ok("scavenge submit --name free -- true && scavenge wait free");
    until("the parent is done", || lab.count("done") == 2);
    assert_says(&lab.ok("scavenge tasks last"), &["last waits for batch witness"]);
    lab.ok("rm hold; scavenge wait");
    assert_eq!(
        lab.read("record").lines().filter(|it| !it.starts_with("pid")).collect::<Vec<_>>(),
        ["start 1 1", "finish 1 1", "start 2 1", "finish 2 1"]
    );
}

#[test]
fn a_failed_dependency_is_named_and_a_retry_releases_what_waits() {
    let lab = Lab::new();
    let _worker = lab.worker("");
    lab.ok("scavenge submit --name first --retries 0 -- test -e mended");
    lab.ok("scavenge submit --name second --after first -- true");
    let said = lab
        .exits(1, "scavenge submit --name third --after second -- true && scavenge wait third")
        .stderr;
    assert_says(
        &said,
        &["second waits for batch first, of which 1 task failed", "scavenge retry first"],
    );
    lab.ok("touch mended; scavenge retry first && scavenge wait third");
    lab.ok("scavenge remove first; scavenge retry second --redo && scavenge wait second");
}

#[test]
fn circles_and_unknown_or_removed_dependencies_are_named() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name a -- true; scavenge submit --name b --after a -- true; scavenge submit --name c --after b -- true");
    let refusal = |line| lab.exits(2, line).stderr;
    assert_says(
        &refusal("scavenge submit --name a --after c -- true"),
        &["a waits for c waits for b waits for a"],
    );
    assert_says(&refusal("scavenge submit --name d --after d -- true"), &["d waits for d"]);
    assert_says(
        &refusal("scavenge submit --name d --after z -- true"),
        &["no batch named z", "a, b, c"],
    );
    lab.ok("scavenge remove a");
    assert_says(
        &lab.exits(3, "scavenge wait c").stderr,
        &["b waits for batch a, which was removed unfinished"],
    );
}

#[test]
fn relatives_that_have_an_after_of_their_own_are_awaited_too() {
    let lab = Lab::new();
    lab.script("train", "scavenge submit --name eval --input 1 -- witness; witness 0; scavenge submit --name late --input 2 --after train -- witness");
    let _worker = lab.worker("--slots 4");
    lab.ok("touch hold.0 hold.2; scavenge submit --name prep -- true; scavenge submit --after prep -- train");
    lab.await_record("finish", 1);
    lab.ok("scavenge wait eval; scavenge submit --name a --after eval -- true; scavenge submit --name b --after train -- true");
    assert_says(&lab.ok("scavenge tasks a"), &["a waits for batch train"]);
    lab.ok("rm hold.0; scavenge wait a");
    assert_says(&lab.ok("scavenge tasks b"), &["b waits for batch late"]);
    lab.ok("rm hold.2; scavenge wait");
}

#[test]
fn redoing_a_parent_redoes_the_children_that_it_adds_again_even_if_their_script_has_changed() {
    let lab = Lab::new();
    lab.script("parent", "for _ in 1 2; do scavenge submit -- child || exit; done");
    for (count, redo) in [(1, ""), (2, "--redo"), (3, "--redo")] {
        lab.script("child", &format!("echo finish {} >>record", count.max(2)));
        lab.ok(&format!("scavenge run --local {redo} -- parent"));
        assert_eq!(lab.inputs_that("finish"), [2, 2, 3][..count]);
    }
}
