//! Snapshots and staged files.

use crate::support::{Lab, assert_says, source, until};
use serde_json::json;
use std::collections::BTreeSet;

/// A project whose script reads a library, a dataset, and an ignored folder.
pub fn write_project(lab: &Lab) {
    lab.write("project/.gitignore", "data/\n");
    lab.write("project/lib/version", "submitted");
    lab.write("project/data/inside", "in");
    lab.write("outside/file", "out");
    lab.write(
        "project/job.sh",
        r#"echo "start $SCAVENGE_ATTEMPT" >>data/record
        while [[ -e data/hold ]]; do sleep 0.05; done
        echo "\"$(<lib/version) $(<"$1") $(<data/inside)\"" >$SCAVENGE_OUTPUT/result.json"#,
    );
}

/// With one task evicted and one queued, the source is broken. `worker` starts a worker.
pub fn check_that_the_submitted_code_runs(lab: &Lab, submit: &str, worker: &str) {
    lab.ok(&format!("ln -s project/data/record; cd project; touch data/hold; {submit} --input ../outside/file --input data/inside --checkpoint --snapshot . -- bash job.sh"));
    let first = lab.start(worker);
    lab.await_record("start", 1);
    first.terminate();
    lab.ok(
        "echo 'exit 1' >project/job.sh; rm -r project/{lib,data/hold}; printf live >project/data/inside",
    );
    let _second = lab.start(worker);
    until("both have ended", || lab.count("done") + lab.count("failed") == 2);
    assert_eq!(lab.column("result"), [json!("submitted out live"), json!("submitted live live")]);
    assert_eq!(lab.column("evictions"), [1, 0]);
}

#[test]
fn queued_and_resumed_tasks_run_the_submitted_code_with_their_relative_datasets() {
    let lab = Lab::new();
    write_project(&lab);
    check_that_the_submitted_code_runs(&lab, "scavenge submit", "scavenge worker --slots 1");
}

#[test]
fn a_snapshot_leaves_out_the_pool_the_list_and_what_is_ignored_and_is_the_same_work_again() {
    let lab = Lab::new();
    write_project(&lab);
    let run = "cd project; echo $next >>list; unset SCAVENGE_POOL; scavenge run --local --list list --snapshot . -- bash job.sh";
    lab.ok(&format!("next=data/inside; {run}"));
    assert_says(
        &lab.exits(0, &format!("next=../outside/file; {run}")).stderr,
        &["1 new task, 1 already done"],
    );
    let frozen = "find project/scavenge-pool/private/snapshots -name .scavenge -prune -o -type f -printf '%f\\n' | sort | xargs";
    assert_eq!(lab.ok(frozen), ".gitignore job.sh version\n");
    lab.write("project/lib/version", "edited");
    let refusal = lab.exits(2, run).stderr;
    assert!(
        refusal.contains("the snapshot's content has changed") && !refusal.contains("folder was"),
        "{refusal}"
    );
    assert_eq!(lab.ok(frozen), ".gitignore job.sh version\n");
}

#[test]
fn a_project_can_be_frozen_from_outside_it_and_absolute_paths_lead_into_the_copy() {
    let lab = Lab::new();
    write_project(&lab);
    lab.ok("cp project/job.sh project/lib/tool; chmod +x project/lib/tool; sed -i '1i#!/bin/bash' project/lib/tool");
    let submit = "scavenge submit --snapshot project --input outside/file";
    lab.ok(&format!(
        "set -e; {submit} --name a -- bash job.sh; {submit} --name b -- bash project/job.sh
        PATH=$PWD/project/lib:$PATH {submit} --name c -- tool
        cd project; scavenge submit --snapshot . --input ../outside/file --name d -- bash $PWD/job.sh"
    ));
    lab.write("lib/version", "a dataset");
    let clash =
        lab.exits(2, "scavenge submit --snapshot project --input lib/version -- bash job.sh");
    assert_says(&clash.stderr, &["where lib/version is not what it is here"]);
    lab.ok("rm -r project/job.sh project/lib");
    let _worker = lab.worker("");
    lab.ok("scavenge wait");
    assert_eq!(lab.column("result"), vec![json!("submitted out in"); 4]);
}

#[test]
fn a_snapshot_past_its_limit_is_refused_and_adds_nothing() {
    let lab = Lab::new();
    write_project(&lab);
    lab.ok("truncate -s 100G project/lib/weights");
    let refusal = lab.exits(2, "scavenge submit --snapshot project -- true").stderr;
    assert_says(&refusal, &["at most 256 MiB", "much of it in lib", ".scavengeignore"]);
    assert!(!lab.pool().exists());
    lab.ok("echo weights >project/.scavengeignore; scavenge submit --snapshot project -- true");
}

#[test]
fn a_child_runs_in_its_parents_snapshot_which_stays_until_both_are_removed() {
    let lab = Lab::new();
    write_project(&lab);
    lab.write("project/parent.sh", "scavenge submit --input data/inside -- bash job.sh");
    lab.ok("touch project/data/hold; scavenge submit --snapshot project -- bash parent.sh; rm -r project/lib");
    let _worker = lab.worker("");
    until("the parent is done", || lab.count("done") == 1);
    lab.ok("scavenge remove parent; rm project/data/hold; scavenge wait job");
    assert_eq!(lab.column("result"), [json!("submitted in in")]);
    lab.ok("scavenge remove job");
    assert_eq!(lab.ok("ls -A pool/private/snapshots; cat project/data/inside"), "in");
}

#[test]
fn a_staged_file_of_200_mb_is_copied_once_to_each_of_two_workers() {
    let lab = Lab::new();
    // Neither worker can take all of the tasks.
    lab.script(
        "use",
        r#"echo "used $(stat -c '%i.%.9Z %s' "$1") $1 $CUDA_VISIBLE_DEVICES" >>record
        until grep -q ' [ab]$' record && grep -q ' [cd]$' record; do sleep 0.05; done
        [[ $1 == "$SCAVENGE_STAGED" && $(tail -c 4 "$1") == last ]]"#,
    );
    lab.ok("truncate -s 199999996 big; printf last >>big; scavenge submit --range 1-100 --stage big -- use big; rm big");
    let workers = ["a,b", "c,d"].map(|devices| lab.worker(&format!("--devices {devices}")));
    lab.ok("scavenge wait");
    let uses = lab.recorded("used");
    let copies: BTreeSet<&str> = uses.iter().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!((uses.len(), copies.len()), (100, 2), "{copies:?}");
    assert!(copies.iter().all(|copy| copy.contains(" 200000000 ") && !copy.contains("/pool/")));
    for worker in workers {
        worker.terminate();
    }
    assert_eq!(lab.ok("find tmp -name big"), "");
}

#[test]
fn staged_content_is_part_of_a_task_is_stored_once_and_is_freed_with_its_last_batch() {
    let lab = Lab::new();
    let submit = |content: &str, file: &str, name: &str| {
        lab.write(file, content);
        lab.json(&format!("scavenge submit --json --name {name} --stage {file} -- cat {file}"))["added"].clone()
    };
    let added = [
        submit("one", "w", "a"),
        submit("two", "w", "a"),
        submit("one", "x", "a"),
        submit("one", "w", "b"),
    ];
    assert_eq!(added, [1, 1, 0, 1]);
    let stored = || lab.ok("find pool/private/staged -type f -printf '%i\\n' | sort -u | wc -l");
    assert_eq!(stored(), "2\n");
    let _worker = lab.worker("");
    assert_eq!(lab.ok("scavenge wait a && scavenge logs a/1 && scavenge logs a/2"), "onetwo");
    lab.ok("scavenge remove a");
    let _fresh = lab.worker("--fleet fresh");
    assert_eq!(
        (stored(), lab.ok("scavenge retry --redo b; scavenge wait; scavenge logs b --attempt 1")),
        ("1\n".into(), "one".into())
    );
    lab.ok("scavenge remove b");
    assert_eq!(stored(), "0\n");
    assert_says(
        &lab.exits(2, "scavenge submit --stage gone -- true").stderr,
        &["cannot read gone"],
    );
    assert_says(&lab.exits(2, "scavenge submit --stage tmp -- true").stderr, &["takes a file"]);
}

#[test]
fn a_workers_cache_keeps_to_its_size_and_drops_the_oldest_first() {
    let lab = Lab::new();
    let _worker = lab.worker("--slots 1 --cache 5K");
    for file in ["a", "b", "a", "c"] {
        lab.write(file, &file.repeat(2048));
        lab.ok(&format!("scavenge submit --input $$ --stage {file} -- true && scavenge wait"));
    }
    until("b is dropped", || {
        lab.ok("find tmp -path '*/staged.*/*' -printf '%f\\n' | sort | xargs") == "a c\n"
    });
}

#[test]
fn a_warm_command_that_names_a_staged_file_serves_only_the_tasks_that_have_it() {
    let lab = Lab::new();
    lab.script("model", r#"loaded=$(<$1); echo "boot $loaded" >>record
        while read -r _; do echo "{\"ok\":true,\"result\":$loaded}" >$SCAVENGE_REPLIES; done <$SCAVENGE_REQUESTS"#);
    lab.ok("for n in 1 2; do echo $n >weights; scavenge submit --range 1-2 --warm --stage weights -- model weights; done");
    let _worker = lab.worker("--slots 1");
    lab.ok("scavenge wait");
    assert_eq!(
        (lab.column("result"), lab.inputs_that("boot")),
        ([1, 1, 2, 2].map(|it| json!(it)).into(), vec![1, 2])
    );
}

#[test]
fn the_frozen_example_survives_its_own_edit() {
    let lab = Lab::new();
    lab.ok(&format!("{} --slots 1", source("examples/workflows/frozen/run").display()));
    let known = lab
        .column("result")
        .iter()
        .map(|it| it["known"].as_u64().unwrap())
        .collect::<BTreeSet<_>>();
    assert_eq!(known, (1..=20).collect());
}

#[test]
fn any_spelling_of_a_staged_file_reads_the_copy_or_is_warned_of() {
    let lab = Lab::new();
    lab.ok("printf frozen >w; scavenge submit --name a --stage ./w -- cat w; scavenge submit --name b --stage w --shell -- 'cat ./w | cat'");
    for line in ["--input w -- cat", "--name c --shell -- 'cat <w'"] {
        let said = lab.exits(0, &format!("scavenge submit --stage w {line}")).stderr;
        assert_says(&said, &["it reads the live file", "{staged}"]);
    }
    lab.write("w", "live");
    let _worker = lab.worker("");
    assert_eq!(lab.ok("scavenge wait; scavenge logs a; scavenge logs b"), "frozenfrozen");
}

#[test]
fn an_output_folder_stays_the_original_and_a_file_written_into_the_snapshot_is_kept() {
    let lab = Lab::new();
    lab.write("project/outs/.gitkeep", "");
    lab.write("project/job.sh", "touch outs/kept stray");
    let said = lab.exits(0, "scavenge run --local --snapshot project -- bash job.sh").stderr;
    assert_says(&said, &["is kept in their snapshot", "project/stray"]);
    assert!(lab.path("project/outs/kept").exists());
}
