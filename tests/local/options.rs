//! Options that belong to single tasks.

use crate::support::{Lab, assert_says, until};
use serde_json::json;

#[test]
fn a_command_says_which_options_it_changes_and_a_saved_task_keeps_its_checkpoint() {
    let lab = Lab::new();
    lab.script(
        "train",
        r#"state=${SCAVENGE_CHECKPOINT:-none}/state
        echo start $1 ${SCAVENGE_SIGNAL:-unwarned} $(cat $state 2>/dev/null) >>record
        [[ -e hold ]] || exit 0
        trap 'echo warned >>$state; exit' TERM
        echo saved $1 >>record
        while sleep 0.1; do :; done"#,
    );
    lab.write("hold", "");
    lab.ok("scavenge submit --range 1-3 --checkpoint -- train");
    let worker = lab.worker("--slots 1");
    lab.await_record("saved", 1);
    let said = lab.exits(0, "scavenge submit --range 1-4 --timeout 1h -- train").stderr;
    assert_says(&said, &["options changed: --timeout 1h, no --checkpoint"]);
    lab.ok("scavenge stop; scavenge resume");
    worker.exits(0);
    let worker = lab.worker("--slots 1");
    lab.await_record("saved", 2);
    lab.ok("scavenge stop; rm hold");
    worker.exits(0);
    lab.ok("scavenge resume");
    let _worker = lab.worker("--slots 1");
    lab.ok("scavenge wait; scavenge retry --redo train/1; scavenge wait");
    let expected = [
        "1 15",
        "1 15 warned",
        "1 15 warned warned",
        "2 unwarned",
        "3 unwarned",
        "4 unwarned",
        "1 unwarned",
    ];
    assert_eq!(lab.recorded("start"), expected);
    let said = lab.exits(0, "scavenge submit --input 4 --timeout 2h -- train").stderr;
    assert_eq!(
        said,
        "batch train: 0 new tasks, 1 already done\noptions changed: --timeout 2h (was 1h)\n"
    );
}

#[test]
fn a_command_keeps_its_options_variables_and_fleet_to_its_own_inputs_across_a_restart() {
    let lab = Lab::new();
    lab.script(
        "look",
        "echo saw $1 $WHERE$LR  ${OMP_NUM_THREADS:-any} ${SCAVENGE_SIGNAL:-none} >>record",
    );
    let submit = "scavenge submit --setup 'export WHERE=here'";
    lab.ok(&format!("LR=1 {submit} --range 1-2 --checkpoint -- look"));
    let said =
        lab.exits(0, &format!("LR=5 {submit} --input 3  --cpus 2 --fleet big -- look")).stderr;
    assert_eq!(said, "batch look: 1 new task\n");
    lab.ok("scavenge submit --name other --fleet none -- true");
    let said = lab.exits(2, &format!("{submit} --input 4 --after other -- look")).stderr;
    assert_says(&said, &["--after other would also hold up tasks of look", "--name"]);
    lab.ok("scavenge remove other");
    lab.kill_coordinator();

    lab.ok("scavenge resume");
    let _usual = lab.worker("--slots 1");
    until("two are done", || lab.count("done") == 2);
    assert_eq!(lab.column("state")[2], "waiting");
    assert_says(&lab.ok("scavenge why look/3"), &["runs only on fleet big"]);
    let _big = lab.worker("--slots 1 --fleet big");
    lab.ok("scavenge wait; scavenge retry --redo look/1; scavenge wait");
    assert_eq!(
        lab.recorded("saw"),
        ["1 here1 any 15", "2 here1 any 15", "3 here5 2 none", "1 here1 any 15"]
    );
}

#[test]
fn each_row_has_its_own_needs_timeout_priority_and_variables() {
    let lab = Lab::new();
    lab.write("runs.csv", "name,GPUs,cpus,limit,rank,Learning Rate\r\na,1,,,,0.1\r\nb,2,1.0,,5,$(x) y\r\nc,0,2,300ms,-1,3\r\n");
    lab.script("look", "echo saw $SCAVENGE_INPUT $# $CUDA_VISIBLE_DEVICES/$OMP_NUM_THREADS/$RATE >>record; [[ $RATE != 3 ]] || sleep 99");
    let options = "--table runs.csv --gpus {gpus} --cpus {cpus} --timeout {limit} --priority {rank}  --env 'RATE={learning_rate}'";
    let dry = lab.ok(&format!("scavenge run --dry-run {options} -- look"));
    assert_eq!(dry, "RATE=0.1 look\nRATE='$(x) y' look\nRATE=3 look\n");
    let said = lab
        .exits(1, &format!("scavenge run --slots 1 --devices x,y --retries 0 {options} -- look"))
        .stderr;
    assert_says(&said, &["timed out after 300ms"]);
    assert_eq!(lab.recorded("saw"), ["b 0 x,y/1/$(x) y", "a 0 x//0.1", "c 0 /2/3"]);
}

#[test]
fn a_cell_or_a_column_that_will_not_do_is_refused_by_name_and_nothing_is_added() {
    let lab = Lab::new();
    lab.write("bad.csv", "name,mem\n\na,4G\nb,lots\n");
    lab.write("good.csv", "name,mem\na,4G\n");
    lab.ok("(echo name,mem; seq -f 'x,%g' 10001) >many.csv; scavenge submit --name old --input z -- true");
    for (options, words) in [
        (
            "--table bad.csv --mem-per-task {mem}",
            "bad.csv: line 4 has lots in column mem, for --mem-per-task: a size is",
        ),
        ("--table good.csv --timeout {time}", "line 2 has no column time, which --timeout names"),
        ("--range 1-3 --gpus {n}", "--gpus names the column n, but the inputs are no table"),
        ("--table many.csv --mem-per-task {mem}", "more than 10000 different sets of options"),
    ] {
        assert_says(&lab.exits(2, &format!("scavenge submit {options} -- true")).stderr, &[words]);
    }
    assert_eq!(lab.count("waiting"), 1);
    lab.ok("scavenge submit --table good.csv --mem-per-task {mem} --name old -- true");
}

#[test]
fn small_tasks_pass_one_that_cannot_start_and_a_large_one_is_not_starved() {
    let lab = Lab::new();
    let rows: String =
        (1..=12).map(|n| format!("{n},{}\n", [1, 4, 1, 2].get(n - 1).unwrap_or(&1))).collect();
    lab.write("rows.csv", &format!("n,gpus\n{rows}"));
    lab.write("hold.1", "");
    lab.ok("scavenge submit --table rows.csv --gpus {gpus} -- witness {n}");
    let _worker = lab.worker("--devices a,b");
    until("the third is done", || lab.column("state")[2] == "done");
    until("the free card is kept", || {
        lab.column("reason")[4] == "the free seats are kept for a more urgent task"
    });
    lab.ok("rm hold.1");
    until("all that fit are done", || lab.count("done") == 11);
    assert!(lab.recorded("start")[2].starts_with("4 "));
    assert_says(
        &lab.ok("scavenge why witness/2"),
        &["need --gpus 4, but the largest workers have 2 GPUs"],
    );
}

#[test]
fn max_running_and_a_ranges_percent_cap_a_batch() {
    for source in ["--range 1-6 --max-running 2", "--range 1-6%2"] {
        let lab = Lab::new();
        lab.write("hold", "");
        let run = lab.start(&format!("scavenge run --slots 4 {source} -- witness {{}} 0.1"));
        lab.await_record("start", 2);
        assert_eq!(lab.column("reason")[2], "waits, as --max-running allows no more at once");
        lab.ok("rm hold");
        run.exits(0);
        let mut running = 0;
        for line in lab.read("record").lines() {
            running += i32::from(line.starts_with("start")) - i32::from(line.starts_with("finish"));
            assert!(running <= 2);
        }
    }
}

#[test]
fn a_bad_input_fails_at_once_and_blames_no_card() {
    let lab = Lab::new();
    lab.script("read-it", "echo start $1 >>record; exit $1");
    lab.exits(1, "scavenge run --devices a --retries 1 --no-retry-on 3,4 --range 3-5 -- read-it");
    assert_eq!(lab.inputs_that("start"), [3, 4, 5, 5]);
    assert_eq!(lab.column("exit_code"), [json!(3), json!(4), json!(5)]);
}

#[test]
fn a_timeout_for_one_input_ends_no_other_and_what_the_batch_waits_for_stays() {
    let lab = Lab::new();
    lab.ok("touch hold; scavenge run --no-wait --slots 3 --input 1 -- witness");
    lab.await_record("start", 1);
    lab.exits(1, "scavenge run --slots 3 --input 2 --timeout 1s --retries 0 -- witness");
    lab.ok("scavenge run --no-wait --slots 3 --name later --after-any witness --input a -- true");
    lab.ok("scavenge run --no-wait --slots 3 --name later --input b -- true");
    assert_says(&lab.ok("scavenge why later/1"), &["waits for", "witness"]);
    lab.ok("rm hold; scavenge wait witness/1 later");
    assert_eq!(lab.column("attempts"), [1, 1, 1, 1]);
}

#[test]
fn warm_processes_setups_and_children_get_the_variables_of_their_own_commands() {
    let lab = Lab::new().with_tools();
    lab.write(
        "serve.py",
        "import os, scavenge\nfor it in scavenge.tasks(): it.result = os.environ['SET']",
    );
    lab.script("parent", "scavenge submit --input $1 --warm --setup 'echo setup $LR >>record; export SET=$LR' -- python serve.py");
    lab.ok("for n in 1 2 3 4; do LR=$((n % 2)) scavenge submit --input $n -- parent; done");
    let _worker = lab.worker("--slots 1");
    lab.ok("scavenge wait");
    assert_eq!(lab.column("result")[4..], ["1", "0", "1", "0"]);
    assert_eq!(lab.recorded("setup"), ["1", "0"]);
}

#[test]
fn among_hundreds_of_different_rows_the_most_urgent_that_fits_starts_next() {
    let lab = Lab::new();
    let _worker = lab.worker("--slots 1");
    lab.ok("{ echo n,t,p,m; for n in {1..200}; do echo $n,$((100 + n))s,$((n % 2)),$((n <= 100 ? 900 : 0))000001M; done; } >rows.csv
        scavenge submit --table rows.csv --timeout {t} --priority {p} --mem-per-task {m} --max-running 1 -- witness {n}");
    lab.await_record("finish", 100);
    let order = Vec::from_iter(
        lab.recorded("start")
            .iter()
            .map(|it| it.split(' ').next().unwrap().parse::<u32>().unwrap()),
    );
    assert_eq!(order, Vec::from_iter((101..200).step_by(2).chain((102..=200).step_by(2))));
}
