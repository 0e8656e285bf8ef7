//! Messages that workers leave in the pool when no coordinator answers.

use crate::files;
use crate::ids::WorkerId;
use crate::pool::Pool;
use crate::protocol::worker::FromWorker;
use crate::protocol::{decode, encode};
use std::path::PathBuf;
use std::{fs, io};

#[derive(Clone, Debug, PartialEq)]
pub struct Letter {
    /// Its file's name, by which it is removed.
    pub name: String,
    pub from: WorkerId,
    pub message: FromWorker,
}

fn folder(pool: &Pool) -> PathBuf {
    pool.private().join("inbox")
}

/// Returns once the message is on disk.
pub fn post(pool: &Pool, from: WorkerId, message: &FromWorker) -> io::Result<()> {
    let name = format!("{from}-{:016x}", fastrand::u64(..));
    files::write_whole(&folder(pool).join(name), &encode(&(from, message)))
}

/// Every whole letter. One that cannot be decoded is set aside under a hidden name.
pub fn read(pool: &Pool) -> io::Result<Vec<Letter>> {
    let mut letters = Vec::new();
    for entry in fs::read_dir(folder(pool))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || !entry.file_type()?.is_file() {
            continue;
        }
        let Some(bytes) = files::if_present(fs::read(entry.path()))? else { continue };
        match decode(&bytes) {
            Ok((from, message)) => letters.push(Letter { name, from, message }),
            Err(error) => {
                tracing::warn!("setting aside {name:?} in the inbox: {error}");
                fs::rename(entry.path(), folder(pool).join(format!(".unreadable-{name}")))?;
            }
        }
    }
    Ok(letters)
}

/// A letter that cannot be removed is read again, which does no harm.
pub fn remove(pool: &Pool, name: &str) {
    let _ = fs::remove_file(folder(pool).join(name));
}
