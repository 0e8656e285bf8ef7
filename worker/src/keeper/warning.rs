//! A warning signal on its way to the processes that were there when it came.

use super::descendants::{self, PidAndParent};
use super::signal_targets::{Candidate, SignalExemption, exemptions_of};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// The pause between looks. A signal exemption ends without notice: when a parent exits, or a rank
/// that is starting sets its handler.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Delivery {
    signal: Signal,
    family: Vec<PidAndParent>,
    unsent: BTreeSet<i32>,
    /// From this time helpers get the signal too, as the process that would save may be waiting for
    /// one to end.
    patience_ends: Instant,
    next_look: Instant,
}

impl Delivery {
    pub fn begin(signal: Signal, family: Vec<PidAndParent>, grace: Duration) -> Self {
        let (unsent, now) = (family.iter().map(|(pid, _)| *pid).collect(), Instant::now());
        let patience_ends = now + grace / 3;
        let mut delivery = Self { signal, family, unsent, patience_ends, next_look: now };
        delivery.go_on();
        delivery
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.unsent.is_empty()).then_some(self.next_look)
    }

    pub fn go_on(&mut self) {
        let now = Instant::now();
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let read = |&(pid, parent): &PidAndParent| Candidate::read(pid, parent);
        let members: Vec<Candidate> = self.family.iter().filter_map(read).collect();
        // Pids get reused, so a process that has ended is forgotten.
        self.family = members.iter().map(|it| (it.pid, it.parent)).collect();
        let mut exemptions = exemptions_of(&members, self.signal as i32);
        exemptions.retain(|_, exemption| {
            *exemption != SignalExemption::Helper || now < self.patience_ends
        });
        let alive = members.iter().map(|it| it.pid).filter(|pid| self.unsent.contains(pid));
        let (waiting, due): (Vec<i32>, Vec<i32>) =
            alive.partition(|it| exemptions.contains_key(it));
        descendants::signal(due, self.signal);
        (self.unsent, self.next_look) = (waiting.into_iter().collect(), now + PAUSE);
    }
}
