//! NVIDIA's Multi-Process Service, with a stand-in for its control program.

use crate::support::{Lab, assert_says, is_alive, until};
use nix::sys::signal::Signal;

const CLIENT: &str = r#"daemon=$(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid)
    echo "sit $1 $CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE% $daemon" >>record
    while (($(grep -c ^sit record) < $2)); do sleep 0.05; done"#;

pub fn with_mps(lab: Lab) -> Lab {
    lab.script("nvidia-cuda-mps-control", r#"exec mps-control "$@""#);
    lab.ok("mkdir clients");
    lab.script("client", CLIENT);
    lab
}

fn daemon(lab: &Lab) -> u32 {
    lab.inputs_that("daemon")[0]
}

#[test]
fn mps_runs_once_for_a_worker_renumbers_its_devices_and_is_stopped() {
    let lab = with_mps(Lab::new());
    lab.ok("scavenge run --range 1-6 --gpus 0.5 --mps --devices 2,5,GPU-7f -- client {} 6");
    let daemon = daemon(&lab);
    assert_eq!(lab.recorded("daemon"), [format!("{daemon} 2,5,GPU-7f")]);
    let expected = (1..).zip(["0", "0", "1", "1", "GPU-7f", "GPU-7f"]);
    assert_eq!(
        lab.sorted_record("sit"),
        expected.map(|(task, gpu)| format!("{task} {gpu} 50% {daemon}")).collect::<Vec<_>>()
    );
    assert_eq!(lab.recorded("quit"), [daemon.to_string()]);
    assert!(!is_alive(daemon));
}

#[test]
fn the_mps_daemon_goes_when_its_tasks_are_over_or_its_worker_is_killed() {
    let lab = with_mps(Lab::new());
    let worker = lab.worker("--devices 0");
    lab.ok("scavenge submit --input 1 --gpus 0.5 --mps -- client {} 1");
    lab.await_record("quit", 1);
    lab.ok("scavenge submit --input 2 --gpus 0.5 --mps --name stuck -- client {} 9");
    lab.await_record("sit", 2);
    worker.signal(Signal::SIGKILL);
    until("no daemon is left", || !lab.inputs_that("daemon").into_iter().any(is_alive));
}

#[test]
fn a_sites_own_mps_daemon_is_used_and_left_running() {
    let lab = with_mps(Lab::new());
    let site = lab.path("site").display().to_string();
    let lab =
        lab.with("CUDA_MPS_PIPE_DIRECTORY", &site).with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "40");
    lab.ok("mkdir site && nvidia-cuda-mps-control -d");
    let said =
        lab.exits(0, "scavenge run --input 1 --gpus 0.25 --mps --devices 3 -- client {} 1").stderr;
    assert_says(&said, &["has an MPS daemon of its own"]);
    assert_eq!(lab.sorted_record("sit"), [format!("1 3 10% {}", daemon(&lab))]);
    assert!(lab.recorded("daemon").len() == 1 && is_alive(daemon(&lab)));
}

#[test]
fn without_a_working_mps_tasks_still_run_and_the_user_is_told() {
    let lab = Lab::new();
    lab.script("sit", "echo sit $1 $CUDA_VISIBLE_DEVICES >>record");
    let run = |input| format!("scavenge run --input {input} --gpus 0.5 --mps --devices 3 -- sit");
    assert_says(
        &lab.exits(0, &run(1)).stderr,
        &["without MPS", "no nvidia-cuda-mps-control on PATH"],
    );
    lab.script("nvidia-cuda-mps-control", "echo 'no driver' >&2; exit 1");
    assert_says(&lab.exits(0, &run(2)).stderr, &["without MPS", "no driver"]);
    assert_eq!(lab.sorted_record("sit"), ["1 3", "2 3"]);
}

/// A client that waits for go.INPUT, and then does what that file says. It notes any client from
/// before that is still there as it starts again.
const WAITER: &str = r#"((SCAVENGE_ATTEMPT == 1)) || for it in $(<clients/1); do [[ ! -e /proc/$it ]] || echo refused $1 >>record; done
    ((SCAVENGE_ATTEMPT > 1)) || echo $$ >>clients/$((CUDA_VISIBLE_DEVICES + 1))
    echo "client $1 $$ $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE%" >>record
    until [[ -e go.$1 ]]; do sleep 0.05; done; . ./go.$1"#;

/// Tasks 1 and 2 share a card, and task 3 has the other.
fn three_clients() -> (Lab, crate::support::Process) {
    let lab = with_mps(Lab::new());
    lab.script("waiter", WAITER);
    let worker = lab.worker("--devices 0,1");
    lab.ok("scavenge submit --range 1-3 --gpus 0.5 --mps --retries 0 --no-trace -- waiter");
    lab.await_record("client", 3);
    (lab, worker)
}

#[test]
fn a_client_is_taken_off_the_server_before_it_is_killed_and_its_neighbour_goes_on() {
    for end in [
        "cancel waiter/1",
        "submit --range 1 --gpus 0.5 --mps --retries 0 --no-trace --timeout 1s -- waiter",
    ] {
        let (lab, _worker) = three_clients();
        lab.exits(1, &format!("scavenge {end}; scavenge wait waiter/1"));
        let pid = lab.sorted_record("client")[0].split(' ').nth(1).unwrap().to_owned();
        until("it is gone", || !is_alive(pid.parse().unwrap()));
        lab.ok("touch go.{2,3}; scavenge wait waiter/2-3");
        assert_eq!(lab.recorded("terminated"), [pid]);
        assert_eq!(lab.column("attempts"), [1, 1, 1]);
    }
}

#[test]
fn after_a_crash_or_a_kill_that_was_not_safe_the_neighbour_starts_again() {
    for end in ["echo 'kill -SEGV $$' >go; mv go go.1", "touch deaf; scavenge cancel waiter/1"] {
        let (lab, _worker) = three_clients();
        lab.ok(end);
        lab.await_record("client", 4);
        lab.ok("touch go.{2,3}; scavenge wait waiter/2-3");
        assert_eq!(lab.column("attempts"), [1, 2, 1]);
        assert_eq!(lab.column("failures")[1..], [0, 0]);
        assert!(lab.recorded("refused").is_empty());
        assert_says(&lab.ok("scavenge why waiter/2"), &["a task on its GPU crashed or was killed"]);
    }
}

#[test]
fn a_fault_that_every_client_is_told_of_fails_only_the_task_that_has_it_alone() {
    let (lab, _worker) = three_clients();
    let fault = "echo 'CUDA error: an illegal memory access was encountered' >&2; exit 1";
    lab.write("culprit", fault);
    lab.write("innocent", &format!("((SCAVENGE_ATTEMPT > 1)) || {{ {fault}; }}"));
    lab.ok("mv innocent go.1");
    lab.await_record("client", 4);
    lab.ok("touch go.3; mv culprit go.2");
    lab.exits(1, "scavenge wait");
    assert_eq!(lab.column("state"), ["done", "failed", "done"]);
    assert_eq!(lab.column("failures"), [0, 1, 0]);
    assert!(lab.recorded("client")[3..].iter().all(|it| it.ends_with(" 100%")));
    assert!(lab.recorded("refused").is_empty());
}

#[test]
fn a_clients_gpu_memory_is_measured() {
    let lab = with_mps(Lab::new().with_nvml());
    lab.ok("mkdir users; scavenge run --gpus 0.5 --mps --devices GPU-1 --shell -- 'echo $$ >clients/1; sleep 2'");
    assert_eq!(lab.column("gpu")[0]["peak_memory_bytes"], 300);
}
