//! Each seat's processes live under a keeper: a small process that adopts every orphan below it,
//! and kills them all when the command ends or the worker goes, by SIGKILL included.

mod family;
mod folders;
mod handle;
mod kept;
mod logs;
mod process;
mod warm;

pub(crate) use folders::Folders;
pub(crate) use handle::{Keeper, Keepers, Orders};
pub use process::main;

use scavenge_common::environment::Environment;
use scavenge_common::text::Text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The argument by which `scavenge` becomes a keeper.
pub const VERB: &str = "keeper";

/// The files in a warm process's folder. The last holds the request in hand.
pub const WARM_FILES: [&str; 3] = ["requests", "replies", "task"];

/// The keeper answers `Run`, `Ask` and `Retire` with one `Exit` each, and the others not at all.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Run(Box<Command>, Option<Folders>),
    /// From here until `Retire`, this warm command answers each `Ask`. Its pipes go in the folder.
    Host(Box<Command>, Text),
    Ask(Request, Folders),
    Retire,
    Signal(i32),
    Kill,
}

/// One task for a warm process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: String,
    pub line: String,
    pub logs: [Text; 2],
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    pub argv: Vec<Text>,
    pub environment: Environment,
    pub folder: Text,
    /// For its standard output and its standard error.
    pub logs: [Text; 2],
    /// Whether what it leaves behind could be saving a checkpoint.
    pub saves: bool,
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Option<()> {
    let body = rmp_serde::to_vec(message).ok()?;
    to.write_all(&[&(body.len() as u32).to_be_bytes()[..], &body].concat()).await.ok()
}

/// `None` when the other end has gone.
async fn read_frame<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Option<T> {
    let mut body = vec![0; from.read_u32().await.ok()? as usize];
    from.read_exact(&mut body).await.ok()?;
    rmp_serde::from_slice(&body).ok()
}
