//! Carries ZeroMQ's bytes between hosts, inside mutual TLS.
//!
//! The zeromq crate has no authentication, and a frame that declares a huge size aborts the
//! process. So it never faces the network: no byte reaches it before the peer has shown the key.

use crate::key::{Key, SERVER_NAME};
use crate::time::seconds;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;

const HANDSHAKE_TIME: Duration = seconds(20);

/// Past this many unfinished handshakes the oldest is dropped, so that silent connections can
/// neither use up our file descriptors nor shut out a peer that has the key.
fn most_handshakes() -> usize {
    let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    (descriptors / 2).min(4096) as usize
}

/// Joins each peer that has the key to the Unix socket `inside`. Dropping this closes them all.
pub(crate) async fn admit(listener: TcpListener, key: Key, inside: PathBuf) {
    let (mut handshakes, mut admitted) = (JoinSet::new(), JoinSet::new());
    let (mut by_age, most) = (VecDeque::<AbortHandle>::new(), most_handshakes());
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let Ok((stream, _)) = accepted else {
                    // Out of file descriptors, most likely; some will be freed.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                by_age.retain(|handshake| !handshake.is_finished());
                if by_age.len() >= most && let Some(oldest) = by_age.pop_front() {
                    oldest.abort();
                }
                let _ = stream.set_nodelay(true);
                let handshake = timeout(HANDSHAKE_TIME, key.acceptor.accept(stream));
                by_age.push_back(handshakes.spawn(handshake));
            }
            Some(finished) = handshakes.join_next() => {
                if let Ok(Ok(Ok(outside))) = finished {
                    let inside = inside.clone();
                    admitted.spawn(async move {
                        if let Ok(inside) = UnixStream::connect(inside).await {
                            carry(outside, inside).await;
                        }
                    });
                }
            }
            Some(_) = admitted.join_next() => {}
        }
    }
}

pub(crate) async fn enter(address: &str, key: &Key) -> io::Result<TlsStream<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    key.connector.connect(SERVER_NAME.try_into().map_err(io::Error::other)?, stream).await
}

/// Copies both ways until either side ends: ZeroMQ has no use for half a connection.
pub(crate) async fn carry(outside: impl AsyncRead + AsyncWrite, mut inside: UnixStream) {
    let (mut from_outside, mut to_outside) = tokio::io::split(outside);
    let (mut from_inside, mut to_inside) = inside.split();
    tokio::select! {
        _ = tokio::io::copy(&mut from_outside, &mut to_inside) => {}
        _ = tokio::io::copy(&mut from_inside, &mut to_outside) => {}
    }
}
