//! The coordinator's end of the link.

use crate::gate;
use crate::input::InputList;
use crate::key::Key;
use crate::node_dir::NodeDir;
use crate::protocol::{FromCoordinator, ToCoordinator, Undecodable, decode, encode};
use bytes::Bytes;
use futures_channel::mpsc::Receiver;
use futures_util::{FutureExt, StreamExt};
use std::collections::HashMap;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use zeromq::{RouterSocket, Socket, SocketEvent, SocketRecv, SocketSend, ZmqMessage};

/// One connection, as the ROUTER names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer(Bytes);

pub enum Incoming {
    Message(Peer, ToCoordinator),
    Closed(Peer),
}

pub struct Router {
    socket: RouterSocket,
    events: Receiver<SocketEvent>,
    /// The inputs that each peer has sent ahead of its next message, and how many it will send in
    /// all.
    inputs: HashMap<Peer, (InputList, usize)>,
    _gate: JoinSet<()>,
    _folder: NodeDir,
}

impl Router {
    pub async fn open(listener: TcpListener, key: Key) -> anyhow::Result<Self> {
        let folder = NodeDir::for_socket()?;
        folder.sweep();
        let path = folder.path().join("router");
        let mut socket = RouterSocket::new();
        let events = socket.monitor();
        socket.bind(&super::endpoint(&path)).await?;
        let mut gate = JoinSet::new();
        gate.spawn(gate::admit(listener, key, path));
        Ok(Self { socket, events, inputs: HashMap::new(), _gate: gate, _folder: folder })
    }

    /// Waits for a peer's message or disconnection, and is safe to cancel. Greetings, and peers of
    /// other versions, are answered here.
    pub async fn receive(&mut self) -> Incoming {
        loop {
            let message = tokio::select! {
                Ok(message) = self.socket.recv() => message,
                event = self.events.next() => match event {
                    Some(SocketEvent::Disconnected(id)) => {
                        let peer = Peer(id.into());
                        self.inputs.remove(&peer);
                        return Incoming::Closed(peer);
                    }
                    _ => continue,
                },
            };
            let (Some(id), Some(body)) = (message.get(0), message.get(1)) else { continue };
            let peer = Peer(id.clone());
            match decode(body) {
                Ok(ToCoordinator::Greeting) | Err(Undecodable::Version(_)) => {
                    self.send(&peer, &FromCoordinator::Greeting);
                }
                Ok(ToCoordinator::Inputs { page, of_total }) => {
                    self.inputs
                        .entry(peer)
                        .or_insert((InputList::default(), of_total))
                        .0
                        .append(page);
                }
                Ok(mut message) => {
                    match message.inputs().zip(self.inputs.remove(&peer)) {
                        Some((_, (ahead, total))) if ahead.len() != total => continue,
                        Some((own, (ahead, _))) => *own = ahead,
                        None => {}
                    }
                    return Incoming::Message(peer, message);
                }
                Err(error) => tracing::warn!("ignoring a peer's message: {error}"),
            }
        }
    }

    /// Never waits: a send left waiting on one peer's full queue would hang the whole ROUTER. The
    /// message is dropped instead, as the protocol allows.
    pub fn send(&mut self, peer: &Peer, message: &FromCoordinator) {
        let mut frames = ZmqMessage::from(encode(message));
        frames.push_front(peer.0.clone());
        if self.socket.send(frames).now_or_never().is_none() {
            tracing::warn!("dropping a message for a peer that does not read");
        }
    }
}
