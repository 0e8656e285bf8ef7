//! Programs that write beside their inputs, and skip what is there already.

use crate::support::{Lab, assert_says, until};

/// Its first run at each of `held` stops after 14 of 20 lines, and is evicted.
fn evicted_halfway(lab: &Lab, options: &str, held: usize) -> String {
    lab.script(
        "convert",
        r#"mkdir -p "$(dirname "$1")"; [[ ! -e $1 ]] || exit 0
        seq 14 >"$1"; sleep 1.2; echo half $1 >>record
        while [[ -e hold ]]; do sleep 0.1; done; seq 15 20 >>"$1""#,
    );
    lab.write("hold", "");
    let before = lab.recorded("half").len();
    lab.ok(&format!("scavenge run --no-wait --slots 2 {options}"));
    lab.await_record("half", before + held);
    lab.ok("scavenge stop; rm hold");
    lab.exits(0, &format!("scavenge run --slots 2 {options}")).stderr
}

#[test]
fn a_file_that_was_to_be_added_to_is_not_taken_for_whole_without_makes() {
    let lab = Lab::new();
    evicted_halfway(&lab, "--range 1-4 -- convert {}.txt", 2);
    assert_eq!(lab.ok("cat ?.txt | wc -l; cat pool/kept/*/*/*.txt | wc -l"), "80\n28\n");
}

#[test]
fn what_an_attempt_left_is_moved_aside_and_what_was_there_before_is_not() {
    let lab = Lab::new();
    lab.write("3.txt", "from last week\n");
    let options = "--range 1-4 --makes {}.txt -- convert {}.txt";
    let said = evicted_halfway(&lab, options, 2);
    assert!(!said.contains("warning"), "{said}");
    let lines = || lab.ok("wc -l ?.txt .*.unfinished | xargs");
    assert_eq!(
        lines(),
        "20 1.txt 20 2.txt 1 3.txt 20 4.txt 14 .1.txt.unfinished 14 .2.txt.unfinished 89 total\n"
    );

    lab.ok(&format!("echo stale >4.txt; scavenge run --local --redo {options}"));
    assert_eq!([lab.read("3.txt"), lab.read(".4.txt.result.2")], ["from last week\n", "stale\n"]);
    assert_eq!(lab.read("4.txt").lines().count(), 20);
    assert_says(&lab.ok("scavenge why convert/1"), &[".1.txt.unfinished", ".1.txt.result.3"]);
    lab.ok("scavenge clean");
    assert_eq!(lab.ok("echo ?.txt .*txt*"), "1.txt 2.txt 3.txt 4.txt .*txt*\n");
}

#[test]
fn a_folder_keeps_what_it_had_and_a_task_with_checkpoints_keeps_its_work() {
    let lab = Lab::new();
    lab.write("a/notes", "mine");
    evicted_halfway(&lab, "--input a --input b --makes {} -- convert {}/deep/out", 2);
    assert_eq!(
        lab.ok("cat {a,b}/deep/out | wc -l; cat .{a,b}.unfinished/deep/out | wc -l; cat a/notes"),
        "40\n28\nmine"
    );
    evicted_halfway(&lab, "--name unsaved --input c --checkpoint --makes {} -- convert {}/out", 1);
    lab.script("saving", "touch $SCAVENGE_CHECKPOINT/state; exec convert $1");
    evicted_halfway(&lab, "--input d --checkpoint --makes {} -- saving {}/out", 1);
    assert_eq!(lab.ok("wc -l <c/out; wc -l <d/out"), "20\n14\n");
}

#[test]
fn success_requires_the_path_and_paths_that_clash_are_refused() {
    let lab = Lab::new();
    let said =
        lab.exits(1, "scavenge run --local --retries 0 --input a --makes out/{} -- true").stderr;
    assert_says(&said, &["the required output out/a is missing"]);
    lab.ok("scavenge submit --name other --fleet none --input q --makes taken -- true");
    for (options, words) in [
        (
            "--name x --input d/a.h5 --input e/a.h5 --makes {/.}.out",
            "x/1 and x/2 would both make a.out",
        ),
        (
            "--name x --input d --input d/e --makes ./{}",
            "x/2 would make d/e, which lies inside d of x/1",
        ),
        ("--input ../out/a --makes out/{}", "true/1 and true/2 would both make out/a"),
        ("--name x --makes taken/part", "inside taken of other/1"),
        ("--name x --makes .", "holds the working folder"),
        ("--name x --makes {out}/a", "use --require"),
        ("--name x --makes {staged2}/a", "use --require"),
    ] {
        assert_says(&lab.exits(2, &format!("scavenge submit {options} -- true")).stderr, &[words]);
    }
    lab.write("rows.csv", "staged_dir\nthere\n");
    lab.ok("scavenge submit --name y --table rows.csv --makes {staged_dir}/a -- true");
}

#[test]
fn half_a_file_is_not_taken_for_whole_after_its_batch_was_removed() {
    let lab = Lab::new();
    lab.script("convert", "[[ ! -e $1 ]] || exit 0; echo first >$1; witness 1; echo second >>$1");
    lab.ok("touch hold; scavenge run --no-wait --local --input a --makes {} -- convert");
    lab.await_record("start", 1);
    lab.ok("scavenge remove convert; scavenge stop; rm hold");
    lab.ok("scavenge run --local --input a --makes {} -- convert");
    assert_eq!(lab.read("a"), "first\nsecond\n");
    lab.ok("scavenge remove convert; scavenge run --local --input a --makes {} -- convert");
    assert_eq!(lab.recorded("start").len(), 2, "a whole file was made again");
}

#[test]
fn a_redo_makes_the_files_anew_after_a_second_makes_and_after_a_repair() {
    let lab = Lab::new();
    lab.script("make", "for file in out log; do [[ -e $file ]] || cp version $file; done");
    let run = |version, options| {
        lab.ok(&format!("echo {version} >version; scavenge run --local --makes out {options} -- make; cat out log"))
    };
    assert_eq!(run(1, ""), "1\n1\n");
    assert_eq!(run(2, "--makes log --redo"), "2\n2\n");
    lab.ok("scavenge stop");
    until("nothing runs", || lab.processes().is_empty());
    lab.ok("rm -r pool/private/store.*; scavenge repair");
    assert_eq!(run(3, "--makes log --redo"), "3\n3\n");
    assert_eq!(lab.ok("cat .out.result.* | sort"), "1\n2\n");
}
