//! What the user finds after a night: a notice, and a table of results.

use crate::support::{Lab, assert_says, until};

const NOTIFY: &str = "--notify 'cat >>mail; echo told $SCAVENGE_BATCH $SCAVENGE_EVENT $SCAVENGE_DONE $SCAVENGE_FAILED $SCAVENGE_TOTAL $TO >>record
    while [[ -e slow ]]; do sleep 0.1; done; echo over it >>record'";

#[test]
fn a_notice_comes_once_though_the_coordinator_dies_before_and_during_it() {
    let lab = Lab::new();
    lab.script("fit", "witness $1; [[ $1 != 2 || -e mended ]] || { echo corrupt >&2; exit 1; }");
    let _worker = lab.worker("--slots 3 --heal");
    let submit = format!("TO=me scavenge submit --range 1-3 --retries 0 {NOTIFY} -- fit");
    lab.ok(&format!("touch hold slow; {submit}"));
    lab.await_record("start", 3);
    lab.kill_coordinator();
    lab.ok("rm hold");
    lab.await_record("told", 1);
    lab.kill_coordinator();
    lab.ok("scavenge resume; rm slow");
    lab.await_record("over", 1);
    assert_eq!(
        lab.read("mail"),
        "batch fit has ended: 2 of 3 done, 1 failed\n1 task failed like fit/2: exit code 1\ncorrupt\n"
    );

    lab.ok("touch mended; scavenge retry");
    lab.await_record("over", 2);
    // This one comes after any that the repeated command could cause.
    lab.ok(&format!("{submit}; scavenge submit --name last {NOTIFY} -- true"));
    lab.await_record("over", 3);
    assert_eq!(
        lab.recorded("told"),
        ["fit ended 2 1 3 me", "fit ended 3 0 3 me", "last ended 1 0 1"]
    );
}

#[test]
fn a_batch_that_needs_a_person_says_so_and_a_failing_command_is_logged() {
    let lab = Lab::new();
    lab.exits(
        1,
        &format!(
            "scavenge run --slots 1 --range 1-9 --retries 0 --max-failures 1 {NOTIFY} -- false"
        ),
    );
    lab.await_record("told", 1);
    assert_eq!(lab.recorded("told"), ["false stuck 0 1 9"]);
    assert_says(
        &lab.read("mail"),
        &["batch false needs you: 0 of 9 done, 8 waiting, 1 failed", "is paused", "hint:"],
    );
    lab.ok("scavenge run --local --notify no-such-mailer -- true");
    until("it is logged", || {
        lab.read("pool/coordinator.log").contains("the --notify command of true failed")
    });
    assert_says(&lab.ok("cat pool/logs/true/notify.*.log"), &["no-such-mailer: command not found"]);
    assert_says(&lab.exits(2, "scavenge submit --notify 'mail (' -- true").stderr, &["--notify"]);
}

#[test]
fn results_says_what_it_left_out_and_reads_another_file() {
    let lab = Lab::new();
    lab.script("fit", r#"cd $SCAVENGE_OUTPUT; echo '{"state": "own"}' >result.json
        case $1 in 1) echo '{"loss": 0.5}' >m1.json ;; 2) echo =corrupt >&2; exit 3 ;; 3) echo '{' >m3.json ;; esac"#);
    lab.exits(1, "scavenge run --local --retries 0 --range 1-3 -- fit");
    let table = |options: &str| {
        let ended = lab.exits(0, &format!("scavenge results {options}"));
        (ended.stdout.replace(&format!("{}/results/", lab.pool().display()), ""), ended.stderr)
    };
    let (rows, said) = table("");
    assert_eq!(rows, "id,input,output,state\nfit/1,1,fit/1,own\nfit/3,3,fit/3,own\n");
    assert_eq!(said, "left out 1 task (1 failed); --all includes them\n");
    let (rows, said) = table("--all");
    assert_eq!(
        rows,
        "id,input,output,state,error,result.state\nfit/1,1,fit/1,done,,own\nfit/2,2,,failed,\"exit code 3\n=corrupt\",\nfit/3,3,fit/3,done,,own\n"
    );
    assert_eq!(said, "");
    let (rows, said) = table("--from m{}.json");
    assert_eq!(rows, "id,input,output,loss\nfit/1,1,fit/1,0.5\nfit/3,3,fit/3,\n");
    assert_says(
        &said,
        &["--from gives nothing for 1 task, such as fit/3: m3.json is not valid JSON"],
    );
    assert_eq!(lab.json("scavenge results --json --all --from m1.json")[0]["result"]["loss"], 0.5);

    lab.ok("scavenge run --local --name long --rounds 2 --shell -- 'echo [{round}] >{out}/{round}.json'");
    assert_eq!(lab.json("scavenge results long --json --from {round}.json")[0]["result"][0], 2);
}

#[test]
fn each_end_is_told_though_no_attempt_has_run_in_between() {
    let lab = Lab::new();
    lab.ok(&format!("scavenge submit --name a --input 1 {NOTIFY} -- true; scavenge submit --name b --after-each a {NOTIFY} -- true"));
    lab.ok("scavenge cancel a");
    lab.await_record("over", 2);
    lab.ok("scavenge retry a; scavenge cancel a");
    lab.await_record("over", 4);
    assert_eq!(
        lab.sorted_record("told"),
        ["a ended 0 0 1", "a ended 0 0 1", "b ended 0 0 1", "b ended 0 0 1"]
    );
}
