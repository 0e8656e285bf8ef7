//! Memory, of the worker and of its cards.

use crate::support::{Lab, assert_says, until};
use serde_json::json;

const TORCH: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB";

#[test]
fn a_task_that_outgrows_its_share_gets_the_card_and_then_a_larger_one() {
    let lab = Lab::new().with_nvml();
    // The second card is the larger, and a task needs as many tries as its input says.
    lab.script(
        "train",
        &format!(
            "echo on $1 $CUDA_VISIBLE_DEVICES ${{TF_FORCE_GPU_ALLOW_GROWTH:-whole}} >>record
        ((SCAVENGE_ATTEMPT < $1)) || exit 0; echo '{TORCH}' >&2; exit 1"
        ),
    );
    let run = "scavenge run --gpus 0.5 --devices GPU-1,GPU-2 --retries 0";
    lab.ok(&format!("{run} --input 3 -- train"));
    assert_eq!(lab.recorded("on"), ["3 GPU-1 true", "3 GPU-1 whole", "3 GPU-2 whole"]);
    assert_eq!(lab.total("failures"), 0);

    let said = lab.exits(1, &format!("{run} --input 9 -- train")).stderr;
    assert_says(&said, &["ran out of GPU memory, on a card of 80G; make it use less", TORCH]);
    assert_eq!(lab.column("attempts"), [3, 3]);
    // The first two attempts of each task, whose cause the task's own error does not give.
    assert_says(
        &lab.ok("scavenge report --to -"),
        &["\"ran out of GPU memory, on a card of 16G\""],
    );
}

#[test]
fn a_small_card_is_not_quarantined_for_the_tasks_that_do_not_fit_on_it() {
    // Without NVML, nothing says which card is the larger.
    let lab = Lab::new();
    lab.script(
        "train",
        &format!(
            "[[ $CUDA_VISIBLE_DEVICES == large ]] || {{ echo full $1 >>record; echo '{TORCH}' >&2; exit 1; }}
        until [[ $(sort -u record | wc -l) -ge 4 ]]; do sleep 0.1; done"
        ),
    );
    lab.ok("scavenge run --range 1-8 --devices small,large --max-failures 0 -- train");
    assert!(lab.total("failures") >= 4);
    assert_eq!(lab.status()["quarantined"], json!([]));
    assert!(!lab.read("pool/coordinator.log").contains("quarantined"));
}

#[test]
fn status_names_the_options_that_would_run_more_at_once_and_they_do() {
    let lab = Lab::new().with_nvml();
    let installed: u64 =
        lab.ok("awk '/MemTotal/ { print $2 }' /proc/meminfo").trim().parse().unwrap();
    let refusal = lab.exits(2, "scavenge run --local --mem-per-task 900T -- true").stderr;
    assert_says(&refusal, &["a task needs --mem-per-task 921600G, but this machine has"]);
    lab.script("fit", "hog 40 0.3; while [[ $1 -gt 3 && -e hold ]]; do sleep 0.1; done");
    lab.write("hold", "");
    let run = |options: &str| {
        lab.ok(&format!("scavenge run --no-wait --devices GPU-1 --range 1-9 {options} -- fit"))
    };
    let hint = |option: &str| {
        let status = lab.ok("scavenge status");
        let words = status.split_once(&format!("the same command with {option} "))?.1;
        Some(format!("{option} {}", words.split(' ').next()?))
    };
    run("");
    until("there is advice", || hint("--gpus").is_some());
    assert_eq!(hint("--gpus").unwrap(), "--gpus 0.5");
    assert_says(&lab.ok("scavenge status"), &["keep their GPU at most 40% busy"]);
    let peak = lab.column("peak_memory_bytes")[0].as_u64().unwrap() >> 20;
    assert!((40..70).contains(&peak), "{peak}");
    assert_says(&lab.ok("scavenge tasks"), &["MEMORY", &format!("{peak}.0 MiB")]);

    lab.ok("scavenge cancel fit/4");
    run(&format!("--gpus 0.5 --mem-hint {}M", installed >> 10));
    until("one runs", || {
        lab.count("running") == 1 && lab.column("reason")[8] == "waits for a seat"
    });
    let seat = lab.ok(
        "scavenge run --local --mem-per-task 900T -- true 2>&1 | grep -o '[0-9]*[MG] of memory'",
    );
    lab.ok("scavenge cancel fit/4-9");
    run(&format!("--gpus 0.5 --mem-per-task {}", seat.split(' ').next().unwrap()));
    until("there is advice", || hint("--mem-per-task").is_some());
    let less = hint("--mem-per-task").unwrap();
    lab.ok("scavenge cancel fit/4-9");
    run(&format!("--gpus 0.5 {less}"));
    until("two run", || lab.count("running") == 2);
}
