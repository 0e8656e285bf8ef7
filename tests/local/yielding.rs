//! Leaving a GPU to its owner, and workers in other schedulers' jobs, with a stand-in for NVML.

use crate::support::{Lab, assert_says, signal, until};
use nix::sys::signal::Signal;

/// Its second card comes first on the bus, and so is device 0.
fn lab() -> Lab {
    let lab = Lab::new().with_nvml();
    lab.ok("mkdir users");
    lab.script("on-a-card", "echo $$ >>users/$((2 - CUDA_VISIBLE_DEVICES)); echo \"card $CUDA_VISIBLE_DEVICES\" >>record; exec \"$@\"");
    lab
}

const RUN: &str = "env -u CUDA_VISIBLE_DEVICES scavenge run --local --retries 0";

#[test]
fn a_task_saves_and_makes_way_for_the_owner_and_the_card_is_taken_again_after_a_rest() {
    let lab = lab();
    lab.write("hold", "");
    let run = lab.start(&format!(
        "{RUN} --yield 1s --checkpoint --range 1-2 -- on-a-card wrapped-stepper {{}} 5 99"
    ));
    lab.await_record("start", 2);
    let owner = lab.start("echo $$ >>users/2; exec sleep 600");
    run.await_saying("GPU GPU-2 on");
    until("one task waits", || lab.count("waiting") == 1);
    assert_eq!((lab.recorded("saved").len(), lab.count("running")), (1, 1));
    owner.signal(Signal::SIGKILL);
    drop(owner);
    lab.await_record("start", 3);
    assert_eq!(lab.recorded("card")[2], "0");
    lab.ok("rm hold");
    run.exits(0);
    assert_eq!([lab.total("evictions"), lab.total("failures")], [1, 0]);
    assert_eq!(lab.recorded("step").len(), 10);
}

#[test]
fn a_card_in_use_gets_no_task_and_its_worker_stays_for_it_only_while_work_waits() {
    let lab = lab().with("SCAVENGE_LEASE", "2s");
    let owner = lab.start("echo $$ | tee users/1 >users/2; exec sleep 600");
    until("the owner has started", || !lab.read("users/2").is_empty());
    lab.ok("scavenge submit --range 1-60 -- on-a-card true");
    let worker = lab.start("env -u CUDA_VISIBLE_DEVICES scavenge worker --yield 3s --idle-exit 1s");
    until("both are named", || {
        lab.ok("scavenge status").matches("is left to another").count() == 2
    });
    lab.write("users/1", "");
    worker.exits(0);
    assert_eq!(lab.recorded("card"), vec!["1"; 60]);
    assert_eq!(lab.total("attempts"), 60);
    drop(owner);
}

#[test]
fn gpus_that_cannot_be_watched_are_not_promised() {
    let said = Lab::new().exits(3, "scavenge run --devices 0 --yield -- true").stderr;
    assert_says(&said, &["no telling who else uses them"]);
}

#[test]
fn in_a_job_of_pbs_or_lsf_a_worker_takes_only_what_it_was_given_and_heeds_the_warning() {
    for (job, devices, warning) in [
        ("-u CUDA_VISIBLE_DEVICES PBS_JOBID=7.head", 0, Signal::SIGTERM),
        ("CUDA_VISIBLE_DEVICES=1 LSB_JOBID=8", 1, Signal::SIGUSR2),
    ] {
        let lab = lab();
        lab.ok("touch hold; scavenge submit --checkpoint --input 1 -- wrapped-stepper {} 5 99");
        let worker = lab.start(&format!("env {job} scavenge worker"));
        lab.await_record("start", 1);
        assert_eq!(lab.status()["worker_list"][0]["devices"].as_array().unwrap().len(), devices);
        lab.processes_named("keeper").into_iter().for_each(|keeper| signal(keeper, warning));
        worker.signal(warning);
        worker.exits(0);
        assert_eq!((lab.recorded("saved").len(), lab.total("evictions")), (1, 1));
    }
}

#[test]
fn a_remote_desktop_is_no_owner_and_an_owner_is_named_also_by_an_old_driver() {
    for flags in ["", "-DOLD"] {
        let lab = Lab::new().with("NVML_FLAGS", flags).with_nvml();
        lab.ok("mkdir users; cp /bin/sleep gnome-remote-desktop-daemon; cp /bin/sleep blender");
        let _desktop = lab.start("echo $$ >users/1; exec ./gnome-remote-desktop-daemon 600");
        let _owner = lab.start("echo $$ >users/2; exec ./blender 600");
        lab.ok("for it in 1 2; do until grep -qs '^[gb][nl]' /proc/$(cat users/$it)/comm; do sleep 0.05; done; done");
        let said = lab.exits(0, &format!("{RUN} --yield -- sleep 2")).stderr;
        assert_says(
            &said,
            &["GPU GPU-2 on", &format!("`blender` with pid {}", lab.read("users/2").trim())],
        );
        assert!(!said.contains("GPU-1"), "{said}");
    }
}
