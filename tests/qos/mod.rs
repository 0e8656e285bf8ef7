//! Pools on a recent Slurm with accounting and preemption by QOS. Each test has a site of its own.

mod memory;
mod rules;
mod unattended;

use crate::support::{Lab, source, until};
use std::ops::Deref;
use std::path::Path;

pub struct Site(Lab);

impl Site {
    fn start() -> Self {
        Self::start_with("")
    }

    /// `settings` are variables for `tests/qos/site`.
    fn start_with(settings: &str) -> Self {
        let mut site = Self(Lab::new().with("SCAVENGE_LEASE", "8s"));
        let built = Path::new(env!("CARGO_BIN_EXE_scavenge")).parent().unwrap().display();
        site.as_root(&format!(
            "{settings} SHARE={built} {} up .",
            source("tests/qos/site").display()
        ));
        site.0.door = Some(site.path("door"));
        site
    }

    /// The user's jobs, in this format of `squeue`.
    fn jobs(&self, filter: &str, format: &str) -> Vec<String> {
        let listing = self.ok(&format!("squeue -h --me {filter} -o '{format}'"));
        listing.lines().map(String::from).collect()
    }

    fn await_standby(&self) {
        until("there is a standby", || {
            self.jobs("-t PD", "%E").iter().any(|it| it.contains("singleton"))
        });
    }

    /// Owners preempt whatever runs on these nodes.
    fn take_nodes(&self, nodes: &str) {
        self.as_root(&format!("sbatch -A owners -w {nodes} --gres=gpu:2 -o /dev/null --wrap true"));
    }

    /// Its pid means something else outside the site.
    fn kill_coordinator(&self) {
        self.ok(&format!("kill -9 {}", self.coordinator()));
    }

    /// This types no command of Scavenge's, which could restart the pool.
    fn await_results(&self, batch: &str, count: usize) {
        let results = || std::fs::read_dir(self.pool().join("results").join(batch));
        until("all results are there", || results().is_ok_and(|it| it.count() == count));
        until("squeue is empty", || self.jobs("", "%i").is_empty());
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
        let mut down = std::process::Command::new(source("tests/qos/site"));
        let _ = down.arg("down").arg(self.path("")).status();
    }
}
