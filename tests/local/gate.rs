//! Only someone who can read the pool's key can talk to it.

use crate::support::{Lab, assert_says};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};

/// How every ZeroMQ greeting starts.
pub(super) const SIGNATURE: [u8; 10] = [0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0x7f];

fn knock(lab: &Lab) -> TcpStream {
    let stream =
        TcpStream::connect(lab.contact().unwrap()["addresses"][0].as_str().unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// Waits for the other end to close, and checks that it said no more than a TLS alert.
fn assert_turned_away(mut stream: TcpStream) {
    let mut answer = Vec::new();
    let ending = stream.read_to_end(&mut answer).err().map(|error| error.kind());
    assert!(matches!(ending, None | Some(std::io::ErrorKind::ConnectionReset)), "{ending:?}");
    assert!(answer.len() <= 7, "{answer:?}");
}

/// As a peer that trusts the pool, and shows the key in `key_file`.
pub(super) fn knock_with(lab: &Lab, key_file: Option<&str>) -> impl Read + Write + use<> {
    let certificate = |file: &str| CertificateDer::from_pem_file(lab.path(file)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("pool/private/key.pem")).unwrap();
    #[allow(deprecated, reason = "the provider that the gate uses")]
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match key_file {
        Some(file) => {
            let key = PrivateKeyDer::from_pem_file(lab.path(file)).unwrap();
            builder.with_client_auth_cert(vec![certificate(file)], key).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let tls =
        ClientConnection::new(Arc::new(config), "scavenge.invalid".try_into().unwrap()).unwrap();
    StreamOwned::new(tls, knock(lab))
}

/// Whether such a peer gets through to ZeroMQ.
fn is_admitted(lab: &Lab, key_file: Option<&str>) -> bool {
    let mut greeting = [0; 10];
    knock_with(lab, key_file).read_exact(&mut greeting).is_ok() && greeting == SIGNATURE
}

#[test]
fn strangers_at_the_port_are_refused_while_work_goes_on() {
    let lab = Lab::new();
    lab.write("hold.40", "");
    lab.ok("scavenge submit --range 1-40 -- witness {} 0.05; scavenge --pool other submit -- true");
    let coordinator = lab.coordinator();
    let silent: Vec<TcpStream> = (0..200).map(|_| knock(&lab)).collect();
    let _worker = lab.start("scavenge worker");

    let mut random = fastrand::Rng::with_seed(3);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(4096).collect();
    // A greeting, then a frame that declares a huge size, which aborts a bare zeromq socket.
    let huge_frame =
        [&SIGNATURE[..], &[3, 0], b"NULL", &[0; 48], &[6], &(u64::MAX >> 1).to_be_bytes()].concat();
    for bytes in [&noise[..], b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", &huge_frame] {
        let mut stream = knock(&lab);
        stream.write_all(bytes).unwrap();
        assert_turned_away(stream);
    }
    assert!(is_admitted(&lab, Some("pool/private/key.pem")));
    assert!(!is_admitted(&lab, Some("other/private/key.pem")));
    assert!(!is_admitted(&lab, None));
    lab.ok("scavenge --pool other stop; rm other/stopped");
    let mut contact = lab.contact().unwrap();
    contact.as_object_mut().unwrap().remove("pool");
    lab.write("other/coordinator.json", &contact.to_string());
    let said = lab.exits(3, "scavenge --pool other worker --idle-exit 2s").stderr;
    assert_says(&said, &["never reached a coordinator", "certificate"]);

    silent.into_iter().for_each(assert_turned_away);
    lab.ok("rm hold.40; scavenge wait");
    assert_eq!((lab.coordinator(), lab.total("attempts")), (coordinator, 40));
}

#[test]
fn the_key_and_the_environment_are_private_and_never_printed() {
    let lab = Lab::new();
    let shown = lab.ok("exec 2>&1; umask 000; export API_TOKEN=hunter2-secret
        scavenge run --local --retries 0 -- false
        for verb in status tasks results 'pilots list'; do scavenge $verb; scavenge $verb --json; done");
    assert!(!shown.contains("hunter2") && !shown.contains("PRIVATE KEY"));
    let holders =
        lab.ok("grep -rlE 'hunter2|PRIVATE KEY' pool | sort | xargs stat -c '%a %n' pool/private");
    assert_eq!(
        holders,
        "700 pool/private\n600 pool/private/key.pem\n600 pool/private/ledger.1\n600 pool/private/store.1/db\n"
    );
}

#[test]
fn a_worker_tries_each_published_address() {
    let lab = Lab::new();
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _coordinator =
        lab.start_coordinator(&format!("--advertise {}", deaf.local_addr().unwrap()));
    assert_eq!(lab.contact().unwrap()["addresses"][0], deaf.local_addr().unwrap().to_string());
    lab.ok("scavenge run --local -- true");
}
