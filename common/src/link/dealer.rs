//! A worker's or a command's end of the link.

use crate::gate;
use crate::key::Key;
use crate::node_dir::NodeDir;
use crate::pool::Pool;
use crate::problem::Problem;
use crate::protocol::worker::DEFAULT_LEASE;
use crate::protocol::{FromCoordinator, ToCoordinator, Undecodable, VERSION, decode, encode};
use crate::text::Text;
use crate::time::seconds;
use anyhow::{Context, bail};
use std::time::Duration;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use zeromq::{DealerSocket, Socket, SocketRecv, SocketSend};

const PAGES_IN_FLIGHT: usize = 64;
const CONNECT_TIME: Duration = seconds(5);
/// The head start of each address over the next.
const STAGGER: Duration = Duration::from_millis(100);

/// One connection. A DEALER never reconnects, so a broken link is replaced by a new one.
pub struct Link {
    socket: DealerSocket,
    /// Holds the one task that carries the bytes; the link ends when that task does.
    carrier: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("no coordinator has published an address")]
    NoAddress,
    #[error("no answer from the coordinator on {host} ({})", .tries.join("; "))]
    NoAnswer { host: String, tries: Vec<String> },
    #[error(transparent)]
    NoKey(Problem),
    #[error(
        "the pool's coordinator is of an earlier release: it speaks protocol version {0}, and this \
         scavenge speaks {VERSION}"
    )]
    Older(u16),
    #[error(
        "the pool's coordinator is of a later release: it speaks protocol version {version}, and \
         this scavenge speaks {VERSION}"
    )]
    Newer { version: u16, program: Text },
}

/// What to do about [`Unreachable::Older`].
pub const HOW_TO_UPGRADE: &str = "`scavenge resume` replaces it, and the tasks that are running go back \
    in the queue; if you started it yourself, start `scavenge coordinator` again in the same way";

impl Link {
    /// Reads the published addresses and the key afresh, and takes the first at which the
    /// coordinator answers. It waits for each address a few seconds, or `patience` if that is
    /// longer.
    pub async fn connect(pool: &Pool, patience: Duration) -> Result<Self, Unreachable> {
        let contact = pool.contact().ok_or(Unreachable::NoAddress)?;
        let key = pool.key().map_err(Unreachable::NoKey)?;
        let mut racing = JoinSet::new();
        for (place, address) in (0..).zip(contact.addresses) {
            let key = key.clone();
            racing.spawn(async move {
                if place > 0 {
                    sleep(STAGGER * place).await;
                }
                let greeted =
                    timeout(patience.max(CONNECT_TIME), Self::greet(&address, &key)).await;
                greeted.context("timed out").flatten().map_err(|error| (address, error))
            });
        }
        let mut tries = Vec::new();
        while let Some(Ok(outcome)) = racing.join_next().await {
            match outcome {
                Ok(link) => return Ok(link),
                Err((address, error)) => match error.downcast_ref() {
                    Some(&Undecodable::Version(version)) if version < VERSION => {
                        return Err(Unreachable::Older(version));
                    }
                    Some(&Undecodable::Version(version)) => {
                        return Err(Unreachable::Newer { version, program: contact.program });
                    }
                    _ => tries.push(format!("{address}: {error}")),
                },
            }
        }
        Err(Unreachable::NoAnswer { host: contact.host, tries })
    }

    /// Whether the coordinator answers at this one address.
    pub async fn try_address(address: &str, key: &Key) -> anyhow::Result<()> {
        timeout(CONNECT_TIME, Self::greet(address, key)).await.context("timed out")?.map(drop)
    }

    async fn greet(address: &str, key: &Key) -> anyhow::Result<Self> {
        let outside = gate::enter(address, key).await?;
        let folder = NodeDir::for_socket().context("cannot make a folder in /tmp")?;
        let path = folder.path().join("link");
        let listener = UnixListener::bind(&path)?;
        let mut carrier = JoinSet::new();
        carrier.spawn(async move {
            if let Ok((inside, _)) = listener.accept().await {
                gate::carry(outside, inside).await;
            }
        });
        let mut link = Self { socket: DealerSocket::new(), carrier };
        link.socket.connect(&super::endpoint(&path)).await?;
        link.send(ToCoordinator::Greeting).await?;
        link.receive().await?;
        Ok(link)
    }

    pub async fn send(&mut self, mut message: ToCoordinator) -> anyhow::Result<()> {
        if let Some(inputs) = message.inputs().filter(|inputs| inputs.len() > 1) {
            let of_total = inputs.len();
            for (count, page) in (1..).zip(std::mem::take(inputs).into_pages()) {
                self.send_whole(&ToCoordinator::Inputs { page, of_total }).await?;
                // Wait for an answer now and then, or ZeroMQ would queue all the pages.
                if count % PAGES_IN_FLIGHT == 0 {
                    self.send_whole(&ToCoordinator::Greeting).await?;
                    timeout(DEFAULT_LEASE, self.receive()).await??;
                }
            }
        }
        self.send_whole(&message).await
    }

    async fn send_whole(&mut self, message: &ToCoordinator) -> anyhow::Result<()> {
        Ok(timeout(CONNECT_TIME, self.socket.send(encode(message).into())).await??)
    }

    /// Waits for the coordinator's next message. It is safe to cancel.
    pub async fn receive(&mut self) -> anyhow::Result<FromCoordinator> {
        let message = tokio::select! {
            biased;
            message = self.socket.recv() => message?,
            _ = self.carrier.join_next() => {
                // The last messages of a coordinator that is leaving may still be in the socket.
                match timeout(Duration::from_millis(20), self.socket.recv()).await {
                    Ok(message) => message?,
                    Err(_) => bail!("the connection was closed"),
                }
            }
        };
        Ok(decode(message.get(0).context("empty message")?)?)
    }
}
