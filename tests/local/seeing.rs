//! What `status`, `why`, `logs` and `doctor` show.

use crate::support::{DOCTOR, Lab, Process, assert_says, assert_snapshot, source, until};

/// Done, failed in two ways, evicted, running and waiting.
fn busy_lab() -> (Lab, Process) {
    let lab = Lab::new();
    lab.script(
        "fit",
        r#"case $1 in
        *gone*) echo "FileNotFoundError: no such file: $1" >&2; exit 1 ;;
        *huge*) echo "out of memory" >&2; exit 2 ;;
        esac
        echo '{"loss": 7}' >$SCAVENGE_OUTPUT/result.json"#,
    );
    lab.write("list", "scans/a.h5\nscans/gone1.h5\nscans/gone2.h5\nscans/huge.h5\n");
    lab.ok("touch hold; scavenge submit --list list --retries 0 -- fit; scavenge submit --range 1-2 -- witness");
    let evicted = lab.worker("--devices a");
    lab.await_record("start", 1);
    evicted.terminate();
    let worker = lab.worker("--devices b");
    lab.await_record("start", 2);
    lab.ok("scavenge submit --name last --after fit -- true");
    (lab, worker)
}

#[test]
fn status_why_and_tasks_for_people_and_for_scripts() {
    let (lab, _worker) = busy_lab();
    let transcript = |lines: &[&str]| -> String {
        lines
            .iter()
            .map(|line| format!("$ scavenge {line}\n{}\n", lab.ok(&format!("scavenge {line}"))))
            .collect()
    };
    let for_people = [
        "status",
        "tasks",
        "results",
        "why a.h5",
        "why scans/gone2.h5",
        "why witness/1",
        "why witness/2",
        "why last",
    ];
    assert_snapshot("for_people", &transcript(&for_people));
    let for_scripts = [
        "status --json",
        "tasks fit/1-2 --json",
        "results --json",
        "why witness/1 --json",
        "wait fit/1 --json",
        "pilots list --json",
        "submit --name new --json -- true",
    ];
    assert_snapshot("for_scripts", &transcript(&for_scripts));
}

#[test]
fn a_task_is_named_by_its_input_unless_that_is_ambiguous() {
    let lab = Lab::new();
    lab.write("rows.csv", "file,tag\nd/a.h5,first\ne/a.h5,2\n");
    lab.ok("scavenge submit --name x --table rows.csv -- true; scavenge submit --name y --input d/a.h5 --input x -- true");
    let id = |name| lab.json(&format!("scavenge why {name} --json"))["id"].clone();
    assert_eq!(
        ["e/a.h5", "first", "2", "y/d/a.h5", "y/a.h5", "y/x"].map(id),
        ["x/2", "x/1", "x/2", "y/1", "y/1", "y/2"]
    );
    let refusal = |line| lab.exits(2, line).stderr;
    assert_says(&refusal("scavenge cancel d/a.h5"), &["input of several tasks", "x/1 or y/1"]);
    assert_says(&refusal("scavenge why nothing"), &["no batch named nothing"]);
    assert_says(&refusal("scavenge why 'no/such file'"), &["no task has the input no/such file"]);
    assert_says(&refusal("scavenge why x"), &["more than one task"]);
    lab.ok("scavenge cancel e/a.h5");
    assert_eq!(lab.column("state"), ["waiting", "cancelled", "waiting", "waiting"]);
}

#[test]
fn escapes_in_inputs_and_errors_are_spelt_out() {
    let lab = Lab::new();
    lab.script("shout", r#"printf '\e]0;title\a\e[2J%s\n' "$1" >&2; exit 1"#);
    lab.exits(1, r"scavenge run --local --retries 0 --input $'\e[31mred\u202e' -- shout");
    for line in ["status", "why shout/1", "tasks"] {
        let shown = lab.ok(&format!("scavenge {line}"));
        assert!(shown.contains("[31mred") && shown.contains("]0;title"), "{shown}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{202e}']), "{shown:?}");
    }
}

#[test]
fn gpu_hours_tell_useful_work_from_lost_work_and_outlive_the_coordinator() {
    let lab = Lab::new();
    // Two seconds are saved, and one is not.
    lab.script(
        "save",
        "sleep 2; touch $SCAVENGE_CHECKPOINT/saved; sleep 1; echo unsaved 1 >>record; sleep 1000",
    );
    lab.ok("scavenge submit --gpus 2 --checkpoint -- save");
    let started = std::time::Instant::now();
    let worker = lab.worker("--devices a,b,c");
    lab.await_record("unsaved", 1);
    worker.terminate();
    until("the worker is forgotten", || lab.status()["worker_list"].as_array().unwrap().is_empty());
    let lived = started.elapsed().as_secs_f64();
    lab.kill_coordinator();
    let hours = lab.status()["gpu_hours"].clone();
    let [held, useful, lost, idle] =
        ["held", "useful", "lost", "idle"].map(|it| hours[it].as_f64().unwrap() * 3600.0);
    assert!(useful > 3.5 && lost > 1.9 && idle > 2.9 && held < lived * 3.0, "{hours}");
    assert!((useful + lost + idle - held).abs() < 1e-6, "{hours}");
}

#[test]
fn a_batch_under_way_has_an_eta_and_the_disk_is_measured() {
    let lab = Lab::new();
    lab.ok("touch hold; scavenge submit --range 1-9 --estimate 1h -- witness; head -c 3000000 /dev/urandom >pool/filler");
    let _worker = lab.worker("--slots 2");
    lab.await_record("start", 2);
    assert_eq!(lab.status()["batches"][0]["eta_seconds"], 4 * 3600);
    until("the pool is measured in time", || {
        lab.status()["disk"]["used_bytes"].as_u64().unwrap() > 3_000_000
    });
}

/// The stalls that need Slurm, a bad GPU or a full disk are tested with those.
#[test]
fn each_stall_is_named_with_a_command_that_helps() {
    let lab = Lab::new();
    let names = |cause: &str, command: &str| {
        until(cause, || lab.ok("scavenge status").contains(cause));
        assert_says(lab.ok("scavenge status").split_once(cause).unwrap().1, &[command]);
    };
    lab.ok("scavenge submit --name wide --gpus 2 -- true");
    names("no worker is connected", "`scavenge pilots add N");
    let _worker = lab.worker("--devices a --time 10m");
    names("need --gpus 2, but the largest workers have 1 GPU", "--gres gpu:2`");
    lab.ok("scavenge submit --name long --estimate 1h -- true");
    names("need 1h or more and cannot checkpoint", "`scavenge run` it again with a longer --time");
    lab.ok("scavenge submit --range 1-3 --retries 0 --max-failures 1 -- false");
    names("batch false is paused", "`scavenge retry false`");
    lab.kill_coordinator();
    names("no coordinator answers", "`scavenge resume`");
    lab.ok("scavenge stop");
    names("the pool is stopped", "`scavenge resume`");
}

#[test]
#[ignore = "needs tmux"]
fn status_fits_a_real_terminal_and_watch_is_live() {
    let (lab, _worker) = busy_lab();
    lab.ok("for n in {1..30}; do scavenge submit --name a-batch-with-a-long-name-$n --gpus 9 -- true; done");
    let tmux = "tmux -u -f /dev/null -S tmp/tmux";
    for (name, columns, before) in [("wide", 80, ""), ("narrow", 40, "NO_COLOR=1")] {
        lab.ok(&format!(
            "{tmux} new -d -s {name} -x {columns} -y 24 '{before} scavenge status --watch'"
        ));
        let screen = |flags| lab.ok(&format!("{tmux} capture-pane -p {flags} -t {name}"));
        until("it is drawn", || screen("").contains("--all"));
        // Nothing has scrolled away, and no line has wrapped.
        assert!(
            screen("-S -").starts_with("pool pool: coordinator")
                && screen("-J").lines().count() == 24,
            "{}",
            screen("")
        );
        assert_says(&screen(""), &["witness", "2 failed like fit/2", "hint: "]);
        assert_eq!(screen("-e").contains('\x1b'), before.is_empty());
    }
    lab.ok("rm hold");
    until("it shows the change", || {
        lab.ok(&format!("{tmux} capture-pane -p -t wide")).contains("3 of 37 done")
    });
    assert_eq!(lab.ok("scavenge status").matches("a-batch-with-a-long-name-30").count(), 2);
}

#[test]
fn a_closed_pipe_ends_any_listing_quietly() {
    let lab = Lab::new();
    lab.ok("scavenge submit --range 1-5000 -- true");
    for line in [
        "status --watch",
        "tasks",
        "tasks --json",
        "report --to -",
        "completions bash",
        "man",
        "run --dry-run --range 1-100000 -- echo",
    ] {
        let ended = lab.exits(0, &format!("set -o pipefail; scavenge {line} | head -c 1"));
        let foretold = "a dry run, which changes nothing; the real command would say:\nbatch echo: 100000 new tasks\n";
        let said = if line.contains("--dry-run") { foretold } else { "" };
        assert_eq!((ended.stdout.len(), ended.stderr.as_str()), (1, said), "{line}");
    }
}

#[test]
fn logs_follow_a_task_across_its_attempts() {
    let lab = Lab::new();
    lab.script("flaky", "echo try $SCAVENGE_ATTEMPT; ((SCAVENGE_ATTEMPT == 3))");
    lab.ok("scavenge submit --input scan -- flaky");
    let following = lab.start("scavenge logs -f scan");
    let _worker = lab.worker("");
    assert_eq!(following.exits(0).stdout, "try 1\ntry 2\ntry 3\n");
}

#[test]
fn a_task_that_prints_ten_gigabytes_of_errors_keeps_its_head_and_tail() {
    let lab = Lab::new();
    lab.script(
        "flood",
        "exec >&2; echo first; head -c 10G /dev/zero; echo last; grep VmHWM /proc/$PPID/status >memory",
    );
    lab.ok("scavenge run --local -- flood");
    let log = lab.ok("scavenge logs flood");
    assert!(log.starts_with("first\n") && log.ends_with("last\n") && log.len() < 10 << 20);
    assert!(log.contains("[scavenge left out 10727981067 bytes here]"));
    let kilobytes: u32 = lab.read("memory").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes < 50_000, "the keeper took {kilobytes} kB");
}

#[test]
fn missing_paths_are_named_before_anything_runs_and_limits_add_nothing() {
    let lab = Lab::new();
    lab.ok("touch a b c; printf 'a\\r\\nb\\r\\nd\\r\\nc\\r\\na' >list; head -c 70000 /dev/zero | tr '\\0' x | cat list - >long");
    assert_says(
        &lab.exits(2, "scavenge submit --list long -- true").stderr,
        &["line 5 is longer than the limit of 64 KiB"],
    );
    assert_says(
        &lab.exits(2, "scavenge submit --range 0-10000000 -- true").stderr,
        &["limit of 10000000"],
    );
    assert!(!lab.pool().exists());
    let said = lab.exits(0, "scavenge submit --list list -- true").stderr;
    assert_says(&said, &["left out 1 repeated input, such as a", "but not 1 of them:\n  d\n"]);
}

#[test]
fn a_table_saved_another_way_is_the_same_work() {
    let lab = Lab::new();
    lab.write("clean.csv", "file,learning_rate,note\na,007,x\n");
    lab.write("saved.csv", "\u{feff}My sweep;;\r\n;;\r\nFile;Learning Rate;NOTE\r\na;007;x\r\n");
    let added = |file| {
        lab.json(&format!(
            "scavenge submit --json --table {file} -- echo {{file}} {{learning_rate}}"
        ))["added"]
            .clone()
    };
    assert_eq!([added("saved.csv"), added("clean.csv")], [1, 0]);
}

#[test]
fn completions_and_man_pages_are_made_for_every_command() {
    let lab = Lab::new();
    let complete = "source <(scavenge completions bash); COMP_WORDS=(scavenge run --chec); COMP_CWORD=2; _scavenge scavenge --chec run; echo $COMPREPLY";
    assert_eq!(lab.ok(complete), "--checkpoint\n");
    assert_says(
        &lab.ok("scavenge completions zsh; scavenge completions fish"),
        &["#compdef scavenge", "complete -c scavenge"],
    );
    lab.ok("scavenge man --to man1");
    assert_says(&lab.read("man1/scavenge-pilots-add.1"), &[".SH OPTIONS", "scavenge pilots add 4"]);
}

#[test]
fn doctor_judges_the_file_system_and_leaves_nothing() {
    let lab = Lab::new();
    let said = lab.ok(DOCTOR);
    assert_says(&said, &["the pool's file system is", "a synced write takes", "no sbatch on PATH"]);
    assert_eq!(lab.ok("ls -A"), "tmp\n");
    assert_says(
        &lab.exits(3, "scavenge doctor --pool /proc/pool").stdout,
        &["PROBLEM cannot write"],
    );
}

#[test]
#[ignore = "needs the tools that .ci/run installs"]
fn the_report_stays_usable_at_a_hundred_thousand_tasks() {
    let lab = Lab::new().with_tools();
    lab.ok("seq -f scan-%g 100000 | scavenge submit --list - -- true");
    let _worker = lab.worker("--devices a,b");
    lab.ok("scavenge wait true/200; scavenge stop; scavenge report");
    let seen = lab.json(&format!(
        "python {} scavenge-report.html scan-99999",
        source("tests/tasks/browse.py").display()
    ));
    assert_eq!(seen["complaints"], serde_json::json!([]));
    assert_eq!(
        [&seen["matches_before"], &seen["rows"][0][0]],
        ["100,000 of 100,000", "true/99999"]
    );
    assert!(seen["elements"].as_u64().unwrap() < 2000, "{seen}");
}
