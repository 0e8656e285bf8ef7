//! Who hears a warning, and what is said when nothing was saved.

use crate::support::{Lab, assert_says, source, until};
use nix::sys::signal::Signal;

/// Warns `line` once `count` of its processes are ready, and returns those that saved. `LOADERS`
/// stands for the program. The grace outlasts the test's patience, so nothing may wait for its end.
fn savers(line: &str, count: usize) -> Vec<String> {
    savers_within("1h", line, count)
}

fn savers_within(grace: &str, line: &str, count: usize) -> Vec<String> {
    let lab = Lab::new().with_tools().with("OMP_NUM_THREADS", "1");
    let line = line.replace("LOADERS", &source("tests/tasks/loaders.py").display().to_string());
    lab.ok(&format!("scavenge submit --name it --checkpoint --grace {grace} -- {line}"));
    let worker = lab.start("scavenge worker");
    lab.await_record("ready", count);
    worker.terminate();
    lab.sorted_record("saved")
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn a_loaders_workers_outlive_the_warning_however_they_were_started() {
    for kind in ["loader fork", "loader spawn", "loader forkserver", "unnamed fork"] {
        assert_eq!(savers(&format!("python LOADERS {kind}"), 1), ["main"], "{kind}");
    }
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn they_outlive_it_below_a_shell_timeout_and_torchrun() {
    let shell =
        "bash -c 'trap \"echo saved shell >>record\" TERM; timeout 1h python LOADERS loader'";
    assert_eq!(savers(shell, 1), ["main", "shell"]);
    assert_eq!(savers("torchrun --nproc-per-node 2 LOADERS loader", 2), ["0", "1"]);
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn a_pools_workers_outlive_it_and_a_rank_hears_it_beside_its_parent() {
    for method in ["fork", "spawn", "forkserver"] {
        assert_eq!(savers(&format!("python LOADERS pool {method}"), 1), ["main"], "{method}");
        assert_eq!(
            savers(&format!("python LOADERS rank {method}"), 2),
            ["main", "rank"],
            "{method}"
        );
    }
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn ranks_save_below_a_launcher_that_has_no_handler() {
    for method in ["fork", "spawn", "forkserver"] {
        assert_eq!(
            savers(&format!("python LOADERS launcher {method}"), 2),
            ["rank"; 2],
            "{method}"
        );
    }
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn a_program_saves_though_it_prints_into_a_pipeline() {
    for line in ["python LOADERS pool | cat | tee log", "exec > >(tee log); python LOADERS pool"] {
        assert_eq!(savers(&format!("bash -c '{line}'"), 1), ["main"], "{line}");
    }
}

#[test]
fn slices_that_save_nothing_end_though_the_task_keeps_a_log() {
    let lab = Lab::new();
    lab.script("forgetful", "date +%N >>$2/log; sleep 999");
    let run = "scavenge run --local --retries 0 --slice 200ms -- forgetful {checkpoint} {out}";
    assert_says(&lab.exits(1, run).stderr, &["came back 10 times"]);
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn a_parent_that_waits_for_its_helper_still_saves_in_time() {
    assert_eq!(savers_within("9s", "python LOADERS waiter", 1), ["main"]);
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn torchruns_side_by_side_have_ports_of_their_own_and_the_grace() {
    let lab = Lab::new().with_tools();
    lab.script(
        "rank",
        "echo met $MASTER_PORT $PET_MASTER_PORT $TORCH_ELASTIC_SHUTDOWN_TIMEOUT >>record
        while (($(grep -c ^met record) < 2)); do sleep 0.05; done",
    );
    lab.ok("scavenge run --range 1-2 --slots 2 --retries 0 --checkpoint --grace 2m -- torchrun --no-python rank");
    let met = lab.recorded("met");
    assert_ne!(met[0], met[1]);
    for line in met {
        let port = line.split(' ').next().unwrap();
        assert_eq!(line, format!("{port} {port} 120"));
    }
}

const WATCHER: &str = r#"[[ ! -e $SCAVENGE_WARNING ]] || exit 9
    [[ ! -e $SCAVENGE_CHECKPOINT/state ]] || exec cp $SCAVENGE_CHECKPOINT/state $SCAVENGE_OUTPUT
    until [[ -e $SCAVENGE_WARNING ]]; do sleep 0.05 || echo signalled >>$SCAVENGE_CHECKPOINT/state; done
    echo "saved $SCAVENGE_SIGNAL" >>$SCAVENGE_CHECKPOINT/state"#;

#[test]
fn the_warning_file_appears_with_a_signal_or_without() {
    let lab = Lab::new();
    lab.script("watch", WATCHER);
    let run = "scavenge run --local --retries 0 --slice 500ms";
    let said = lab.exits(0, &format!("{run} --name file --checkpoint=file -- watch")).stderr;
    assert!(!said.contains("warning"), "{said}");
    assert_eq!(lab.read("pool/results/file/1/state"), "saved \n");
    // Nothing dies of this one.
    lab.ok(&format!("{run} --name signal --checkpoint=WINCH -- watch"));
    assert_eq!(lab.read("pool/results/signal/1/state"), "saved 28\n");
    assert_eq!(lab.ok("find tmp -name '*.warning'"), "");
}

#[test]
fn an_attempt_that_was_warned_and_saved_nothing_is_said_to_have_lost_its_work() {
    let lab = Lab::new();
    // What it writes to its output is no save, and nor is what an earlier attempt left.
    lab.script(
        "forgetful",
        r#"date +%N >$2/log
        case $SCAVENGE_ATTEMPT in 1) trap 'touch $1/state' TERM ;; 3) exit ;; esac
        echo start $SCAVENGE_ATTEMPT >>record; sleep 999"#,
    );
    lab.ok("scavenge submit --checkpoint -- forgetful {checkpoint} {out}");
    let wait = lab.start("scavenge wait");
    for attempt in [1, 2] {
        assert!(!lab.ok("scavenge status").contains("was lost"));
        let worker = lab.start("scavenge worker");
        lab.await_record("start", attempt);
        until("it sleeps", || lab.runs("sleep"));
        worker.terminate();
    }
    let _worker = lab.start("scavenge worker");
    let words =
        ["forgetful/1 was warned after", "saved nothing, so that work was lost", "on SIGTERM"];
    let said = wait.exits(0).stderr;
    assert_eq!(said.matches("was lost").count(), 1);
    for text in [said, lab.ok("scavenge status"), lab.ok("scavenge why forgetful/1")] {
        assert_says(&text, &words);
    }
    let story = lab.json("scavenge why --json forgetful/1");
    let lost = story["history"].as_array().unwrap().iter().map(|it| it["lost"].clone());
    assert_eq!(lost.collect::<Vec<_>>(), [false, true, false]);
}

#[test]
fn a_long_attempt_whose_worker_vanishes_has_lost_its_work_unless_it_had_saved() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "16s");
    lab.script("train", "[[ $1 == careless ]] || touch $SCAVENGE_CHECKPOINT/state; exec sleep 999");
    lab.ok("scavenge submit --input careful --input careless --checkpoint -- train");
    let worker = lab.start("scavenge worker --slots 2");
    until("a minute has passed, and a few heartbeats", || {
        lab.column("elapsed_seconds").iter().all(|it| it.as_f64() > Some(68.0))
    });
    worker.signal(Signal::SIGKILL);
    until("both are back", || lab.count("waiting") == 2);
    assert_says(
        &lab.ok("scavenge status"),
        &["train/2 was evicted after 1m", "that work was lost"],
    );
    assert!(!lab.ok("scavenge why train/1").contains("was lost"));
}
