//! The worker's side of its keepers.

use super::{Command, Order, VERB, family, read_frame, write_frame};
use crate::machine::{Exit, Status};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc::UnboundedReceiver;

/// Signals and kills for a command that is running.
pub type Orders = UnboundedReceiver<Order>;

#[derive(Clone)]
pub struct Keepers(Arc<Mutex<Shared>>);

struct Shared {
    idle: Vec<Keeper>,
    /// The worker's children that are no part of a task.
    own: BTreeSet<i32>,
}

struct Keeper {
    socket: UnixStream,
    process: Child,
}

impl Keepers {
    /// Makes this process adopt the orphans of a keeper that is killed.
    pub fn new() -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        // A job script may have started helpers before it became the worker.
        let own = family::descendants(&BTreeSet::new()).into_iter().collect();
        Ok(Self(Arc::new(Mutex::new(Shared { idle: Vec::new(), own }))))
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a child of the worker's from being taken for a task's orphan.
    pub fn spare(&self, pid: Option<u32>) {
        self.shared().own.extend(pid.map(u32::cast_signed));
    }

    /// Returns only when every process of the command is gone.
    pub async fn run(&self, command: Command, orders: &mut Orders) -> Exit {
        let mut keeper = match self.take() {
            Ok(keeper) => keeper,
            Err(error) => return Status::CannotStart(format!("no keeper: {error}")).into(),
        };
        let (mut from_keeper, mut to_keeper) = keeper.socket.split();
        let relay = async {
            write_frame(&mut to_keeper, &Order::Run(Box::new(command))).await;
            while let Some(order) = orders.recv().await {
                write_frame(&mut to_keeper, &order).await;
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = read_frame(&mut from_keeper) => exit,
            never = relay => never,
        };
        if let Some(exit) = exit {
            self.shared().idle.push(keeper);
            return exit;
        }
        let _ = keeper.process.kill().await;
        self.kill_orphans().await;
        Status::KeeperLost.into()
    }

    fn take(&self) -> io::Result<Keeper> {
        while let Some(mut keeper) = self.shared().idle.pop() {
            if let Ok(None) = keeper.process.try_wait() {
                return Ok(keeper);
            }
        }
        let (socket, theirs) = UnixStream::pair()?;
        // This is the running program even after an upgrade has replaced its file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("scavenge").arg(VERB).stdin(OwnedFd::from(theirs.into_std()?));
        // In a group of its own, it outlives a SIGKILL of the worker's group, and cleans up.
        let process = command.stdout(Stdio::null()).process_group(0).spawn()?;
        self.spare(process.id());
        Ok(Keeper { socket, process })
    }

    async fn kill_orphans(&self) {
        loop {
            let orphans = family::descendants(&self.shared().own);
            if orphans.is_empty() {
                return;
            }
            family::signal(&orphans, Signal::SIGKILL);
            tokio::time::sleep(Duration::from_millis(20)).await;
            for orphan in orphans {
                let _ = waitpid(Pid::from_raw(orphan), Some(WaitPidFlag::WNOHANG));
            }
        }
    }
}
