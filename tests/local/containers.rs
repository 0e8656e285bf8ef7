//! The real Apptainer, as an ordinary user, on an image made of this machine's own bash.

use super::frozen::{check_that_the_submitted_code_runs, write_project};
use crate::support::{Lab, assert_says, source};
use serde_json::json;

/// Outside /tmp and the home folder, which Apptainer binds by itself.
fn lab_with_an_image() -> Lab {
    let lab = Lab::under("/srv").with_tools();
    let home = lab.path("home").display().to_string();
    let lab = lab.with("HOME", &home).with("USER", "nobody");
    lab.ok(r"set -e; mkdir -p home image/{bin,dev,etc,proc,sys,tmp,var/tmp}; touch image/etc/{passwd,group,in-the-image}
        for program in bash cat sleep; do cp $(type -P $program) image/bin; done; ln -s bash image/bin/sh
        ldd image/bin/{bash,cat,sleep} $(type -P scavenge) | grep -o '/[^ ]* (' | tr -d ' (' | sort -u | xargs cp --parents -t image");
    lab
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_task_in_a_container_has_its_inputs_variables_and_exit_codes_and_adds_tasks() {
    let lab = lab_with_an_image();
    lab.write("far/a, $(b)/scan", "scan");
    lab.write("farther/linked", "linked");
    lab.write("hidden/file", "");
    lab.write("work/job.sh", r#"[[ -e /etc/in-the-image && ! -e ../hidden && $SCAVENGE_INPUT == "$1" ]] || exit 9
        ((SCAVENGE_ROUND == 2)) || exit 75
        [[ -e $1 ]] || exit 7
        : >$SCAVENGE_SCRATCH/x && echo "\"$(<"$1") $GIVEN $CUDA_VISIBLE_DEVICES\"" >$SCAVENGE_OUTPUT/result.json
        scavenge submit --name child -- bash -c '[[ -e /etc/in-the-image ]]'"#);
    lab.ok("ln -s ../farther/linked work/link");
    let inputs = r#"--input "$PWD/../far/a, \$(b)/scan" --input link --input missing"#;
    lab.exits(1, &format!("cd work; scavenge run {inputs} --container ../image --env 'GIVEN=$(x)' --devices g --retries 0 -- bash job.sh"));
    assert_eq!(lab.column("result")[..2], [json!("scan $(x) g"), json!("linked $(x) g")]);
    assert_eq!(lab.column("exit_code"), [0, 0, 7, 0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_gpu_flag_goes_only_to_tasks_with_a_gpu_and_singularity_serves_too() {
    let lab = lab_with_an_image();
    let real = source("target/tools/bin/apptainer").display().to_string();
    lab.script(
        "singularity",
        &format!(r#"echo "called $*" >>record; PATH=$(dirname {real}):$PATH exec {real} "$@""#),
    );
    for gpus in [0, 1] {
        lab.ok(&format!("own=$(type -P scavenge); PATH=$PWD/bin:/usr/bin $own run --name n{gpus} --gpus {gpus} --devices g --container image -- sleep 0"));
    }
    let tasks = lab.recorded("called").into_iter().filter(|call| call.ends_with("sleep 0"));
    assert_eq!(tasks.map(|call| call.contains(" --nv ")).collect::<Vec<_>>(), [false, true]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_warning_and_the_warm_protocol_pass_through_a_sif_image() {
    let lab = lab_with_an_image();
    lab.write(
        "serve.sh",
        r#"trap 'warned=1' USR1; echo "boot $APPTAINER_NAME" >>record
        while read -r request; do
            saved=${request#*'"checkpoint":"'} && saved=${saved%%'"'*}/saved
            echo "start 1" >>record
            while [[ -e hold && ! $warned ]]; do sleep 0.05; done
            [[ ! $warned ]] || echo 42 >$saved
            echo "{\"ok\": true, \"result\": $(cat $saved || echo 0)}" >$SCAVENGE_REPLIES
        done <$SCAVENGE_REQUESTS"#,
    );
    lab.ok("touch hold");
    lab.ok("apptainer build image.sif image");
    lab.ok("scavenge submit --range 1-3 --warm --checkpoint=USR1 --container image.sif -- bash serve.sh");
    let worker = lab.start("scavenge worker --slots 1");
    lab.await_record("start", 1);
    worker.terminate();
    let _worker = lab.start("scavenge worker --slots 1");
    lab.ok("rm hold; scavenge wait");
    assert_eq!(lab.column("result"), [42, 0, 0]);
    assert!(
        lab.recorded("boot").len() == 2
            && lab.recorded("boot").iter().all(|it| it.starts_with("image"))
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_submitted_code_runs_in_a_container_too() {
    let lab = lab_with_an_image();
    write_project(&lab);
    check_that_the_submitted_code_runs(
        &lab,
        "scavenge submit --container ../image",
        "scavenge worker --slots 1",
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_container_example_reads_datasets_that_lie_elsewhere() {
    let lab = lab_with_an_image();
    lab.write("scans/a", "1\n2\n");
    lab.ok("mkdir work");
    lab.ok(&format!(
        "cd work; {} ../image ../scans --local",
        source("examples/workflows/container/run").display()
    ));
    assert_eq!(lab.column("result"), [json!({"lines": 2, "image": "image"})]);
}

#[test]
fn a_missing_image_or_runtime_is_one_error_and_no_failure() {
    let lab = Lab::new();
    lab.ok("mkdir image");
    let run = |options: &str| format!("scavenge run --range 1-900 --slots 4 {options} -- anything");
    assert_says(
        &lab.exits(2, &run("--container nowhere.sif")).stderr,
        &["there is no image nowhere.sif"],
    );
    assert_says(&lab.exits(2, &run("--container docker://x")).stderr, &["apptainer pull"]);
    assert_says(&lab.exits(2, &run("--container image")).stderr, &["neither is on PATH"]);
    assert!(!lab.pool().exists());

    // Only the worker can tell what --setup provides.
    let later = run("--container image --setup true");
    let said = lab.exits(1, &later).stderr;
    assert_says(
        &said,
        &["is paused, as its container cannot start: neither apptainer nor singularity is on PATH"],
    );
    lab.script("apptainer", "echo 'FATAL: user namespaces are off' >&2; exit 255");
    assert_says(&lab.exits(1, &later).stderr, &["FATAL: user namespaces are off"]);
    assert_eq!((lab.count("waiting"), lab.total("failures")), (900, 0));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_containers_receipt_has_the_files_that_are_named_and_nothing_is_preloaded_in_it() {
    let lab = lab_with_an_image();
    lab.write("job.sh", "echo old$LD_PRELOAD\n");
    lab.write("table", "1");
    lab.script("wrapper", "apptainer --quiet exec image bash job.sh table");
    for options in ["--container image -- bash job.sh table", "-- wrapper"] {
        for file in ["job.sh", "table"] {
            let why = super::programs::assert_notices(&lab, options, file);
            assert_says(&why, &["only the files that its command and its input name"]);
        }
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn debug_runs_the_task_and_a_shell_in_its_container() {
    let lab = lab_with_an_image();
    lab.write("work/job.sh", "[[ -e /etc/in-the-image ]] && echo $1 $GIVEN >$2/said; exit 3");
    lab.exits(1, "cd work; scavenge run --local --input a --container ../image --env GIVEN=x --retries 0 -- bash job.sh {} {out}");
    lab.exits(3, "scavenge debug a");
    assert_eq!(lab.ok("cat pool-trials/*/output/said"), "a x\n");
    let typed = "echo 'echo /etc/in-the-* $SCAVENGE_TASK' | scavenge debug a -- bash";
    assert_eq!(lab.ok(typed), "/etc/in-the-image job/1\n");
}
