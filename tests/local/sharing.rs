//! Shared GPUs, wide tasks, and the cards that tasks are given, with a stand-in for NVML.

use crate::support::{Lab, assert_says};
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

    let lab = super::mps::with_mps(lab);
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
    lab.ok("scavenge run --name whole --devices 1 -- sleep 2");
    lab.ok("scavenge run --name none --gpus 0 --devices 0 -- true");
    let usage = |model, busy, bytes| json!({"model": model, "utilisation": busy, "peak_memory_bytes": bytes});
    assert_eq!(
        lab.column("gpu"),
        [usage("Card 2", 80, 300), usage("Card 1", 40, 4300), json!(null)]
    );
}

#[test]
fn a_task_gets_the_device_lists_that_its_worker_was_given_or_else_its_vendors() {
    for (given, option, seen) in [
        ("", "--devices 4", "4 none none"),
        ("CUDA_VISIBLE_DEVICES=4", "--local", "4 none none"),
        ("ROCR_VISIBLE_DEVICES=4", "--local", "none 4 none"),
        ("HIP_VISIBLE_DEVICES=4", "--local", "none none 4"),
        ("CUDA_VISIBLE_DEVICES=4 ROCR_VISIBLE_DEVICES=4", "--local", "4 4 none"),
        ("ROCR_VISIBLE_DEVICES=2,4 HIP_VISIBLE_DEVICES=1", "--local", "none 4 0"),
    ] {
        let lab = Lab::new();
        lab.script("look", "echo ${CUDA_VISIBLE_DEVICES-none} ${ROCR_VISIBLE_DEVICES-none} ${HIP_VISIBLE_DEVICES-none}");
        lab.ok(&format!(
            "unset CUDA_VISIBLE_DEVICES; {given} scavenge run {option} --gpus 1 -- look"
        ));
        assert_eq!(lab.ok("scavenge logs look").trim(), seen, "{given}");
    }
}

#[test]
fn on_mixed_cards_a_number_means_the_same_card_to_the_task_and_to_its_worker() {
    // Card 1 is the fastest, and card 2 comes first on the bus.
    for (worker, order, card) in [
        ("CUDA_VISIBLE_DEVICES=0 scavenge worker", "FASTEST_FIRST", "Card 1"),
        (
            "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID scavenge worker",
            "PCI_BUS_ID",
            "Card 2",
        ),
        ("CUDA_VISIBLE_DEVICES=0 PBS_JOBID=7.head scavenge worker", "PCI_BUS_ID", "Card 2"),
        ("scavenge worker --devices 0", "PCI_BUS_ID", "Card 2"),
        ("CUDA_DEVICE_ORDER=FASTEST_FIRST scavenge worker --devices 1", "FASTEST_FIRST", "Card 2"),
    ] {
        let lab = Lab::new().with_nvml();
        lab.create_pool();
        let _worker = lab.start(&format!("exec env -u CUDA_VISIBLE_DEVICES {worker}"));
        lab.ok(
            "CUDA_DEVICE_ORDER=other scavenge submit -- printenv CUDA_DEVICE_ORDER; scavenge wait",
        );
        assert_eq!(lab.ok("scavenge logs printenv").trim(), order, "{worker}");
        assert_eq!(lab.column("gpu")[0]["model"], card, "{worker}");
    }
}
