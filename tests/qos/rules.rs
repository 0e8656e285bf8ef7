//! Accounts, limits and qualities of service.

use super::Site;
use crate::support::{assert_says, until};
use serde_json::json;

#[test]
#[ignore = "needs root, to start a Slurm with accounting"]
fn limits_that_never_clear_are_named_and_idle_offers_options_that_work() {
    let site = Site::start();
    let run = |code, options: &str| {
        site.exits(code, &format!("scavenge run --pilots 1 --fleet f {options} -- true")).stderr
    };
    assert_says(&run(2, ""), &["AssocMaxSubmitJobLimit", "--account"]);
    assert_says(&run(2, "--account lab --qos strict --gres gpu:2"), &["QOSMaxGRESPerUser"]);
    assert_says(
        &run(3, "--account lab --qos small --gres gpu:2"),
        &["never start", "QOSMaxGRESPerUser", "smaller"],
    );
    site.ok("scavenge remove true; scavenge pilots remove f");

    let dry = site.exits(2, "scavenge run --dry-run --pilots 1 --input x -- echo");
    assert_says(
        &dry.stderr,
        &["sbatch --gres=gpu:1 --parsable", "error", "AssocMaxSubmitJobLimit"],
    );
    assert_eq!(
        site.ok("scavenge run --dry-run --pilots 1 --account lab --input x -- echo"),
        "echo x\n"
    );

    site.as_root("sbatch -w n1 --gres=gpu:1 -c 3 -o /dev/null --wrap 'sleep 999'; scontrol update node=n2 state=drain reason=test");
    until("the owner runs", || site.ok("squeue -h -t R").contains("n1"));
    let offers = site.json("scavenge idle --json");
    let offers = offers.as_array().unwrap();
    assert!(
        offers.len() == 5
            && offers.iter().all(|it| it["partition"] == "gpu" && it["account"] == "lab")
    );
    let two = offers.iter().find(|it| it["qos"] == "two").unwrap();
    assert_eq!(
        ["gpus", "free_gpus", "free_cpus", "free_megabytes", "time_limit_seconds"]
            .map(|it| &two[it]),
        [8, 5, 21, 189_000, 1800]
    );
    assert_eq!(offers[0]["preemption"], json!({"mode": "REQUEUE", "grace_seconds": 3}));
    let table = site.ok("scavenge idle --clusters local");
    let pasted = &table.lines().nth(1).unwrap().split_once("--pilots").unwrap().1;
    site.ok(&format!("scavenge run --range 1-2 --pilots {pasted} -- witness"));

    assert_says(
        &site.ok("scavenge doctor --partition gpu --account lab --qos two"),
        &[
            "under QOS two is preempted by CANCEL, with GraceTime 0s",
            "a time limit of 00:30:00; 2 jobs in the queue",
            "1000 MB for each CPU",
            "hears GraceTime start",
        ],
    );
}

#[test]
#[ignore = "needs root, to start a Slurm with accounting"]
fn a_task_that_is_evicted_again_and_again_is_named_and_ends_on_the_fallback() {
    let site = Site::start();
    site.script(
        "long",
        r#"echo "under $SLURM_JOB_QOS" >>record; [[ $SLURM_JOB_QOS == normal ]] || exec sleep 999"#,
    );
    let line = "scavenge run --pilots 1 --account lab --qos two --time 20 --gres gpu:2";
    let run = site.start(&format!("{line} -- long"));
    for starts in 1..=5 {
        site.await_record("under", starts);
        site.take_nodes("n[1-4]");
    }
    run.await_saying("long/1 has been evicted 5 times in a row with nothing saved");
    run.await_saying("--fallback");
    site.await_record("under", 6);

    site.ok(&format!("{line} --no-wait --fallback '--account lab --qos normal' -- long"));
    site.ok("scavenge submit --name other --range 1-4 --fleet default -- long");
    site.await_record("under", 7);
    assert_eq!(site.jobs("-q normal", "%i"), [""; 0]);
    site.take_nodes("n[1-4]");
    run.exits(0);
    assert_eq!(site.recorded("under").iter().filter(|it| *it == "normal").count(), 1);
}
