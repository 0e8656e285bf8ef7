//! The pool goes on with nobody at the keyboard.

use super::Site;
use crate::support::{assert_says, until};

const RUN: &str = "scavenge run --no-wait --retries 0 --account lab --gres gpu:2";

#[test]
#[ignore = "needs root, to start a Slurm with accounting"]
fn the_main_job_outlasts_preemptions_and_two_deaths_of_everything() {
    let site = Site::start();
    site.ok(&format!("touch hold; {RUN} --pilots 2 --range 1-12 -- witness"));
    site.await_record("start", 4);
    site.take_nodes(&site.jobs("-t R", "%N")[0]);
    site.await_record("start", 6);
    let first = site.coordinator();
    for starts in [10, 14] {
        site.await_standby();
        let running = site.jobs("-t R", "%i").join(" ");
        site.ok(&format!("kill -9 {}; scancel --signal=KILL --full {running}", site.coordinator()));
        site.await_record("start", starts);
        assert!(site.jobs("-t R", "%i").len() <= 2);
    }
    site.ok("rm hold");
    site.await_results("witness", 12);
    site.assert_whole_results(12);
    assert_eq!(site.total("failures"), 0);
    let death = format!(
        "the coordinator on box (pid {first}) did not end cleanly, and was last alive at 20"
    );
    assert_says(&site.read("pool/coordinator.log"), &[&death]);
    assert_says(&site.ok("scavenge status"), &["did not end cleanly"]);
}

#[test]
#[ignore = "needs root, to start a Slurm with accounting"]
fn under_a_submit_limit_of_two_a_pilot_that_hosts_the_coordinator_is_replaced() {
    let site = Site::start();
    site.ok(&format!("touch hold; {RUN} --pilots 2 --qos two --time 20 --range 1-6 -- witness"));
    site.await_record("start", 2);
    site.await_standby();
    site.kill_coordinator();
    for count in 2..=3 {
        until("a pilot hosts it", || {
            site.read("pool/coordinator.log").matches("coordinating").count() >= count
        });
        site.await_record("start", 2 * (count - 1));
        site.await_standby();
        site.take_nodes("n[1-4]");
    }
    site.await_record("start", 6);
    site.ok("rm hold");
    site.await_results("witness", 6);
    site.assert_whole_results(6);
}

#[test]
#[ignore = "needs root, to start a Slurm with accounting"]
fn a_coordinator_that_dies_with_no_pilot_queued_is_restarted() {
    let site = Site::start();
    site.ok("touch hold; scavenge run --no-wait --local --name first --input 1 -- witness");
    site.ok(&format!("{RUN} --pilots 1 --after first --range 2-3 -- witness"));
    site.await_record("start", 1);
    // It is put off again and again, and never starts.
    let mut starts = std::collections::BTreeSet::new();
    until("its start has been put off twice", || {
        starts.extend(site.jobs("-t PD", "%i %S").into_iter().filter(|it| !it.ends_with("N/A")));
        starts.len() >= 3
    });
    assert_eq!(site.inputs_that("start"), [1]);
    site.kill_coordinator();
    site.ok("rm hold");
    site.await_results("witness", 2);
}
