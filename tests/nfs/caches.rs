//! One host writes, and another, which has looked there before, reads.

use super::on_nfs_3_and_4;
use crate::support::{assert_says, within};
use std::time::Duration;

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn rounds_that_change_hosts_count_every_save() {
    on_nfs_3_and_4(|share| {
        share.script(
            "count",
            r#"cd "$SCAVENGE_CHECKPOINT"; kept=0 numbered=0
            [ -e state ] && read -r kept <state
            while [ -e state.$((numbered + 1)) ]; do numbered=$((numbered + 1)); done
            echo $((kept + 1)) >new; sleep 0.2
            [ -e state ] && mv state state.old
            mv new state; : >state.$((numbered + 1))
            echo "$((kept + 1)) $((numbered + 1))" >"$SCAVENGE_OUTPUT/count"
            echo $HOSTNAME >>"$SCAVENGE_OUTPUT/hosts""#,
        );
        share.ok("login", "scavenge submit --name first -- true");
        let _workers = ["n1", "n2"].map(|host| share.worker(host, "--devices 0"));
        share.ok("login", "scavenge run --range 1-3 --checkpoint --rounds 8 -- bash count");
        assert_eq!(share.truth("cat pool/results/count/*/count"), "8 8\n".repeat(3));
        let moves = share.truth("for it in pool/results/count/*/hosts; do uniq $it; done | wc -l");
        assert!(moves.trim().parse::<u32>().unwrap() > 6, "the tasks kept to their hosts");
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn a_task_that_returns_to_a_host_finds_the_save_of_another() {
    on_nfs_3_and_4(|share| {
        share.script(
            "task",
            r#"cat "$SCAVENGE_CHECKPOINT/state" >>found
            [ $SCAVENGE_ATTEMPT = 2 ] && echo saved >"$SCAVENGE_CHECKPOINT/state"
            touch ready.$SCAVENGE_ATTEMPT; exec sleep 600"#,
        );
        share.ok("login", "scavenge submit --checkpoint -- bash task");
        for (attempt, host) in [(1, "n1"), (2, "n2"), (3, "n1")] {
            let worker = share.worker(host, "--devices 0");
            share.await_truth(&format!("[ -e ready.{attempt} ]"));
            share.evict(host, worker);
        }
        assert_eq!(share.truth("cat found"), "saved\n");
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn a_gangs_members_start_from_the_same_step() {
    on_nfs_3_and_4(|share| {
        share.script(
            "task",
            r#"cd "$SCAVENGE_CHECKPOINT"; n=0
            [ -e state ] && read -r n <state
            echo $n; touch "$OLDPWD/read.$SCAVENGE_ROUND.$NODE_RANK"
            [ $NODE_RANK = 0 ] || exit 0
            until ls "$OLDPWD" | grep -q read.$SCAVENGE_ROUND.1; do sleep 0.2; done
            echo $((n + 1)) >draft; mv draft state"#,
        );
        share.ok("login", "scavenge submit --gang 2 --gpus 1 --checkpoint --rounds 3 -- bash task");
        let _workers = ["n1", "n2"].map(|host| share.worker(host, "--devices 0"));
        share.ok("login", "scavenge wait");
        assert_eq!(share.truth("sort pool/logs/task/*.out | xargs"), "0 0 1 1 2 2\n");
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn a_batch_that_is_removed_and_submitted_again_runs_once_with_its_frozen_files() {
    on_nfs_3_and_4(|share| {
        share.script("task", r#"touch ../runs/$1.$SCAVENGE_ATTEMPT; cat code "$2" >"$SCAVENGE_OUTPUT/n"; echo hello"#);
        share.ok(
            "login",
            "mkdir project runs; mv task project; echo code >project/code; echo data >data",
        );
        share.ok("login", "scavenge submit --name a -- echo typo; scavenge remove a");
        let _worker = share.worker("n1", "--devices 0,1");
        for _ in 0..2 {
            let run = "scavenge run --name a --range 1-4 --snapshot . --stage ../data -- bash task {} {staged}";
            share.ok("n2", &format!("cd project; {run}"));
            assert_eq!(
                share.ok("n2", "cat pool/results/a/{1,4}/n; scavenge logs a/4 | xargs"),
                "code\ndata\ncode\ndata\nhello\n"
            );
            assert_eq!(share.truth("echo $(ls runs)"), "1.1 2.1 3.1 4.1\n");
            share.ok("login", "scavenge remove a");
        }
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn a_later_task_reads_the_results_as_they_are_now() {
    on_nfs_3_and_4(|share| {
        let first = "scavenge run --name a --input 1 --shell -- 'cat value >{out}/v # {}'";
        let second = "scavenge run --name b --after a --shell -- 'cat pool/results/a/1/v >{out}/v'";
        share.ok("login", "echo old >value; scavenge submit --name first -- true");
        let _worker = share.worker("n1", "--devices 0");
        share.ok("login", &format!("{first} && {second} && echo new >value"));
        // The old result stays readable elsewhere, so no error sends a host back to the server.
        share.ok(
            "login",
            "mv pool/results/a/1 kept && scavenge retry --redo a && scavenge retry --redo b",
        );
        share.ok("login", "scavenge wait");
        assert_eq!(share.truth("cat pool/results/b/1/v"), "new\n");
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn logs_show_what_a_task_on_another_host_has_printed() {
    on_nfs_3_and_4(|share| {
        share.script(
            "task",
            "await() { touch $1.awaited; until ls | grep -qx $1; do sleep 0.2; done; }
            await one; echo first; await two; echo second >&2",
        );
        share.ok("login", "scavenge submit -- bash task");
        let _worker = share.worker("n1", "--devices 0");
        share.await_truth("[ -e one.awaited ]");
        assert_says(
            &share.ok("login", "scavenge logs task/1 2>&1; touch one"),
            &["printed nothing"],
        );
        share.await_truth("[ -e two.awaited ]");
        // The kernel would send it after 30 seconds.
        within(Duration::from_secs(20), "the line shows", || {
            share.ok("login", "scavenge logs task/1") == "first\n"
        });
        assert_eq!(
            share.ok("login", "touch two; scavenge wait; scavenge logs task/1"),
            "first\nsecond\n"
        );
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn what_is_kept_moves_between_hosts_and_a_removed_batchs_variables_go() {
    on_nfs_3_and_4(|share| {
        share.script("fit", "cat value >$1/v; [ $(<value) != bad ]");
        share.ok(
            "login",
            "echo old >value; TOKEN=hidden_word scavenge submit --retries 0 -- bash fit {out}",
        );
        let _worker = share.worker("n1", "--devices 0");
        share.ok("login", "scavenge wait && echo bad >value");
        share.ok("n2", "scavenge retry --redo fit; ! scavenge wait");
        assert_eq!(share.ok("n2", "scavenge why fit --json | grep -c '\"path\"'"), "2\n");
        share.ok("n2", "scavenge cancel fit");
        assert_eq!(share.truth("cat pool/results/fit/1/v pool/kept/fit/1/*/v"), "old\nbad\n");
        share.ok("n2", "scavenge clean && echo new >value");
        share.ok("login", "scavenge retry --redo fit && scavenge wait");
        assert_eq!(share.truth("cat pool/results/fit/1/v pool/kept/fit/1/*/v"), "new\nold\n");
        share.ok("n2", "scavenge remove fit");
        share.await_truth("! grep -rq hidden_word pool");
        share.ok("n2", "scavenge run --name next -- true");
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn a_change_on_another_host_is_seen_at_once_and_a_half_written_file_is_set_aside() {
    on_nfs_3_and_4(|share| {
        share.script(
            "task",
            r#"[ -e out.$1 ] && exit 0
            { cat data/$1; [ $SCAVENGE_ATTEMPT != 1 ] || { touch started; sleep 600; }; cat settings; } >out.$1"#,
        );
        share.ok(
            "login",
            "mkdir data; echo 1 >data/a; echo 2 >settings; scavenge submit --input a -- bash task",
        );
        let worker = share.worker("n1", "--devices 0");
        share.await_truth("[ -e started ]");
        share.evict("n1", worker);
        let _worker = share.worker("n2", "--devices 0");
        let run = "scavenge run --input a -- bash task";
        share.ok("login", &format!("{run} && {run}"));
        assert_eq!(share.truth("cat out.a"), "1\n2\n");
        share.ok("n1", "echo 3 >data/a");
        share.ok("login", run);
        assert_eq!(share.truth("cat out.a"), "3\n2\n");
        share.ok("n1", "echo 4 >settings");
        assert_says(&share.start("login", run).exits(2).stderr, &["settings has changed"]);
    });
}
