//! Where nothing can be saved, tasks run as any others do, and the user hears why.

use super::{OFTEN, lab};
use crate::support::{Lab, assert_says, until};

#[test]
fn without_criu_or_beside_other_options_it_is_refused_at_once() {
    let lab = Lab::new();
    let refusal = |line: &str| {
        lab.exits(
            2,
            &format!("PATH=bin:$PWD/bin:$(dirname $(command -v scavenge)) scavenge {line}"),
        )
        .stderr
    };
    lab.script("job", "true");
    for line in
        ["submit --checkpoint=process -- /bin/true", "sbatch --local --checkpoint=process bin/job"]
    {
        assert_says(&refusal(line), &["needs CRIU", "`scavenge get-criu`"]);
    }
    lab.script("criu", "echo Version: 3.17.1");
    assert_says(
        &refusal("submit --checkpoint=process -- /bin/true"),
        &["version 3.17.1", "`scavenge get-criu`"],
    );
    for option in ["--gang 2", "--warm", "--rounds 2", "--mps"] {
        let named = option.split(' ').next().unwrap();
        assert_says(
            &refusal(&format!("submit --checkpoint=process {option} -- /bin/true")),
            &["does not work with", named],
        );
    }
    assert_says(
        &refusal("submit --checkpoint --save-every 1m -- /bin/true"),
        &["is for --checkpoint=process"],
    );
    assert!(!lab.pool().exists());
}

#[test]
#[ignore = "needs CRIU"]
fn a_save_that_is_refused_or_hangs_harms_nothing_and_is_named_once() {
    let lab = lab();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    lab.script(
        "connects",
        &format!(
            "exec 3<>/dev/tcp/127.0.0.1/{}; gate 1; exec 3>&-; gate 2; echo whole",
            listener.local_addr().unwrap().port()
        ),
    );
    let run = lab.start(&format!("scavenge run --local --slots 2 --range 1-2 --name t {OFTEN} --grace 2s --slice 1s -- connects"));
    until("both have been refused", || {
        lab.ok("scavenge status || true").contains("TCP connection") && lab.reached().len() == 2
    });
    lab.write("hang", "");
    lab.open(1);
    run.await_saying("CRIU did not finish in time");
    lab.open(2);
    let said = run.exits(0).stderr;
    assert_eq!(
        said.matches("tasks of t cannot be saved: it has a TCP connection open").count(),
        1,
        "{said}"
    );
    assert_eq!(lab.column("attempts"), [1, 1]);
    assert_eq!(lab.ok("scavenge logs t/2"), "whole\n");
    assert_says(
        &lab.ok("scavenge why t/1"),
        &["in attempt 1, a save was refused: it has a TCP connection open"],
    );
}

#[test]
#[ignore = "needs CRIU"]
fn where_user_namespaces_are_forbidden_tasks_run_unsaved() {
    let lab = lab();
    lab.open_all();
    // The limit is that of a namespace of the test's own.
    let run = lab.exits(
        0,
        "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; \
        scavenge run --local --name t --checkpoint=process -- steps {out}; scavenge why t/1'",
    );
    assert_says(
        &run.stderr,
        &[
            "tasks run unsaved on a node, as it lets users make no namespaces",
            "an administrator could allow",
        ],
    );
    assert_says(&run.stdout, &["done, after 1 attempt", "it cannot be saved on this node"]);
}

#[test]
#[ignore = "needs CRIU"]
fn a_task_whose_restores_always_fail_is_at_last_left_to_finish() {
    let lab = lab();
    lab.ok("sed -i '2i [[ $1 == restore && -e ~/.cache/reached ]] && exit 1' bin/criu");
    let run = lab.start(
        "scavenge run --local --name t --checkpoint=process --slice 1s --retries 0 -- steps {out}",
    );
    until("it has started for the last time", || lab.reached().len() == 7);
    lab.open_all();
    run.exits(0);
    assert_says(
        &lab.ok("scavenge why t/1"),
        &["its image could not be restored", "it is saved no more"],
    );
    lab.assert_undisturbed("steps");
}

#[test]
#[ignore = "needs root and CRIU"]
fn images_leave_room_for_results() {
    let lab = lab().privileged();
    lab.write("bin/large.py", "import os, sys\nfrom gates import gate\ndata = os.urandom(12 << 20)\ngate(1)\nopen(sys.argv[1] + '/data', 'wb').write(data)");
    let run = lab.start(&format!(
        "mkdir pool; unshare -m sh -c 'mount -t tmpfs -o size=64m pool pool; \
         scavenge run --local --slots 3 --range 1-3 --name t {OFTEN} -- python bin/large.py {{out}} {{}} && cat pool/coordinator.log; scavenge tasks; scavenge stop'"
    ));
    run.await_saying("its image would take too much of the pool's disk or quota");
    lab.open(1);
    let said = run.exits(0).stdout;
    assert!(!said.contains("full") && said.matches(" done ").count() == 3, "{said}");
}

#[test]
#[ignore = "needs root, CRIU and cgroup v1"]
fn a_dump_that_would_fill_the_jobs_memory_is_refused() {
    let lab = lab().privileged();
    lab.write(
        "bin/large.py",
        "import os\nfrom gates import gate\ndata = os.urandom(250 << 20)\ngate(1)",
    );
    let group = format!(
        "/sys/fs/cgroup/memory/{}",
        lab.path("").components().next_back().unwrap().as_os_str().display()
    );
    let run = lab.start(&format!(
        "mkdir {group}; echo 400M > {group}/memory.limit_in_bytes; unshare -m sh -c 'echo $$ > {group}/tasks; \
         mount -t tmpfs tmp /var/tmp; export TMPDIR=/var/tmp; \
         scavenge run --local --name t {OFTEN} -- python bin/large.py; scavenge why t/1; scavenge stop'; \
         until rmdir {group}; do sleep 0.1; done"
    ));
    run.await_saying("too little memory to spare for a dump");
    lab.open(1);
    assert_says(&run.exits(0).stdout, &["done, after 1 attempt"]);
}
