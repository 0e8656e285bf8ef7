//! Fleets of hosts, over a real sshd.

use crate::support::{Lab, Site, assert_says, source, until};

/// Each host has two GPUs, of which nobody else uses one.
fn site(services: &str) -> Site {
    let lab = Lab::new().with_nvml();
    let root = lab.path("").display().to_string();
    for host in ["h1", "h2"] {
        lab.ok(&format!("mkdir -p {host}/users"));
        lab.write(
            &format!("{host}.env"),
            &format!("export LD_LIBRARY_PATH={root} SCAVENGE_TEST_LAB={root}{host}\n"),
        );
    }
    Site::with(lab, &format!("SERVICES='{services}'"))
}

fn workers_on(site: &Site, host: &str) -> Vec<String> {
    let is_there = format!("grep -qsz '^SCAVENGE_SSH_PILOT=.* {host}$' /proc/$pid/environ");
    let found = site.ok(&format!(
        "for pid in $(pgrep -f '[w]orker --pilot'); do ! {is_there} || echo $pid; done"
    ));
    found.lines().map(String::from).collect()
}

fn running_on(site: &Site, host: &str) -> usize {
    let tasks = site.json("scavenge tasks --json");
    let is_there = |task: &&serde_json::Value| task["state"] == "running" && task["node"] == host;
    tasks.as_array().unwrap().iter().filter(is_there).count()
}

fn start_sshd(site: &Site, host: &str) {
    site.as_root(&format!("{} $PWD {host}", source("tests/sites/sshd").display()));
}

#[test]
#[ignore = "needs root, to start sshd"]
fn a_cut_connection_costs_nothing_and_a_host_that_was_down_is_named_and_used_again() {
    let site = site("sshd");
    // The first connection to start a pilot on h2 is cut before its answer.
    let cut = "cat >$SCAVENGE_TEST_LAB/script; exec <$SCAVENGE_TEST_LAB/script
        if grep -q -e --pilot $SCAVENGE_TEST_LAB/script && mkdir $SCAVENGE_TEST_LAB/cut 2>/dev/null; then
            sh >/dev/null; kill -9 $PPID; exit
        fi\n";
    let usual = site.read("h2.env");
    site.write("h2.env", &format!("{usual}{cut}"));
    site.write("hosts", "\u{feff}# the lab\r\nh1\r\nh2  # by the window\r\n");
    site.ok("touch hold; scavenge run --no-wait --retries 0 --ssh hosts --range 1-12 -- witness");
    site.await_record("start", 4);
    site.write("h2.env", &usual);
    assert!(site.path("h2/cut").exists());
    assert_eq!([workers_on(&site, "h1").len(), workers_on(&site, "h2").len()], [1, 1]);

    // No login reaches either, and h2 has crashed.
    site.as_root(&format!("kill $(cat /run/h[12].pid); kill -9 {}", workers_on(&site, "h2")[0]));
    until("h2 is named", || site.ok("scavenge status").contains("h2: ssh: connect to host h2"));
    assert_eq!([running_on(&site, "h1"), running_on(&site, "h2")], [2, 0]);
    ["h1", "h2"].into_iter().for_each(|host| start_sshd(&site, host));
    until("h2 is used again", || running_on(&site, "h2") == 2);
    assert_eq!([site.total("evictions"), site.total("failures")], [2, 0]);

    site.ok("scavenge stop");
    assert_eq!(site.ok("ps -u $(id -u) -o comm= | grep -E 'scavenge|keeper|witness' || true"), "");
    site.ok("rm hold; scavenge resume; scavenge wait");
    site.assert_whole_results(12);
}

#[test]
#[ignore = "needs root, to start sshd"]
fn a_host_is_left_to_its_owner_and_one_that_cannot_serve_is_named() {
    let site = site("sshd");
    for (options, complaint) in [
        ("--ssh=-oProxyCommand=id", "is not the name of a host"),
        ("--ssh daemon@h1", "daemon@h1: Permission denied"),
        ("--ssh ./absent", "cannot read the file ./absent"),
        ("--ssh h1 --mem 4G", "--mem is for Slurm, and these pilots go to SSH"),
        ("--ssh h1 --gpus 3", "a pilot would have 2 GPUs"),
    ] {
        assert_says(
            &site.exits(2, &format!("scavenge run {options} -- true")).stderr,
            &[complaint],
        );
    }
    let _owner = site.start("echo $$ >h1/users/1; exec sleep 600");
    until("the owner has started", || !site.read("h1/users/1").is_empty());
    let offers = site.json("scavenge idle --ssh h1,h2 --json");
    assert_eq!([&offers[0]["free_gpus"], &offers[1]["free_gpus"]], [1, 2]);
    assert_says(
        &site.ok("scavenge doctor --ssh h1,h2"),
        &["on h1, it saw 2 GPUs", "on h2, it saw 2 GPUs"],
    );

    let run = site.start("touch hold; scavenge run --ssh daemon@h1,h1,h2 --range 1-6 -- witness");
    run.await_saying("daemon@h1: Permission denied");
    run.await_saying("GPU GPU-1 on h1 is left to another process");
    site.await_record("start", 3);
    assert_eq!([running_on(&site, "h1"), running_on(&site, "h2")], [1, 2]);
    site.ok("rm hold");
    run.exits(0);
}

#[test]
#[ignore = "needs root, to start Slurm and sshd"]
fn slurm_and_ssh_serve_one_batch_and_each_goes_on_when_the_other_stops_answering() {
    let site = site("slurm sshd");
    site.ok("touch hold; scavenge submit --retries 0 --range 1-20 -- witness
        scavenge pilots add 1 --account lab --gres gpu:2; scavenge pilots add 1 --ssh h1");
    site.await_record("start", 4);
    assert_eq!(running_on(&site, "h1"), 2);

    let slurms = site.ok("pgrep -f '[w]orker --pilot.*fleet=default'");
    let controller = site.as_root("cat /var/run/slurmctld.pid");
    site.as_root(&format!("kill -STOP {}; kill -9 {}", controller.trim(), slurms.trim()));
    until("Slurm is missed", || site.ok("scavenge status").contains("Slurm does not answer"));
    site.ok(&format!("kill -9 {}", workers_on(&site, "h1")[0]));
    site.await_record("start", 6);
    assert_eq!(running_on(&site, "h1"), 2);

    let frozen = workers_on(&site, "h1").remove(0);
    site.as_root(&format!(
        "kill -CONT {}; kill -STOP $(cat /run/h1.pid) {frozen}",
        controller.trim()
    ));
    site.await_record("start", 8);
    site.ok("rm hold; scavenge wait");
    site.assert_whole_results(20);
    assert_eq!(site.total("failures"), 0);
}

#[test]
#[ignore = "needs root, to start sshd"]
fn work_goes_to_the_hosts_that_can_take_it_and_what_keeps_it_from_the_others_is_named() {
    let site = site("sshd");
    let _owner = site.start("echo $$ | tee h2/users/1 >h2/users/2; exec sleep 600");
    until("the owner has started", || !site.read("h2/users/2").is_empty());
    site.ok("scavenge run --pilots 1 --idle-exit 1s --ssh h1,h2 --name one -- true");
    assert_says(&site.read("pool/coordinator.log"), &["joined on h2", "joined on h1"]);

    site.write("h2.env", "");
    let said =
        site.exits(0, "touch hold; scavenge run --no-wait --ssh h1,h2 --input 1 -- witness").stderr;
    assert_says(&said, &["h2 has 0 GPUs", "left out"]);
    site.await_record("start", 1);
    let other = site.start("scavenge run --ssh h1 --fleet apart -- true");
    other.await_saying("h1: it works for fleet ssh-2");
    site.ok("scavenge run --fleet ssh-2 -- true");

    site.as_root(&format!("kill $(cat /run/h1.pid); kill -STOP {}", workers_on(&site, "h1")[0]));
    assert_says(&site.exits(0, "scavenge stop").stderr, &["cannot cancel", "h1: ssh: connect"]);
}

#[test]
#[ignore = "needs root, to start sshd"]
fn no_password_is_asked_for_on_the_way_to_a_host() {
    let site = site("sshd");
    site.ok("echo -e 'Host far\nHostName h2\nProxyJump daemon@h1' >/home/nobody/.ssh/config");
    let said = site.ok("script -qec 'scavenge idle --ssh far' /dev/null");
    assert!(said.contains("far: ") && !said.contains("password:"), "{said}");
}

#[test]
#[ignore = "needs root, to start sshd"]
fn where_a_logout_ends_the_logins_processes_the_hint_lets_a_worker_outlast_it() {
    let site = site("sshd");
    // Stand-ins for systemd with KillUserProcesses. It ends what is in the login's scope.
    site.script("busctl", "[[ $5 == KillUserProcesses ]] && echo b true || echo as 0");
    site.script("loginctl", "cd $SCAVENGE_TEST_LAB; [[ $1 != enable-linger ]] || touch lingers; [[ -e lingers ]] && echo Linger=yes || echo Linger=no");
    site.script("systemd-run", r#"[[ "$1 $2" == "--user --scope" ]] && SCOPE=user exec "${@:4}""#);
    let login = r#"export SCOPE=login$$; sh; code=$?
        for it in $(grep -lsz ^SCOPE=login$$'$' /proc/[0-9]*/environ | cut -d/ -f3); do kill -9 $it 2>/dev/null; done; exit $code"#;
    let path = site.path("bin").display().to_string();
    let only_pilots = format!("[[ $SSH_ORIGINAL_COMMAND != 'exec sh' ]] || {{ {login}; }}");
    site.write("h1.env", &format!("{}PATH={path}:$PATH\n{only_pilots}\n", site.read("h1.env")));
    let run = "scavenge run --ssh h1 --input 1 -- sleep";
    assert_says(
        &site.exits(3, run).stderr,
        &["h1: it ends your processes at logout", "`loginctl enable-linger`"],
    );
    site.ok(&format!("ssh h1 loginctl enable-linger; {run}"));
    assert_eq!(site.column("attempts"), [1]);
}
