//! Tasks that hang, and processes that will not end.

use super::faults::Undo;
use crate::support::{Lab, assert_says, is_alive, until};

#[test]
fn a_stall_is_named_and_left_running_until_a_new_timeout_ends_it() {
    let lab = Lab::new().with("SCAVENGE_LEASE", "16s");
    lab.script("work", r"(($1 < 20)) || { printf '\r%s%%' 1 2 3 >&2; exec sleep 999; }");
    let line = "scavenge run --range 1-20 --retries 0 --slots 2";
    let run = lab.start(&format!("{line} -- work"));
    run.await_saying("work/20 may have stalled");
    let why = lab.ok("scavenge why work/20");
    for text in [&why, &lab.ok("scavenge status")] {
        assert_says(
            text,
            &["work/20 may have stalled: it has run for 1m", "last used CPU ", "last printed "],
        );
    }
    assert_says(&why, &["on stderr:\n  3%\n\n"]);
    assert_says(&lab.ok("scavenge tasks work/20"), &["ELAPSED", " 1m", "may have stalled"]);
    assert!(lab.status()["batches"][0]["eta_seconds"].is_null());
    assert!(lab.column("elapsed_seconds")[19].as_f64() >= Some(60.0) && lab.runs("sleep"));

    assert_says(
        &lab.exits(1, &format!("{line} --timeout 30s -- work")).stderr,
        &["timed out after 30s"],
    );
    assert_eq!(run.exits(1).stderr.matches("may have stalled").count(), 1);
    assert_eq!(lab.column("attempts")[19], 1);
}

#[test]
fn a_longer_timeout_saves_a_running_attempt() {
    let lab = Lab::new();
    lab.script("outlast", "env -u SCAVENGE_TASK scavenge submit --timeout 1h -- outlast; sleep 6");
    lab.ok("scavenge run --local --retries 0 --timeout 5s -- outlast");
}

#[test]
fn no_more_tasks_are_running_than_there_are_seats() {
    let lab = Lab::new();
    let run = lab.start("scavenge run --range 1-1500 --slots 2 -- true");
    run.await_saying("1500 new tasks");
    let mut has_seen_finishing = false;
    until("all are done", || {
        let status = lab.status();
        let tasks = &status["tasks"];
        assert!(tasks["running"].as_u64() <= Some(2), "{status}");
        assert_eq!(
            ["waiting", "running", "done"]
                .map(|it| tasks[it].as_u64().unwrap())
                .iter()
                .sum::<u64>(),
            1500
        );
        has_seen_finishing |= status["finishing"].as_u64() > Some(0);
        tasks["done"] == 1500
    });
    assert!(has_seen_finishing);
    run.exits(0);
}

#[test]
fn a_stopped_keeper_does_not_defeat_a_timeout() {
    let lab = Lab::new();
    lab.script("stopper", "echo pid $$ >>record; kill -STOP $PPID; exec sleep 999");
    let said = lab.exits(1, "scavenge run --slots 1 --timeout 1s --retries 1 -- stopper").stderr;
    assert_says(&said, &["timed out after 1s", "keeper stopped, and woke it"]);
    assert!(lab.inputs_that("pid").len() == 2 && !lab.inputs_that("pid").into_iter().any(is_alive));

    lab.script("insister", "trap '' TERM; while :; do kill -STOP $PPID; done");
    let said = lab.exits(1, "scavenge run --slots 1 --timeout 1s --retries 0 -- insister").stderr;
    assert!(said.contains("timed out after 1s") && !said.contains("retired"), "{said}");
}

/// A frozen process does not die of SIGKILL, like one that waits for a hung file system.
#[test]
#[ignore = "needs root and cgroup v1"]
fn what_cannot_be_killed_is_reported_and_its_seat_is_retired_until_it_has_gone() {
    for victim in ["$$", "$PPID"] {
        let lab = Lab::new();
        let group =
            format!("/sys/fs/cgroup/freezer/{}", lab.path("").file_name().unwrap().display());
        let _undo = Undo(&lab, format!("rmdir {group}"));
        let thaw = Thaw(format!("{group}/freezer.state"));
        lab.as_root(&format!(
            "mkdir {group}; echo FROZEN >{group}/freezer.state; chown nobody {group}/cgroup.procs"
        ));
        lab.script(
            "hang",
            &format!("echo sit $1 $CUDA_VISIBLE_DEVICES >>record; (($1)) || {{ echo {victim} >{group}/cgroup.procs; exec sleep 999; }}"),
        );
        let _worker = lab.worker("--devices a,b");
        until("the worker is there", || {
            lab.json("scavenge resume && scavenge status --json")["workers"] == 1
        });
        let said = lab.exits(1, "scavenge run --input 0 --timeout 1s --retries 0 -- hang").stderr;
        assert_says(&said, &["timed out after 1s", "a process of hang/1", "its seat is retired"]);
        assert_says(&lab.ok("scavenge status"), &["cannot be killed, so its seat is retired"]);
        lab.ok("scavenge run --name later --range 1-3 -- hang");
        let wide = lab.start("scavenge run --name wide --input 4 --gpus 2 -- hang");
        wide.await_saying("its seat is retired");
        assert_eq!(lab.inputs_that("sit"), [0, 1, 2, 3]);
        assert!(lab.recorded("sit")[1..].iter().all(|it| it.ends_with(" b")));
        drop(thaw);
        wide.exits(0);
        assert!(!lab.ok("scavenge status").contains("seat is retired"));
    }
}

struct Thaw(String);

impl Drop for Thaw {
    fn drop(&mut self) {
        let _ = std::fs::write(&self.0, "THAWED");
    }
}

#[test]
#[ignore = "needs root, for a /proc of its own"]
fn descendants_that_proc_hides_are_warned_and_ended() {
    let lab = Lab::new();
    // A program that its user cannot read is hidden from them, as a setuid one is.
    lab.as_root("install -m 711 /bin/bash hidden");
    lab.write(
        "hide",
        r#"echo pid $$ >>record; trap 'echo heard $1 >>record' TERM
        if (($1)); then setsid ./hidden hide $(($1 - 1)) & fi
        while :; do sleep 0.05; done"#,
    );
    lab.script(
        "top",
        "setsid ./hidden hide 2 & while (($(grep -c ^pid record) < 3)); do sleep 0.05; done
        [[ -e /proc/$! ]] || echo unseen 1 >>record; wait",
    );
    lab.ok("touch record; scavenge submit --checkpoint --grace 1s -- top");
    let worker = lab.start_as_root(
        "exec unshare --mount bash -c 'mount -t proc -o hidepid=2 proc /proc &&
        exec setpriv --reuid nobody --regid nogroup --clear-groups scavenge worker'",
    );
    lab.await_record("unseen", 1);
    worker.terminate();
    assert!(lab.inputs_that("heard").contains(&2));
    assert!(!lab.inputs_that("pid").into_iter().any(is_alive));
}
