//! Finding a gang a free port, and an address of its first member that the others can reach.
//!
//! The port lies below those that the kernel hands out. Each has a door: a second port, on which the
//! first member's worker listens for as long as the attempt lasts. The door keeps other gangs on the
//! node off the port, and answers the other members with the meeting's token.

use scavenge_common::addresses;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::gang::Meeting;
use scavenge_common::time::seconds;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const PORTS: Range<u16> = 25_000..30_000;
/// How far below its port a door is.
const DOOR: u16 = 5000;
const KNOCKING_TIME: Duration = seconds(3);

/// Closed when dropped.
pub struct Door(#[expect(dead_code, reason = "held for its drop")] JoinSet<()>);

pub async fn propose(pool: &Pool) -> io::Result<(Meeting, Door)> {
    // A pool whose coordinator is on loopback has all its workers on this host.
    let is_loopback = |it: &String| it.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
    let is_one_host = pool.contact().is_some_and(|it| it.addresses.iter().all(is_loopback));
    let interface = if is_one_host { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let mut failure = io::ErrorKind::AddrInUse.into();
    for port in std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100) {
        let listener = TcpListener::bind((interface, port - DOOR)).await;
        let listener = match (listener, TcpListener::bind((interface, port)).await) {
            (Ok(listener), Ok(_)) => listener,
            (Err(error), _) | (_, Err(error)) => {
                failure = error;
                continue;
            }
        };
        let published = addresses::to_publish(listener.local_addr()?, &[]);
        let hosts = published.iter().filter_map(|it| Some(it.rsplit_once(':')?.0.to_owned()));
        let (token, mut door) = (fastrand::u64(..), JoinSet::new());
        door.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((mut stream, _)) => drop(stream.write_u64(token).await),
                    Err(_) => sleep(Duration::from_millis(50)).await,
                }
            }
        });
        return Ok((Meeting { hosts: hosts.collect(), port, token }, Door(door)));
    }
    Err(failure)
}

/// The meeting with only the hosts at which its door answers.
pub async fn knock(meeting: Meeting) -> Meeting {
    let Meeting { hosts, port, token } = meeting;
    let mut knocks = JoinSet::new();
    for host in hosts.clone() {
        knocks.spawn(async move {
            let door = (host.as_str(), port.saturating_sub(DOOR));
            let answer = async { TcpStream::connect(door).await?.read_u64().await };
            let answer = timeout(KNOCKING_TIME, answer).await;
            matches!(answer, Ok(Ok(theirs)) if theirs == token).then_some(host)
        });
    }
    let reached: Vec<String> = knocks.join_all().await.into_iter().flatten().collect();
    Meeting { hosts: hosts.into_iter().filter(|it| reached.contains(it)).collect(), port, token }
}
