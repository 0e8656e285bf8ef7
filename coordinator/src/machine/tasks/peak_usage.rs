//! The most that a batch's done tasks have been seen to use.

use scavenge_common::protocol::worker::Report;

#[derive(Default)]
pub struct PeakUsage {
    /// Peak resident memory, in MiB.
    pub memory: Peak,
    /// Peak GPU memory, in bytes.
    pub gpu_memory: Peak,
    /// The highest GPU utilisation, in percent of a card.
    pub utilisation: Peak,
}

#[derive(Default)]
pub struct Peak {
    value: u64,
    tasks: u64,
}

impl PeakUsage {
    pub(super) fn learn(&mut self, report: &Report) {
        self.memory.note(Some(report.summary.peak_memory.into()).filter(|peak| *peak > 0));
        // On a shared card, the utilisation is not the task's own.
        if let Some(usage) = report.usage.as_ref().filter(|_| !report.seat.is_a_share()) {
            self.gpu_memory.note(usage.peak_memory_bytes);
            self.utilisation.note(usage.utilisation.map(u64::from));
        }
    }
}

impl Peak {
    /// The peak, once enough tasks have been measured.
    pub fn get(&self) -> Option<u64> {
        (self.tasks >= 3).then_some(self.value)
    }

    fn note(&mut self, value: Option<u64>) {
        if let Some(value) = value {
            (self.value, self.tasks) = (self.value.max(value), self.tasks + 1);
        }
    }
}
