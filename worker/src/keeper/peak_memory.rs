//! The most memory that a command's processes have been seen to hold.

use procfs::process::Process;
use scavenge_common::time::seconds;
use std::time::Instant;

/// A look takes as long as the processes are large, so the next waits this many times as long.
const PAUSE_FOR_EACH_LOOK: u32 = 100;

#[derive(Default)]
pub struct PeakMemory {
    peak_kib: u64,
    next_look: Option<Instant>,
}

impl PeakMemory {
    /// The kernel knows the peak of each process, and a look shows their sum at that moment.
    pub fn measure(&mut self, pids: impl FnOnce() -> Vec<i32>) {
        let began = Instant::now();
        if self.next_look.is_some_and(|time| began < time) {
            return;
        }
        let (pids, mut resident) = (pids(), 0);
        for status in
            pids.iter().filter_map(|pid| Process::new(*pid).and_then(|it| it.status()).ok())
        {
            resident += status.vmrss.unwrap_or(0);
            self.note(status.vmhwm.unwrap_or(0));
        }
        // The resident sum counts a page once for each fork that shares it, as a data loader's
        // workers do.
        if resident > self.peak_kib {
            self.note(pids.into_iter().filter_map(proportional_kib).sum());
        }
        self.next_look = Some(began + seconds(1).max(began.elapsed() * PAUSE_FOR_EACH_LOOK));
    }

    pub fn note(&mut self, kib: u64) {
        self.peak_kib = self.peak_kib.max(kib);
    }

    pub fn peak_mib(&self) -> u32 {
        self.peak_kib.div_ceil(1024).try_into().unwrap_or(u32::MAX)
    }
}

fn proportional_kib(pid: i32) -> Option<u64> {
    let all = Process::new(pid).and_then(|it| it.smaps_rollup()).ok()?.memory_map_rollup;
    Some(all.0.first()?.extension.map.get("Pss")? / 1024)
}
