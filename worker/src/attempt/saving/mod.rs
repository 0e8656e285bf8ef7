//! An attempt whose processes are saved: proving that the node can, starting the command under a
//! saver, and carrying out each save that the machine asks for.

mod command;
mod proof;
mod room;
mod saves;

pub use proof::{image_kind, try_out};

use super::{Runner, launch};
use crate::keeper::KeeperOrder;
use crate::machine::{Event, Launch, SaverNews, Status};
use crate::saver::{self, TO_RESTORE};
use crate::workspace::{self, Start, Workspace};
use parking_lot::Mutex;
use proof::{Proofs, Tools};
use room::Room;
use scavenge_common::ids::AttemptId;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::Text;
use scavenge_common::tree;
use scavenge_common::verdict::{Repeat, Verdict};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;

/// What a worker's savers share.
#[derive(Default)]
pub struct Savers {
    room: OnceLock<Room>,
    proofs: Proofs,
    running: Mutex<BTreeMap<AttemptId, Running>>,
}

/// The thread that saves one attempt. It outlives the command while an image travels.
struct Running {
    orders: mpsc::Sender<Order>,
    is_abandoned: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

enum Order {
    Save {
        is_last: bool,
    },
    /// The keeper's answer to [`KeeperOrder::Record`].
    Receipt(Text),
    /// The command has ended.
    End,
}

/// All that an attempt's saver starts with.
pub struct Enclosure {
    tools: Arc<Tools>,
    start: Start,
    folder: Folder,
    /// The way to give orders to the attempt's keeper.
    keeper: UnboundedSender<KeeperOrder>,
}

/// A saver's folder on the node, which goes when the last copy of this does.
#[derive(Clone)]
pub struct Folder(Arc<OwnedFolder>);

struct OwnedFolder {
    path: PathBuf,
    /// Whether a save is under way that takes up the job's memory.
    takes_memory: AtomicBool,
}

impl Folder {
    fn path(&self) -> &Path {
        &self.0.path
    }

    /// How the task has ended, given the `status` of its saver's process.
    pub fn status(&self, status: Status) -> Status {
        let is_killed = status == Status::Signal(nix::libc::SIGKILL);
        match saver::outcome(self.path()).or(is_killed.then(saver::killed)).unwrap_or(status) {
            // The kernel may have killed the task for the memory that the save took.
            Status::Signal(_) | Status::Code(_) if self.0.takes_memory.load(SeqCst) => {
                Status::Repeat(Repeat::SaveBroke("it ended while its dump took up memory".into()))
            }
            status => status,
        }
    }
}

impl Drop for OwnedFolder {
    fn drop(&mut self) {
        let _ = tree::remove(&self.path);
    }
}

impl Runner {
    /// Makes the files ready for a task whose processes are to be saved. Returns `None` if it has to
    /// run as any other. This blocks.
    pub(super) fn enclose(
        &self,
        launch: &Launch,
        workspace: &Workspace,
        keeper: UnboundedSender<KeeperOrder>,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<Option<Enclosure>, Status> {
        let (attempt, spec) = (launch.work.assignment.attempt, &launch.work.spec);
        let note = |note| drop(self.events.send(Event::Saver(attempt, SaverNews::Note(note))));
        let room = self.savers.room.get_or_init(|| Room::find(&self.node.scratch));
        let folder = room.new_folder().map_err(workspace::folders_failed)?;
        let tools = self.savers.proofs.for_attempt(self, launch, room).inspect_err(|problem| {
            note(format!("it cannot be saved on this node: {}", problem.cause));
            let cause = format!("tasks run unsaved on a node, as {}", problem.cause);
            let _ = self.events.send(Event::Remark(
                Problem::pool(cause, &problem.hint).about(ProblemKind::Unsaved),
            ));
        });
        let (fit, umask) = (
            tools.as_ref().ok().map(|it| &it.fit),
            launch::umask(&self.node, spec, &launch.prepared),
        );
        let start = workspace.take_up(fit, &folder.path().join(TO_RESTORE), umask, is_abandoned);
        let start = start.map_err(workspace::folders_failed)?;
        start.notes.iter().cloned().for_each(note);
        if start.is_given_up {
            note("it is saved no more, after what happened before".into());
        }
        Ok(tools.ok().filter(|_| !start.is_given_up).map(|tools| Enclosure {
            tools,
            start,
            folder,
            keeper,
        }))
    }
}

impl Savers {
    pub fn save(&self, attempt: AttemptId, is_last: bool) {
        self.order(attempt, Order::Save { is_last });
    }

    pub(super) fn hear_receipt(&self, attempt: AttemptId, receipt: Text) {
        self.order(attempt, Order::Receipt(receipt));
    }

    fn order(&self, attempt: AttemptId, order: Order) {
        if let Some(running) = self.running.lock().get(&attempt) {
            let _ = running.orders.send(order);
        }
    }

    /// Waits for an image that is on its way, if the next attempt can use it.
    pub(super) async fn finish(&self, attempt: AttemptId, verdict: &Verdict) {
        let Some(Running { orders, is_abandoned, thread }) = self.running.lock().remove(&attempt)
        else {
            return;
        };
        is_abandoned.store(matches!(verdict, Verdict::Done | Verdict::Failed(_)), SeqCst);
        let _ = orders.send(Order::End);
        let _ = thread.await;
    }
}
