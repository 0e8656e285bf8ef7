//! The addresses at which other hosts may reach a listener on this one.

use crate::process::host_name;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The addresses to publish for a listener at `bound`, best first. Which of this host's networks
/// other hosts can reach is for them to find.
pub fn to_publish(bound: SocketAddr, advertised: &[String]) -> Vec<String> {
    let port = bound.port();
    let mut addresses: Vec<String> = advertised.iter().map(|it| with_port(it, port)).collect();
    if !bound.ip().is_unspecified() {
        addresses.push(bound.to_string());
        return addresses;
    }
    if advertised.is_empty() {
        addresses.push(format!("{}:{port}", host_name()));
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
        let routable = interfaces.filter(|it| !it.is_loopback() && !it.is_link_local());
        let served = routable.map(|it| it.ip()).filter(|ip| ip.is_ipv4() || bound.is_ipv6());
        addresses.extend(served.map(|ip| SocketAddr::new(ip, port).to_string()));
    }
    addresses.push(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port).to_string());
    addresses
}

fn with_port(address: &str, port: u16) -> String {
    match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if address.contains(':') => address.to_owned(),
        Err(_) => format!("{address}:{port}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_on_loopback_publishes_nothing_else() {
        assert_eq!(to_publish("127.0.0.1:9".parse().unwrap(), &[]), ["127.0.0.1:9"]);
    }

    #[test]
    fn advertised_addresses_take_the_bound_port_unless_they_have_one() {
        let advertised = ["login-ib", "gateway:22", "::1"].map(String::from);
        let published = to_publish("0.0.0.0:9".parse().unwrap(), &advertised);
        assert_eq!(published, ["login-ib:9", "gateway:22", "[::1]:9", "127.0.0.1:9"]);
    }
}
