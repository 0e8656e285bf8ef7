//! The report, `status` and `doctor` on a real cluster.

use super::Cluster;
use crate::support::{Lab, assert_says, source, until};
use serde_json::json;

#[test]
#[ignore = "needs root, Slurm and the tools that .ci/run installs"]
fn the_report_of_a_preempted_run_works_in_a_browser_and_keeps_text_as_text() {
    let cluster = Cluster::start(Lab::new().with_tools(), "");
    let hostile = "<script>alert(1)</script><img src=x onerror=alert(2)>";
    cluster.write("list", &format!("1\n2\n3\n4\n{hostile}\n"));
    cluster.script(
        "work",
        r#"[[ $1 == [0-9] ]] && exec witness $1 1; echo "</script>$1" >&2; exit 1"#,
    );
    cluster.ok("touch hold");
    let run = cluster.start("scavenge run --list list --retries 0 --pilots 2 --partition scavenger-cancel --gres gpu:2 -- work");
    cluster.await_record("start", 4);
    let node = cluster.pilots_in("RUNNING")[0].node.clone();
    cluster.take_node(&node, 1);
    until("the eviction is known", || cluster.total("evictions") >= 2);
    cluster.ok("rm hold");
    run.exits(1);

    assert_eq!(cluster.ok("scavenge report"), "scavenge-report.html\n");
    let seen = cluster.json(&format!(
        "python {} scavenge-report.html ALERT",
        source("tests/tasks/browse.py").display()
    ));
    assert_eq!(seen["complaints"], json!([]));
    assert_eq!(
        [&seen["headline"], &seen["colours"], &seen["zooms"]],
        [
            &json!("4 of 5 tasks done, 1 failed"),
            &json!(["done", "evicted", "failed"]),
            &json!(true)
        ]
    );
    assert!(seen["lanes"].as_array().unwrap().contains(&json!(format!("{node} GPU 1"))), "{seen}");
    let rows = seen["rows"].as_array().unwrap();
    assert!(
        rows.len() == 1
            && rows[0][1] == hostile
            && rows[0][6] == format!("exit code 1: </script>{hostile}"),
        "{seen}"
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn doctor_explains_slurm_and_its_probe_reports_gpus_and_addresses() {
    let cluster = Cluster::start(Lab::new(), "GRACE_TIME=7");
    let said = cluster.ok("scavenge doctor");
    assert_says(
        &said,
        &[
            "scavenger is preempted by REQUEUE, with GraceTime 7s",
            "scavenger-suspend is preempted by SUSPEND",
            "owner is not preempted",
        ],
    );
    assert_eq!(cluster.ok("squeue -h -t all"), "");

    let probe = "scavenge doctor --partition scavenger --constraint P100 --gres gpu:2";
    let said = cluster.ok(probe);
    assert_says(
        &said,
        &[
            "allows 1-00:00:00, and gives a pilot 01:00:00",
            "it saw 2 GPUs: 0, 1",
            "it reached the coordinator at 127.0.0.1:",
        ],
    );
    assert!(!cluster.pool().exists() && cluster.ok("ls -A | grep -c '^.tmp'; true") == "0\n");

    let _coordinator = cluster.start_coordinator("--advertise 127.0.0.1:1");
    let real = cluster.contact().unwrap()["addresses"][1].as_str().unwrap().to_owned();
    assert_says(
        &cluster.ok(probe),
        &[
            "did not reach the coordinator at 127.0.0.1:1",
            &format!("it reached the coordinator at {real}"),
        ],
    );
    assert_says(
        &cluster.exits(3, "scavenge doctor --partition nowhere").stdout,
        &["Invalid partition"],
    );

    ["n1", "n2"].into_iter().for_each(|node| cluster.take_node(node, 600));
    until("the owners run", || cluster.ok("squeue -h -t R -p owner").lines().count() == 2);
    assert_says(&cluster.ok(&format!("{probe} --wait 1s")), &["still PENDING", "was cancelled"]);
    assert_eq!(cluster.ok("squeue -h -n scavenge_doctor"), "");

    cluster.ok("scavenge run --no-wait --pilots 1 --partition scavenger --constraint P100 -- true");
    until("status gives Slurm's reason", || {
        cluster.ok("scavenge status").contains("yet to start the pilots of fleet scavenger (")
    });
    assert_says(&cluster.ok("scavenge status"), &["1 pending (", "`squeue --start --job "]);
}
