//! Pools on a real Slurm. Each test has a cluster of its own.

mod fleets;
mod gangs;
mod habits;
mod own_job;
mod preemption;
mod receipts;
mod saves;
mod sbatch;
mod seeing;
mod sites;
mod steps;
mod workflows;

use crate::support::{Lab, source, until};
use std::collections::BTreeSet;
use std::ops::Deref;

pub struct Cluster(Lab);

#[derive(Debug)]
pub struct Pilot {
    id: u64,
    state: String,
    node: String,
    /// Epoch seconds.
    started: Option<u64>,
    preempted: Option<u64>,
}

impl Pilot {
    fn is_preempted(&self) -> bool {
        self.preempted.is_some() || self.state == "PREEMPTED"
    }

    fn was_preempted_young(&self) -> bool {
        self.preempted.zip(self.started).is_some_and(|(end, start)| end <= start + 2)
    }

    /// In the queue or on a node, and not on its way out.
    fn counts(&self) -> bool {
        ["PENDING", "RUNNING", "SUSPENDED"].contains(&&*self.state) && !self.is_preempted()
    }
}

impl Cluster {
    /// `settings` are variables for `tests/slurm/cluster`, which may refer to the lab's files.
    fn start(lab: Lab, settings: &str) -> Self {
        let conf = lab.path("slurm/slurm.conf").display().to_string();
        let cluster = Self(lab.with("SLURM_CONF", &conf));
        cluster
            .as_root(&format!("{settings} {} up slurm", source("tests/slurm/cluster").display()));
        cluster
    }

    /// Every pilot so far, but for standbys that were never called on. This goes round any `squeue`
    /// that a test has put on `PATH`.
    fn pilots(&self) -> Vec<Pilot> {
        let format = "JobID:|,State:|,NodeList:|,StartTime:|,PreemptTime:|,Name:|,Dependency:";
        let listing =
            self.ok(&format!("SLURM_TIME_FORMAT=%s /usr/bin/squeue -h -t all -S i -O '{format}'"));
        let rows = listing.lines().map(|line| line.split('|').collect::<Vec<_>>());
        let pilot = |row: Vec<&str>| Pilot {
            id: row[0].parse().unwrap(),
            state: row[1].to_owned(),
            node: row[2].to_owned(),
            started: row[3].parse().ok(),
            preempted: row[4].parse().ok(),
        };
        rows.filter(|row| row[5].starts_with("scavenge-") && !row[6].contains("singleton"))
            .map(pilot)
            .collect()
    }

    fn pilots_in(&self, state: &str) -> Vec<Pilot> {
        self.pilots().into_iter().filter(|pilot| pilot.state == state).collect()
    }

    fn take_node(&self, node: &str, seconds: u32) {
        self.ok(&format!(
            "/usr/bin/sbatch -p owner -w {node} --gres=gpu:2 -o /dev/null --wrap 'sleep {seconds}'"
        ));
    }

    fn await_empty_queue(&self) {
        until("squeue is empty", || self.ok("/usr/bin/squeue -h").is_empty());
    }

    #[track_caller]
    fn await_grace_listener(&self) {
        until("a pilot listens for its grace", || self.ok("squeue -hs").contains("grace-li"));
    }

    /// Owners take nodes back until `is_enough` says so, given the number of preemptions. Every
    /// other one takes a pilot that has only just started. Checks all along that there are never
    /// more than `size` pilots.
    fn storm(&self, size: usize, mut is_enough: impl FnMut(usize) -> bool) {
        let (mut hit, mut last) = (BTreeSet::new(), std::time::Instant::now());
        crate::support::within(std::time::Duration::from_secs(600), "the storm has passed", || {
            let pilots = self.pilots();
            assert!(pilots.iter().filter(|pilot| pilot.counts()).count() <= size, "{pilots:?}");
            let mut targets =
                pilots.iter().filter(|it| it.state == "RUNNING" && !hit.contains(&it.id));
            let now = scavenge_common::time::Timestamp::now().0 / 1000;
            let target = match hit.len() % 2 {
                0 if last.elapsed().as_secs() >= 3 => targets.next(),
                0 => None,
                _ => targets
                    .rfind(|it| it.started >= Some(now - 1) || last.elapsed().as_secs() >= 10),
            };
            if let Some(pilot) = target {
                self.take_node(&pilot.node, 1);
                hit.insert(pilot.id);
                last = std::time::Instant::now();
            }
            is_enough(pilots.iter().filter(|pilot| pilot.is_preempted()).count())
        });
    }
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // First, or the coordinator would replace the pilots that `down` cancels.
        let _ = std::fs::write(self.pool().join("stopped"), "");
        self.clear();
        let mut down = std::process::Command::new(source("tests/slurm/cluster"));
        let _ = down.arg("down").arg(self.path("slurm")).status();
    }
}
