//! A cluster whose owners take their nodes back, and whose scheduler starts jobs in passes.
//! `bench/sites.py` follows the same rules for a job array.

use crate::world::{Happening, START, World};
use scavenge_common::ids::Name;
use scavenge_common::time::Timestamp;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::time::Duration;

/// How the names begin of the nodes that no owner takes. There are as many as of the others.
pub const FALLBACK_NODES: &str = "f";

/// Its times are seconds.
#[derive(Clone, Debug, Deserialize)]
pub struct Site {
    pub nodes: u32,
    /// The mean time between the scheduler's passes.
    pub cycle: f64,
    pub queue_wait: f64,
    pub grace: f64,
    pub visits: Vec<Visit>,
}

/// When an owner asks for which node, counted from zero, and how long it stays once it has it.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Visit(pub f64, pub u32, pub f64);

/// By node.
#[derive(Default)]
pub struct Owners(BTreeMap<String, Claim>);

#[derive(Default)]
struct Claim {
    /// The stays that begin when the pilot there has gone.
    awaited: Option<Duration>,
    taken_until: Timestamp,
}

#[derive(Debug)]
pub enum Step {
    Pass,
    AskForNode(Visit),
}

fn span(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl World {
    pub fn open_site(&mut self) {
        let Some(site) = self.plan.site.clone() else { return };
        for visit in site.visits {
            self.at(START + span(visit.0), Happening::Site(Step::AskForNode(visit)));
        }
        self.at(START, Happening::Site(Step::Pass));
    }

    pub fn step_site(&mut self, step: Step) {
        let &Site { cycle, queue_wait, grace, .. } = self.plan.site.as_ref().unwrap();
        match step {
            Step::Pass => {
                let next = self.now + span(cycle * (0.5 + self.random.f64()));
                self.at(next, Happening::Site(Step::Pass));
                for job in self.slurm.pending_since(self.now - span(queue_wait)) {
                    self.try_to_start(job);
                }
            }
            Step::AskForNode(Visit(_, number, stay)) => {
                let node = format!("n{}", number + 1);
                *self.owners.0.entry(node.clone()).or_default().awaited.get_or_insert_default() +=
                    span(stay);
                let grace = span(grace).as_millis() as u64;
                match self.slurm.job_on(&node) {
                    Some(job) => self.preempt(Some(job), grace..grace + 1),
                    None => self.hand_over(&node),
                }
            }
        }
    }

    /// For a node that has no pilot.
    pub fn hand_over(&mut self, node: &str) {
        if let Some(claim) = self.owners.0.get_mut(node)
            && let Some(stay) = claim.awaited.take()
        {
            claim.taken_until = claim.taken_until.max(self.now) + stay;
        }
    }

    /// Those on which the fleet's pilots may start now, unless another is there.
    pub fn lent_nodes(&self, fleet: &Name) -> impl Iterator<Item = String> {
        let prefix = if fleet.as_str().ends_with("-fallback") { FALLBACK_NODES } else { "n" };
        let count = self.plan.site.as_ref().map_or(4, |site| site.nodes);
        let is_taken = |claim: &Claim| claim.awaited.is_some() || claim.taken_until > self.now;
        let nodes = (1..=count).map(move |number| format!("{prefix}{number}"));
        nodes.filter(move |node| !self.owners.0.get(node).is_some_and(is_taken))
    }
}
