//! What one seed's world is like. Each kind of fault is on in only some worlds, so that the
//! promises which others would excuse are checked too.

use crate::site::Site;
use fastrand::Rng;
use scavenge_common::time::seconds;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Plan {
    pub lease: Duration,
    pub pilots: u32,
    pub pilot_lifetime: Option<Duration>,
    /// Without one, Slurm has four nodes, starts jobs within seconds, and preempts only as a fault.
    pub site: Option<Site>,
    pub has_a_fallback: bool,
    /// How often a checkpointing task saves, in milliseconds of work.
    pub save_interval_ms: u64,
    /// How long an attempt takes to start working.
    pub loading_ms: u64,
    /// How long a task stands still while its processes are saved, and how long their restore takes.
    pub pause_ms: u64,
    pub restore_ms: u64,
    pub heals: bool,
    pub faults: Vec<Fault>,
    pub crashes_between_effects: bool,
    pub loses_messages: bool,
    pub repeats_messages: bool,
    pub slurm_fails: bool,
    pub slurm_lies: bool,
    pub has_bad_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CrashCoordinator,
    FreezeCoordinator,
    PreemptWithGrace,
    PreemptAtOnce,
    KillWorker,
    KillEverything,
    FreezeWorker,
    Partition,
    FillDisk,
    Cancel,
    Redo,
    Remove,
    Stop,
    ChangeCommand,
    Scale,
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        use Fault::*;
        let is_gentle = random.u8(..4) == 0;
        let lease = seconds(random.u64(4..20));
        let (pilots, lifetime) = (random.u32(1..=3), seconds(random.u64(40..90)));
        let mut maybe = || random.bool() && !is_gentle;
        let rough = [
            PreemptWithGrace,
            PreemptAtOnce,
            KillWorker,
            KillEverything,
            FreezeWorker,
            Partition,
            FillDisk,
            Cancel,
            Redo,
            Remove,
            Stop,
            ChangeCommand,
            Scale,
        ];
        let mut faults = Vec::new();
        for fault in rough {
            if maybe() {
                faults.push(fault);
            }
        }
        for fault in [CrashCoordinator, FreezeCoordinator] {
            if is_gentle || maybe() {
                faults.push(fault);
            }
        }
        Self {
            lease,
            pilots,
            faults,
            pilot_lifetime: maybe().then_some(lifetime),
            site: None,
            has_a_fallback: false,
            save_interval_ms: 1000,
            loading_ms: 0,
            pause_ms: 100,
            restore_ms: 200,
            heals: maybe(),
            crashes_between_effects: is_gentle || maybe(),
            loses_messages: maybe(),
            repeats_messages: is_gentle || maybe(),
            slurm_fails: is_gentle || maybe(),
            slurm_lies: maybe() && maybe(),
            has_bad_device: maybe() && maybe(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether the user may have results deleted.
    pub fn starts_over(&self) -> bool {
        [Fault::Redo, Fault::Remove, Fault::ChangeCommand].iter().any(|it| self.has(*it))
    }

    /// Whether only a broken task can fail.
    pub fn has_no_failures(&self) -> bool {
        !(self.has_bad_device || self.loses_messages)
    }

    /// Whether nothing but the coordinator ever fails, so that no work may be done twice.
    pub fn spares_workers(&self) -> bool {
        self.faults
            .iter()
            .all(|it| matches!(it, Fault::CrashCoordinator | Fault::FreezeCoordinator))
            && !(self.loses_messages || self.slurm_lies || self.has_bad_device)
            && self.pilot_lifetime.is_none()
            && self.site.is_none()
    }
}
