//! Kills for memory under cgroup v2, whose files are stand-ins.

use crate::support::{Lab, Process, assert_says};

/// `confined GROUP COMMAND` runs in a group below `job`, which has the limit, as under Slurm.
fn lab() -> Lab {
    let lab = Lab::new().privileged();
    lab.script(
        "confined",
        r#"set -e
        umount --recursive /sys/fs/cgroup
        mount -t cgroup2 none groups
        mount --bind job groups
        echo 0::/$1 >membership.$$; mount --bind membership.$$ /proc/$$/cgroup
        exec "${@:2}""#,
    );
    lab.ok(r"mkdir -p groups job/{a,b}; echo $((500 << 20)) >job/memory.max
        for it in job job/{a,b}; do printf 'low 0\nhigh 0\nmax 9\noom 1\noom_kill 1\n' >$it/memory.events; done");
    // `count GROUP` is what the kernel does as it kills a process there.
    lab.script("count", r"for it in job job/$1; do printf 'oom 2\noom_kill 2\n' 1<>$it/memory.events; truncate -s 17 $it/memory.events; done");
    lab
}

/// A worker in a job that the user has submitted.
fn worker(lab: &Lab, group: &str, fleet: &str) -> Process {
    lab.create_pool();
    lab.start(&format!("PBS_JOBID=7.head exec unshare --mount confined {group} scavenge worker --slots 1 --fleet {fleet}"))
}

#[test]
#[ignore = "needs root, to stand in for cgroup v2"]
fn a_kill_is_known_by_the_files_of_cgroup_v2() {
    let lab = lab();
    lab.script("victim", "[[ $1 == other ]] || count a; kill -9 $$");
    let line = "unshare --mount confined a scavenge run --slots 1 --retries 1 --input large --input other -- victim";
    assert_says(
        &lab.exits(1, line).stderr,
        &["(large): ran out of memory alone: the limit is 500M", "(other): killed by SIGKILL"],
    );
    assert_eq!(lab.column("attempts"), [1, 2]);
}

#[test]
#[ignore = "needs root, to stand in for cgroup v2"]
fn a_kill_under_one_worker_does_not_fail_the_task_of_another_in_the_same_job() {
    // In one group, a kill that no task owns up to may be anybody's.
    for (group, ending, attempts) in
        [("b", "kill -9 $$", 1), ("b", "true", 1), ("a", "kill -9 $$", 1), ("a", "true", 2)]
    {
        let lab = lab();
        let _workers = [worker(&lab, "a", "one"), worker(&lab, group, "two")];
        lab.ok("touch hold; scavenge submit --fleet two --input 1 -- witness");
        lab.await_record("start", 1);
        lab.script("large", &format!("count a; {ending}"));
        lab.exits(1, "scavenge submit --fleet one --retries 0 -- large; scavenge wait large");
        lab.ok("rm hold; scavenge wait witness");
        assert_eq!(lab.column("attempts")[0], attempts, "{group} {ending}");
    }
}

#[test]
#[ignore = "needs root, to stand in for cgroup v2"]
fn a_task_that_crawls_above_memory_high_has_run_out_of_memory() {
    let lab = lab();
    lab.ok("echo $((400 << 20)) >job/memory.high");
    // The kernel counts each pause. A job whose cache of files fills its memory has those too.
    lab.script("crawl", r"echo $$ >job/a/cgroup.procs; echo $(($1 << 20)) >job/memory.current
        for ((n = 1; n < 70 || $1 > 400; n++)); do printf 'high %06d\noom_kill 1\n%20s' $n '' 1<>job/memory.events; sleep 0.2; done");
    let _worker = worker(&lab, "a", "one");
    lab.ok("scavenge submit --fleet one -- true; scavenge wait; scavenge remove true");
    let said = lab.exits(1, "scavenge run --fleet one --input 400 --input 440 -- crawl").stderr;
    assert_says(&said, &["(440): ran out of memory alone: the limit is 400M"]);
    assert_eq!(lab.column("state"), ["done", "failed"]);
}
