//! Whether a coordinator can keep a store here, and whether an existing pool is whole.

use super::{Finding, Level};
use crate::client::Client;
use crate::stale::{Check, Kind, Stale};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::{files, tree};
use std::net::SocketAddr;
use std::path::Path;

/// A throwaway pool, so that looking starts nothing in the real one.
pub struct Trial(pub Pool);

impl Trial {
    pub fn within(folder: &Path) -> Result<Self, Problem> {
        Pool::create(&files::sibling(&folder.join("trial"))).map(Self)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = tree::remove(self.0.root());
    }
}

/// Why a coordinator on this host could not start in a pool within `folder`.
pub async fn start_error(folder: &Path, listen: SocketAddr) -> Option<String> {
    // Take any free port, as a real coordinator may hold the given one.
    let listen = SocketAddr::new(listen.ip(), 0);
    let tried = async { scavenge_coordinator::try_out(&Trial::within(folder)?.0, listen).await };
    tried.await.err().map(|error| format!("{error:#}"))
}

pub fn judge(place: &str, start_error: Option<&str>) -> Finding {
    match start_error {
        None => Level::Ok.of(format!("a coordinator can start {place}"), ""),
        Some(cause) => Level::Problem.of(
            format!("no coordinator can start {place}: {cause}"),
            "it must rename and sync files in the pool, make a socket in /tmp, and open a port",
        ),
    }
}

pub async fn examine(pool: Pool) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(pool.key().err().map(|it| Level::Note.about(it)));
    if let Err(problem) = scavenge_coordinator::check::in_child(&pool) {
        findings.push(Level::Problem.about(problem));
        return Ok(findings);
    }
    findings.push(Level::Ok.of("the pool's store is whole", ""));
    let stale = Stale::among(&mut Client::new(pool), &Selection::Pool, Check::default()).await?;
    findings.extend(stale.problems(Kind::Missing).into_iter().map(|it| Level::Note.about(it)));
    Ok(findings)
}
