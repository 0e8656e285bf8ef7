//! The keeper itself. Its standard input is a socket to the worker.

use super::folders::Maker;
use super::kept::{Cues, Kept};
use super::warm::Host;
use super::{Order, read_frame, write_frame};
use crate::machine::Status;
use std::io;
use std::os::fd::AsFd;
use tokio::net::UnixStream;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc::unbounded_channel;

pub async fn main() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let _ = nix::sys::prctl::set_name(c"keeper");
    // Slurm may signal every process of the job. Handlers, unlike SIG_IGN, are not inherited.
    let survived = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let _handlers = survived.map(unix::signal);
    let deaths = unix::signal(SignalKind::child())?;
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (from_worker, mut to_worker) = UnixStream::from_std(socket)?.into_split();
    let (forward, orders) = unbounded_channel();
    tokio::spawn(async move {
        let mut from_worker = tokio::io::BufReader::new(from_worker);
        while let Some(order) = read_frame(&mut from_worker).await {
            let _ = forward.send(order);
        }
    });
    let (mut cues, mut maker) = (Cues { orders, deaths }, Maker::default());
    while let Some(order) = cues.orders.recv().await {
        let exit = match order {
            Order::Run(command, folders) => {
                let spawn = || Kept::spawn(&command).map_err(Status::CannotStart);
                match folders.iter().try_for_each(|it| maker.make(it)).and_then(|()| spawn()) {
                    Ok(mut kept) => {
                        kept.watch(&mut cues).await;
                        let exit = kept.finish();
                        folders.iter().for_each(|it| maker.take_back(it));
                        exit
                    }
                    Err(status) => status.into(),
                }
            }
            Order::Host(command, folder) => {
                let mut host = Host::new(*command, folder);
                while let Some((request, folders)) = host.next_request(&mut cues).await {
                    let exit = match maker.make(&folders) {
                        Ok(()) => host.ask(request, &mut cues).await,
                        Err(status) => status.into(),
                    };
                    maker.take_back(&folders);
                    write_frame(&mut to_worker, &exit).await;
                }
                host.retire(&mut cues).await;
                Status::Code(0).into()
            }
            // What they were meant for has ended.
            _ => continue,
        };
        write_frame(&mut to_worker, &exit).await;
    }
    Ok(())
}
