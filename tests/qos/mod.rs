//! Pools on a recent Slurm with accounting and preemption by QOS. Each test has a site of its own.

mod memory;
mod rules;
mod unattended;

use crate::support::{Lab, Site, until};

impl Site {
    fn start() -> Self {
        Self::start_with("")
    }

    fn start_with(settings: &str) -> Self {
        Self::with(Lab::new(), &format!("SERVICES=slurm {settings}"))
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

    fn await_results(&self, batch: &str, count: usize) {
        self.await_published(batch, count);
        until("squeue is empty", || self.jobs("", "%i").is_empty());
    }
}
