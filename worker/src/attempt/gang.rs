//! Finding a gang a free port, and an address of its first member that the others can reach.
//!
//! The port lies below those that the kernel hands out. A little below it is a probe port, on which
//! the first member's worker listens for as long as the attempt lasts. That keeps other gangs on
//! the node off the port, and answers the other members with the gang's token.

use crate::machine::{Launch, Status};
use crate::pool_link::PoolLink;
use parking_lot::Mutex;
use scavenge_common::addresses;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::time::seconds;
use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const PORTS: Range<u16> = 25_000..30_000;
/// How far below a gang's port its probe port is.
const PROBE_OFFSET: u16 = 5000;
const PROBE_TIME: Duration = seconds(3);

/// The probe ports of the gangs whose first member is on this worker. Each closes when it is
/// dropped.
#[derive(Default)]
pub struct GangListeners(Mutex<BTreeMap<AttemptId, JoinSet<()>>>);

impl GangListeners {
    /// The first member proposes a rendezvous, and the others probe its addresses.
    pub async fn rendezvous(&self, launch: &Launch, pool_link: &PoolLink) -> Status {
        if !launch.work.leads()
            && let Some(proposed) = launch.rendezvous.clone()
        {
            return Status::Ready(probe(proposed).await);
        }
        match propose(pool_link.is_on_one_host()).await {
            Ok((rendezvous, answering)) => {
                self.0.lock().insert(launch.work.assignment.attempt, answering);
                Status::Ready(rendezvous)
            }
            Err(error) => Status::CannotStart(format!("no free port for the gang: {error}")),
        }
    }

    pub fn close(&self, attempt: AttemptId) {
        self.0.lock().remove(&attempt);
    }
}

async fn propose(is_one_host: bool) -> io::Result<(Rendezvous, JoinSet<()>)> {
    let interface = if is_one_host { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let mut failure = io::ErrorKind::AddrInUse.into();
    for port in std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100) {
        let listener = TcpListener::bind((interface, port - PROBE_OFFSET)).await;
        let listener = match (listener, TcpListener::bind((interface, port)).await) {
            (Ok(listener), Ok(_)) => listener,
            (Err(error), _) | (_, Err(error)) => {
                failure = error;
                continue;
            }
        };
        let published = addresses::to_publish(listener.local_addr()?, &[]);
        let hosts = published.iter().filter_map(|it| Some(it.rsplit_once(':')?.0.to_owned()));
        let (token, mut answering) = (fastrand::u64(..), JoinSet::new());
        answering.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((mut stream, _)) => drop(stream.write_u64(token).await),
                    Err(_) => sleep(Duration::from_millis(50)).await,
                }
            }
        });
        return Ok((Rendezvous { hosts: hosts.collect(), port, token }, answering));
    }
    Err(failure)
}

/// Keeps only the hosts at which the rendezvous's probe port answers.
async fn probe(rendezvous: Rendezvous) -> Rendezvous {
    let Rendezvous { hosts, port, token } = rendezvous;
    let mut probes = JoinSet::new();
    for host in hosts.clone() {
        probes.spawn(async move {
            let address = (host.as_str(), port.saturating_sub(PROBE_OFFSET));
            let answer = async { TcpStream::connect(address).await?.read_u64().await };
            let answer = timeout(PROBE_TIME, answer).await;
            matches!(answer, Ok(Ok(theirs)) if theirs == token).then_some(host)
        });
    }
    let reached: Vec<String> = probes.join_all().await.into_iter().flatten().collect();
    Rendezvous { hosts: hosts.into_iter().filter(|it| reached.contains(it)).collect(), port, token }
}
