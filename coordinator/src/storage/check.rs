//! Whether the store still holds all that was acknowledged.
//!
//! The check uses a copy, as sled cannot open a store without writing to it, and cuts off whatever
//! follows damage. sled may also panic over damage, in any of its threads.

use super::claim::Claim;
use super::epochs::EpochFile;
use super::ledger::Content;
use super::store::{self, Store};
use scavenge_common::files;
use scavenge_common::node_dir::NodeDir;
use scavenge_common::pool::Pool;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::process::own_program;
use scavenge_common::tree;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// The hidden command that runs [`Copy::of`], and prints any problem as JSON.
pub const VERB: &str = "check-store";

/// The pool whose copy is being opened, and the copy's folder.
static UNDER_WAY: Mutex<Option<(PathBuf, PathBuf)>> = Mutex::new(None);

/// A whole copy of the store, on this node's own disk.
pub struct Copy {
    pub store: Store,
    _folder: NodeDir,
}

impl Copy {
    pub fn of(pool: &Pool) -> Result<Self, Problem> {
        let claim = || Claim::read(pool).map_err(|error| unreadable(pool, &error));
        // The owner file is read before the store, because a commit reaches the store first.
        let mut before = claim()?;
        for _ in 0..5 {
            let copied = Self::take(pool, before.as_ref());
            // If the owner file has changed, a coordinator was writing, so try again.
            if copied.is_ok() || std::mem::replace(&mut before, claim()?) == before {
                return copied;
            }
        }
        Self::take(pool, before.as_ref())
    }

    fn take(pool: &Pool, claim: Option<&Claim>) -> Result<Self, Problem> {
        let folder = NodeDir::new().map_err(|error| unreadable(pool, &error))?;
        let acknowledged = acknowledged(pool, claim).map_err(|error| unreadable(pool, &error))?;
        let copy = folder.path().join("store");
        copy_newest(pool, &copy).map_err(|error| match error.raw_os_error() {
            Some(nix::libc::EIO) => damage(pool.root(), &error.to_string()),
            _ => unreadable(pool, &error),
        })?;
        let note = |what| UNDER_WAY.lock().map(|mut it| *it = what).is_ok();
        note(Some((pool.root().to_owned(), folder.path().to_owned())));
        let store = Store::open(&copy).and_then(|it| verify(pool, &it, acknowledged).map(|()| it));
        note(None);
        Ok(Self { store: store.map_err(|error| explain(pool, &error))?, _folder: folder })
    }
}

fn copy_newest(pool: &Pool, to: &Path) -> io::Result<()> {
    // A coordinator that is starting renames the store.
    while let Some(newest) = EpochFile::Store.newest(pool)? {
        match store::copy(&newest, to) {
            Err(_) if EpochFile::Store.newest(pool)? != Some(newest) => {}
            copied => return copied,
        }
    }
    Ok(())
}

/// How many commits the store must have.
pub fn acknowledged(pool: &Pool, claim: Option<&Claim>) -> io::Result<u64> {
    match (claim.and_then(|claim| claim.commits), EpochFile::Ledger.newest(pool)?) {
        (Some(commits), _) => Ok(commits),
        // The ledger is written first, so its last commit may have got no further.
        (None, Some(ledger)) => Ok(Content::of(&ledger)?.last_commit.saturating_sub(1)),
        (None, None) => Ok(0),
    }
}

pub fn verify(pool: &Pool, store: &Store, acknowledged: u64) -> io::Result<()> {
    let lacks = |what: String| Err(io::Error::new(ErrorKind::InvalidData, what));
    let commits = store.tally()?.commits;
    if commits == 0 && store.is_empty()? && (acknowledged > 0 || has_results(pool)) {
        lacks("it is gone or empty".into())
    } else if commits < acknowledged {
        lacks(format!("it lacks the last {} of its {acknowledged} changes", acknowledged - commits))
    } else if !store.matches_its_tally()? {
        lacks("its records do not match their checksum".into())
    } else {
        Ok(())
    }
}

/// Whether the pool has any result. Before format 4, nothing else shows that an empty store has
/// lost its records.
fn has_results(pool: &Pool) -> bool {
    let mut batches = fs::read_dir(pool.all_results()).into_iter().flatten().flatten();
    batches.any(|batch| fs::read_dir(batch.path()).is_ok_and(|mut it| it.next().is_some()))
}

/// Checks the store in a child process, which a panic may end.
pub fn in_child(pool: &Pool) -> Result<(), Problem> {
    let run = || {
        let mut command = Command::new(own_program()?);
        command.args([VERB, "--pool"]).arg(pool.root()).stdin(Stdio::null()).output()
    };
    let ended = run().map_err(|error| unreadable(pool, &error))?;
    match serde_json::from_slice(&ended.stdout) {
        _ if ended.status.success() => Ok(()),
        Ok(problem) => Err(problem),
        Err(_) => Err(Problem::pool(
            format!("the check of the pool's store did not finish ({})", ended.status),
            "it may lack memory here; try on another host",
        )),
    }
}

/// Returns the damage that explains a panic, if a copy was being opened, and deletes that copy. The
/// process must be about to exit.
pub fn blame_for_panic() -> Option<Problem> {
    let (pool, copy) = UNDER_WAY.try_lock().ok()?.take()?;
    let _ = tree::remove(&copy);
    Some(damage(&pool, "it cannot be read"))
}

/// Turns an error from opening or reading a store into a problem: damage, or a system failure.
pub fn explain(pool: &Pool, error: &io::Error) -> Problem {
    // sled's own errors have no OS error number.
    let is_the_systems = error.raw_os_error().is_some()
        || files::means_full(error)
        || error.kind() == ErrorKind::OutOfMemory;
    if is_the_systems { unreadable(pool, error) } else { damage(pool.root(), &error.to_string()) }
}

fn unreadable(pool: &Pool, error: &io::Error) -> Problem {
    let hint = "it is read from a copy in TMPDIR, which needs room; try again";
    Problem::pool(format!("cannot read the pool {}: {error}", pool.root().display()), hint)
}

fn damage(pool: &Path, how: &str) -> Problem {
    Problem::pool(
        format!("the store of the pool {} is damaged: {how}", pool.display()),
        "nothing has been changed; `scavenge repair` rebuilds it, and keeps the results",
    )
    .about(ProblemKind::Damaged)
}
