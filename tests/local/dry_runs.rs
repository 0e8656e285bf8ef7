//! `--dry-run` says what the real command then does.

use crate::support::{Lab, assert_says};

fn with_three_results() -> Lab {
    let lab = Lab::new();
    lab.write("copy.sh", "mkdir -p $2; cp $1 $2/copy\n");
    lab.ok("mkdir data; for name in a b c; do echo $name >data/$name; done");
    lab.ok("scavenge run --local --glob 'data/*' -- sh copy.sh {} {out}");
    lab
}

const DRY: &str = "scavenge run --local --glob 'data/*' --dry-run";

#[test]
fn only_what_would_run_is_printed_and_a_pasted_line_touches_no_result() {
    let lab = with_three_results();
    lab.ok("echo new >data/b; echo d >data/d; scavenge stop");
    let dry = lab.exits(0, &format!("{DRY} -- sh copy.sh {{}} {{out}}"));
    assert_eq!(
        dry.stdout,
        "sh copy.sh data/b pool-trials/copy/2\nsh copy.sh data/d pool-trials/copy/4\n"
    );
    let said = [
        "batch copy: 1 new task, 1 requeued, 2 already done",
        "set aside 1 result",
        "copy/2: its input data/b has changed",
    ];
    assert_says(&dry.stderr, &said);
    lab.ok(&dry.stdout);
    assert_eq!(
        (lab.read("pool/results/copy/2/copy"), lab.count("done"), lab.contact()),
        ("b\n".into(), 3, None)
    );
    assert_says(
        &lab.exits(0, "scavenge run --local --glob 'data/*' -- sh copy.sh {} {out}").stderr,
        &said,
    );
}

#[test]
fn it_is_refused_as_the_real_command_is() {
    let lab = with_three_results();
    lab.ok("echo true >>copy.sh");
    for options in ["", "--after nothing --keep-done", "--gpus 64 --keep-done"] {
        let line = |more| {
            format!(
                "scavenge run --local --glob 'data/*' {options} {more} -- sh copy.sh {{}} {{out}}"
            )
        };
        let dry = lab.exits(2, &line("--dry-run"));
        assert_eq!((dry.stderr, &*dry.stdout), (lab.exits(2, &line("")).stderr, ""));
    }
    assert_eq!(lab.ok(&format!("{DRY} --keep-done -- sh copy.sh {{}} {{out}}")), "");
    assert_eq!(
        lab.ok(&format!("{DRY} --redo-stale -- sh copy.sh {{}} {{out}}")).lines().count(),
        3
    );
    lab.exits(2, &format!("{DRY} -- sh copy.sh {{}} {{out}}"));
}

#[test]
fn it_tells_of_no_change_that_would_not_be_made() {
    let lab = with_three_results();
    let said = lab.exits(0, &format!("{DRY} -- sh copy.sh {{}} {{out}}")).stderr;
    assert!(said.ends_with("batch copy: 0 new tasks, 3 already done\n"), "{said}");
}

#[test]
fn a_line_that_would_write_over_a_result_in_place_is_a_comment() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --input a --makes {}.out -- touch {}.out");
    let lines = lab
        .ok("scavenge submit --input a --input b --makes {}.out --redo --dry-run -- touch {}.out");
    assert_eq!(lines, "# touch a.out\ntouch b.out\n");
}

#[test]
fn an_unchanged_snapshot_is_seen_to_be_the_same() {
    let lab = Lab::new();
    lab.ok("mkdir project; echo true >project/fit.sh");
    let line = |more| {
        format!("cd project; scavenge run --local --range 1-2 --snapshot . {more} -- sh fit.sh")
    };
    lab.ok(&line(""));
    assert_eq!(lab.ok(&line("--dry-run")), "");
    lab.ok("echo : >project/fit.sh");
    lab.exits(2, &line("--dry-run"));
}
