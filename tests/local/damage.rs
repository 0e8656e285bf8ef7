//! The disk loses part of the store, or all of it.

use crate::support::{DOCTOR, Lab, assert_says, until};
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;

const ECHO: &str = r#"--slots 2 --shell -- 'echo {} >{out}/v; echo "{\"n\": $SCAVENGE_INPUT}" >{out}/result.json'"#;

fn stop(lab: &Lab) {
    lab.ok("scavenge stop");
    until("nothing runs", || lab.processes().is_empty());
}

/// What must come through any damage.
fn essence(lab: &Lab) -> Vec<Value> {
    let tasks = lab.json("scavenge tasks --json");
    let row = |it: &Value| json!([it["id"], it["input"], it["state"], it["result"], it["output"]]);
    tasks.as_array().unwrap().iter().map(row).collect()
}

/// Of every file but the log.
fn content(lab: &Lab) -> String {
    lab.ok("find pool -type f ! -name coordinator.log | sort | xargs -d '\n' cksum")
}

fn store_files(lab: &Lab) -> Vec<PathBuf> {
    lab.ok("find pool/private/store.* -type f -size +0 | sort")
        .lines()
        .map(|it| lab.path(it))
        .collect()
}

#[test]
fn a_store_that_is_zeroed_flipped_or_cut_is_whole_or_refused_and_then_repaired_whole() {
    let lab = Lab::new();
    lab.ok(&format!("scavenge run --name a --range 1-60 {ECHO}"));
    stop(&lab);
    lab.ok("seq -f '%0900.0f' 700 | scavenge submit --name b --list - -- true");
    stop(&lab);
    lab.ok("scavenge submit --name c --range 1-9 -- true");
    stop(&lab);
    lab.ok("cp -a pool/private whole");
    let (whole, mut refused) = (essence(&lab), 0);
    let seeds = std::env::var("DAMAGE_SEEDS").map_or(36, |it| it.parse().unwrap());
    for seed in 0..seeds {
        lab.ok("find pool/private -mindepth 1 -delete; cp -a whole/. pool/private");
        let (mut random, files) = (fastrand::Rng::with_seed(seed), store_files(&lab));
        let db = files.iter().position(|it| it.ends_with("db")).unwrap();
        let file = &files[if seed % 4 == 3 { random.usize(..files.len()) } else { db }];
        let mut bytes = fs::read(file).unwrap();
        // Much of the file is padding.
        let used: Vec<usize> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
        let at = used[random.usize(..used.len())];
        match seed % 3 {
            0 => bytes[at / 4096 * 4096..].iter_mut().take(4096).for_each(|byte| *byte = 0),
            1 => bytes[at] ^= 1 << random.u8(..8),
            _ => bytes.truncate(at),
        }
        fs::write(file, bytes).unwrap();
        let before = content(&lab);
        let said = lab.ok("scavenge resume 2>&1; echo exit $?");
        assert!(!said.contains("panicked"), "seed {seed}: {said}");
        if !said.ends_with("exit 0\n") {
            assert_says(&said, &["is damaged", "`scavenge repair`", "exit 3"]);
            assert_says(&lab.exits(3, "scavenge status").stderr, &["is damaged"]);
            assert_eq!(content(&lab), before, "seed {seed}");
            lab.ok("scavenge repair; scavenge resume");
            refused += 1;
        }
        assert_eq!(essence(&lab), whole, "seed {seed}");
        stop(&lab);
    }
    assert!(refused > seeds / 3, "only {refused} were refused");
    assert!(!lab.read("pool/coordinator.log").contains("panicked"));
}

#[test]
fn a_pool_whose_store_is_gone_is_repaired_and_goes_on() {
    let lab = Lab::new();
    lab.script("saver", r#"cp "$1/half" "$2" 2>/dev/null || { echo half >"$1/half"; echo saved 1 >>record; sleep 600; }"#);
    lab.ok(&format!("scavenge run --name a --range 1-5 {ECHO}; scavenge submit --name old -- true; scavenge remove old"));
    lab.ok("scavenge run --checkpoint --local --no-wait -- saver {checkpoint} {out}");
    lab.await_record("saved", 1);
    stop(&lab);
    assert_says(&lab.exits(0, "scavenge repair").stderr, &["is whole"]);

    lab.ok("rm -r pool/private/store.*");
    let before = content(&lab);
    for command in
        [&*format!("run --name a --range 6-7 {ECHO}"), "results", "remove a", "coordinator"]
    {
        let refusal = lab.exits(3, &format!("scavenge {command}")).stderr;
        assert_says(&refusal, &["is damaged: it is gone or empty", "`scavenge repair`"]);
    }
    assert_says(&lab.exits(3, DOCTOR).stdout, &["is damaged"]);
    assert_eq!(content(&lab), before);

    let told = lab.exits(0, "scavenge repair").stderr;
    assert_says(
        &told,
        &["batch a: 5 done, 0 waiting", "saver: 0 done, 1 waiting, 1 of them with a checkpoint"],
    );
    assert!(!told.contains("batch old") && !told.contains("may be missing"), "{told}");
    lab.ok(&format!(
        "scavenge run --name a --range 6-7 {ECHO}; scavenge resume --local; scavenge wait"
    ));
    assert_eq!(
        lab.ok("cat pool/results/a/{1..7}/v pool/results/saver/1/half | xargs"),
        "1 2 3 4 5 6 7 half\n"
    );
    assert_eq!(lab.recorded("saved").len(), 1);
}

#[test]
fn repair_keeps_the_damaged_files_and_takes_no_result_that_was_to_be_deleted_for_done() {
    let lab = Lab::new();
    lab.ok(&format!("scavenge run --name a --range 1-3 {ECHO}"));
    lab.ok("chmod a-w pool/results/a; scavenge retry --redo a/2");
    stop(&lab);
    let cut = lab.ok("chmod u+w pool/results/a; truncate -s 100 pool/private/store.*/db; cat pool/private/store.*/db | cksum");
    assert_says(
        &lab.exits(0, "scavenge repair").stderr,
        &["2 done, 1 waiting", "kept in pool/private/damaged."],
    );
    assert_eq!(lab.ok("cat pool/private/damaged.*/store.*/db | cksum"), cut);
    lab.ok(&format!("scavenge run --name a --range 1-3 {ECHO}"));
    assert_eq!(lab.ok("cat pool/results/a/*/v | xargs"), "1 2 3\n");
}

#[test]
fn results_whose_inputs_are_lost_are_never_overwritten() {
    let lab = Lab::new();
    lab.ok(&format!("scavenge run --name a --range 11-12 {ECHO}"));
    stop(&lab);
    lab.ok("rm -r pool/private/{store,ledger}.* pool/private/owner/*");
    lab.exits(3, &format!("scavenge run --name a --input 21 {ECHO}"));
    assert_says(&lab.exits(0, "scavenge repair").stderr, &["may be missing", "pool/unclaimed/a"]);
    lab.ok(&format!("scavenge run --name a --input 21 {ECHO}"));
    lab.ok(&format!("mkdir pool/results/a/2; echo mine >pool/results/a/2/v; scavenge run --name a --input 22 {ECHO}"));
    assert_eq!(
        lab.ok("cat pool/results/a/*/v pool/unclaimed/a/{1,2,2.2}/v | xargs"),
        "21 22 11 12 mine\n"
    );
}

#[test]
fn half_a_ledger_passes_no_result_off_as_that_of_an_earlier_input() {
    let lab = Lab::new();
    lab.ok(&format!("scavenge run --name a --input 11 {ECHO}; cp pool/private/ledger.* early"));
    lab.ok(&format!("scavenge remove a; scavenge run --name a --input 21 {ECHO}"));
    stop(&lab);
    lab.ok(
        "rm -r pool/private/store.*; { cat early; printf 12345; } >$(echo pool/private/ledger.*)",
    );
    assert_says(&lab.exits(0, "scavenge repair").stderr, &["0 done, 1 waiting", "may be missing"]);
    assert_eq!(lab.read("pool/unclaimed/a/1/v"), "21\n");
}

#[test]
fn a_coordinator_acknowledges_nothing_into_a_store_that_has_been_deleted() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name a -- true; rm -r pool/private/store.*");
    assert_says(&lab.exits(3, "scavenge submit --name b -- true").stderr, &["`scavenge repair`"]);
    assert_says(&lab.exits(0, "scavenge repair").stderr, &["batch a: 0 done, 1 waiting"]);
}

#[test]
fn a_coordinator_that_runs_out_of_memory_dies_and_leaves_a_store_that_opens() {
    let lab = Lab::new();
    lab.ok("seq -f '%01000.0f' 15000 >list; scavenge submit --name precious --range 1-5 -- true");
    stop(&lab);
    for spare_megabytes in [2, 9, 16] {
        let capped = lab.start_coordinator("");
        let used = format!("$(awk '/VmData/ {{ print $2 }}' /proc/{}/status)", capped.pid());
        lab.ok(&format!(
            "prlimit --pid {} --data=$(({used} * 1024 + {spare_megabytes}000000))",
            capped.pid()
        ));
        // This starts another once the first has died.
        lab.ok("scavenge submit --name large --list list -- true");
        capped.await_saying("memory");
        assert!(!capped.is_running());
        assert_eq!(lab.count("waiting"), 15_005);
        lab.ok("scavenge remove large");
        stop(&lab);
    }
}

#[test]
fn a_passing_error_in_the_inbox_ends_no_coordinator() {
    let lab = Lab::new();
    lab.write("hold", "");
    lab.ok("scavenge submit --input 1 -- witness");
    let (coordinator, worker) = (lab.coordinator(), lab.start("scavenge worker --slots 1"));
    lab.await_record("start", 1);
    lab.ok("chmod 0 pool/private/inbox");
    drop(worker);
    until("it has tried", || lab.read("pool/coordinator.log").contains("cannot read the inbox"));
    lab.ok("chmod 700 pool/private/inbox; rm hold; scavenge run --input 1 --local -- witness");
    assert_eq!(lab.coordinator(), coordinator);
}

#[test]
#[ignore = "needs strace"]
fn a_file_system_without_flock_will_do() {
    for error in ["ENOSYS", "ENOLCK"] {
        let lab = Lab::new();
        lab.script("work", &format!("set -e; {DOCTOR}; scavenge run --range 1-2 --local -- witness; scavenge stop; scavenge status"));
        let said = lab
            .ok(&format!("strace -fqq -o calls -e trace=flock -e inject=flock:error={error} work"));
        assert_says(&said, &["a coordinator can start here", "2 done"]);
        assert_says(&lab.read("calls"), &["INJECTED"]);
    }
}
