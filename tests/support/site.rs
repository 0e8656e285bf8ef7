//! A lab whose commands run in a box with real schedulers. See `tests/sites`.

use super::{Lab, source, until};
use std::ops::Deref;
use std::path::Path;

pub struct Site(Lab);

impl Site {
    /// `settings` are variables for `tests/sites/box`.
    pub fn with(lab: Lab, settings: &str) -> Self {
        let mut site = Self(lab.with("SCAVENGE_LEASE", "8s"));
        let built = Path::new(env!("CARGO_BIN_EXE_scavenge")).parent().unwrap().display();
        site.as_root(&format!(
            "{settings} SHARE={built} {} up .",
            source("tests/sites/box").display()
        ));
        site.0.door = Some(site.path("door"));
        site
    }

    /// Its pid means something else outside the site.
    pub fn kill_coordinator(&self) {
        self.ok(&format!("kill -9 {}", self.coordinator()));
    }

    /// This types no command of Scavenge's, which could restart the pool.
    pub fn await_published(&self, batch: &str, count: usize) {
        let results = || std::fs::read_dir(self.pool().join("results").join(batch));
        until("all results are there", || results().is_ok_and(|it| it.count() == count));
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let mut down = std::process::Command::new(source("tests/sites/box"));
        let _ = down.arg("down").arg(self.path("")).status();
    }
}
