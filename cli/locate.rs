//! Finding the pool that a command means.

use crate::render::{say, shown_path};
use scavenge_common::pool::{DEFAULT_NAME, Pool};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::{Text, quoted};
use std::path::{Path, PathBuf};

/// The user's own pool, below the home folder.
const OWN_POOL: &str = ".scavenge/pool";

#[derive(Clone)]
pub struct Location {
    path: PathBuf,
    /// Whether no pool was named, and none is in or above the current folder.
    is_by_default: bool,
}

impl Location {
    pub fn new(given: Option<PathBuf>) -> Self {
        let found = given.or_else(|| Pool::nearest(&std::env::current_dir().ok()?));
        let is_by_default = found.is_none();
        let path = found.unwrap_or_else(|| DEFAULT_NAME.into());
        Self { path: std::path::absolute(&path).unwrap_or(path), is_by_default }
    }

    /// The user's own pool in place of a new one in the current folder. People submit jobs from
    /// many folders, and expect one queue.
    pub fn for_jobs(self) -> Self {
        Self { path: own_pool().filter(|_| self.is_by_default).unwrap_or(self.path), ..self }
    }

    /// As [`for_jobs`](Self::for_jobs), if the user's own pool exists.
    pub fn or_that_of_jobs(self) -> Self {
        Some(self.clone().for_jobs()).filter(|it| it.path.exists()).unwrap_or(self)
    }

    pub fn is_by_default(&self) -> bool {
        self.is_by_default
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn existing(&self) -> Result<Option<Pool>, Problem> {
        Pool::open(&self.path)
    }

    pub fn open(&self) -> Result<Pool, Problem> {
        self.clone().or_that_of_jobs().existing()?.ok_or_else(|| {
            Problem::pool(
                format!("there is no pool at {}", self.path.display()),
                "name one with --pool DIR, or make one with `scavenge run` or `scavenge submit`",
            )
        })
    }

    pub fn open_or_create(&self) -> Result<Pool, Problem> {
        match self.existing() {
            Ok(Some(pool)) => return Ok(pool),
            Err(problem) if self.path.join("private").exists() => return Err(problem),
            // If the pool cannot be read because it cannot be made, creating it will say so.
            _ => {}
        }
        let pool = Pool::create(&self.path)?;
        say(format!("created the pool {}", shown_path(pool.root())));
        Ok(pool)
    }
}

/// Adds where else a job may be that `pool` does not have, as a pool that is near hides the user's
/// own.
pub fn with_the_other_pool(mut problem: Problem, pool: &Pool) -> Problem {
    let own = own_pool().filter(|_| problem.kind == ProblemKind::NoSuchTask);
    if let Some(own) = own.and_then(|it| it.canonicalize().ok()).filter(|it| it != pool.root()) {
        let own = Text::from(quoted(own.as_os_str().as_encoded_bytes()));
        problem.hint += &format!("; jobs that were submitted with no pool near need --pool {own}");
    }
    problem
}

fn own_pool() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(OWN_POOL))
}

pub fn current_folder() -> Result<PathBuf, Problem> {
    std::env::current_dir().map_err(|error| {
        Problem::usage(format!("cannot tell the current folder: {error}"), "cd to one that exists")
    })
}

const TRIALS: &str = "-trials";

/// The folder beside a pool for the output of commands that are tried by hand.
pub fn trials(pool: &Path) -> PathBuf {
    let mut name = pool.components().as_path().as_os_str().to_owned();
    name.push(TRIALS);
    name.into()
}

pub fn holds_trials(folder: &Path) -> bool {
    folder
        .to_str()
        .and_then(|it| it.strip_suffix(TRIALS))
        .is_some_and(|it| Pool::is_at(it.as_ref()))
}
