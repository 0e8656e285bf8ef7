//! The worker's side of its keepers.

use super::{Command, KeeperMessage, KeeperOrder, News, VERB, descendants, frame};
use crate::machine::{Exit, Status, WarmId, Work};
use crate::node::ports::Reserved;
use crate::recorder::Brief;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;
use scavenge_common::process::stat;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// A keeper that has not answered a kill within this time may be unable to act.
const KILLING_TIME: Duration = seconds(2);

/// Signals and kills for a command that is running.
pub type Orders = UnboundedReceiver<KeeperOrder>;

#[derive(Clone)]
pub struct Keepers(Arc<Mutex<Shared>>);

struct Shared {
    idle: Vec<Keeper>,
    /// The keepers that host a warm process, between its tasks.
    warm: BTreeMap<WarmId, Keeper>,
    /// The worker's children that are no part of a task.
    own: BTreeSet<i32>,
}

pub struct Keeper {
    socket: UnixStream,
    process: Child,
    /// Whether the keeper has been told to host a warm process.
    pub is_host: bool,
    /// A port for the keeper's commands to listen on. No two of them run at once.
    port: Option<Reserved>,
    /// The work that the keeper was last briefed for.
    briefed: Option<Arc<Work>>,
}

impl Keeper {
    pub fn pid(&self) -> i32 {
        self.process.id().map_or(0, u32::cast_signed)
    }

    pub fn port(&self) -> Option<u16> {
        self.port.as_ref().map(Reserved::number)
    }

    /// Briefs the keeper, unless its last work was of the same command.
    pub async fn brief(&mut self, work: &Arc<Work>, brief: impl FnOnce() -> Brief) {
        let is_alike = |it: &Work| {
            Arc::ptr_eq(&it.spec, &work.spec) && it.assignment.revision == work.assignment.revision
        };
        if !self.briefed.as_deref().is_some_and(is_alike) {
            self.briefed = Some(work.clone());
            let _ = self.socket.write_all(&frame(&KeeperOrder::Brief(brief().into()))).await;
        }
    }

    pub async fn host(&mut self, command: Command, folder: Text) {
        self.is_host = true;
        let _ = self.socket.write_all(&frame(&KeeperOrder::Host(command.into(), folder))).await;
    }
}

impl Keepers {
    /// Makes this process adopt the orphans of a keeper that is killed.
    pub fn new() -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        // A job script may have started helpers before it became the worker.
        let own = descendants::own().into_iter().collect();
        Ok(Self(Arc::new(Mutex::new(Shared { idle: Vec::new(), warm: BTreeMap::new(), own }))))
    }

    /// Keeps a child of the worker's from being taken for a task's orphan.
    pub fn spare(&self, pid: Option<u32>) {
        self.0.lock().own.extend(pid.map(u32::cast_signed));
    }

    /// The number of warm processes that are between tasks, besides `own`.
    pub fn idle_warm_processes(&self, own: Option<WarmId>) -> u32 {
        self.0.lock().warm.keys().filter(|id| Some(**id) != own).count() as u32
    }

    /// Runs a command, and returns only when every process of it is gone.
    pub async fn run(&self, command: Command, orders: &mut Orders) -> Exit {
        match self.take(None).await {
            Ok(keeper) => {
                self.order(keeper, None, KeeperOrder::Run(command.into()), orders, drop).await
            }
            Err(exit) => exit,
        }
    }

    /// Ends a warm command, and returns only when every process of it is gone.
    pub async fn retire(&self, warm: WarmId) {
        let keeper = self.0.lock().warm.remove(&warm);
        if let Some(mut keeper) = keeper {
            keeper.is_host = false;
            self.order(keeper, None, KeeperOrder::Retire, &mut unbounded_channel().1, drop).await;
        }
    }

    /// Waits for the answer to `first`, passing `orders` on, and puts the keeper back.
    pub async fn order(
        &self,
        mut keeper: Keeper,
        warm: Option<WarmId>,
        first: KeeperOrder,
        orders: &mut Orders,
        hear: impl Fn(News),
    ) -> Exit {
        let (pid, mut was_stopped) = (keeper.pid(), false);
        let (from_keeper, mut to_keeper) = keeper.socket.split();
        let mut from_keeper = tokio::io::BufReader::with_capacity(512, from_keeper);
        let relay = async {
            let _ = to_keeper.write_all(&frame(&first)).await;
            while let Some(order) = orders.recv().await {
                if stat(pid).is_ok_and(|stat| stat.state == 'T') {
                    was_stopped = true;
                    descendants::signal([pid], Signal::SIGCONT);
                }
                let _ = to_keeper.write_all(&frame(&order)).await;
                if let KeeperOrder::Kill = order {
                    tokio::time::sleep(KILLING_TIME).await;
                    descendants::signal(descendants::of(pid, &BTreeSet::new()), Signal::SIGKILL);
                    // The task may have stopped the keeper again, up to its last moment.
                    tokio::time::sleep(KILLING_TIME).await;
                    descendants::signal([pid], Signal::SIGCONT);
                }
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = read_exit(&mut from_keeper, hear) => exit,
            never = relay => never,
        };
        let Some(mut exit) = exit else {
            let _ = keeper.process.kill().await;
            self.kill_orphans().await;
            return Status::KeeperLost.into();
        };
        if was_stopped {
            tracing::warn!("keeper {pid} had been stopped, and was woken");
            exit.log_tail += "\n[scavenge found this task's keeper stopped, and woke it]\n";
        }
        match warm {
            Some(warm) => drop(self.0.lock().warm.insert(warm, keeper)),
            None => self.0.lock().idle.push(keeper),
        }
        exit
    }

    /// The keeper of that warm process, or else a free one.
    pub async fn take(&self, warm: Option<WarmId>) -> Result<Keeper, Exit> {
        let host = warm.and_then(|warm| self.0.lock().warm.remove(&warm));
        if let Some(mut host) = host {
            if let Ok(None) = host.process.try_wait() {
                return Ok(host);
            }
            self.kill_orphans().await;
        }
        self.free_one().map_err(|error| Status::CannotStart(format!("no keeper: {error}")).into())
    }

    fn free_one(&self) -> io::Result<Keeper> {
        while let Some(mut keeper) = self.0.lock().idle.pop() {
            if let Ok(None) = keeper.process.try_wait() {
                return Ok(keeper);
            }
        }
        let (socket, theirs) = UnixStream::pair()?;
        // This is the running program even after an upgrade has replaced its file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("scavenge").arg(VERB).stdin(OwnedFd::from(theirs.into_std()?));
        // In a group of its own, the keeper outlives a SIGKILL of the worker's group, and cleans
        // up.
        let process = command.stdout(Stdio::null()).process_group(0).spawn()?;
        self.spare(process.id());
        Ok(Keeper { socket, process, is_host: false, port: Reserved::any(), briefed: None })
    }

    async fn kill_orphans(&self) {
        loop {
            let orphans = descendants::of(Pid::this().as_raw(), &self.0.lock().own);
            if orphans.is_empty() {
                return;
            }
            descendants::signal(orphans.iter().copied(), Signal::SIGKILL);
            tokio::time::sleep(Duration::from_millis(20)).await;
            for orphan in orphans {
                let _ = waitpid(Pid::from_raw(orphan), Some(WaitPidFlag::WNOHANG));
            }
        }
    }
}

/// Reads a keeper's messages up to the exit. `None` when the keeper has gone.
async fn read_exit(from: &mut (impl AsyncRead + Unpin), hear: impl Fn(News)) -> Option<Exit> {
    loop {
        let mut body = vec![0; from.read_u32().await.ok()? as usize];
        from.read_exact(&mut body).await.ok()?;
        match rmp_serde::from_slice(&body).ok()? {
            KeeperMessage::News(news) => hear(news),
            KeeperMessage::Exit(exit) => return Some(exit),
        }
    }
}
