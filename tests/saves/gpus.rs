//! Tasks on GPUs, against a stand-in for NVIDIA's driver.

use super::OFTEN;
use crate::support::{Lab, assert_says, source, until};

fn lab() -> Lab {
    let lab = super::lab();
    lab.ok(&format!(
        "mkdir -p ~/.cache/cuda/dev && ln -s ~/.cache/cuda && cd cuda && touch dev/nvidiactl && printf AB > cards && cc -shared -fPIC -pthread {} -o libcuda.so.1",
        source("tests/tasks/cuda.c").display()
    ));
    let folder = lab.path("tmp/.cache/cuda").display().to_string();
    let lab = lab.with("LD_LIBRARY_PATH", &folder).with("CUDA_STAND_IN", &folder);
    lab.ok(&format!("scavenge submit --name t {OFTEN} -- python -W ignore bin/on_card.py {{out}}"));
    lab
}

#[test]
#[ignore = "needs CRIU"]
fn a_task_with_a_fork_moves_to_another_card_and_another_node() {
    let lab = lab();
    let worker = lab.worker("--devices 0");
    lab.save_and_pass(1);
    let worker = lab.replace(worker, "--devices 1");
    until("it is restored", || lab.reached() == [1, 2, 2]);
    lab.save_and_pass(2);
    lab.crash(worker);
    lab.write("cuda/cards", "CD");
    let _worker = lab.worker("--devices 1");
    lab.open_all();
    lab.ok("scavenge wait");
    assert_eq!(
        (lab.ok("scavenge logs t/1"), lab.reached()),
        ("11234\n".into(), vec![1, 2, 2, 3, 3, 4])
    );
    assert_eq!(lab.ok("uniq ~/.cache/cards"), "A\nB\nD\n");
    let hours = &lab.status()["gpu_hours"];
    assert!(
        hours["saving"].as_f64() > Some(0.0) && hours["useful"].as_f64() > Some(0.0),
        "{hours}"
    );
}

#[test]
#[ignore = "needs CRIU"]
fn a_refusal_by_the_driver_harms_nothing_and_a_failed_return_costs_only_the_attempt() {
    let lab = lab();
    let _worker = lab.worker("--devices 0");
    lab.await_gate(1);
    lab.await_image();
    lab.write("cuda/fail.Checkpoint", "");
    until("status says so", || {
        lab.ok("scavenge status").contains("cuCheckpointProcessCheckpoint failed")
    });
    lab.open(1);
    lab.await_gate(2);
    lab.ok("rm cuda/fail.Checkpoint");
    lab.await_image();
    lab.ok("touch cuda/fail.Unlock; until scavenge why t/1 | grep -q 'went wrong'; do sleep 0.02; done; rm cuda/fail.Unlock");
    lab.open_all();
    lab.ok("scavenge wait");
    assert_eq!((lab.ok("scavenge logs t/1"), lab.total("failures")), ("11234\n".into(), 0));
}

#[test]
#[ignore = "needs CRIU"]
fn a_node_whose_driver_cannot_save_runs_its_tasks_unsaved() {
    let lab = lab();
    lab.write("cuda/fail.Lock", "");
    let _worker = lab.worker("--devices 0");
    lab.await_gate(1);
    until("status says so", || lab.ok("scavenge status").contains("a tiny CUDA program"));
    lab.open_all();
    assert_says(
        &lab.exits(0, "scavenge wait; scavenge why t/1").stdout,
        &["done, after 1 attempt", "cuCheckpointProcessLock failed"],
    );
}
