//! A restored run gives the result of an undisturbed one, or does not happen.

use super::{OFTEN, lab};
use crate::support::{Lab, Process, assert_says, signal, until};
use nix::sys::signal::Signal;

fn start(lab: &Lab, options: &str, command: &str) -> Process {
    lab.ok(&format!("scavenge submit --name t {options} -- {command} {{out}}"));
    lab.worker("--slots 1")
}

fn finish(lab: &Lab) -> String {
    lab.open_all();
    lab.ok("scavenge wait");
    lab.await_no_work_folders();
    lab.ok("scavenge why t/1")
}

#[test]
#[ignore = "needs CRIU"]
fn a_save_that_is_due_as_the_task_starts_is_not_refused() {
    let lab = lab();
    let _worker = lab.worker("--slots 4");
    lab.ok("scavenge submit --name t --range 1-24 --no-placeholders --checkpoint=process --save-every 1ms -- sleep 0.3; scavenge wait");
    let stories = lab.ok("for number in $(seq 24); do scavenge why t/$number; done");
    assert!(stories.contains("were saved") && !stories.contains("session leader"), "{stories}");
}

#[test]
#[ignore = "needs CRIU"]
fn what_was_written_after_a_save_is_taken_back_wherever_it_went() {
    let lab = lab();
    let mut worker = start(&lab, OFTEN, "steps");
    for gate in 1..=3 {
        lab.save_and_pass(gate);
        worker = lab.replace(worker, "--slots 1");
        until("it has come to the next gate again", || lab.reached().len() as u32 == gate * 2 + 1);
    }
    assert_says(&finish(&lab), &["and restored 3 times", "restored; done"]);
    assert_eq!(lab.reached(), [1, 2, 2, 3, 3, 4, 4]);
    lab.assert_undisturbed("steps");
    assert_eq!(lab.ok("scavenge logs t/1"), lab.read("plain/printed").repeat(2));
    // The receipt is that of the whole run.
    lab.ok("scavenge submit --name t --checkpoint=process -- steps {out}; echo 'echo more' >> bin/steps");
    assert_says(
        &lab.exits(2, "scavenge submit --name t --checkpoint=process -- steps {out}").stderr,
        &["bin/steps"],
    );
}

#[test]
#[ignore = "needs CRIU"]
fn a_warning_a_slice_and_a_time_limit_each_end_an_attempt_with_a_save() {
    let lab = lab();
    let worker = start(&lab, "--checkpoint=process --save-every 1h --retries 0", "steps");
    lab.await_gate(1);
    worker.terminate();
    lab.open(1);
    lab.worker("--slots 1 --time 6s").exits(0);
    assert_eq!(lab.reached(), [1, 2]);
    lab.ok(
        "scavenge submit --name t --checkpoint=process --save-every 1h --slice 1s -- steps {out}",
    );
    let _worker = lab.worker("--slots 1");
    until("it has had two slices", || lab.history("t/1").len() >= 5);
    assert_says(
        &finish(&lab),
        &[
            "preempted or stopped",
            "restored; evicted: its worker's time was up",
            "restored; its slice ran out",
        ],
    );
    assert_eq!(lab.reached(), [1, 2, 3, 4]);
    lab.assert_undisturbed("steps");
}

#[test]
#[ignore = "needs CRIU"]
fn a_damaged_image_means_the_one_before_and_then_clean_folders() {
    let lab = lab();
    let worker = start(&lab, OFTEN, "steps");
    let damage = |image: &std::path::Path, at: u64| {
        let file = std::fs::File::options().write(true).open(image).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &[0x55; 64], at).unwrap();
    };
    lab.open(1);
    lab.await_gate(2);
    lab.await_image();
    lab.save_and_pass(2);
    lab.crash(worker);
    damage(&lab.images()[1].1, 200_000);
    let worker = lab.worker("--slots 1");
    until("it is restored", || lab.reached() == [1, 2, 3, 3]);
    lab.save_and_pass(3);
    lab.crash(worker);
    lab.images().iter().for_each(|it| damage(&it.1, 100));
    let _worker = lab.worker("--slots 1");
    assert_says(&finish(&lab), &["an image was not restored: it is damaged"]);
    assert_eq!(lab.reached(), [1, 2, 3, 3, 4, 1, 2, 3, 4]);
    lab.assert_undisturbed("steps");
}

#[test]
#[ignore = "needs CRIU"]
fn a_changed_input_an_edited_open_script_and_another_criu_each_mean_a_start_from_nothing() {
    for (change, said) in [
        ("echo two > data", "started over: data has changed"),
        ("echo >> bin/reads", "bin/reads, which the task had open, has changed"),
        ("echo Version: 9.9 > version", "another version of CRIU"),
    ] {
        let lab = lab();
        lab.script("reads", "word=$(cat data); gate 1; gate 2; echo $word > $1/word");
        lab.write("data", "one\n");
        let worker = start(&lab, OFTEN, "reads");
        lab.save_and_pass(1);
        lab.crash(worker);
        lab.ok(change);
        let _worker = lab.worker("--slots 1");
        assert_says(&finish(&lab), &[said]);
        assert_eq!(
            (lab.reached(), lab.read("pool/results/t/1/word")),
            (vec![1, 2, 1, 2], lab.read("data"))
        );
    }
}

#[test]
#[ignore = "needs CRIU"]
fn a_restored_run_that_fails_starts_over_once_and_spends_no_retry() {
    let lab = lab();
    lab.script("fails", "gate 1; gate 2; exit 3");
    let worker = start(&lab, OFTEN, "fails");
    lab.save_and_pass(1);
    let worker = lab.replace(worker, "--slots 1");
    until("it is restored", || lab.reached().len() == 3);
    lab.ok("rm ~/.cache/open.1");
    lab.open(2);
    until("it has started over", || lab.reached() == [1, 2, 2, 1]);
    lab.await_image();
    worker.terminate();
    lab.open(1);
    let _worker = lab.worker("--slots 1");
    lab.exits(1, "scavenge wait");
    assert_says(
        &lab.ok("scavenge why t/1"),
        &[
            "started over, as it failed after a restore: exit code 3",
            "restored; failed: exit code 3",
            "1 failure",
        ],
    );
    assert_eq!(lab.images(), []);
}

#[test]
#[ignore = "needs CRIU"]
fn a_program_that_has_heard_the_schedulers_signal_is_never_saved() {
    let lab = lab();
    lab.script("wraps-up", "trap 'hurry=1' TERM; for n in 1 2 3; do [[ $hurry ]] || echo $n >> $1/steps; gate $n; done; true");
    let worker = start(&lab, OFTEN, "wraps-up");
    lab.await_gate(1);
    lab.await_image();
    let scavenges =
        ["scavenge", "exe", "keeper", "wraps-up"].map(|it| lab.processes_named(it)).concat();
    scavenges
        .into_iter()
        .filter(|it| *it != lab.coordinator())
        .for_each(|it| signal(it, Signal::SIGTERM));
    worker.exits(0);
    let _worker = lab.worker("--slots 1");
    assert_says(&finish(&lab), &["every process of its job had got SIGTERM", "restored; done"]);
    assert_eq!(lab.read("pool/results/t/1/steps"), "1\n2\n3\n");
}

#[test]
#[ignore = "needs CRIU"]
fn the_program_hears_no_signal_and_its_clock_and_orphans_go_on() {
    let lab = lab();
    lab.write("bin/listens.py", r#"
import os, signal, subprocess, sys, time
from gates import gate
subprocess.run(["bash", "-c", "(until [[ -e $0/last ]]; do sleep .05; done; echo orphan > $0/orphan) &", sys.argv[1]])
heard, began, pid = [], time.monotonic(), os.getpid()
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, _: heard.append(number))
gate(1)
gate(2)
open(sys.argv[1] + "/last", "w").close()
print(heard, time.monotonic() > began, pid == os.getpid())
"#);
    let worker = start(&lab, OFTEN, "python bin/listens.py");
    lab.save_and_pass(1);
    let _worker = lab.replace(worker, "--slots 1");
    assert_says(&finish(&lab), &["restored; done"]);
    assert_eq!(lab.ok("scavenge logs t/1; cat pool/results/t/1/orphan"), "[] True True\norphan\n");
}

#[test]
#[ignore = "needs CRIU"]
fn a_file_that_other_tasks_write_too_is_never_rolled_back() {
    let lab = lab();
    lab.script("shares", "if (($1 == 1)); then echo first >> all.csv; gate 1; gate 2; else gate 3; echo other >> all.csv; fi");
    lab.ok(&format!("scavenge submit --name t --range 1 {OFTEN} -- shares"));
    let worker = lab.worker("--slots 2");
    lab.save_and_pass(1);
    lab.open(3);
    lab.ok(&format!("scavenge submit --name t --range 2 {OFTEN} -- shares && scavenge wait t/2"));
    let _worker = lab.replace(worker, "--slots 1");
    assert_says(&finish(&lab), &["restored; done"]);
    assert_eq!(lab.read("all.csv"), "first\nother\n");
}

#[test]
#[ignore = "needs CRIU"]
fn staged_files_setup_snapshots_and_child_tasks_work_across_a_restore() {
    let lab = lab();
    lab.write("model", "weights\n");
    lab.write(
        "project/run",
        "gate 1; gate 2; cat $1 $TMPDIR/data; scavenge submit --name child -- echo child 2>/dev/null\n",
    );
    lab.ok(&format!("cd project; scavenge submit --name t {OFTEN} --snapshot . --stage ../model --setup 'export TMPDIR=$(mktemp -d); echo data > $TMPDIR/data' -- bash run {{staged}}"));
    let worker = lab.worker("--slots 1");
    lab.save_and_pass(1);
    let _worker = lab.replace(worker, "--slots 1");
    assert_says(&finish(&lab), &["restored; done"]);
    assert_eq!(lab.ok("scavenge logs t/1; scavenge logs child/1"), "weights\ndata\nchild\nchild\n");
}

#[test]
#[ignore = "needs CRIU"]
fn the_time_limit_counts_across_restores_and_images_go_with_a_cancel() {
    let lab = lab();
    let _worker = start(&lab, "--checkpoint=process --slice 1s --timeout 3s --retries 0", "steps");
    assert_says(&lab.exits(1, "scavenge wait").stderr, &["timed out after 3s"]);
    assert_eq!((lab.reached(), lab.images()), (vec![1], vec![]));

    lab.ok(&format!("scavenge submit --name u {OFTEN} -- gate 2"));
    lab.await_image();
    assert_eq!(
        lab.ok("stat -c %a pool/work/*.images pool/work/*.images/*.image | sort -u"),
        "600\n700\n"
    );
    lab.ok("scavenge cancel u");
    until("its images are gone", || lab.images().is_empty());
}

#[test]
#[ignore = "needs CRIU and PyTorch"]
fn a_keras_script_trains_in_turns() {
    let lab = lab().with("KERAS_BACKEND", "torch");
    lab.write("fit.py", r#"
import sys, keras, numpy
keras.utils.set_random_seed(1)
x = numpy.random.normal(size=(4096, 16))
model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile("adam", "mse")
print(model.fit(x, x.sum(1), epochs=6, verbose=0).history)
numpy.save(sys.argv[1] + "/weights.npy", model.get_weights()[0])
"#);
    let script = lab.path("fit.py");
    let _worker = start(&lab, "--checkpoint=process --slice 1s --retries 0", "python fit.py");
    finish(&lab);
    assert!(lab.restores("t/1") >= 2 && lab.restores("t/1") == lab.history("t/1").len() - 1);
    lab.assert_undisturbed(&format!("python {}", script.display()));
}
