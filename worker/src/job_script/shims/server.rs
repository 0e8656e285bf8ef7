//! The worker's side of the shims.

use super::ShimRequest;
use crate::machine::Event;
use crate::shim_folder::{SOCKET, link_commands};
use parking_lot::Mutex;
use scavenge_common::environment::SHIMS;
use scavenge_common::ids::AttemptId;
use scavenge_common::node_dir::NodeDir;

use scavenge_deploy::types::JobAction;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

/// The most bytes in a shim request.
const LONGEST_REQUEST: u64 = 1 << 16;

pub struct ShimServer {
    folder: NodeDir,
    callers: Callers,
}

/// The attempts that are running, by their `SCAVENGE_SCRATCH`.
type Callers = Arc<Mutex<BTreeMap<PathBuf, Caller>>>;

struct Caller {
    attempt: AttemptId,
    /// The calls of `sbatch` that wait to be admitted.
    submitting: Vec<oneshot::Sender<()>>,
}

impl ShimServer {
    pub fn open(events: UnboundedSender<Event>) -> io::Result<Self> {
        let shims = Self { folder: NodeDir::for_socket()?, callers: Callers::default() };
        link_commands(&shims.shims(), std::process::id().cast_signed())?;
        let listener = UnixListener::bind(shims.shims().join(SOCKET))?;
        let callers = shims.callers.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        _ = tokio::spawn(hear(stream, callers.clone(), events.clone()))
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(shims)
    }

    pub fn shims(&self) -> PathBuf {
        self.folder.path().join(SHIMS)
    }

    pub fn register(&self, scratch: &Path, attempt: AttemptId) {
        self.callers.lock().insert(scratch.to_owned(), Caller { attempt, submitting: Vec::new() });
    }

    pub fn admit(&self, attempt: AttemptId) {
        for caller in self.callers.lock().values_mut().filter(|it| it.attempt == attempt) {
            caller.submitting.drain(..).for_each(|call| _ = call.send(()));
        }
    }

    pub fn unregister(&self, scratch: &Path) {
        self.callers.lock().remove(scratch);
    }
}

async fn hear(mut stream: UnixStream, callers: Callers, events: UnboundedSender<Event>) {
    let mut bytes = Vec::new();
    let _ = (&mut stream).take(LONGEST_REQUEST).read_to_end(&mut bytes).await;
    let Ok((scratch, action)) = rmp_serde::from_slice::<ShimRequest>(&bytes) else { return };
    let (admit, admitted) = oneshot::channel();
    let Some(attempt) = callers.lock().get_mut(scratch.path()).map(|caller| {
        match action {
            JobAction::Submit { .. } => caller.submitting.push(admit),
            _ => _ = admit.send(()),
        }
        caller.attempt
    }) else {
        return;
    };
    if events.send(Event::Requested(attempt, action)).is_ok() && admitted.await.is_ok() {
        let _ = stream.write_u8(0).await;
    }
}
