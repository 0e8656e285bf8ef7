//! Telling a bad device or node from bad inputs.
//!
//! Hardware that fails three different tasks in a row is suspect: it is rested, and those tasks are
//! tried elsewhere. If three of them succeed there, it is quarantined. If they fail there too, or
//! anything succeeds on it, the suspicion falls away.

use crate::machine::effects::Outbox;
use crate::machine::format::{Charge, Hardware, PastSeat, Record, RecordKey, Suspicion};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::text::harmless;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::BTreeMap;
use std::time::Duration;

const STREAK: usize = 3;
const MOST_CHARGES: usize = 256;
/// Suspect hardware gets one more task after this long, so that it never idles long for want of
/// evidence.
const REST: Duration = seconds(30);
const QUARANTINE: Duration = seconds(3600);

#[derive(Default)]
pub struct Health {
    suspicions: BTreeMap<Hardware, Suspicion>,
}

/// Failures of a task that were the fault of bad hardware.
#[derive(Debug, PartialEq)]
pub struct Refund {
    pub task: TaskId,
    pub failures: u32,
}

impl Health {
    pub fn restore(&mut self, hardware: Hardware, suspicion: Suspicion) {
        self.suspicions.insert(hardware, suspicion);
    }

    /// Notes a failure that has just been counted against `task`.
    pub fn charge(
        &mut self,
        task: TaskId,
        seat: &PastSeat,
        hosts_pilots: bool,
        now: Timestamp,
        out: &mut Outbox,
    ) {
        for hardware in seat.hardware() {
            let suspicion = self.suspicions.entry(hardware.clone()).or_default();
            (suspicion.last_failure, suspicion.hosts_pilots) = (now, hosts_pilots);
            let is_full = suspicion.charges.len() >= MOST_CHARGES;
            match suspicion.charges.iter_mut().find(|charge| charge.task == task) {
                Some(charge) => charge.failures += 1,
                None if is_full => continue,
                None => suspicion.charges.push(Charge {
                    task,
                    devices: seat.devices.clone(),
                    failures: 1,
                    succeeded_elsewhere: false,
                }),
            }
            self.save(&hardware, out);
        }
    }

    /// The tasks that have failed on the hardware, if it is suspect.
    pub fn failed_tasks_on<'a>(
        &self,
        hardware: &Hardware,
        workers: impl Iterator<Item = &'a WorkerInfo>,
    ) -> Vec<TaskId> {
        match self.suspicions.get(hardware) {
            Some(suspicion) if self.is_suspect(hardware, suspicion, workers) => {
                suspicion.charges.iter().map(|charge| charge.task).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the hardware has a streak of failures, and `workers` have other hardware with no
    /// failures to compare it with.
    fn is_suspect<'a>(
        &self,
        hardware: &Hardware,
        suspicion: &Suspicion,
        mut workers: impl Iterator<Item = &'a WorkerInfo>,
    ) -> bool {
        let is_clean = |node: &str, device: Option<&String>| {
            let other = Hardware { node: node.to_owned(), device: device.cloned() };
            !hardware.holds(node, device) && !self.suspicions.contains_key(&other)
        };
        are_enough(suspicion.charges.iter(), hardware)
            && workers.any(|info| match info.devices.as_slice() {
                [] => hardware.device.is_none() && is_clean(&info.node, None),
                devices => devices.iter().any(|device| is_clean(&info.node, Some(device))),
            })
    }

    /// Notes that the task has failed for good. If that was not in one place only, its input is to
    /// blame.
    pub fn note_final_failure(&mut self, task: TaskId, seats: &[PastSeat], out: &mut Outbox) {
        self.drop_charges(|hardware, it| it == task && !failed_only_on(seats, hardware), out);
    }

    pub fn note_success(
        &mut self,
        task: TaskId,
        seats: &[PastSeat],
        now: Timestamp,
        out: &mut Outbox,
    ) -> Vec<Refund> {
        let mut refunds = Vec::new();
        if seats.is_empty() {
            return refunds;
        }
        for hardware in self.suspect_hardware() {
            let Some(suspicion) = self.suspicions.get_mut(&hardware) else { continue };
            if seats.iter().any(|seat| hardware.covers(seat)) {
                self.clear(&hardware, out);
            } else if let Some(charge) = suspicion.charges.iter_mut().find(|it| it.task == task) {
                charge.succeeded_elsewhere = true;
                if are_enough(
                    suspicion.charges.iter().filter(|it| it.succeeded_elsewhere),
                    &hardware,
                ) {
                    refunds.extend(self.quarantine(&hardware, now, out));
                }
                self.save(&hardware, out);
            }
        }
        refunds
    }

    fn quarantine(&mut self, hardware: &Hardware, now: Timestamp, out: &mut Outbox) -> Vec<Refund> {
        let suspicion = self.suspicions.entry(hardware.clone()).or_default();
        suspicion.quarantined_until = Some(now + QUARANTINE);
        let charges = suspicion.charges.drain(..);
        let refunds: Vec<_> =
            charges.map(|it| Refund { task: it.task, failures: it.failures }).collect();
        out.log(format!("{hardware} fails tasks that succeed elsewhere, and is quarantined"));
        // The same failures are charged to the node and to its devices, and are refunded once. The
        // charges stay as evidence.
        for (other, suspicion) in self.suspicions.iter_mut().filter(|it| it.0.node == hardware.node)
        {
            for charge in &mut suspicion.charges {
                let refunded = refunds.iter().find(|it| it.task == charge.task);
                charge.failures =
                    charge.failures.saturating_sub(refunded.map_or(0, |it| it.failures));
            }
            out.put(Record::Suspicion(other.clone(), suspicion.clone()));
        }
        refunds
    }

    /// Whether any failure on the node still counts against it.
    pub fn has_failures(&self, node: &str) -> bool {
        self.suspicions.keys().any(|hardware| hardware.node == node)
    }

    pub fn is_quarantined(&self, seat: &PastSeat) -> bool {
        self.quarantines().any(|(hardware, _)| hardware.covers(seat))
    }

    pub fn quarantines(&self) -> impl Iterator<Item = (&Hardware, Timestamp)> {
        self.suspicions.iter().filter_map(|(hardware, it)| Some((hardware, it.quarantined_until?)))
    }

    /// The hardware on which nothing may start now.
    pub fn barred<'a>(
        &self,
        workers: impl Iterator<Item = &'a WorkerInfo> + Clone,
        now: Timestamp,
    ) -> Vec<&Hardware> {
        let is_barred = |(hardware, it): &(&Hardware, &Suspicion)| {
            let rests = now < it.last_failure + REST;
            it.quarantined_until.is_some()
                || (rests && self.is_suspect(hardware, it, workers.clone()))
        };
        self.suspicions.iter().filter(is_barred).map(|(hardware, _)| hardware).collect()
    }

    /// Slurm cannot exclude one GPU, so a bad device keeps new pilots off its whole node.
    pub fn nodes_to_exclude(&self) -> Vec<String> {
        let bad = self.suspicions.iter().filter(|(_, it)| it.hosts_pilots);
        let bad = bad.filter(|(_, it)| it.quarantined_until.is_some());
        let mut nodes: Vec<String> = bad.map(|(hardware, _)| hardware.node.clone()).collect();
        nodes.dedup();
        nodes
    }

    pub fn expire(&mut self, now: Timestamp, out: &mut Outbox) {
        let expired = self.quarantines().filter(|(_, until)| *until <= now);
        for hardware in expired.map(|(hardware, _)| hardware.clone()).collect::<Vec<_>>() {
            self.clear(&hardware, out);
        }
        // A rest may have ended.
        if !self.suspicions.is_empty() {
            out.replan();
        }
    }

    /// Lifts the suspicions of one node, or of all nodes. Returns how many quarantines that ends.
    pub fn lift(&mut self, node: Option<&str>, out: &mut Outbox) -> Result<u64, Problem> {
        let is_meant = |hardware: &Hardware| node.is_none_or(|node| node == hardware.node);
        let count = self.quarantines().filter(|(hardware, _)| is_meant(hardware)).count();
        if let (0, Some(node)) = (count, node) {
            let cause = format!("nothing on {} is quarantined", harmless(node));
            return Err(Problem::usage(cause, "`scavenge status` lists what is"));
        }
        self.suspect_hardware().into_iter().filter(is_meant).for_each(|it| self.clear(&it, out));
        Ok(count as u64)
    }

    /// Stops counting the batch's failures so far as evidence.
    pub fn forget_charges(&mut self, batch: BatchId, out: &mut Outbox) {
        self.drop_charges(|_, task| task.batch == batch, out);
    }

    fn drop_charges(&mut self, is_dropped: impl Fn(&Hardware, TaskId) -> bool, out: &mut Outbox) {
        for hardware in self.suspect_hardware() {
            let Some(suspicion) = self.suspicions.get_mut(&hardware) else { continue };
            let before = suspicion.charges.len();
            suspicion.charges.retain(|charge| !is_dropped(&hardware, charge.task));
            if suspicion.charges.is_empty() && suspicion.quarantined_until.is_none() {
                self.clear(&hardware, out);
            } else if suspicion.charges.len() < before {
                self.save(&hardware, out);
            }
        }
    }

    fn suspect_hardware(&self) -> Vec<Hardware> {
        self.suspicions.keys().cloned().collect()
    }

    fn clear(&mut self, hardware: &Hardware, out: &mut Outbox) {
        if self.suspicions.remove(hardware).is_some_and(|it| it.quarantined_until.is_some()) {
            out.log(format!("{hardware} is no longer quarantined"));
        }
        out.delete(RecordKey::suspicion(hardware));
        out.replan();
    }

    fn save(&self, hardware: &Hardware, out: &mut Outbox) {
        if let Some(suspicion) = self.suspicions.get(hardware) {
            out.put(Record::Suspicion(hardware.clone(), suspicion.clone()));
        }
    }
}

/// Whether a task that has failed in these `seats` has failed only on this hardware.
pub fn failed_only_on(seats: &[PastSeat], hardware: &Hardware) -> bool {
    !seats.is_empty() && seats.iter().all(|seat| hardware.covers(seat))
}

/// Whether the charges make a streak. Failures on one device alone do not count against its node.
fn are_enough<'a>(charges: impl Iterator<Item = &'a Charge>, against: &Hardware) -> bool {
    let charges: Vec<_> = charges.collect();
    let is_spread = |it: &&Charge| it.devices.is_empty() || it.devices != charges[0].devices;
    charges.len() >= STREAK && (against.device.is_some() || charges.iter().any(is_spread))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::WorkerId;

    #[test]
    fn a_device_that_fails_three_tasks_which_succeed_elsewhere_is_quarantined() {
        let (mut health, out, now) = (Health::default(), &mut Outbox::default(), Timestamp(1000));
        let [bad, good] = ["0", "1"].map(|it| PastSeat {
            worker: WorkerId(1),
            node: "n".into(),
            devices: vec![it.into()],
        });
        let tasks = [1, 2, 3].map(|number| TaskId { batch: BatchId(1), number });
        tasks.iter().for_each(|task| health.charge(*task, &bad, true, now, out));
        let refunds =
            tasks.map(|task| health.note_success(task, std::slice::from_ref(&good), now, out));
        assert_eq!(
            refunds,
            [vec![], vec![], tasks.map(|task| Refund { task, failures: 1 }).into()]
        );
        assert!(health.is_quarantined(&bad) && !health.is_quarantined(&good));
    }
}
