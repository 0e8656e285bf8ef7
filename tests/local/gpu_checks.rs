//! The checks for a real GPU, as far as they run without one.

use crate::support::{Lab, source};

fn outcomes(lab: &Lab, line: &str) -> Vec<String> {
    let printed = lab.ok(&line.replace("GPU/", &source("tests/gpu/").display().to_string()));
    printed.lines().map(|it| Vec::from_iter(it.split_whitespace().take(2)).join(" ")).collect()
}

#[test]
#[ignore = "takes half a minute"]
fn those_of_the_cards_pass_with_stand_ins() {
    let lab = super::mps::with_mps(Lab::new().with_nvml()).with("PYTHONDONTWRITEBYTECODE", "1");
    let checks = ["discovery", "pinning", "shares", "gauge", "memory", "yielding", "mps"];
    let line = format!(
        "mkdir users; touch large; unset CUDA_VISIBLE_DEVICES; PYTHONPATH=GPU/stand_in GPU/run {}",
        checks.join(" ")
    );
    assert_eq!(outcomes(&lab, &line), checks.map(|it| format!("ok {it}")));
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn with_no_gpu_those_are_skipped_and_the_programs_run_on_the_cpu() {
    let said = outcomes(
        &Lab::new().with_tools().with("TEST_PATIENCE", "120"),
        "GPU/run gauge opencl warm pytorch",
    );
    assert_eq!(said, ["skipped gauge", "ok opencl", "ok warm", "ok pytorch"]);
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn with_no_gpu_a_process_is_saved_on_the_cpu() {
    let said = outcomes(&Lab::new().with_tools().with("TEST_PATIENCE", "120"), "GPU/run process");
    assert_eq!(said, ["ok process"]);
}
