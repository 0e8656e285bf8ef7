//! Pools that earlier releases wrote, and peers of other releases.

use super::gate::{SIGNATURE, knock_with};
use crate::support::{Lab, assert_says, source};
use scavenge_common::pool::{Contact, FORMAT, Pool};
use scavenge_common::process::ProcessId;
use scavenge_common::protocol::VERSION;
use scavenge_common::time::seconds;
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

fn with_a_pool(format: impl std::fmt::Display) -> Lab {
    let lab = Lab::new();
    let archive = source(&format!("tests/pools/format-{format}.tar.gz"));
    lab.ok(&format!("tar -xf {} --no-same-owner", archive.display()));
    lab
}

#[test]
fn a_pool_of_every_format_opens_whole_and_can_be_finished_and_then_repaired() {
    for format in 1..=FORMAT {
        let lab = with_a_pool(format);
        assert_says(&lab.read("pool/private/pool.json"), &[&format!(r#""format":{format},"#)]);

        assert_eq!(lab.column("state"), ["done", "failed", "waiting", "waiting"]);
        assert_eq!(lab.column("evictions"), [0, 0, 1, 0]);
        assert_says(&lab.ok("scavenge why old/2"), &["node1", "not mended"]);

        lab.ok("touch pool/mended; scavenge resume; scavenge retry");
        let _worker = lab.start("scavenge worker");
        lab.ok("scavenge wait");
        let attempts: [Value; 4] = [1, 2, 2, 1].map(|attempt| json!({ "attempt": attempt }));
        assert_eq!(lab.column("result"), attempts);
        assert_eq!(lab.read("pool/results/old/3/state"), "half\n");
        lab.await_no_work_folders();

        lab.ok("scavenge stop; rm -r pool/private/store.*");
        lab.exits(3, "scavenge status");
        lab.ok("scavenge repair");
        assert_eq!(lab.column("input"), ["done", "failed", "saved", "waiting"]);
        assert_eq!(lab.column("result"), attempts);
    }
}

#[test]
fn the_letters_in_a_pool_of_every_format_are_read_and_no_task_runs_again() {
    for format in 1..=FORMAT {
        let lab = with_a_pool(format!("{format}-with-letters"));
        lab.ok("scavenge resume");
        let _worker = lab.start("scavenge worker");
        lab.exits(1, "scavenge wait");

        // A task of format 1 could leave no submission.
        let tasks = if format == 1 { 3 } else { 4 };
        assert_eq!(lab.column("state"), ["done", "failed", "done", "done"][..tasks]);
        assert_eq!(lab.column("batch"), ["old", "old", "old", "child"][..tasks]);
        assert_eq!(lab.column("attempts"), [1; 4][..tasks]);
        assert_eq!(lab.json("cat pool/results/old/1/result.json"), json!({ "attempt": 1 }));
        assert_says(&lab.ok("scavenge why old/2"), &["node1", "in a letter"]);
        lab.ok("scavenge stop");
        assert!(!lab.ok("ls -A pool/private/inbox").contains("unreadable"));
    }
}

#[test]
fn a_fleet_of_an_earlier_release_is_slurms_and_keeps_its_json() {
    let lab = with_a_pool("2-with-a-fleet");
    let (then, now) = (lab.json("cat fleets.json"), lab.json("scavenge pilots list --json"));
    for (field, value) in then[0].as_object().unwrap() {
        assert_eq!(now[0][field], *value, "{field}");
    }
    assert_eq!(now[0]["scheduler"], "slurm");

    lab.script(
        "sbatch",
        &format!("echo \"sbatch $*\" >>{}; echo $$", lab.path("record").display()),
    );
    ["squeue", "scancel", "scontrol"].into_iter().for_each(|name| lab.script(name, "true"));
    lab.ok("scavenge submit -- true; scavenge resume");
    lab.await_record("sbatch", 1);
    assert_says(&lab.recorded("sbatch")[0], &["--partition=scavenger --gres=gpu:2 --time=30"]);
}

#[test]
fn a_pools_format_is_raised_by_its_first_coordinator_and_not_by_a_look() {
    let lab = with_a_pool(1);
    for (command, format) in [("status", 1), ("resume", FORMAT)] {
        lab.ok(&format!("scavenge {command}"));
        assert_eq!(lab.json("cat pool/private/pool.json")["format"], format);
    }
}

#[test]
fn a_copy_of_a_pool_of_an_earlier_format_gets_an_id_of_its_own() {
    let lab = with_a_pool(2);
    let line = format!(
        "2026-01-01T00:00:00Z  INFO coordinating {} at 127.0.0.1:9\n",
        lab.pool().display()
    );
    lab.write("pool/coordinator.log", &line);
    let id = |pool| lab.json(&format!("cat {pool}/private/pool.json"))["id"].clone();
    let first = id("pool");
    lab.ok("cp -a pool copy; scavenge resume --pool copy; scavenge resume");
    assert!(id("pool") == first && id("copy") != first);
}

/// ZeroMQ's opening for this kind of socket, and then a message of that protocol version.
fn words_of_version(version: u16, socket: &str) -> Vec<u8> {
    let greeting = [&SIGNATURE[..], &[3, 0], b"NULL", &[0; 48]].concat();
    let ready = [b"\x05READY\x0bSocket-Type\0\0\0\x06", socket.as_bytes()].concat();
    let message = [&version.to_be_bytes()[..], b"unheard of"].concat();
    [greeting, vec![4, ready.len() as u8], ready, vec![0, message.len() as u8], message].concat()
}

/// A coordinator of another release, as far as its peers can tell. It holds the pool, under a lease
/// that no test outlasts, and greets every caller until it is dropped.
struct OtherRelease {
    address: SocketAddr,
    is_over: Arc<AtomicBool>,
}

impl Drop for OtherRelease {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn coordinator_of_version(lab: &Lab, version: u16) -> OtherRelease {
    let pool = Pool::open(&lab.pool()).unwrap().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let own = Contact::of_this_process(vec![address.to_string()], seconds(600), &pool);
    pool.publish(&Contact { protocol: version, program: "/opt/other scavenge".into(), ..own })
        .unwrap();
    lab.hand_over(&pool.contact_file());
    let holder = format!("0.600000.{}.{}", ProcessId::current().unwrap(), pool.id());
    lab.ok(&format!("cd pool/private/owner; old=$(ls); mv $old ${{old/free/{holder}}}"));

    let certificate = CertificateDer::from_pem_file(pool.key_file()).unwrap();
    let key = PrivateKeyDer::from_pem_file(pool.key_file()).unwrap();
    #[allow(deprecated, reason = "the provider that the gate uses")]
    let builder = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![certificate], key).unwrap());
    let answer = move |stream: io::Result<TcpStream>| {
        let tls = ServerConnection::new(config.clone()).unwrap();
        let mut stream = StreamOwned::new(tls, stream.unwrap());
        let _ = stream.write_all(&words_of_version(version, "ROUTER"));
        let _ = stream.read_to_end(&mut Vec::new());
    };
    let is_over = Arc::new(AtomicBool::new(false));
    let other = OtherRelease { address, is_over: is_over.clone() };
    std::thread::spawn(move || {
        listener.incoming().take_while(|_| !is_over.load(SeqCst)).for_each(answer)
    });
    other
}

/// With one waiting task.
fn under_an_earlier_coordinator() -> (Lab, OtherRelease) {
    let lab = Lab::new();
    lab.ok("scavenge submit --name old -- echo ran; scavenge stop; rm pool/stopped");
    let earlier = coordinator_of_version(&lab, VERSION - 1);
    (lab, earlier)
}

#[test]
fn a_command_says_how_to_replace_an_earlier_coordinator_and_that_works() {
    let (lab, _earlier) = under_an_earlier_coordinator();
    for command in ["status", "wait", "submit -- true"] {
        let said = lab.exits(3, &format!("scavenge {command}")).stderr;
        assert_says(&said, &["is of an earlier release", "hint: `scavenge resume` replaces it"]);
    }
    assert_eq!(lab.contact().unwrap()["protocol"], VERSION - 1);

    let said = lab.exits(0, "scavenge resume").stderr;
    assert_says(&said, &["replacing a coordinator of an earlier release"]);
    assert_eq!(lab.column("state"), ["waiting"]);
    assert!(!lab.ok("scavenge status").contains("did not end cleanly"));
}

#[test]
fn stop_ends_an_earlier_coordinator() {
    let (lab, _earlier) = under_an_earlier_coordinator();
    lab.ok("scavenge stop");
    assert_eq!(lab.contact(), None);
    assert_says(&lab.ok("ls pool/private/owner"), &[".free."]);
    assert_eq!(lab.column("state"), ["waiting"]);
}

#[test]
fn a_worker_that_heals_replaces_an_earlier_coordinator_and_another_waits_for_that() {
    let (lab, _earlier) = under_an_earlier_coordinator();
    let said = lab.exits(3, "scavenge worker --idle-exit 2s").stderr;
    assert_says(&said, &["is of an earlier release", "hint: `scavenge resume` replaces it"]);

    let waiting = lab.start("scavenge worker");
    waiting.await_saying("still trying");
    let _healing = lab.start("scavenge worker --heal");
    waiting.await_saying("connected to the coordinator");
    lab.ok("scavenge wait");
    assert_eq!(lab.ok("scavenge logs old/1"), "ran\n");
}

#[test]
fn a_command_in_a_task_does_not_fail_under_an_earlier_coordinator() {
    let (lab, _earlier) = under_an_earlier_coordinator();
    let in_a_task = "SCAVENGE_TASK=old/1 SCAVENGE_SCRATCH=$TMPDIR scavenge";
    assert_says(&lab.ok(&format!("{in_a_task} tasks")), &["old/1"]);
    lab.ok(&format!("{in_a_task} submit --name child -- true"));
    assert_eq!(lab.contact().unwrap()["protocol"], VERSION - 1);
    lab.ok("scavenge resume");
    assert_eq!(lab.column("batch"), ["old", "child"]);
}

#[test]
fn a_worker_and_a_command_of_another_protocol_version_say_so_and_leave() {
    let lab = Lab::new();
    lab.create_pool();
    let _later = coordinator_of_version(&lab, VERSION + 1);

    let versions = format!("protocol version {}, and this scavenge speaks {VERSION}", VERSION + 1);
    assert_says(
        &lab.exits(3, "scavenge worker").stderr,
        &[&versions, "hint: use the same scavenge"],
    );
    assert_says(&lab.exits(3, "scavenge status").stderr, &[&versions, "hint: stop the pool with"]);
    assert_says(&lab.exits(3, "scavenge resume").stderr, &["`'/opt/other scavenge' stop`"]);
}

#[test]
fn a_coordinator_tells_a_peer_of_another_protocol_version_its_own() {
    let lab = Lab::new();
    lab.ok("scavenge submit -- true");
    let mut stream = knock_with(&lab, Some("pool/private/key.pem"));
    stream.write_all(&words_of_version(VERSION + 1, "DEALER")).unwrap();
    stream.read_exact(&mut [0; 64]).unwrap();
    let [_ready, answer] = [(); 2].map(|()| {
        let mut head = [0; 2];
        stream.read_exact(&mut head).unwrap();
        let mut frame = vec![0; head[1].into()];
        stream.read_exact(&mut frame).unwrap();
        frame
    });
    assert_eq!(answer[..2], VERSION.to_be_bytes());
    assert_eq!(lab.status()["workers"], 0);
}
