//! Files that are written in place, with no `--makes`.

use crate::support::{Lab, assert_says, signal, until};
use nix::sys::signal::Signal;

const HALF: &str = "[[ -e out ]] && exit 0; { echo first; echo wrote 1 >>record; [[ ! -e hold ]] || sleep 99; echo second; } >out";

#[test]
fn a_half_written_file_is_set_aside_after_an_eviction_and_after_a_nodes_death() {
    for (submit, dies) in [
        ("submit -- convert", false),
        ("submit -- convert", true),
        ("sbatch --local bin/convert", false),
    ] {
        let lab = Lab::new();
        lab.script("convert", HALF);
        lab.ok(&format!("touch hold; scavenge {submit}"));
        let worker = submit.starts_with("submit").then(|| lab.worker("--slots 1"));
        lab.await_record("wrote", 1);
        if dies {
            let coordinator = lab.coordinator();
            for how in [Signal::SIGSTOP, Signal::SIGKILL] {
                lab.processes()
                    .into_iter()
                    .filter(|it| *it != coordinator)
                    .for_each(|it| signal(it, how));
            }
        } else {
            lab.ok("scavenge stop");
        }
        drop(worker);
        lab.ok("rm hold; scavenge resume --local");
        let _worker = lab.worker("--slots 1");
        lab.ok("scavenge wait");
        assert_eq!(
            [lab.read("out"), lab.ok("cat pool/kept/*/1/made.*.out")],
            ["first\nsecond\n", "first\n"],
            "{submit}"
        );
        lab.ok("scavenge clean; [[ -z $(ls pool/kept) ]]");
    }
}

#[test]
fn a_failure_does_not_turn_into_a_success_by_skipping_what_it_left() {
    let lab = Lab::new();
    lab.script("shell", "[[ -e a ]] && exit 0; { echo first; exit 1; } >a");
    lab.write("unwinds.py", "import os\nif not os.path.exists('b'):\n  with open('b', 'w') as it: it.write('first'); 1 / 0");
    lab.write("lists.py", "import os\nif not os.listdir('c'):\n  with open('c/1', 'w') as it: it.write('first'); 1 / 0");
    lab.write("crashes.py", "import os\nif os.path.exists('d'): open('d').read()\nelse: it = open('d', 'w'); os.abort()");
    lab.ok("mkdir c");
    for command in ["shell", "python3 unwinds.py", "python3 lists.py", "python3 crashes.py"] {
        lab.exits(1, &format!("scavenge run --local --retries 1 -- {command}"));
    }
    assert_eq!(lab.column("failures"), [2; 4]);
    assert_says(&lab.ok("scavenge why unwinds"), &["repeated: it skipped b"]);
    // The half file outlasts its batch.
    lab.exits(1, "scavenge remove shell; scavenge run --local --retries 0 -- shell");
}

#[test]
fn a_checkpoint_a_database_a_log_and_what_others_write_are_never_moved() {
    let lab = Lab::new();
    lab.write("train.py", r#"import os, sqlite3, sys, time
own = sys.argv[1]
step = int(open(f"state{own}").read()) if os.path.exists(f"state{own}") else 0
database, lines, shared = sqlite3.connect("runs.db", timeout=99), open(f"lines{own}", "a"), open("shared", "w")
with database: database.execute("create table if not exists t (n)"); database.execute("insert into t values (1)")
print(step, file=lines, flush=True)
with open(f"state{own}", "w") as state: state.write(str(step + 1))
print("saved", own, file=open("record", "a"))
if step == 0: time.sleep(99)
if step == 1: sys.exit(1)"#);
    let run = "scavenge run --slots 2 --range 1-2";
    lab.ok(&format!("{run} --no-wait -- python3 train.py"));
    lab.await_record("saved", 2);
    lab.ok(&format!(
        "scavenge stop; rm shared; {run} -- python3 train.py && {run} -- python3 train.py"
    ));
    assert_eq!(
        lab.ok(
            "cat lines1 lines2 | xargs; find pool/kept -name 'made.*' ! -name '*.shared' | wc -l"
        ),
        "0 1 2 0 1 2\n0\n"
    );
    assert_eq!(lab.column("attempts"), [3, 3]);

    // One task is evicted while another still has their file open.
    lab.script(
        "holds",
        "exec 9>guard; echo holding $1 >>record; [[ $1$SCAVENGE_ATTEMPT == 12 ]] || sleep 99",
    );
    lab.ok("scavenge run --no-wait --slots 2 --range 1-2 -- holds");
    lab.await_record("holding", 2);
    lab.ok("scavenge cancel holds/1; scavenge retry holds/1; scavenge wait holds/1; [[ -z $(find pool/kept -name '*.guard') ]]");
}

#[test]
fn a_redo_does_not_skip_the_files_of_the_result_that_it_replaces() {
    let lab = Lab::new();
    lab.script("convert", "[[ -e $1.out ]] || cp $1 $1.out");
    let run = "scavenge run --local --input a -- convert";
    lab.ok(&format!("echo old >a; {run}; echo new >a; {run}"));
    assert_eq!(lab.ok("cat a.out pool/kept/convert/1/*.a.out"), "new\nold\n");
    lab.ok(&format!("touch a.out; echo third >a; {run}"));
    assert_eq!(lab.read("a.out"), "third\n");

    // Nor does it take the old result's cache for its input.
    lab.script("cached", "for it in $1.pre $1.cache; do [[ -e $it ]] || cp $1 $it; cat $it; done >$SCAVENGE_OUTPUT/v");
    let run = "scavenge run --local --input a -- cached";
    lab.ok(&format!("{run}; echo last >a; {run}"));
    assert_eq!(lab.read("pool/results/cached/1/v"), "last\nlast\n");
}

#[test]
fn tasks_that_overwrite_each_others_only_output_pause_their_batch() {
    for slots in [1, 4] {
        let lab = Lab::new();
        lab.script("train", "echo $1 >model.pt; echo $1 >train.log");
        let said =
            lab.exits(1, &format!("scavenge run --slots {slots} --range 1-4 -- train")).stderr;
        assert_says(&said, &["model.pt"]);
        assert_eq!(lab.count("done"), 0);
        lab.kill_coordinator();
        lab.script("train", "echo $1 >model$1.pt; echo $1 >train.log");
        lab.ok("scavenge run --slots 4 --range 1-4 -- train");
    }
}

#[test]
fn shared_caches_locks_and_logs_raise_no_alarm() {
    let lab = Lab::new();
    lab.script("fit", "exec 9>guard; echo $1 >run.log; echo $1 >>all.csv; echo $1 >features.cache
        [[ -e table ]] || { echo missed $1 >>record; until [[ -e go ]]; do sleep 0.1; done; echo 1 >table; }; cat table");
    let run = lab.start("scavenge run --slots 2 --range 1-4 -- fit");
    until("both have missed the cache", || lab.recorded("missed").len() == 2);
    lab.ok("touch go");
    assert!(!run.exits(0).stderr.contains("warning"));
    assert_says(
        &lab.exits(0, "scavenge run --slots 2 --range 1-4 -- fit").stderr,
        &["4 already done"],
    );
}

#[test]
fn on_another_file_system_a_half_written_file_gets_a_hidden_name() {
    let lab = Lab::new();
    let far = Lab::under("/dev/shm");
    let lab = lab.with("SCAVENGE_POOL", far.pool().to_str().unwrap());
    lab.script("convert", "[[ -e out ]] && exit 0; { echo $SCAVENGE_ATTEMPT; sleep 1; ((SCAVENGE_ATTEMPT > 1)) || exit; } >out");
    lab.ok("scavenge run --local -- convert");
    assert_eq!(lab.ok("cat out .out.*; scavenge clean; echo .out.*"), "2\n1\n.out.*\n");
}
