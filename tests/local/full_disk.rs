//! The pool's disk fills.

use super::faults::Undo;
use crate::support::{Lab, assert_says, until};

/// Puts the pool on a file system of its own.
fn small_disk<'a>(lab: &'a Lab, limits: &str) -> Undo<'a> {
    lab.as_root(&format!("mkdir pool && mount -t tmpfs -o {limits} scavenge-test pool"));
    lab.hand_over(&lab.pool());
    Undo(lab, format!("umount {}", lab.pool().display()))
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_disk_that_fills_and_is_freed_pauses_the_pool_and_loses_nothing() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=16m");
    lab.script("bulky", r#"head -c 50000 /dev/urandom >"$SCAVENGE_OUTPUT/data" && . witness"#);
    let run = lab.start(
        "scavenge run --name witness --range 1-90 --retries 0 --local --slots 3 -- bulky {} 0.2",
    );
    for finished in [10, 45] {
        lab.await_record("finish", finished);
        lab.exits(1, "cat /dev/zero >pool/filler");
        // Whatever the pool frees by deleting half-made outputs is taken too.
        let filling =
            lab.start("while sleep 0.05; do cat /dev/zero >>pool/filler; done 2>/dev/null");
        until("status says why", || lab.ok("scavenge status").contains("disk or quota is full"));
        assert_says(&lab.ok("scavenge status"), &["free some space", "`scavenge re"]);
        run.await_saying("disk or quota is full");
        drop(filling);
        lab.ok(": >pool/filler");
    }
    run.exits(0);
    assert_eq!(lab.total("failures"), 0);
    lab.assert_whole_results(90);
    assert_eq!(lab.ok("find pool/results -name data -size 50000c | wc -l"), "90\n");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn output_cut_short_by_a_full_disk_is_not_done_though_the_task_exits_0() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=8m");
    lab.script(
        "careless",
        r#"((SCAVENGE_ATTEMPT == 1)) && size=9M; head -c ${size:-1M} /dev/zero >"$1/data"; true"#,
    );
    lab.ok("scavenge run --local --retries 0 -- careless {out}");
    assert_eq!(lab.ok("stat -c %s pool/results/careless/1/data"), "1048576\n");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_store_that_runs_out_of_room_recovers_with_all_that_it_acknowledged() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=24m");
    let coordinator = lab.start_coordinator("");
    lab.ok("scavenge submit --name kept --range 1-500 -- true; cat /dev/zero >pool/filler; true");
    let refused = lab.exits(3, "scavenge submit --name large --range 1-200000 -- true");
    assert_says(&refused.stderr, &["No space left on device", "free some space"]);
    coordinator.await_saying("waiting for room");
    assert_eq!(lab.count("waiting"), 500);

    lab.ok("rm pool/filler");
    until("it serves again", || lab.status()["coordinator"]["pid"] == coordinator.pid());
    lab.ok("scavenge submit --name large --range 1-200000 -- true");
    assert_eq!(lab.count("waiting"), 200_500);
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn no_output_is_done_that_was_cut_short_beside_others() {
    for (limits, work, bytes) in [
        ("size=12m", "head -c 600000 /dev/urandom >{out}/a", 600_000),
        ("size=100m,nr_inodes=150", "for it in {1..7}; do echo x >{out}/$it; done", 14),
    ] {
        let lab = Lab::new();
        let _disk = small_disk(&lab, limits);
        let run = lab.start(&format!("scavenge run --name a --range 1-40 --slots 3 --retries 0 --shell -- 'sleep 0.2; {{ {work}; }} 2>/dev/null; true {{}}'"));
        run.await_saying("disk or quota is full");
        lab.as_root("mount -o remount,size=100m,nr_inodes=5000 pool");
        run.exits(0);
        let sizes = lab.ok("for it in {1..40}; do cat pool/results/a/$it/* | wc -c; done");
        assert_eq!(sizes, format!("{bytes}\n").repeat(40), "{limits}");
    }
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_brief_shortage_costs_only_the_attempt_that_wrote_in_it() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=12m");
    lab.script(
        "long",
        r#"await() { until [ -e $1 ]; do sleep 0.05; done; }
        write() { head -c 50000 /dev/zero >>"$SCAVENGE_OUTPUT/data" 2>/dev/null; }
        write; sleep 2; echo "start $1" >>record; await full
        if (($1 == 1)); then write; fi
        await freed; write"#,
    );
    let run = lab.start("scavenge run --range 1-2 --slots 2 --retries 0 -- long");
    lab.await_record("start", 2);
    // The shortage must outlast the pause between a worker's looks.
    lab.ok("cat /dev/zero >pool/filler; touch full; sleep 3; rm pool/filler; sleep 3; touch freed");
    run.exits(0);
    assert_eq!(lab.inputs_that("start"), [1, 1, 2]);
    assert_eq!(lab.ok("stat -c %s pool/results/long/*/data | xargs"), "150000 100000\n");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_task_that_resumes_is_done_only_if_it_writes_again_what_was_cut_short() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=12m");
    lab.script(
        "long",
        r#"write() { head -c 50000 /dev/zero >"$SCAVENGE_OUTPUT/data" 2>/dev/null; true; }
        [ -e "$SCAVENGE_CHECKPOINT/started" ] && { (($1 > 1)) || write; exit 0; }
        echo >"$SCAVENGE_CHECKPOINT/started"; echo $$ >>pids; echo "start $1" >>record
        until [ -e full ]; do sleep 0.05; done; write"#,
    );
    let line = "scavenge run --range 1-3 --slots 3 --checkpoint -- long";
    let run = lab.start(line);
    lab.await_record("start", 3);
    lab.ok("cat /dev/zero >pool/filler; touch full");
    lab.ok("for it in $(<pids); do while [ -e /proc/$it ]; do sleep 0.05; done; done");
    run.await_saying("disk or quota is full");
    lab.ok("rm pool/filler");
    assert_says(&run.exits(1).stderr, &["/data may be cut short", "retry --redo"]);
    assert_says(&lab.exits(1, line).stderr, &["/data may be cut short"]);
    assert_eq!(lab.count("failed"), 2);

    lab.ok("scavenge retry --redo long/2; touch pool/work/1.3.*/data; scavenge retry long/3");
    lab.ok(line);
    assert_eq!(lab.ok("stat -c %s pool/results/long/*/data | xargs"), "50000 50000 0\n");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_coordinator_starts_with_no_room_for_its_ledger_and_writes_it_later() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=64m");
    lab.ok("head -c 3000000 /dev/urandom | base64 >inputs; scavenge submit --list inputs -- true");
    lab.ok("scavenge stop; rm pool/private/ledger*; head -c 1500000 /dev/zero >pool/room");
    lab.ok("cat /dev/zero >pool/filler; rm pool/room; scavenge resume; scavenge cancel true/1");
    assert_eq!(lab.ok("find pool/private -name 'ledger*' | wc -l"), "0\n");
    lab.ok("rm pool/filler");
    until("it is written", || lab.ok("ls pool/private").lines().any(|it| it == "ledger.2"));
    lab.ok("scavenge stop; rm -r pool/private/store*; scavenge repair");
    assert_eq!(lab.count("waiting").to_string(), lab.ok("wc -l <inputs").trim());
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_task_that_can_never_fit_fails_with_the_reason_and_others_get_their_turn() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=12m");
    lab.script("big", r#"echo start 0 >>record; head -c 20000000 /dev/zero >"$SCAVENGE_OUTPUT/a""#);
    let big = lab.start("scavenge run --slots 1 -- big");
    lab.await_record("start", 1);
    lab.ok("scavenge run --range 1-3 --slots 1 -- witness");
    assert_says(
        &big.exits(1).stderr,
        &["big/1 alone had written", "big/1: its output does not fit", "MiB"],
    );
    let order: String = lab.recorded("start").iter().map(|it| &it[..1]).collect();
    // The second submission may have had to wait for room, and so for another round of `big`.
    assert!(["012300", "001230"].contains(&&*order), "{order}");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn cancel_stop_and_remove_work_with_no_byte_and_no_inode_free() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=16m,nr_inodes=200");
    let fill = "cat /dev/zero >>pool/filler; while mktemp -p pool; do :; done";
    for name in ["old", "older"] {
        lab.ok(&format!("scavenge run --name {name} --range 1-2 --local --shell -- 'head -c 2000000 /dev/zero >{{out}}/a # {{}}'"));
    }
    lab.ok(&format!("scavenge submit --name a --range 1-500 -- true; {fill}; scavenge cancel a"));
    assert_eq!(lab.count("cancelled"), 500);
    // The reserve has been spent, and somebody else has taken its room.
    lab.ok(&format!("scavenge stop; {fill}"));
    lab.exits(2, "scavenge remove unknown");
    lab.ok("scavenge remove old; scavenge resume");
    lab.ok(&format!("{fill}; scavenge stop; {fill}; scavenge remove older"));
    assert_eq!((lab.ok("ls pool/results"), lab.column("batch").len()), (String::new(), 500));
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn clean_works_with_no_byte_free_and_the_hint_names_it() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=24m");
    let run = "scavenge run --local --name big --shell";
    lab.ok(&format!(
        "for redo in '' --redo; do {run} $redo -- 'head -c 6M /dev/zero >{{out}}/data'; done"
    ));
    lab.ok("scavenge submit --name later -- witness 1");
    lab.kill_coordinator();
    lab.ok("rm -r pool/private/reserve; cat /dev/zero >pool/filler; true");
    assert_says(&lab.ok("scavenge status"), &["`scavenge clean`"]);
    assert_says(&lab.exits(0, "scavenge clean").stderr, &["freed 6.0 MiB"]);
    assert_eq!(lab.ok("stat -c %s pool/results/big/1/data"), "6291456\n");
    lab.ok("scavenge run --local --name later -- witness 1");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn standard_output_that_does_not_fit_is_no_result_and_does_not_keep_the_disk_full() {
    let lab = Lab::new();
    let _disk = small_disk(&lab, "size=8m");
    lab.script("print", "((SCAVENGE_ATTEMPT == 1)) && size=9M; head -c ${size:-1M} /dev/zero");
    lab.ok("scavenge run --local --retries 0 -- print");
    assert_eq!(lab.ok("scavenge logs --stdout print | wc -c"), "1048576\n");
}

#[test]
fn a_soft_quota_that_still_takes_writes_stops_nothing() {
    let lab = Lab::new();
    // Lustre states a project's soft limit as the size of the file system.
    lab.write(
        "soft.c",
        "#include <string.h>\n#include <sys/statvfs.h>
        int statvfs(const char *path, struct statvfs *it) {
            memset(it, 0, sizeof *it);
            it->f_frsize = it->f_bsize = 4096, it->f_blocks = it->f_files = 1000;
            return 0;
        }",
    );
    lab.ok("cc -shared -fPIC soft.c -o soft.so; export LD_PRELOAD=$PWD/soft.so
        scavenge run --slots 2 --range 1-6 --shell -- 'sleep 0.{}; echo {} >{out}/v'");
    assert_eq!(lab.json("LD_PRELOAD=$PWD/soft.so scavenge status --json")["disk"]["free_bytes"], 0);
    assert_eq!(
        (lab.column("attempts"), lab.ok("cat pool/results/*/6/v")),
        (vec![1.into(); 6], "6\n".into())
    );
}
