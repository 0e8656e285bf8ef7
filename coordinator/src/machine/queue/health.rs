//! Telling a bad device or node from bad inputs.
//!
//! A place that fails three different tasks in a row is a suspect: it is rested, and those tasks
//! are tried elsewhere. If three of them succeed there, the place is quarantined. If they fail
//! there too, or anything succeeds at the place, the suspicion falls away.

use super::Queue;
use super::task::{State, Turn};
use crate::machine::records::{Key, Record};
use scavenge_common::ids::{BatchId, TaskId, WorkerId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::seats::Seat;
use scavenge_common::text::harmless;
use scavenge_common::time::{Timestamp, seconds};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const STREAK: usize = 3;
const MOST_CHARGES: usize = 256;
const SITES_KEPT: usize = 4;
/// After this a suspect gets one more task, so that it never idles long for want of evidence.
const REST: Duration = seconds(30);
const QUARANTINE: Duration = seconds(3600);

/// Where an attempt ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub worker: WorkerId,
    pub node: String,
    pub devices: Vec<String>,
}

/// What can be blamed: one device, or a whole node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub node: String,
    pub device: Option<String>,
}

/// The failures at a place since its last success.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspicion {
    charges: Vec<Charge>,
    last_failure: Timestamp,
    /// Slurm knows the node by this name, so pilots can exclude it.
    hosts_pilots: bool,
    pub quarantined_until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Charge {
    task: TaskId,
    devices: Vec<String>,
    failures: u32,
    succeeded_elsewhere: bool,
}

impl Site {
    pub(super) fn of(worker: WorkerId, info: &WorkerInfo, seat: Seat) -> Self {
        let devices = seat.devices.pick(&info.devices).cloned().collect();
        Self { worker, node: info.node.clone(), devices }
    }

    fn places(&self) -> Vec<Place> {
        let devices = self.devices.iter().cloned().map(Some).chain([None]);
        devices.map(|device| Place { node: self.node.clone(), device }).collect()
    }
}

impl Place {
    /// Whether this is that node (for `None`) or that device of it, or the node that holds it.
    pub(super) fn holds(&self, node: &str, device: Option<&String>) -> bool {
        self.node == node && (self.device.is_none() || self.device.as_ref() == device)
    }

    fn covers(&self, site: &Site) -> bool {
        self.node == site.node && self.device.iter().all(|device| site.devices.contains(device))
    }

    /// Whether these charges are enough. One device cannot convict its node.
    fn is_shown_by<'a>(&self, charges: impl Iterator<Item = &'a Charge>) -> bool {
        let charges: Vec<_> = charges.collect();
        let is_spread = |it: &&Charge| it.devices.is_empty() || it.devices != charges[0].devices;
        charges.len() >= STREAK && (self.device.is_some() || charges.iter().any(is_spread))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.device {
            Some(device) => write!(f, "GPU {} of {}", harmless(device), harmless(&self.node)),
            None => write!(f, "node {}", harmless(&self.node)),
        }
    }
}

impl Queue {
    /// Notes a failure that has just been counted against `id`.
    pub(super) fn blame(&mut self, id: TaskId, site: Site) {
        self.edit(id, |task| {
            let sites = &mut task.trouble_mut().failed_at;
            sites.retain(|earlier| *earlier != site);
            sites.insert(0, site.clone());
            sites.truncate(SITES_KEPT);
        });
        let hosts_pilots = self.workers.get(&site.worker).is_some_and(|it| it.info.pilot.is_some());
        for place in site.places() {
            let suspicion = self.suspicions.entry(place.clone()).or_default();
            (suspicion.last_failure, suspicion.hosts_pilots) = (self.now, hosts_pilots);
            let is_full = suspicion.charges.len() >= MOST_CHARGES;
            match suspicion.charges.iter_mut().find(|charge| charge.task == id) {
                Some(charge) => charge.failures += 1,
                None if is_full => continue,
                None => suspicion.charges.push(Charge {
                    task: id,
                    devices: site.devices.clone(),
                    failures: 1,
                    succeeded_elsewhere: false,
                }),
            }
            self.save_suspicion(&place);
        }
        for place in site.places() {
            self.seek_second_opinions(&place);
        }
        if self.task(id).is_some_and(|task| task.state == State::Failed) {
            // It failed for good, and not only there: the input is to blame.
            let places = self.suspicions.keys().filter(|place| !self.failed_only_at(id, place));
            let innocent: Vec<Place> = places.cloned().collect();
            self.drop_charges(|place, task| task == id && innocent.contains(place));
        }
    }

    /// Tasks that spent all their retries at a suspect place get one attempt elsewhere.
    fn seek_second_opinions(&mut self, place: &Place) {
        let Some(suspicion) = self.suspicions.get(place).filter(|_| self.is_suspect(place)) else {
            return;
        };
        for id in suspicion.charges.iter().map(|charge| charge.task).collect::<Vec<_>>() {
            let failed = self.task(id).is_some_and(|task| task.state == State::Failed);
            if failed && self.failed_only_at(id, place) {
                self.edit(id, |task| task.state = State::Waiting(Turn::First));
            }
        }
    }

    fn failed_only_at(&self, id: TaskId, place: &Place) -> bool {
        let sites = self.task(id).map(|task| task.trouble().failed_at.as_slice());
        sites.is_some_and(|sites| !sites.is_empty() && sites.iter().all(|site| place.covers(site)))
    }

    /// Whether `place` has a streak of failures, and some other place has none to compare it with.
    fn is_suspect(&self, place: &Place) -> bool {
        let is_clean = |node: &str, device: Option<&String>| {
            let other = Place { node: node.to_owned(), device: device.cloned() };
            !place.holds(node, device) && !self.suspicions.contains_key(&other)
        };
        let mut others = self.workers.values().filter(|it| it.takes_tasks()).map(|it| &it.info);
        self.suspicions.get(place).is_some_and(|it| place.is_shown_by(it.charges.iter()))
            && others.any(|info| match info.devices.as_slice() {
                [] => place.device.is_none() && is_clean(&info.node, None),
                devices => devices.iter().any(|device| is_clean(&info.node, Some(device))),
            })
    }

    /// Notes that `id` has succeeded at `sites`.
    pub(super) fn clear_of_blame(&mut self, id: TaskId, sites: &[Site]) {
        let places = self.suspicions.keys().filter(|_| !sites.is_empty());
        for place in places.cloned().collect::<Vec<_>>() {
            let Some(suspicion) = self.suspicions.get_mut(&place) else { continue };
            if sites.iter().any(|site| place.covers(site)) {
                self.acquit(&place);
            } else if let Some(charge) = suspicion.charges.iter_mut().find(|it| it.task == id) {
                charge.succeeded_elsewhere = true;
                if place.is_shown_by(suspicion.charges.iter().filter(|it| it.succeeded_elsewhere)) {
                    self.quarantine(&place);
                }
                self.save_suspicion(&place);
            }
        }
    }

    fn quarantine(&mut self, place: &Place) {
        let Some(suspicion) = self.suspicions.get_mut(place) else { return };
        suspicion.quarantined_until = Some(self.now + QUARANTINE);
        let charges = std::mem::take(&mut suspicion.charges);
        self.log(format!("{place} fails tasks that succeed elsewhere, and is quarantined"));
        for Charge { task: id, failures, .. } in &charges {
            self.edit(*id, |task| {
                task.failures = task.failures.saturating_sub(*failures);
                if let Some(trouble) = &mut task.trouble {
                    trouble.spent = trouble.spent.saturating_sub(*failures);
                }
                if task.state == State::Failed {
                    task.state = State::Waiting(Turn::First);
                }
            });
        }
        // The same failures are charged to the node and to its devices, and are refunded once. The
        // charges stay as evidence.
        let same_node = self.suspicions.iter_mut().filter(|(other, _)| other.node == place.node);
        let mut changed = Vec::new();
        for (other, suspicion) in same_node {
            for charge in &mut suspicion.charges {
                let refunded = charges.iter().find(|it| it.task == charge.task);
                charge.failures =
                    charge.failures.saturating_sub(refunded.map_or(0, |it| it.failures));
            }
            changed.push(other.clone());
        }
        changed.iter().for_each(|other| self.save_suspicion(other));
    }

    /// Whether any failure on the node still counts against it.
    pub(super) fn is_doubted(&self, node: &str) -> bool {
        self.suspicions.keys().any(|place| place.node == node)
    }

    pub(super) fn is_quarantined(&self, site: &Site) -> bool {
        self.quarantines().any(|(place, _)| place.covers(site))
    }

    pub(in crate::machine) fn quarantines(&self) -> impl Iterator<Item = (&Place, Timestamp)> {
        self.suspicions.iter().filter_map(|(place, it)| Some((place, it.quarantined_until?)))
    }

    /// The places where nothing may start now.
    pub(in crate::machine) fn barred_places(&self) -> Vec<&Place> {
        let is_barred = |(place, it): &(&Place, &Suspicion)| {
            let rests = self.now < it.last_failure + REST;
            it.quarantined_until.is_some() || (rests && self.is_suspect(place))
        };
        self.suspicions.iter().filter(is_barred).map(|(place, _)| place).collect()
    }

    /// Slurm cannot exclude one GPU, so a bad device keeps new pilots off its whole node.
    pub(in crate::machine) fn nodes_to_exclude(&self) -> Vec<String> {
        let bad = self.suspicions.iter().filter(|(_, it)| it.hosts_pilots);
        let bad = bad.filter(|(_, it)| it.quarantined_until.is_some());
        let mut nodes: Vec<String> = bad.map(|(place, _)| place.node.clone()).collect();
        nodes.dedup();
        nodes
    }

    pub(super) fn expire_quarantines(&mut self) {
        let expired = self.quarantines().filter(|(_, until)| *until <= self.now);
        for place in expired.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            self.acquit(&place);
        }
        // A rest may have ended.
        self.unplaced |= !self.suspicions.is_empty();
    }

    pub(in crate::machine) fn lift(&mut self, node: Option<&str>) -> Result<u64, Problem> {
        let meant = |place: &&Place| node.is_none_or(|node| node == place.node);
        let count = self.quarantines().filter(|(place, _)| meant(place)).count();
        if let (0, Some(node)) = (count, node) {
            let cause = format!("nothing on {} is quarantined", harmless(node));
            return Err(Problem::usage(cause, "`scavenge status` lists what is"));
        }
        for place in self.suspicions.keys().filter(meant).cloned().collect::<Vec<_>>() {
            self.acquit(&place);
        }
        Ok(count as u64)
    }

    /// The batch's failures so far are no longer evidence.
    pub(super) fn forget_charges(&mut self, batch: BatchId) {
        self.drop_charges(|_, task| task.batch == batch);
    }

    fn drop_charges(&mut self, is_dropped: impl Fn(&Place, TaskId) -> bool) {
        for place in self.suspicions.keys().cloned().collect::<Vec<_>>() {
            let Some(suspicion) = self.suspicions.get_mut(&place) else { continue };
            let before = suspicion.charges.len();
            suspicion.charges.retain(|charge| !is_dropped(&place, charge.task));
            if suspicion.charges.is_empty() && suspicion.quarantined_until.is_none() {
                self.acquit(&place);
            } else if suspicion.charges.len() < before {
                self.save_suspicion(&place);
            }
        }
    }

    fn acquit(&mut self, place: &Place) {
        if self.suspicions.remove(place).is_some_and(|it| it.quarantined_until.is_some()) {
            self.log(format!("{place} is no longer quarantined"));
        }
        self.delete(Key::suspicion(place));
        self.unplaced = true;
    }

    fn save_suspicion(&mut self, place: &Place) {
        if let Some(suspicion) = self.suspicions.get(place) {
            self.put(Record::Suspicion(place.clone(), suspicion.clone()));
        }
    }
}
