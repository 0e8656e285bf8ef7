//! A worker in a job that the user submits, to a real Grid Engine.

use crate::support::{Lab, Site, source, until};

#[test]
#[ignore = "needs root, to start Grid Engine"]
fn a_deleted_job_warns_its_task_and_a_job_takes_no_gpu_that_it_was_not_given() {
    let site = Site::with(Lab::new().with_nvml(), "SERVICES=gridengine");
    let script = source("deploy/pilot.sge").display().to_string();
    let submit = |options: &str| {
        let variables = "-v LD_LIBRARY_PATH,SCAVENGE_POOL,SCAVENGE_LISTEN,SCAVENGE_TEST_LAB";
        site.ok(&format!("qsub -terse {variables} {script} {options}"))
    };
    site.ok("touch hold; scavenge submit --checkpoint --retries 0 --input 1 -- wrapped-stepper {} 30 1000");
    let job = submit("");
    site.await_record("step", 5);
    assert_eq!(site.status()["worker_list"][0]["devices"], serde_json::json!([]));
    site.as_root(&format!("qdel {job}"));
    until("the job has gone", || site.ok("qstat").is_empty());
    assert_eq!((site.recorded("saved").len(), site.count("waiting")), (1, 1));

    site.ok("rm hold");
    submit("--idle-exit 1s");
    site.ok("scavenge wait");
    until("the idle worker has left", || site.ok("qstat").is_empty());
    assert_eq!([site.total("evictions"), site.total("failures")], [1, 0]);
    assert_eq!(site.recorded("step").len(), 30);
}
