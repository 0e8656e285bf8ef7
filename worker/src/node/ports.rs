//! A TCP port for each seat, as `torchrun` would otherwise take the same one in every task.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The seats' ports lie below those of gangs, and below those that the kernel hands out.
const PORTS: Range<u16> = 15_000..20_000;

/// A port that no other worker on this node gives out until this is dropped.
pub struct Reserved {
    number: u16,
    /// The port itself must stay free for the task, so a name that the kernel keeps unique is held.
    _claim: UnixDatagram,
}

impl Reserved {
    pub fn any() -> Option<Self> {
        let reserve = |number| {
            let name = SocketAddr::from_abstract_name(format!("scavenge-port-{number}")).ok()?;
            let claim = UnixDatagram::bind_addr(&name).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100).find_map(reserve)
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
