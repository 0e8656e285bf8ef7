//! Whose fault a failure is.

use crate::support::{Lab, assert_says};
use serde_json::json;

const EIGHT: &str = "--local --devices 0,1,2,3,4,5,6,7";

#[test]
fn one_bad_device_in_eight_is_quarantined_and_costs_no_task() {
    for retries in [0, 2] {
        let lab = Lab::new();
        lab.script("fit", r#"[[ $CUDA_VISIBLE_DEVICES != 3 ]] && sleep 0.6"#);
        lab.ok(&format!("scavenge run --range 1-100 --retries {retries} {EIGHT} -- fit"));
        let quarantined = &lab.status()["quarantined"];
        assert_eq!(
            (quarantined.as_array().unwrap().len(), &quarantined[0]["device"]),
            (1, &json!("3"))
        );
        assert_eq!((lab.count("done"), lab.total("failures")), (100, 0));

        lab.kill_coordinator();
        assert_says(
            &lab.ok("scavenge resume; scavenge status"),
            &["GPU 3 of", "scavenge quarantine lift"],
        );
        lab.ok("scavenge quarantine lift");
        assert_eq!(lab.status()["quarantined"], json!([]));
    }
}

#[test]
fn a_job_that_fails_on_a_bad_device_runs_again_only_if_it_asked_for_retries() {
    let lab = Lab::new();
    // The good device holds its element until the bad one has failed three.
    lab.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH -a 1-6 --gres gpu:1\necho $SLURM_ARRAY_TASK_ID >>$1
        [[ $CUDA_VISIBLE_DEVICES == 0 ]] || exit 1
        until (($(wc -l <$1) >= 4)); do sleep 0.1; done",
    );
    let sbatch = "CUDA_VISIBLE_DEVICES=0,1 scavenge sbatch --local --wait";
    lab.exits(1, &format!("{sbatch} job.sh once"));
    assert_eq!(lab.ok("sort once | xargs"), "1 2 3 4 5 6\n");

    lab.ok(&format!("scavenge quarantine lift; {sbatch} --retries 1 job.sh again"));
    assert!(lab.read("again").lines().count() > 6);
}

#[test]
fn twenty_broken_datasets_quarantine_nothing() {
    let lab = Lab::new();
    lab.script("fit", "(($1 <= 10 || $1 > 30)) && sleep 0.5");
    lab.exits(1, &format!("scavenge run --range 1-60 {EIGHT} -- fit"));
    assert_eq!((lab.count("done"), lab.count("failed")), (40, 20));
    assert!(!lab.read("pool/coordinator.log").contains("quarantined"));
}

#[test]
fn a_task_that_keeps_killing_its_workers_fails_alone() {
    let lab = Lab::new();
    lab.script(
        "risky",
        r#"(($1 == 1)) || exec witness "$1" 1
        read -r _ _ _ worker _ </proc/$PPID/stat; kill -9 "$worker"; sleep 999"#,
    );
    let said = lab.exits(1, "scavenge run --range 1-3 --local --slots 3 -- risky").stderr;
    assert_says(&said, &["risky/1 (1): took 10 workers down"]);
    assert_eq!(lab.column("state"), ["failed", "done", "done"]);
}
