//! Finding the pool that a command means.

use crate::render::{say, shown_path};
use scavenge_common::pool::{DEFAULT_NAME, Pool};
use scavenge_common::problem::Problem;
use std::path::PathBuf;

pub struct Location(PathBuf);

impl Location {
    pub fn new(given: Option<PathBuf>) -> Self {
        let nearest = || Pool::nearest(&std::env::current_dir().ok()?);
        let path = given.or_else(nearest).unwrap_or_else(|| DEFAULT_NAME.into());
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    pub fn path(&self) -> &std::path::Path {
        &self.0
    }

    pub fn existing(&self) -> Result<Option<Pool>, Problem> {
        Pool::open(&self.0)
    }

    pub fn open(&self) -> Result<Pool, Problem> {
        self.existing()?.ok_or_else(|| {
            Problem::pool(
                format!("there is no pool at {}", self.0.display()),
                "name one with --pool DIR, or make one with `scavenge run` or `scavenge submit`",
            )
        })
    }

    pub fn open_or_create(&self) -> Result<Pool, Problem> {
        match self.existing() {
            Ok(Some(pool)) => return Ok(pool),
            Err(problem) if self.0.join("private").exists() => return Err(problem),
            // If the pool cannot be read because it cannot be made, creating it will say so.
            _ => {}
        }
        let pool = Pool::create(&self.0)?;
        say(format!("created the pool {}", shown_path(pool.root())));
        Ok(pool)
    }
}

pub fn current_folder() -> Result<PathBuf, Problem> {
    std::env::current_dir().map_err(|error| {
        Problem::usage(format!("cannot tell the current folder: {error}"), "cd to one that exists")
    })
}
