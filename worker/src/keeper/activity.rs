//! Watching a command for signs of life, and for Slurm steps.

use super::descendants;
use super::peak_memory::PeakMemory;
use crate::machine::ActivitySample;
use scavenge_common::process::stat;
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const PAUSE: Duration = seconds(5);
/// The pause between looks in a Slurm job: less than any step takes to start a program that sets a
/// signal handler.
const PAUSE_FOR_STEPS: Duration = Duration::from_millis(250);
/// Idle threads wake now and then. A hundredth of a CPU is this many ticks in each pause.
const IDLE_TICKS: u64 = 5;

pub struct ActivityMonitor {
    in_a_job: bool,
    next_look: Instant,
    next_report: Instant,
    ticks: u64,
    computed: Instant,
    printed: Option<Instant>,
    has_step: bool,
}

impl ActivityMonitor {
    pub fn new(in_a_job: bool) -> Self {
        let now = Instant::now();
        Self {
            in_a_job,
            next_look: now + if in_a_job { PAUSE_FOR_STEPS } else { seconds(1) },
            next_report: now + seconds(1),
            ticks: 0,
            computed: now,
            printed: None,
            has_step: false,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.next_look
    }

    pub fn note_printing(&mut self) {
        self.printed = Some(Instant::now());
    }

    pub fn has_step(&self) -> bool {
        self.has_step
    }

    pub fn look_for_a_step(&mut self, pids: &[i32]) {
        let is_launcher = |pid: &i32| descendants::is_step_launcher(*pid);
        self.has_step = self.has_step || (self.in_a_job && pids.iter().any(is_launcher));
    }

    /// What the worker should hear, if anything is due. `steps` gives the processes of its steps.
    pub fn look(
        &mut self,
        steps: impl FnOnce() -> Vec<i32>,
        peak_memory: &mut PeakMemory,
    ) -> Option<ActivitySample> {
        let now = Instant::now();
        if now < self.next_look {
            return None;
        }
        self.next_look = now + if self.in_a_job { PAUSE_FOR_STEPS } else { PAUSE };
        let mut pids = descendants::own();
        peak_memory.measure(|| pids.clone());
        let had_step = self.has_step;
        self.look_for_a_step(&pids);
        if now < self.next_report && had_step == self.has_step {
            return None;
        }
        if self.has_step {
            pids.extend(steps());
        }
        let ticks = pids.into_iter().collect::<BTreeSet<_>>().into_iter().map(cpu_ticks).sum();
        // The sum falls when a process ends and nobody in the command waits for it.
        if self.ticks.abs_diff(ticks) > IDLE_TICKS {
            self.computed = now;
        }
        (self.ticks, self.next_report) = (ticks, now + PAUSE);
        Some(ActivitySample {
            idle: now - self.computed,
            silent: self.printed.map(|printed| now - printed),
            has_step: self.has_step,
        })
    }
}

/// The CPU ticks of a process, with those of the children that it has waited for.
fn cpu_ticks(pid: i32) -> u64 {
    let Ok(stat) = stat(pid) else { return 0 };
    stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs()
}
