//! Bad input gets a cause and a remedy, and changes nothing.

use crate::support::{Lab, assert_says};

#[test]
fn mistakes_are_refused_before_slurm_or_the_pool_is_touched() {
    let lab = Lab::new();
    lab.script("sbatch", r#"[[ $1 == --test-only ]] || echo "submitted $*" >>record"#);
    lab.write("empty", "\n# nothing\n");
    lab.write("sweep.csv", "rate,seed\n1,2\n");
    lab.write("plain.sh", "true");
    lab.write("long", &"x".repeat(70_000));
    lab.write("mine/results/precious", "");
    let cases = [
        (2, "--list missing.txt -- true", "cannot read the list missing.txt: No such file"),
        (2, "--list empty -- true", "holds no inputs"),
        (2, "--list long -- true", "line 1 is longer than the limit of 64 KiB"),
        (2, "--table sweep.csv -- echo {sede}", "no column sede; it has: rate, seed"),
        (2, "--glob '*.h5' -- true", "matches nothing"),
        (2, "--range 1-99999999999 -- true", "limit of 10000000"),
        (2, "-- pythn fit.py", "cannot find the program pythn"),
        (2, "--shell -- 'pythn fit.py'", "cannot find the program pythn"),
        (2, "-- 'echo a | wc'", "add --shell"),
        (2, "-- bash fti.sh", "there is no script fti.sh"),
        (2, "-- ./plain.sh", "chmod +x"),
        (2, "--shell -- 'echo \"open'", "not valid bash"),
        (2, "-- echo {checkpoint}", "add --checkpoint"),
        (2, "--gpus 4 --gres gpu:2 -- true", "a pilot would have 2 GPUs"),
        (2, "--sbatch=--array=1-9 -- true", "cannot be given sbatch's --array"),
        (2, "--pool mine -- true", "already holds results/"),
        (3, "--pool /proc/nowhere/pool -- true", "cannot write to the pool /proc/nowhere/pool"),
        (3, "--pool plain.sh -- true", "cannot write to the pool"),
    ];
    for (code, options, cause) in cases {
        let said = lab.exits(code, &format!("scavenge run --pilots 2 {options}")).stderr;
        assert_says(&said, &[cause, "hint: "]);
    }
    assert_says(&lab.exits(2, "scavenge run --timeout 10 -- true").stderr, &["needs a unit"]);
    assert_says(&lab.exits(2, "scavenge worker --time 10").stderr, &["needs a unit"]);
    assert_says(&lab.exits(2, "scavenge run --range 1-3 python fit.py").stderr, &["after `--`"]);
    assert!(!lab.exits(2, "scavenge pilots add --gpus 2").stderr.contains("-- --gpus"));
    assert_says(&lab.exits(2, "scavenge run --partition p -- true").stderr, &["--pilots N"]);
    assert_says(
        &lab.exits(2, "scavenge run --local --gpus 1 -- true").stderr,
        &["this machine has 0 GPUs"],
    );
    assert_says(&lab.exits(2, "scavenge run -- true").stderr, &["login node", "--local"]);
    assert_says(&lab.exits(3, "scavenge status").stderr, &["there is no pool"]);
    assert!(!lab.pool().exists() && !lab.path("record").exists());
}

#[test]
fn a_workers_time_limit_can_be_spelt_as_for_sbatch() {
    let lab = Lab::new();
    lab.ok(r#"scavenge submit --shell -- 'echo $((SCAVENGE_DEADLINE - $(date +%s))) >left'"#);
    let _worker = lab.start("scavenge worker --time 1-2:00:00");
    lab.ok("scavenge wait");
    assert_eq!(lab.read("left").trim().parse::<u32>().unwrap().div_ceil(3600), 26);
}

#[test]
fn away_from_slurm_a_bare_run_is_local() {
    let lab = Lab::new();
    lab.ok("PATH=$(dirname \"$(command -v scavenge)\") scavenge run -- /bin/true");
    assert_eq!(lab.count("done"), 1);
}

#[test]
fn unknown_names_are_answered_with_the_known_ones() {
    let lab = Lab::new();
    lab.ok("scavenge submit --range 1-3 -- true");
    assert_says(
        &lab.exits(2, "scavenge wait ture").stderr,
        &["no batch named ture", "the pool has: true"],
    );
    assert_says(&lab.exits(2, "scavenge cancel true/4").stderr, &["numbered 1 to 3"]);
    assert_says(&lab.exits(2, "scavenge logs true").stderr, &["as in true/1"]);
    assert_says(&lab.exits(2, "scavenge pilots scale none 1").stderr, &["no fleet named none"]);
}

#[test]
fn a_pool_of_a_newer_format_is_left_alone() {
    let lab = Lab::new();
    lab.write("pool/private/pool.json", r#"{"format": 999}"#);
    assert_says(
        &lab.exits(3, "scavenge submit -- true").stderr,
        &["format 999", "upgrade scavenge"],
    );
    assert_eq!(lab.ok("find pool -type f"), "pool/private/pool.json\n");
}

#[test]
fn a_coordinator_that_cannot_start_says_why() {
    let lab = Lab::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("SCAVENGE_LISTEN={} scavenge submit -- true", taken.local_addr().unwrap());
    assert_says(&lab.exits(3, &line).stderr, &["cannot listen on 127.0.0.1"]);
    lab.ok("scavenge submit -- true");
}

#[test]
fn json_rows_may_differ_only_in_keys_that_the_command_does_not_use() {
    let lab = Lab::new();
    lab.write(
        "rows",
        r#"{"a": 1, "b": 2, "note": "x"} {"b": 4, "a": 3} {"b": 6, "a": 5, "more": []}"#,
    );
    lab.write("ragged", r#"{"a": 1} {"a": 2, "b": 3} {"b": 4}"#);
    let dry_run = |rest| format!("scavenge submit --dry-run --table {rest}");
    assert_eq!(lab.ok(&dry_run("rows -- echo {} {b}")), "echo 1 2\necho 3 4\necho 5 6\n");
    for (rest, cause) in [
        ("rows -- echo {note}", "object 2 has no key note"),
        ("rows -- echo", "object 2 has no key note"),
        ("ragged -- echo {}", "object 3 has no key a"),
        ("ragged -- echo", "object 2 has more keys"),
    ] {
        assert_says(&lab.exits(2, &dry_run(rest)).stderr, &[cause]);
    }
}

#[test]
fn a_table_past_a_limit_is_refused_under_a_memory_cap() {
    let lab = Lab::new();
    for (table, cause) in [
        ("yes a | head -n 10000002", "more inputs than the limit"),
        ("yes '{}' | head -n 10000001", "more inputs than the limit"),
        ("seq -s, -f c%.0f 300000; seq -s, 300000", "a row has 300000 columns"),
    ] {
        let submit = format!(
            "{{ {table}; }} >table; ulimit -d 200000; scavenge submit --table table -- true"
        );
        assert_says(&lab.exits(2, &submit).stderr, &[cause]);
    }
}

#[test]
fn what_would_expand_past_a_limit_is_refused_before_it_takes_memory() {
    let lab = Lab::new();
    let start = r##"big=$(head -c 30000 /dev/zero | tr '\0' x); echo "#DISBATCH REPEAT 1000000 echo $big" >long
        printf '#DISBATCH REPEAT 6000000 echo %s\n' a b >many; { echo "#DISBATCH PREFIX $big"; seq 50000; } >prefixed
        ulimit -d 40000"##;
    for (source, cause) in [
        ("--grid a=$big --grid b=1-1000000 -- true", "the limit is 1 GiB"),
        ("--grid a=1-10000000 --grid b=1-10000000 -- true", "more inputs than the limit"),
        ("--range 1-10000000 --grid b=1,2 -- true", "more inputs than the limit"),
        ("--commands long", "the limit is 1 GiB"),
        ("--commands prefixed", "the limit is 1 GiB"),
        ("--commands many", "more inputs than the limit"),
        ("--input $big -- echo {}{}{}{}{}", "the limit is 127 KiB"),
        ("--input $big --env A={}{}{}{}{} -- true", "the limit is 127 KiB"),
        ("--grid a=$(tr x '\\1' <<<$big) -- true", "the limit is 127 KiB"),
    ] {
        assert_says(&lab.exits(2, &format!("{start}; scavenge submit {source}")).stderr, &[cause]);
    }
    lab.ok("scavenge run --local --input $(head -c 65000 /dev/zero | tr '\\0' x) -- true {}{}");
}
