//! Shared GPUs, wide tasks, MPS and NVML. The last two are stand-ins: CI has no GPU.

use crate::support::{Lab, assert_says, is_alive, until};
use nix::sys::signal::Signal;
use serde_json::json;

/// Records its devices, and stays while the file hold.INPUT exists.
const SITTER: &str = r#"echo "sit $1 $CUDA_VISIBLE_DEVICES" >>record
    while [[ -e hold.$1 ]]; do sleep 0.05; done"#;

#[test]
fn four_quarters_share_a_device_and_a_fifth_waits() {
    let lab = Lab::new();
    lab.script("sit", SITTER);
    lab.ok("touch hold.{1..5}");
    let run = lab.start("scavenge run --range 1-5 --gpus 0.25 --devices a -- sit");
    lab.await_record("sit", 4);
    assert_eq!(
        (lab.sorted_record("sit"), lab.count("waiting")),
        (["1 a", "2 a", "3 a", "4 a"].map(String::from).into(), 1)
    );
    lab.ok("rm hold.2");
    lab.await_record("sit", 5);
    lab.ok("rm hold.*");
    run.exits(0);
}

#[test]
fn one_card_is_filled_before_the_next_and_a_wide_task_takes_two() {
    let lab = Lab::new();
    lab.script("sit", SITTER);
    let _worker = lab.worker("--devices a,b,c,d");
    lab.ok("touch hold.{1..5} && scavenge submit --range 1-5 --gpus 0.25 -- sit");
    lab.ok("scavenge submit --name wide --input 6 --gpus 2 -- sit && scavenge wait wide");
    lab.await_record("sit", 6);
    assert_eq!(lab.sorted_record("sit"), ["1 a", "2 a", "3 a", "4 a", "5 b", "6 c,d"]);
}

#[test]
fn small_tasks_do_not_starve_a_wide_one_that_is_ahead_of_them() {
    let lab = Lab::new();
    lab.script("sit", SITTER);
    let _worker = lab.worker("--devices a,b");
    // An older backlog, which wants something else.
    let _other = lab.worker("--fleet other --slots 1");
    lab.ok("touch hold; scavenge submit --range 1-2 --fleet other -- witness");
    lab.await_record("start", 1);
    lab.ok("touch hold.{1..9} && scavenge submit --name early --range 1-2 --gpus 1 -- sit");
    lab.await_record("sit", 2);
    lab.ok("scavenge submit --name wide --input 0 --gpus 2 -- sit");
    lab.ok("scavenge submit --name small --range 3-9 --gpus 0.5 -- sit");
    // What needs none of the reserved GPUs goes ahead.
    lab.ok("scavenge submit --gpus 0 -- true && scavenge wait true");
    lab.ok("rm hold.1 && scavenge wait early/1");
    assert_eq!((lab.count("running"), lab.count("waiting")), (2, 9));
    lab.ok("rm hold.2 && scavenge wait wide");
    assert_eq!(lab.recorded("sit")[2], "0 a,b");
    lab.ok("rm hold* && scavenge wait");
}

/// Follows NVIDIA's manual: `-d` forks a daemon, and without it, orders are read from stdin and the
/// exit code says whether a daemon took them.
const MPS_CONTROL: &str = r#"pid=$CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid
    if [[ $1 == -d ]]; then
        setsid sleep 1000 >/dev/null 2>&1 &
        echo $! >$pid
        echo "daemon $! $CUDA_VISIBLE_DEVICES" >>$SCAVENGE_TEST_LAB/record
        exit
    fi
    read -r order; kill -0 $(cat $pid) || exit
    if [[ $order == quit ]]; then echo "quit $(cat $pid)" >>$SCAVENGE_TEST_LAB/record; kill $(cat $pid); fi"#;
const MPS_CLIENT: &str = r#"daemon=$(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid)
    echo "sit $1 $CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE% $daemon" >>record
    while (($(grep -c ^sit record) < $2)); do sleep 0.05; done"#;

fn with_mps() -> Lab {
    let lab = Lab::new();
    lab.script("nvidia-cuda-mps-control", MPS_CONTROL);
    lab.script("client", MPS_CLIENT);
    lab
}

fn daemon(lab: &Lab) -> u32 {
    lab.inputs_that("daemon")[0]
}

#[test]
fn mps_runs_once_for_a_worker_renumbers_its_devices_and_is_stopped() {
    let lab = with_mps();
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
    let lab = with_mps();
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
    let lab = with_mps();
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
    lab.script("sit", SITTER);
    let run = |input| format!("scavenge run --input {input} --gpus 0.5 --mps --devices 3 -- sit");
    assert_says(
        &lab.exits(0, &run(1)).stderr,
        &["without MPS", "no nvidia-cuda-mps-control on PATH"],
    );
    lab.script("nvidia-cuda-mps-control", "echo 'no driver' >&2; exit 1");
    assert_says(&lab.exits(0, &run(2)).stderr, &["without MPS", "no driver"]);
    assert_eq!(lab.sorted_record("sit"), ["1 3", "2 3"]);
}

#[test]
fn with_no_device_list_a_worker_numbers_the_cards_as_cuda_will() {
    let lab = Lab::new().with_nvml();
    let run = |name: &str, gpus: u32| {
        lab.ok(&format!(
            "unset CUDA_VISIBLE_DEVICES; CUDA_DEVICE_ORDER=FASTEST_FIRST scavenge run --local \
             --name {name} --gpus {gpus} -- printenv CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER"
        ));
        lab.ok(&format!("scavenge logs {name}/1"))
    };
    assert_eq!(run("both", 2), "0,1\nPCI_BUS_ID\n");
    assert_eq!(run("first", 1), "0\nPCI_BUS_ID\n");
    assert_eq!(lab.json("scavenge why --json first/1")["history"][0]["devices"], json!(["GPU-2"]));
    assert_eq!(lab.column("gpu")[1]["model"], "Card 2");
    lab.write("split", "");
    assert_eq!(run("split", 3), "MIG-20,MIG-21,GPU-1\nFASTEST_FIRST\n");
}

#[test]
fn tasks_take_turns_on_an_exclusive_card_until_the_hint_is_followed() {
    let lab = Lab::new().with_nvml();
    lab.write("exclusive", "");
    // As the driver does, this refuses a second process.
    lab.script("alone", "mkdir card && sleep 0.2 && rmdir card");
    let share = "--range 1-4 --gpus 0.25 --retries 0 --devices 0";
    let said = lab.exits(0, &format!("scavenge run {share} -- alone")).stderr;
    assert_says(&said, &["is in exclusive-process mode", "hint: add --mps"]);

    lab.script("nvidia-cuda-mps-control", MPS_CONTROL);
    lab.script("client", MPS_CLIENT);
    let said = lab.exits(0, &format!("scavenge run {share} --mps -- client {{}} 4")).stderr;
    assert!(!said.contains("exclusive"), "{said}");
}

#[test]
fn a_share_keeps_jax_and_tensorflow_from_taking_the_card_unless_told_otherwise() {
    let lab = Lab::new();
    lab.script(
        "look",
        "echo saw $XLA_PYTHON_CLIENT_PREALLOCATE,$TF_FORCE_GPU_ALLOW_GROWTH >>record",
    );
    lab.ok("scavenge run --name a --gpus 0.5 --devices 0 -- look
        TF_FORCE_GPU_ALLOW_GROWTH=false scavenge run --name b --gpus 0.5 --devices 0 -- look
        scavenge run --name c --gpus 1 --devices 0 -- look");
    assert_eq!(lab.recorded("saw"), ["false,true", "false,false", ","]);
}

#[test]
fn nvml_gives_each_attempts_model_utilisation_and_own_peak_memory() {
    let lab = Lab::new().with_nvml();
    // Seen twice, so that the first reading has surely been taken in.
    lab.script("seen", "for _ in 1 2; do echo $$ >draft; mv draft pid; while [[ -e pid ]]; do sleep 0.05; done; done");
    lab.ok("scavenge run --name shared --gpus 0.5 --devices GPU-2 -- seen");
    lab.ok("scavenge run --name whole --devices 0 -- sleep 2");
    lab.ok("scavenge run --name none --gpus 0 --devices 0 -- true");
    let usage = |model, busy, bytes| json!({"model": model, "utilisation": busy, "peak_memory_bytes": bytes});
    assert_eq!(
        lab.column("gpu"),
        [usage("Card 2", 80, 300), usage("Card 1", 40, 4300), json!(null)]
    );
}
