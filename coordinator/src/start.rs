//! A coordinator's life: taking the pool, opening its store and its port, and handing it on.

use crate::commit::{SharedOwner, Writer};
use crate::machine::Machine;
use crate::owner::{Deposed, Owner};
use crate::publish::Publisher;
use crate::serve::Server;
use crate::store::Store;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use scavenge_common::key::Key;
use scavenge_common::link::Switchboard;
use scavenge_common::pool::{Contact, Pool};
use scavenge_common::problem::Problem;
use scavenge_common::process::host_name;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::{addresses, files, inbox, protocol};
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};
use tokio::net::{TcpListener, TcpSocket};

pub struct Settings {
    pub listen: SocketAddr,
    pub advertise: Vec<String>,
    pub lease: Duration,
    /// Started on demand: it leaves when long idle, and does not undo a `stop`.
    pub detached: bool,
}

pub enum Outcome {
    Finished,
    /// Another coordinator is alive.
    AlreadyOwned,
    /// The store could not be written. sled recovers only in a new process, so start one.
    DiskFull,
}

pub async fn run(pool: &Pool, settings: Settings) -> anyhow::Result<Outcome> {
    if pool.is_full() {
        tracing::warn!("the pool's disk or quota is full; waiting for room");
        while pool.is_full() {
            if settings.detached && pool.is_stopped() {
                return Ok(Outcome::Finished);
            }
            thread::sleep(seconds(1));
        }
    }
    // Each worker takes three descriptors: its connection, and both ends of the gate's.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let key = pool.key()?;
    let error = match own_and_serve(pool, key, settings).await {
        Ok(outcome) => return Ok(outcome),
        Err(error) => error.downcast::<io::Error>()?,
    };
    if error.get_ref().is_some_and(|cause| cause.is::<Deposed>()) {
        return Err(
            Problem::pool(error.to_string(), "nothing that was acknowledged is lost").into()
        );
    }
    if files::means_full(&error) || pool.is_full() {
        return Ok(Outcome::DiskFull);
    }
    Err(Problem::pool(
        format!("cannot use the store of the pool {}: {error}", pool.root().display()),
        "once its file system works again, `scavenge resume` recovers all that was acknowledged",
    )
    .into())
}

async fn own_and_serve(pool: &Pool, key: Key, settings: Settings) -> anyhow::Result<Outcome> {
    let Some(mut owner) = Owner::acquire(pool, settings.lease)? else {
        return Ok(Outcome::AlreadyOwned);
    };
    let folder = owner.take_store()?;
    let listener = listen(settings.listen).inspect_err(|_| _ = owner.release())?;
    if !settings.detached {
        pool.set_stopped(false)?;
    }
    let store = Store::open(&folder)?;
    files::sync(&folder.join("conf")).and_then(|()| files::sync(&folder))?;
    let was_stopped = pool.is_stopped();
    let mut machine = Machine::new(settings.lease, was_stopped, Timestamp::now());
    store.load(|record| machine.restore(record))?;
    let letters = inbox::read(pool)?;

    let contact = Contact {
        host: host_name(),
        pid: std::process::id(),
        addresses: addresses::to_publish(listener.local_addr()?, &settings.advertise),
        lease_ms: settings.lease.as_millis().try_into()?,
        started: Timestamp::now(),
        edition: protocol::EDITION,
    };
    let switchboard = Switchboard::open(listener, key).await?;
    let (commits, to_commit) = mpsc::channel();
    owner.renew()?;
    let owner = SharedOwner::new(owner);
    let publisher = Publisher::new(pool.clone(), owner.clone());
    let server =
        Server::new(pool.clone(), machine, store.clone(), switchboard, commits, publisher)?;
    pool.publish(&contact)?;
    tracing::info!("coordinating {} at {}", pool.root().display(), contact.addresses.join(", "));

    let writer = Writer {
        pool: pool.clone(),
        store,
        owner: owner.clone(),
        contact,
        completions: server.completions(),
        was_stopped,
    };
    let writer = thread::Builder::new().spawn(move || writer.run(to_commit))?;
    server.serve(letters, settings.detached).await?;

    // The store is closed once the writer has dropped it.
    let _ = writer.join();
    let mut owner = owner.lock();
    owner.renew()?;
    let _ = std::fs::remove_file(pool.contact_file());
    owner.release()?;
    Ok(Outcome::Finished)
}

fn listen(address: SocketAddr) -> Result<TcpListener, Problem> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // After a restart, every worker knocks at once.
        socket.listen(4096)
    };
    open().map_err(|error| {
        Problem::pool(
            format!("cannot listen on {address}: {error}"),
            "choose another address with --listen or SCAVENGE_LISTEN; port 0 takes any free one",
        )
    })
}
