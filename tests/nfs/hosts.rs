//! The coordinator changes hosts.

use super::{Share, on_mounts, on_nfs_3_and_4};
use crate::support::{assert_says, until};

/// The hosts' kernel is built without what CRIU needs.
#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn on_a_kernel_that_cannot_save_processes_a_task_moves_between_hosts_unsaved() {
    on_nfs_3_and_4(|share| {
        share.script("task", HELD);
        share.ok("login", "printf '#!/bin/sh\necho Version: 4.1.1' >criu; chmod +x criu");
        share.ok(
            "login",
            "PATH=$PWD:$PATH scavenge submit --input 1 --checkpoint=process -- bash task",
        );
        let first = share.worker("n1", "--slots 1");
        share.await_truth("[ -e started.1 ]");
        assert_says(
            &share.ok("login", "scavenge status"),
            &["tasks run unsaved on a node, as its kernel has no time namespaces"],
        );
        share.evict("n1", first);
        let _second = share.worker("n2", "--slots 1");
        share.ok("login", "touch go; scavenge wait");
        assert_eq!(share.truth("cat pool/results/task/1/n"), "1\n");
    });
}

const HELD: &str =
    "touch started.$1; until ls | grep -qx go; do sleep 0.3; done; echo $1 >$SCAVENGE_OUTPUT/n";

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn commands_on_other_hosts_find_the_next_coordinator_and_its_log_keeps_every_line() {
    on_mounts(&["v3", "v4", "nolock"], |share| {
        share.script("task", HELD);
        share.ok("login", "scavenge submit --input 1 -- bash task");
        let _worker = share.worker("n1", "--devices 0");
        let waiters = ["login", "n2"].map(|host| share.start(host, "scavenge wait"));
        waiters.iter().for_each(|waiter| waiter.await_saying("1 running"));
        for count in 2..=4 {
            let (host, pid) = share.coordinator();
            // The coordinator's host has just seen the log's end, and does not know of this line.
            let append = "cd pool; until mkdir .coordinator.log.turn; do sleep 0.02; done
                echo '2000Z INFO from afar' >>coordinator.log; rmdir .coordinator.log.turn";
            share.ok(&host, "cat pool/coordinator.log");
            share.truth(append);
            share.ok(&host, &format!("kill {pid}"));
            share.await_truth(&format!(
                "[ $(grep -c coordinating pool/coordinator.log) = {count} ]"
            ));
        }
        share.ok("n1", "touch go");
        for waiter in waiters {
            assert!(!waiter.exits(0).stderr.contains("out of reach"));
        }
        assert_eq!(share.truth("grep -c 'from afar' pool/coordinator.log; true"), "3\n");
        assert_eq!(
            share.truth("grep -c 'leaving: it was sent a signal' pool/coordinator.log"),
            "3\n"
        );
        assert_eq!(
            share.truth(
                "grep -avcE '^20[-0-9T:.]+Z +(INFO|WARN) [[:print:]]*$' pool/coordinator.log; true"
            ),
            "0\n"
        );
    });
}

/// While this lives, the server does not answer `login`, which the other hosts still reach.
struct Hang<'a>(&'a Share<'a>);

impl<'a> Hang<'a> {
    fn begin(share: &'a Share) -> Self {
        share.ok("root@files", "PATH=$PATH:/usr/sbin ip route add blackhole 10.77.0.2");
        Self(share)
    }
}

impl Drop for Hang<'_> {
    fn drop(&mut self) {
        self.0.ok("root@files", "PATH=$PATH:/usr/sbin ip route del blackhole 10.77.0.2");
    }
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn workers_replace_a_coordinator_whose_mount_hangs() {
    on_nfs_3_and_4(|share| {
        share.script("task", HELD);
        share.ok("login", "SCAVENGE_LEASE=8s scavenge submit --range 1-4 -- bash task");
        let (_, pid) = share.coordinator();
        let _worker = share.worker("n1", "--devices 0 --heal");
        share.await_truth("[ -e started.1 ]");
        let hang = Hang::begin(share);
        share.ok("n1", "touch go");
        share.await_truth("[ $(ls pool/results/task | wc -l) = 4 ]");
        drop(hang);
        share.ok("login", &format!("while [ -e /proc/{pid} ]; do sleep 0.3; done"));
        assert_eq!(share.coordinator().0, "n1");
        assert_says(&share.ok("login", "scavenge status"), &["4 done"]);
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn the_main_job_outlasts_a_preemption_and_a_killed_coordinator() {
    on_nfs_3_and_4(|share| {
        share.lab.ok("slurm");
        let doctor = share.ok("login", "scavenge doctor --partition scavenger");
        assert_says(
            &doctor,
            &["file system is nfs", "coordinator can start here", "coordinator can start on n"],
        );
        share.script(
            "task",
            r#"n=0; [ -e $SCAVENGE_CHECKPOINT/n ] && read -r n <$SCAVENGE_CHECKPOINT/n
            trap 'echo $((n + 1)) >$SCAVENGE_CHECKPOINT/n; exit 1' TERM
            touch started.$1.$HOSTNAME
            until ls | grep -qx go; do sleep 1 & wait; done
            echo "$1 $n" >$SCAVENGE_OUTPUT/n"#,
        );
        let run = "SCAVENGE_LEASE=15s scavenge run --range 1-12 --pilots 2 --partition scavenger --gres gpu:2 --checkpoint";
        share.ok("login", &format!("{run} --no-wait -- bash task"));
        share.await_truth("[ $(ls started.* | wc -l) = 4 ]");
        let preempted = share.truth("ls started.*.n1 | cut -d. -f2");
        share.ok("login", "sbatch -p owner -w n1 --gres=gpu:2 -o /dev/null --wrap 'sleep 1'");
        share.await_truth("[ $(cat pool/work/*.checkpoint/n | wc -l) = 2 ]");
        share.ok("login", &format!("kill -9 {}; touch go", share.coordinator().1));
        share.await_truth("[ $(ls pool/results/task | wc -l) = 12 ]");
        assert_ne!(share.coordinator().0, "login");

        share.ok("login", &format!("{run} -- bash task"));
        let saves = |input: u32| u32::from(preempted.lines().any(|it| it == input.to_string()));
        let expected: String =
            (1..=12).map(|input| format!("{input} {}\n", saves(input))).collect();
        assert_eq!(share.ok("login", "cat pool/results/task/{1..12}/n"), expected);
        share.ok("login", "scavenge stop");
        until("squeue is empty", || share.ok("login", "squeue -h").is_empty());
    });
}
