//! Outputs and checkpoints, as programs leave them.

use crate::support::{Lab, until};
use nix::sys::signal::Signal;

const LOCKS: &str =
    "mkdir -p closed/inner; touch lock closed/inner/file; chmod 000 lock closed/inner closed";

#[test]
fn unreadable_files_cost_nothing() {
    let lab = Lab::new();
    lab.script("locker", &format!("cd $1; echo hours >model; {LOCKS}; chmod 300 ."));
    lab.ok("scavenge run --local --retries 0 -- locker {out}");
    assert_eq!(lab.ok("cd pool/results/locker/1; cat model lock closed/inner/file"), "hours\n");
}

#[test]
fn links_lead_to_the_same_data_once_published() {
    let lab = Lab::new();
    lab.write("data", "outside\n");
    lab.script(
        "linker",
        r#"mkdir $1/sub; echo inside >$1/sub/e9.pt; echo saved >$2/state
        ln -s $1/sub/e9.pt $1/absolute; ln -s sub/e9.pt $1/relative; ln -s $1 $1/sub/top
        ln -s $PWD/data $1/far; ln -sr data $1/sub/near; ln -s $2/state $1/state
        ln -s $1/never $1/dangling; chmod 555 $1/sub"#,
    );
    lab.ok("scavenge run --local --checkpoint -- linker {out} {checkpoint}");
    lab.await_no_work_folders();
    lab.ok("scavenge results --to 'laid/out'");
    for folder in ["pool/results/linker/1", "laid/out"] {
        assert_eq!(
            lab.ok(&format!(
                "cd {folder}; cat absolute relative sub/top/absolute far sub/near state"
            )),
            "inside\ninside\ninside\noutside\noutside\nsaved\n"
        );
    }
    let left = lab.ok("cd pool/results/linker/1; readlink relative dangling; stat -c %a sub");
    assert_eq!(left, "sub/e9.pt\nnever\n555\n");
    lab.ok("chmod -R u+w laid pool/results");
}

#[test]
fn links_and_locked_files_survive_a_copy_for_the_next_attempt() {
    let lab = Lab::new();
    lab.script(
        "twice",
        &format!(
            r#"[[ ! -L $2/last ]] || exec cp $2/last $1/resumed
            echo nine >$2/e9; ln -s $2/e9 $2/last; echo log >$1/log; ln -s $1/log $1/latest
            (cd $2; {LOCKS}); echo start 1 >>record; sleep 999"#
        ),
    );
    lab.ok("scavenge submit --checkpoint --retries 0 -- twice {out} {checkpoint}");
    let worker = lab.start("scavenge worker");
    lab.await_record("start", 1);
    worker.signal(Signal::SIGKILL);
    until("it is back in the queue", || lab.count("waiting") == 1);
    let _worker = lab.start("scavenge worker");
    lab.ok("scavenge wait");
    assert_eq!(lab.ok("cat pool/results/twice/1/{resumed,latest}"), "nine\nlog\n");
}

#[test]
fn keep_checkpoint_puts_the_checkpoint_into_the_result() {
    let lab = Lab::new();
    lab.script(
        "train",
        r#"echo weights >$2/model; ln -s $2/model $2/best
        [[ $1 == alone ]] || { echo theirs >$SCAVENGE_OUTPUT/checkpoint; ln -s $2/best $SCAVENGE_OUTPUT; }"#,
    );

    lab.ok("scavenge run --input alone --input beside --local --checkpoint --keep-checkpoint -- train {} {checkpoint}");
    lab.await_no_work_folders();
    let kept = lab
        .ok("cd pool/results/train; cat 1/checkpoint/best 2/{checkpoint,checkpoint.2/model,best}");
    assert_eq!(kept, "weights\ntheirs\nweights\nweights\n");
}

#[test]
fn keep_checkpoint_reaches_an_attempt_that_is_running() {
    let lab = Lab::new();
    lab.script(
        "train",
        "echo weights >$SCAVENGE_CHECKPOINT/model; echo start $1 >>record
        while [[ -e hold ]]; do sleep 0.05; done",
    );
    lab.ok("touch hold; scavenge submit --input 1 --checkpoint -- train");
    let _worker = lab.start("scavenge worker --slots 2");
    lab.await_record("start", 1);
    lab.ok("scavenge submit --range 1-2 --checkpoint --keep-checkpoint --require checkpoint/model -- train");
    // Messages to a worker keep their order.
    lab.await_record("start", 2);
    lab.ok("rm hold; scavenge wait");
    assert_eq!(lab.ok("cat pool/results/train/{1,2}/checkpoint/model"), "weights\nweights\n");
}

#[test]
fn what_links_lead_to_in_a_checkpoint_is_copied_with_its_own_links() {
    let lab = Lab::new();
    lab.script(
        "linker",
        "cd $2; mkdir -p best/deep; echo blob >blob; echo own >best/own; echo locked >locked; chmod 0 locked
        ln -s ../blob best/outer; ln -s $2/best/own best/inner; ln -s $2 best/deep/top
        cd $1; ln -s $2/best $2/locked .; ln -s $2/best/deep way; ln -s way/../own around",
    );
    lab.ok("scavenge run --local --retries 0 --checkpoint -- linker {out} {checkpoint}");
    lab.await_no_work_folders();
    assert_eq!(
        lab.ok("cd pool/results/linker/1; cat best/{outer,inner,deep/top/blob} locked around"),
        "blob\nown\nblob\nlocked\nown\n"
    );
}
