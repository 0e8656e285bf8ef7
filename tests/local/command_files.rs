//! `--commands` and `--grid`.

use crate::support::{Lab, assert_says};

#[test]
fn each_line_is_a_task_and_only_new_lines_run() {
    let lab = Lab::new();
    let twice = "echo ran 1 >>record\r\n\r\n# a comment\r\necho ran 1 >>record\r\n";
    lab.write(
        "jobs.txt",
        &format!("\u{feff}{twice}for n in {{2,3}}; do echo ran $n '{{}}' {{out}} >>record; done"),
    );
    lab.ok("scavenge run --local --commands jobs.txt");
    assert_eq!(lab.inputs_that("ran"), [1, 1, 2, 3]);
    assert_says(&lab.read("record"), &["ran 3 {} {out}"]);

    lab.write(
        "jobs.txt",
        "echo ran 4 >>record\necho ran 1 >>record\n  echo ran 1 >>record\necho ran 1 >>record\n",
    );
    let said = lab.exits(0, "scavenge run --local --commands jobs.txt").stderr;
    assert_says(&said, &["batch jobs: 2 new tasks, 2 already done"]);
    assert_eq!(lab.inputs_that("ran"), [1, 1, 1, 2, 3, 4]);
    lab.exits(2, "scavenge run --local --commands jobs.txt -- echo");
}

#[test]
fn the_directives_of_disbatch_work_or_are_refused_by_name() {
    let lab = Lab::new();
    let lines = "#DISBATCH PREFIX echo \r\n#DISBATCH SUFFIX  >>record\r\nran 1\r\n\
        #DISBATCH REPEAT 2 start 100 step 50 ran $DISBATCH_REPEAT_INDEX\r\n";
    lab.write("jobs.txt", lines);
    lab.ok("scavenge run --local --commands jobs.txt");
    assert_eq!(lab.inputs_that("ran"), [1, 100, 150]);
    for (line, cause) in [
        ("#DISBATCH BARRIER", "line 2 has #DISBATCH BARRIER"),
        ("#DISBATCH PERENGINE START x", "PERENGINE"),
        ("#DISBATCH REPEAT many", "a REPEAT that cannot be read"),
        ("#DISBATCH REPEAT 99999999", "more inputs than the limit"),
        ("echo $DISBATCH_TASKID", "DISBATCH_TASKID"),
        ("echo one \\", "each line is a task"),
    ] {
        lab.write("bad.txt", &format!("true\n{line}\n"));
        assert_says(&lab.exits(2, "scavenge submit --commands bad.txt").stderr, &[cause]);
    }
}

#[test]
fn a_grid_gives_every_combination_as_typed() {
    let lab = Lab::new();
    let shown = |options: &str| lab.ok(&format!("scavenge submit --dry-run {options}"));
    assert_eq!(
        shown("--grid lr=1e-3,0.10,-1 --grid seed=08-09 -- echo {seed} {lr}").replace("echo ", ""),
        "08 1e-3\n09 1e-3\n08 0.10\n09 0.10\n08 -1\n09 -1\n"
    );
    assert_eq!(
        shown(r#"--input a.h5 --grid 'n="1-2", 2024-01' -- echo {/.} {n}"#),
        "echo a 1-2\necho a 2024-01\n"
    );
    lab.write("rows.csv", "file,size\na,1\nb,2\n");
    lab.ok("scavenge run --local --table rows.csv --grid rank=5-6 --priority {rank} -- echo {file} {rank}");
    assert_eq!(lab.column("fields")[3], serde_json::json!({"file": "b", "size": "2", "rank": "6"}));
    for (options, cause) in [
        ("--grid a=1 --grid A=2", "a column of that name already"),
        ("--grid a=1,,2", "a value is missing"),
        ("--grid a", "NAME=A,B,C"),
        ("--grid a=1-9999 --grid b=1-9999", "more inputs than the limit"),
        ("--grid a=x --cpus {a}", "the grid"),
    ] {
        assert_says(&lab.exits(2, &format!("scavenge submit {options} -- echo")).stderr, &[cause]);
    }
}
