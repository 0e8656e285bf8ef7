//! The most memory that a command's processes have been seen to hold.

use procfs::process::Process;
use scavenge_common::time::seconds;
use std::time::Instant;

#[derive(Default)]
pub struct Footprint {
    peak_kib: u64,
    measured: Option<Instant>,
}

impl Footprint {
    /// The kernel knows the peak of each process, and a look shows their sum at that moment. Pages that
    /// a fork shares count twice.
    pub fn measure(&mut self, pids: impl FnOnce() -> Vec<i32>) {
        if self.measured.is_some_and(|time| time.elapsed() < seconds(1)) {
            return;
        }
        let mut sum = 0;
        for status in
            pids().into_iter().filter_map(|pid| Process::new(pid).and_then(|it| it.status()).ok())
        {
            sum += status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0);
            self.note(status.vmhwm.unwrap_or(0));
        }
        self.note(sum);
        self.measured = Some(Instant::now());
    }

    pub fn note(&mut self, kib: u64) {
        self.peak_kib = self.peak_kib.max(kib);
    }

    pub fn peak_mib(&self) -> u32 {
        self.peak_kib.div_ceil(1024).try_into().unwrap_or(u32::MAX)
    }
}
