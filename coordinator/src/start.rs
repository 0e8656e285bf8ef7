//! A coordinator's life: taking the pool, opening its store and its port, and handing it on.

use crate::commit::Writer;
use crate::completion::Completion;
use crate::machine::format::{Record, RecordKey, Write};
use crate::machine::{Event, Machine};
use crate::query;
use crate::serve::{Server, read_inbox};
use crate::storage::{Deposed, Owner, Storage};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use scavenge_common::ids::WorkerId;
use scavenge_common::key::Key;
use scavenge_common::link::Router;
use scavenge_common::pool::{Contact, Pool};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::{DEFAULT_LEASE, WorkerInfo};
use scavenge_common::text::harmless;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::{addresses, files};
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};
use tokio::net::{TcpListener, TcpSocket};

pub struct Settings {
    pub listen: SocketAddr,
    pub advertise: Vec<String>,
    pub lease: Duration,
    /// Whether the coordinator was started on demand. If so, it leaves when long idle, and does not
    /// undo a `stop`.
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
            pool.give_up_images(0);
            if settings.detached && pool.is_stopped() {
                return Ok(Outcome::Finished);
            }
            thread::sleep(seconds(1));
        }
    }
    // Each worker takes three descriptors: its connection, and both ends of the gate's connection
    // to ZeroMQ.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let error = match own_and_serve(pool, settings).await {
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

async fn own_and_serve(pool: &Pool, settings: Settings) -> anyhow::Result<Outcome> {
    let Some(owner) = Owner::acquire(pool, settings.lease)? else {
        return Ok(Outcome::AlreadyOwned);
    };
    let mut storage = Storage::open(&owner)?;
    if let Some(crash) = &owner.crash {
        tracing::warn!("{}", harmless(&crash.to_string()));
        let _ = pool.record_crash(crash);
    }
    let has_room = pool.keep_reserve();
    let listener = listen(settings.listen).inspect_err(|_| _ = owner.release())?;
    if !settings.detached {
        pool.set_stopped(false)?;
    }
    let (key, strangers) = match pool.key() {
        _ if pool.is_new_copy() => (Key::generate()?, disown_workers(pool, &mut storage)?),
        Ok(key) => (key, Vec::new()),
        Err(_) => (Key::generate()?, Vec::new()),
    };
    pool.mend(&key)?;
    let was_stopped = pool.is_stopped();
    let mut machine = Machine::new(settings.lease, was_stopped, Timestamp::now());
    query::restore(&mut machine, &storage.store, pool)?;
    let letters = read_inbox(pool);

    let addresses = addresses::to_publish(listener.local_addr()?, &settings.advertise);
    let contact = Contact::of_this_process(addresses, settings.lease, pool);
    let router = Router::open(listener, key.clone()).await?;
    let (commits, to_commit) = mpsc::channel();
    owner.hold()?;
    let server = Server::new(owner.clone(), machine, storage.store.clone(), router, commits)?;
    let completions = server.completions();
    for event in
        strangers.into_iter().map(Event::WorkerDied).chain([Event::DiskProbed { full: !has_room }])
    {
        let _ = completions.send(Completion::Event(event));
    }
    pool.publish(&contact)?;
    tracing::info!("coordinating {} at {}", pool.root().display(), contact.addresses.join(", "));

    let writer = Writer { storage, owner: owner.clone(), key, contact, completions, was_stopped };
    let writer = thread::Builder::new().spawn(move || writer.run(to_commit))?;
    server.serve(letters, settings.detached).await?;

    // The store is closed once the writer has dropped it.
    let _ = writer.join();
    owner.hold()?;
    let _ = std::fs::remove_file(pool.contact_file());
    owner.release()?;
    Ok(Outcome::Finished)
}

/// Detaches a copied pool from the original's workers, whose records it has, so that it leaves
/// their processes and jobs alone. Returns those workers.
fn disown_workers(pool: &Pool, storage: &mut Storage) -> io::Result<Vec<WorkerId>> {
    let (mut workers, mut writes) = (Vec::new(), Vec::new());
    storage.store.scan(&RecordKey::workers(), |record| {
        if let Record::Worker(id, info) = record {
            let info = WorkerInfo { pilot: None, process: None, ..info };
            workers.push(id);
            writes.push(Write::Put(Record::Worker(id, info).into()));
        }
    })?;
    storage.commit(writes)?;
    pool.local_workers().try_for_each(std::fs::remove_file).map(|()| workers)
}

/// Does on this host all that a coordinator does to start, in a throwaway pool.
pub async fn try_out(trial: &Pool, address: SocketAddr) -> anyhow::Result<()> {
    let owner = Owner::acquire(trial, DEFAULT_LEASE)?.ok_or(Deposed)?;
    Storage::open(&owner)?.commit(Vec::new())?;
    Router::open(listen(address)?, trial.key()?).await?;
    Ok(owner.release()?)
}

fn listen(address: SocketAddr) -> Result<TcpListener, Problem> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The backlog is long, because after a restart every worker connects at once.
        socket.listen(4096)
    };
    open().map_err(|error| {
        Problem::pool(
            format!("cannot listen on {address}: {error}"),
            "choose another address with --listen or SCAVENGE_LISTEN; port 0 takes any free one",
        )
    })
}
