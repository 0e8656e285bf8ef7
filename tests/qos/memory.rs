//! Tasks that run out of memory, under limits that the kernel enforces.

use super::Site;
use crate::support::{assert_says, until};
use serde_json::json;

const RUN: &str = "scavenge run --account lab --idle-exit 1s";

fn site(conf: &str) -> Site {
    Site::start_with(&format!("LIMIT_MEMORY=1 EXTRA_CONF='{conf}'"))
}

/// Of each pilot that has run, in order.
fn memories(site: &Site) -> Vec<String> {
    let jobs = site.jobs("-t all -S i", "%N %m");
    jobs.iter().filter_map(|it| Some(it.strip_prefix('n')?.split_once(' ')?.1.to_owned())).collect()
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn tasks_that_kill_each_other_run_fewer_at_once_and_all_finish() {
    // Such a site would end the worker with its task.
    let site = site("TaskPluginParam=OOMKillStep");
    site.script("fit", "echo start $1 >>record; hog 170 2");
    site.ok(&format!("{RUN} --pilots 1 --gres gpu:2 --mem 300M --range 1-8 -- fit"));
    assert_eq!([site.count("done"), site.total("failures"), site.total("evictions")], [8, 0, 0]);
    assert!((9..=10).contains(&site.recorded("start").len()), "{}", site.read("record"));
    assert_eq!(memories(&site), ["300M"]);
    let killed = site.column("attempts").iter().position(|it| it == 2).unwrap() + 1;
    let story = site.ok(&format!("scavenge why fit/{killed}"));
    assert_says(
        &story,
        &["ran out of memory beside 1 other task: the limit is 300M, and its peak was"],
    );
    for peak in site.column("peak_memory_bytes") {
        assert!((170..220).contains(&(peak.as_u64().unwrap() >> 20)), "{peak}");
    }
    assert_eq!(site.status()["quarantined"], json!([]));
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_task_that_does_not_fit_alone_gets_a_larger_pilot_unless_its_memory_is_fixed() {
    let site = site("PartitionName=lean Nodes=ALL DefMemPerCPU=200 MaxMemPerNode=700");
    // It goes on after the kill, and exits 0.
    site.script("careless", "hog $1; echo $? >$SCAVENGE_OUTPUT/status");
    let run = format!("{RUN} --pilots 1 --partition lean");
    // If this pilot left at once, its standby might start before it is cancelled.
    let fixed = run.replace("--idle-exit 1s", "--idle-exit 1m");
    let said = site.exits(1, &format!("{fixed} --mem 200M --input 300 -- careless")).stderr;
    assert_says(
        &said,
        &["ran out of memory alone: the limit is 200M", "larger --mem, or with none"],
    );
    assert_eq!(site.column("attempts"), [1]);

    let said =
        site.exits(1, &format!("{run} --input 300 --input 20 --input 900 -- careless")).stderr;
    assert_says(
        &said,
        &["careless/3 (900): ran out of memory alone: the limit is 700M", "larger nodes"],
    );
    assert_eq!(site.column("state"), ["done", "done", "failed"]);
    assert_eq!(site.read("pool/results/careless/1/status"), "0\n");
    assert_eq!(memories(&site), ["200M", "200M", "400M", "700M"]);
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn stated_memory_sizes_pilots_and_one_that_cannot_start_holds_up_no_small_task() {
    let site = site("");
    site.as_root("sbatch -N4 --mem 40G -o /dev/null --wrap 'sleep 999'; sacctmgr -i modify qos owner set Preempt=");
    site.write("sizes.csv", "name,mem\nhuge,30G\na,1500M\nb,1500M\nc,1500M\n");
    let run = format!("{RUN} --pilots 2 --table sizes.csv --mem-per-task {{mem}}");
    site.create_pool();
    let waiting = site.start(&format!("{run} -- hog 1100 0 {{name}}"));
    until("the small ones are done", || site.count("done") == 3);
    assert_eq!(site.column("state")[0], "waiting");
    site.as_root("scancel -u root");
    waiting.exits(0);
    assert_eq!(site.total("attempts"), 4);
    let mut sizes = memories(&site);
    sizes.sort();
    sizes.dedup();
    assert_eq!(sizes, ["1628M", "30848M"]);

    let said = site.exits(2, &format!("{RUN} --pilots 1 --mem-per-task 100G -- true")).stderr;
    assert_says(&said, &["--mem-per-task 100G", "64000M of memory", "no node there has more"]);
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn with_two_workers_in_one_job_a_kill_fails_only_its_own_task() {
    let site = site("");
    site.ok("touch hold; scavenge submit --input 1 -- witness
        sbatch -A lab -c 2 --mem 300M -o /dev/null --wrap 'scavenge worker --slots 1 & scavenge worker --slots 1; wait'");
    site.await_record("start", 1);
    let said = site.exits(1, "scavenge submit --input 400 -- hog; scavenge wait hog").stderr;
    assert_says(&said, &["ran out of memory"]);
    site.ok("rm hold; scavenge wait witness");
    assert_eq!(site.column("attempts"), [1, 1]);
}
