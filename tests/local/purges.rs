//! Sites purge old files, and users delete, move and copy them.

use crate::support::{DOCTOR, Lab, assert_says, is_alive, until};

const RUN: &str = "scavenge run --slots 2 --name witness";

#[test]
fn what_a_purge_takes_from_private_is_made_again_with_or_without_a_coordinator() {
    let lab = Lab::new();
    lab.ok(&format!("{RUN} --input 1 -- witness"));
    let (id, mut count) = (lab.json("cat pool/private/pool.json")["id"].clone(), 1);
    let losses = [
        "key.pem",
        "pool.json",
        "inbox",
        "reserve",
        "ledger.*",
        "owner/*",
        "owner",
        "store.*/{blobs,conf}",
    ];
    for is_stopped in [false, true] {
        for loss in losses {
            if is_stopped {
                lab.ok("scavenge stop");
            }
            lab.ok(&format!("rm -r pool/private/{loss}; find pool/work -empty -delete"));
            assert_eq!(lab.count("done"), u64::from(count), "without {loss}");
            count += 1;
            lab.ok(&format!("{RUN} --input {count} -- witness"));
            if !loss.starts_with("store") {
                until(&format!("{loss} is back"), || {
                    !lab.ok(&format!("ls -d pool/private/{loss} || true")).is_empty()
                });
            }
        }
        assert!(is_stopped || lab.json("cat pool/private/pool.json")["id"] == id);
    }
    assert_eq!(lab.inputs_that("start"), Vec::from_iter(1..=count));
    lab.ok("scavenge stop; rm -r pool/private/store.*; scavenge repair");
    assert_eq!(lab.count("done"), u64::from(count));
}

#[test]
fn the_same_command_restores_purged_frozen_files() {
    let lab = Lab::new();
    lab.ok("mkdir project; echo code >project/code; echo data >data");
    let work = "--name a --snapshot . --stage ../data --shell -- 'cat code {staged} >{out}/v'";
    lab.ok(&format!("cd project; scavenge submit {work}; find ../pool/private/{{snapshots,staged}} -type f -delete"));
    let _worker = lab.start("scavenge worker --slots 1");
    assert_says(
        &lab.exits(1, "scavenge wait").stderr,
        &["is gone; the same command stages it again"],
    );
    lab.ok(&format!("cd project; scavenge run {work}"));
    assert_eq!(lab.read("pool/results/a/1/v"), "code\ndata\n");
}

#[test]
fn missing_results_are_named_and_just_those_can_be_computed_again() {
    let lab = Lab::new();
    let run = format!("{RUN} --range 1-6");
    lab.ok(&format!("{run} -- witness"));
    lab.ok("cd pool/results/witness; mv 2 ../../../moved; rm 3/* 4/begun; chmod u+w 5/ended; : >5/ended; echo more >6/notes");
    let named = [
        "4 results of witness are missing",
        "witness/2: its result is gone from the pool",
        "witness/3: its result is gone",
        "witness/4: its result is incomplete",
        "witness/5: its result is incomplete",
        "`scavenge retry witness`",
    ];
    assert_says(&lab.exits(1, "scavenge results").stderr, &named);
    assert_says(&lab.ok(DOCTOR), &named);
    assert_says(
        &lab.exits(1, "scavenge results --to 'out/{}'").stderr,
        &["laid out 2", "left out 4"],
    );
    assert_eq!(lab.ok("ls out | xargs"), "1 6 MANIFEST.json\n");

    let said = lab.exits(0, &format!("{RUN} --range 1-4 -- witness")).stderr;
    assert_says(&said, &["3 requeued, 1 already done"]);
    lab.ok("scavenge retry witness; scavenge resume --local; scavenge wait");
    assert_eq!(lab.inputs_that("start"), [1, 2, 2, 3, 3, 4, 4, 5, 5, 6]);
    lab.assert_whole_results(6);
    assert_eq!(lab.exits(0, "scavenge results").stderr, "");
}

#[test]
fn a_result_that_goes_while_others_run_is_named_at_the_end() {
    let lab = Lab::new();
    lab.script("last", r#"touch "$SCAVENGE_OUTPUT/v"; (($1 == 1)) || until rm -r pool/results/last/1; do sleep 0.1; done"#);
    let said = lab.exits(1, "scavenge run --range 1-2 --slots 1 -- last").stderr;
    assert_says(&said, &["last/1: its result is gone from the pool"]);
}

#[test]
fn a_task_whose_output_folder_is_deleted_is_not_done_unless_it_makes_another() {
    let lab = Lab::new();
    lab.script("late", r#"echo v >"$SCAVENGE_OUTPUT/v"; echo wrote 1 >>record; until [ -e go ]; do sleep 0.05; done"#);
    let run = lab.start("scavenge run --local --retries 0 -- late");
    lab.await_record("wrote", 1);
    lab.ok("rm -r pool/work; touch go");
    assert_says(&run.exits(1).stderr, &["its output folder was deleted or moved while it ran"]);
    lab.ok("scavenge run --local --retries 0 -- late");
    lab.ok(
        "scavenge run --name anew --local --shell -- 'rm -r {out}; mkdir {out}; echo v >{out}/v'",
    );
    assert_eq!(lab.ok("cat pool/results/{late,anew}/1/v"), "v\nv\n");
}

#[test]
fn rounds_do_not_go_on_without_their_checkpoint() {
    let lab = Lab::new();
    lab.script(
        "round",
        r#"echo >>"$1/n"; wc -l <"$1/n" >"$2/n"; [ $SCAVENGE_ROUND = 1 ] || [ -e go ]"#,
    );
    let run = "scavenge run --local --retries 0 --rounds 3 -- round {checkpoint} {out}";
    lab.exits(1, run);
    assert_says(
        &lab.exits(1, &format!("rm -r pool/work/*; touch go; {run}")).stderr,
        &["earlier rounds has been deleted"],
    );
    lab.ok(&format!("scavenge retry --redo round/1; {run}"));
    assert_eq!(lab.read("pool/results/round/1/n"), "3\n");
}

#[test]
fn a_copy_is_a_pool_of_its_own_and_leaves_the_original_alone() {
    let lab = Lab::new();
    lab.ok(&format!(
        "{RUN} --range 1-2 -- witness; touch hold; {RUN} --input 3 --no-wait -- witness"
    ));
    lab.await_record("start", 3);
    let original = lab.coordinator();
    lab.ok("cp -a pool copy");
    assert_eq!(
        lab.json("scavenge status --json --pool copy")["coordinator"],
        serde_json::Value::Null
    );
    let in_copy = lab.start(&format!("{RUN} --pool copy --range 1-4 -- witness"));
    lab.await_record("start", 5);
    lab.ok("rm hold");
    in_copy.exits(0);
    lab.ok("scavenge remove witness --pool copy; scavenge stop --pool copy; scavenge wait");
    assert_eq!((lab.ok("ls copy/results"), lab.count("done")), (String::new(), 3));
    assert!(is_alive(original) && lab.total("evictions") == 0);
    lab.assert_whole_results(3);
    lab.exits(1, "cmp {pool,copy}/private/key.pem");
}

#[test]
fn a_pool_that_is_moved_or_seen_by_another_path_is_the_same_pool() {
    let lab = Lab::new();
    lab.ok("mkdir project; echo code >project/code; ln -s code project/link");
    lab.ok("cd project; scavenge submit --name a --snapshot . --shell -- 'cat link >{out}/v'");
    let id = |pool: &str| lab.json(&format!("cat {pool}/private/pool.json"))["id"].clone();
    let (first, coordinator) = (id("pool"), lab.coordinator());
    assert_eq!(
        lab.json("ln -s pool alias; scavenge status --json --pool alias")["coordinator"]["pid"],
        coordinator
    );

    // /dev/shm is another file system, where every inode is new.
    let far = Lab::under("/dev/shm");
    let far_pool = far.pool().display().to_string();
    lab.ok("mv pool moved; scavenge resume --pool moved; scavenge stop --pool moved");
    assert_eq!(id("moved"), first);
    lab.ok(&format!("mv moved {far_pool}; export SCAVENGE_POOL={far_pool}; scavenge resume; scavenge worker --idle-exit 1s; scavenge wait; scavenge stop"));
    assert_eq!((id(&far_pool), far.read("pool/results/a/1/v")), (first, "code\n".into()));
}
