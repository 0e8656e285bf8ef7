//! Pools that earlier releases wrote, and peers of other releases.

use super::gate::{SIGNATURE, knock_with};
use crate::support::{Lab, assert_says, source};
use scavenge_common::pool::{Contact, FORMAT};
use scavenge_common::protocol::VERSION;
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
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

/// ZeroMQ's opening for this kind of socket, and then a message of the next protocol version.
fn words_from_the_future(socket: &str) -> Vec<u8> {
    let greeting = [&SIGNATURE[..], &[3, 0], b"NULL", &[0; 48]].concat();
    let ready = [b"\x05READY\x0bSocket-Type\0\0\0\x06", socket.as_bytes()].concat();
    let message = [&(VERSION + 1).to_be_bytes()[..], b"unheard of"].concat();
    [greeting, vec![4, ready.len() as u8], ready, vec![0, message.len() as u8], message].concat()
}

#[test]
fn a_worker_and_a_command_of_another_protocol_version_say_so_and_leave() {
    let lab = Lab::new();
    let pool = lab.create_pool();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = vec![listener.local_addr().unwrap().to_string()];
    let (host, started) = Default::default();
    pool.publish(&Contact {
        host,
        pid: 0,
        addresses,
        lease_ms: 60_000,
        started,
        edition: 0,
        pool: None,
    })
    .unwrap();
    lab.hand_over(&pool.contact_file());
    let certificate = CertificateDer::from_pem_file(pool.key_file()).unwrap();
    let key = PrivateKeyDer::from_pem_file(pool.key_file()).unwrap();
    #[allow(deprecated, reason = "the provider that the gate uses")]
    let builder = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![certificate], key).unwrap());
    let answer = move |stream: io::Result<TcpStream>| {
        let tls = ServerConnection::new(config.clone()).unwrap();
        let mut stream = StreamOwned::new(tls, stream.unwrap());
        stream.write_all(&words_from_the_future("ROUTER")).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    };
    let coordinator = std::thread::spawn(move || listener.incoming().take(2).for_each(answer));

    let versions = format!("protocol version {}, and this scavenge speaks {VERSION}", VERSION + 1);
    assert_says(
        &lab.exits(3, "scavenge worker").stderr,
        &[&versions, "hint: use the same scavenge"],
    );
    assert_says(&lab.exits(3, "scavenge status").stderr, &[&versions, "hint: stop the pool with"]);
    coordinator.join().unwrap();
}

#[test]
fn a_coordinator_tells_a_peer_of_another_protocol_version_its_own() {
    let lab = Lab::new();
    lab.ok("scavenge submit -- true");
    let mut stream = knock_with(&lab, Some("pool/private/key.pem"));
    stream.write_all(&words_from_the_future("DEALER")).unwrap();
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
