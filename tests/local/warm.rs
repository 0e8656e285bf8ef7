//! Warm processes.

use crate::support::{Lab, assert_says, is_alive, source, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

fn pid(line: &str) -> u32 {
    line.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn two_hundred_tasks_on_four_seats_start_their_program_four_times() {
    let lab = Lab::new();
    lab.ok("scavenge run --range 1-200 --warm --devices a,b,c,d -- server 2");
    let mut devices: Vec<_> = lab.recorded("boot").iter().map(|it| it.chars().last()).collect();
    devices.sort();
    assert_eq!(devices, ['a', 'b', 'c', 'd'].map(Some));
    assert_eq!(lab.inputs_that("start"), Vec::from_iter(1..=200));
    assert_eq!(lab.column("result"), lab.column("input"));
    assert_eq!(lab.recorded("retire").len(), 4);
    for number in 1..=200 {
        let log = |ending| lab.read(&format!("pool/logs/server/{number}.1.{ending}"));
        assert_eq!(log("out") + &log("err"), format!("out of {number}\nerr of {number}\n"));
    }
}

#[test]
fn a_crash_a_hang_or_a_bad_reply_costs_only_the_task_in_hand() {
    let lab = Lab::new();
    let faults = [
        ("crash", "killed by SIGSEGV"),
        ("quit", "exited without a reply"),
        ("hang", "timed out after 3s"),
        ("garble", "garbled reply (expected value at line 1 column 1): Segmentation fault?"),
        ("stranger", "it names another task"),
        ("decline", "reported an error\nerr of decline\nno such scan"),
    ];
    let inputs = faults.iter().map(|(input, _)| format!("{input}\nafter-{input}\n"));
    lab.write("list", &(inputs.collect::<String>() + "twice\nafter-twice\nlast\nafter-last\n"));
    lab.exits(1, "scavenge run --list list --warm --slots 1 --retries 0 --timeout 3s -- server");
    for task in lab.json("scavenge tasks --json").as_array().unwrap() {
        assert_eq!(task["attempts"], 1, "{task}");
        match faults.iter().find(|(input, _)| task["input"] == *input) {
            Some((_, cause)) => assert_says(task["error"].as_str().unwrap(), &[cause]),
            None => assert_eq!(task["result"], task["input"], "{task}"),
        }
    }
    // The first, and one after each fault but the declined task.
    assert_eq!(lab.recorded("boot").len(), 8);
    assert!(!lab.recorded("boot").iter().any(|line| is_alive(pid(line))));
}

#[test]
fn a_long_reply_may_follow_a_blank_line() {
    let lab = Lab::new();
    let long = "x".repeat(500_000);
    lab.write("reply", &format!("\n{}\n", json!({"ok": true, "result": long})));
    lab.script(
        "reply",
        "while read -r _; do cat reply >$SCAVENGE_REPLIES; done <$SCAVENGE_REQUESTS",
    );
    lab.ok("scavenge run --range 1-5 --warm --slots 1 --retries 0 -- reply");
    assert!(lab.column("result") == [&*long; 5]);
}

#[test]
fn a_process_that_fails_two_tasks_in_a_row_is_replaced() {
    let lab = Lab::new();
    let inputs = "--input decline1 --input decline2 --input 3";
    lab.exits(1, &format!("scavenge run {inputs} --warm --slots 1 --retries 0 -- server"));
    assert_eq!((lab.recorded("boot").len(), lab.count("done")), (2, 1));
}

#[test]
fn a_warm_process_is_gone_before_another_batch_gets_its_seat() {
    let lab = Lab::new();
    let _worker = lab.worker("--devices a,b");
    lab.ok("scavenge submit --range 1-40 --warm -- server 0.5 && scavenge wait");
    let boots = lab.recorded("boot");
    let on = |device| pid(boots.iter().find(|line| line.ends_with(device)).unwrap());
    lab.ok(&format!(
        "scavenge submit --retries 0 --shell -- 'test $CUDA_VISIBLE_DEVICES = a && ! kill -0 {}' && scavenge wait",
        on('a')
    ));
    assert_eq!(lab.recorded("retire"), [on('a').to_string()]);
    assert!(is_alive(on('b')));
}

#[test]
fn a_warm_task_is_warned_evicted_and_resumed_like_any_other() {
    let lab = Lab::new();
    lab.script(
        "count",
        r#"trap 'warned=1' USR1
        exec 3<"$SCAVENGE_REQUESTS"
        while read -r request <&3; do
            saved=${request#*'"checkpoint":"'} && saved=${saved%%'"'*}/step
            step=$(cat "$saved" 2>/dev/null || echo 0)
            while ((step < 40)) && [[ ! $warned ]]; do sleep 0.05; echo "step $((++step))" >>record; done
            echo $step >"$saved"
            echo "{\"ok\": true, \"result\": $step}" >"$SCAVENGE_REPLIES"
        done"#,
    );
    lab.ok("scavenge submit --warm --retries 0 --checkpoint=USR1 -- count");
    let worker = lab.worker("");
    lab.await_record("step", 3);
    worker.terminate();
    assert_eq!((lab.count("waiting"), lab.total("evictions")), (1, 1));
    let _worker = lab.worker("");
    lab.ok("scavenge wait");
    assert_eq!(
        (lab.inputs_that("step"), lab.column("result")),
        ((1..=40).collect(), vec![json!(40)])
    );
}

#[test]
fn a_reply_that_waits_in_the_inbox_is_shown_with_its_result() {
    let lab = Lab::new();
    let _worker = lab.worker("");
    lab.ok("touch hold; scavenge submit --input 7 --warm --shell -- 'while [[ -e hold ]]; do echo held >record; sleep 0.05; done; server'");
    until("it has started", || lab.path("record").exists());
    lab.kill_coordinator();
    lab.ok("rm hold");
    until("it is done", || lab.count("done") == 1);
    assert_eq!(lab.column("result"), ["7"]);
}

#[test]
fn no_warm_process_survives_kill_9_of_its_worker() {
    let lab = Lab::new();
    let worker = lab.worker("--slots 2");
    lab.ok("scavenge submit --input hang --input 1 --warm -- server && scavenge wait server/2");
    lab.await_record("start", 2);
    worker.signal(Signal::SIGKILL);
    until("both are gone", || !lab.recorded("boot").iter().any(|line| is_alive(pid(line))));
}

#[test]
fn a_request_carries_the_row_and_bytes_that_are_not_utf8() {
    let lab = Lab::new();
    lab.script("keep", r#"while read -r line; do echo "$line" >>requests; echo '{"ok":true}' >$SCAVENGE_REPLIES; done <$SCAVENGE_REQUESTS"#);
    lab.write("rows.csv", "file,n\n\"a \"\"b\"\"\",007\n");
    lab.ok("scavenge run --table rows.csv --warm --local -- keep");
    let request: Value = serde_json::from_str(&lab.read("requests")).unwrap();
    assert_eq!(request["fields"], json!({"file": "a \"b\"", "n": "007"}));
    assert_eq!(
        [&request["id"], &request["input"], &request["checkpoint"]],
        [&json!("keep/1"), &json!("a \"b\""), &Value::Null]
    );
    lab.ok("scavenge run --input $'caf\\xe9' --warm --local -- keep");
    assert_says(&lab.read("requests"), &[r#""input":"caf\udce9""#]);
}

#[test]
fn mistakes_with_warm_are_named() {
    let lab = Lab::new();
    let refusal = lab.exits(2, "scavenge run --range 1-3 --warm --local -- server {}").stderr;
    assert_says(&refusal, &["serves many tasks", "each request names the input"]);
    let failure = lab.exits(1, "scavenge run --warm --local --retries 0 -- true").stderr;
    assert_says(&failure, &["exited without reading $SCAVENGE_REQUESTS"]);
}

#[test]
fn warm_holography_gives_the_pictures_of_the_cold_one() {
    let lab = Lab::new();
    lab.ok("holography simulate 3 --size 32 && echo missing.holo >>datasets.txt");
    let run = "scavenge run --list datasets.txt --slots 1 --retries 0 --checkpoint";
    lab.exits(1, &format!("{run} --name cold -- holography reconstruct {{}} {{out}}"));
    lab.exits(1, &format!("{run} --name warm --warm -- holography serve"));
    assert_eq!(lab.count("done"), 6);
    lab.ok("diff -r pool/results/cold pool/results/warm");
}

fn example(file: &str) -> String {
    source("examples/warm").join(file).display().to_string()
}

#[test]
#[ignore = "needs jq"]
fn the_bash_example_checks_files() {
    let lab = Lab::new();
    lab.write("a \"b\".txt", "abc");
    let inputs = r#"--input 'a "b".txt' --input missing"#;
    lab.exits(
        1,
        &format!(
            "scavenge run {inputs} --warm --slots 1 --retries 0 -- {}",
            example("checksum.sh")
        ),
    );
    let sum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(lab.column("result"), [json!({"sha256": sum, "bytes": 3}), Value::Null]);
    assert_says(lab.column("error")[1].as_str().unwrap(), &["cannot read missing"]);
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn the_python_example_gives_the_same_warm_or_not() {
    let lab = Lab::new().with_tools();
    for cycles in [3, 7] {
        let sample = |at: i32| {
            format!("{}\n", (f64::from(at * cycles) / 64.0 * std::f64::consts::TAU).sin())
        };
        lab.write(&format!("{cycles}.txt"), &(0..64).map(sample).collect::<String>());
    }
    for mode in ["--name cold", "--name warm --warm"] {
        lab.ok(&format!(
            "scavenge run --glob '*.txt' --slots 1 {mode} -- python {}",
            example("spectrum.py")
        ));
    }
    assert_eq!(lab.column("result"), [3, 7, 3, 7].map(|it| json!({"cycles": it})));
    lab.ok("cmp pool/results/{cold,warm}/2/power.npy");
}

#[test]
#[ignore = "needs octave"]
fn the_matlab_example_takes_a_mat_file_and_gives_several_outputs() {
    let lab = Lab::new();
    let octave = "octave --no-gui --quiet --no-history";
    lab.ok(&format!(
        r#"{octave} --eval "x = 1:9; for k = 1:3, y = k * x + 5; save('-v7', sprintf('é%d.mat', k), 'x', 'y'); end" && touch é4.mat"#
    ));
    lab.exits(
        1,
        &format!(
            "scavenge run --glob '*.mat' --warm --slots 1 --retries 0 -- {octave} {}",
            example("fit_line.m")
        ),
    );
    let results = lab.column("result");
    for (slope, result) in [1.0, 2.0, 3.0].into_iter().zip(&results) {
        let error = |name: &str, right: f64| (result[name].as_f64().unwrap() - right).abs();
        assert!(error("slope", slope) + error("intercept", 5.0) < 1e-9, "{result}");
    }
    assert_says(lab.column("error")[3].as_str().unwrap(), &["reported an error"]);
    let check = "fit = load('pool/results/fit_line/3/fit.mat'); printf('%.3f ', fit.coefficients)";
    assert_eq!(lab.ok(&format!(r#"{octave} --eval "{check}""#)), "3.000 5.000 ");
    assert_eq!(lab.read("pool/results/fit_line/3/residuals.csv").lines().count(), 9);
}
