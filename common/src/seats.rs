//! What a task needs, what a worker has, and the part of it that an attempt holds. Memory is in
//! MiB.

use crate::text::spelt_memory;
use serde::{Deserialize, Serialize};
use std::fmt;

/// GPUs are counted in thousandths, so that tasks can share one.
pub const WHOLE_GPU: u32 = 1000;
pub const MOST_DEVICES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// GPUs, in thousandths. `None` means one GPU where the worker has any.
    pub gpus: Option<u32>,
    /// Whether the task takes all of its worker's GPUs, of which `gpus` is then the least.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_all_gpus: bool,
    pub cpus: Option<u32>,
    pub memory: Option<u32>,
    /// Whether a worker with less than `memory` may run the task all the same, alone.
    pub is_memory_a_hint: bool,
    pub learned: Learned,
}

/// What a task has shown by running out of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Learned {
    /// The memory that the task's seat holds, or all of the worker's if that is less.
    pub likely_memory: u32,
    /// The least memory that a worker must have to run the task.
    pub least_memory: u32,
    /// Whether a share of a card has proved too small.
    pub needs_whole_card: bool,
    /// The task keeps off cards with no more memory than this, while the pool has a larger one.
    pub outgrown_card: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub gpus: u32,
    pub cpus: u32,
    /// How many tasks may run at once, whatever `cpus` is.
    pub slots: Option<u32>,
    /// The worker's memory, or `None` if it is not known.
    #[serde(default)]
    pub memory: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub devices: DeviceSet,
    /// The seat's share of each device, in thousandths.
    pub share: u32,
    pub cpus: u32,
    /// The memory that the seat holds. Zero if its task has stated none.
    #[serde(default)]
    pub memory: u32,
}

/// Positions in a worker's list of devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceSet(u64);

impl Seat {
    /// Whether the seat leaves room on its card for others.
    pub fn is_a_share(self) -> bool {
        (1..WHOLE_GPU).contains(&self.share)
    }

    pub fn gpus(self) -> f64 {
        f64::from(self.devices.0.count_ones()) * f64::from(self.share) / f64::from(WHOLE_GPU)
    }
}

impl Needs {
    /// The cards that a pilot needs for one such task.
    pub fn whole_gpus(self) -> u32 {
        self.gpus.map_or(1, |gpus| gpus.div_ceil(WHOLE_GPU))
    }

    pub fn is_a_share(self) -> bool {
        self.gpus.is_some_and(|gpus| (1..WHOLE_GPU).contains(&gpus))
    }

    /// The CPUs that a pilot with this many GPUs needs for all of its seats.
    pub fn cpus_for_pilot(self, gpus: u32) -> u32 {
        let by_gpus =
            Capacity { gpus, cpus: 0, slots: Some(u32::MAX), memory: None }.seats_for(self);
        let seats = if gpus > 0 && self.gpus != Some(0) { by_gpus.max(1) } else { 1 };
        seats.saturating_mul(self.cpus.unwrap_or(1).max(1))
    }

    /// The least memory that a worker must have.
    pub fn least_memory(self) -> u32 {
        self.memory.filter(|_| !self.is_memory_a_hint).unwrap_or(0).max(self.learned.least_memory)
    }

    /// The memory that the task's seat holds, on a worker that has that much.
    pub fn wanted_memory(self) -> u32 {
        self.memory.unwrap_or(0).max(self.learned.likely_memory).max(self.learned.least_memory)
    }

    pub fn without_memory(self) -> Self {
        let Self { gpus, takes_all_gpus, cpus, .. } = self;
        Self { gpus, takes_all_gpus, cpus, ..Self::default() }
    }

    pub fn knowing(self, learned: Learned) -> Self {
        let gpus =
            if learned.needs_whole_card && self.is_a_share() { Some(WHOLE_GPU) } else { self.gpus };
        Self { gpus, learned, ..self }
    }
}

impl Learned {
    pub fn and(self, other: Self) -> Self {
        Self {
            likely_memory: self.likely_memory.max(other.likely_memory),
            least_memory: self.least_memory.max(other.least_memory),
            needs_whole_card: self.needs_whole_card || other.needs_whole_card,
            outgrown_card: self.outgrown_card.max(other.outgrown_card),
        }
    }
}

impl FromIterator<usize> for DeviceSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        Self(positions.into_iter().filter(|at| *at < MOST_DEVICES).fold(0, |set, at| set | 1 << at))
    }
}

impl DeviceSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, index: usize) -> bool {
        index < MOST_DEVICES && self.0 >> index & 1 == 1
    }

    /// The members of `list` that are in the set.
    pub fn pick<T>(self, list: &[T]) -> impl Iterator<Item = &T> {
        list.iter().enumerate().filter(move |(index, _)| self.contains(*index)).map(|(_, it)| it)
    }
}

impl Capacity {
    /// A seat for `needs` beside those `taken`, on devices that are `usable`.
    pub fn find_seat(
        &self,
        needs: Needs,
        taken: &[Seat],
        usable: impl Fn(usize) -> bool,
    ) -> Option<Seat> {
        let gpus = self.gpus_for(needs);
        let share = gpus.min(WHOLE_GPU);
        let cpus = needs.cpus.unwrap_or(u32::from(gpus == 0));
        let memory =
            needs.wanted_memory().min(self.memory.unwrap_or(u32::MAX)).max(needs.least_memory());
        let mut seat = Seat { devices: DeviceSet(0), share, cpus, memory };
        for _ in 0..gpus.div_ceil(WHOLE_GPU) {
            // The fullest device first, so that whole ones stay free.
            let index = (0..self.device_count())
                .filter(|&index| !seat.devices.contains(index))
                .filter(|&index| self.has_share(needs, taken, index) && usable(index))
                .min_by_key(|&index| WHOLE_GPU - load(taken, index))?;
            seat.devices.0 |= 1 << index;
        }
        self.admits(seat, taken).then_some(seat)
    }

    /// Whether that device has room for a task with `needs`, beside those `taken`.
    pub fn has_share(&self, needs: Needs, taken: &[Seat], index: usize) -> bool {
        load(taken, index) + self.gpus_for(needs).min(WHOLE_GPU) <= WHOLE_GPU
    }

    fn gpus_for(&self, needs: Needs) -> u32 {
        match needs.takes_all_gpus {
            true => needs.gpus.unwrap_or(0).max(WHOLE_GPU * self.device_count() as u32),
            false => needs.gpus.unwrap_or(WHOLE_GPU * self.gpus.min(1)),
        }
    }

    /// Whether `seat` is free beside those `taken`.
    pub fn admits(&self, seat: Seat, taken: &[Seat]) -> bool {
        let cpus = taken.iter().fold(seat.cpus, |sum, other| sum.saturating_add(other.cpus));
        let room = self.slots.map_or(cpus <= self.cpus, |slots| taken.len() < slots as usize);
        room && seat.memory.max(1) <= self.memory_beside(taken)
            && (0..self.device_count())
                .filter(|&index| seat.devices.contains(index))
                .all(|index| load(taken, index) + seat.share <= WHOLE_GPU)
    }

    /// The memory that is left beside the seats `taken`. A seat that states none counts for a
    /// little, so that a task can have it all to itself.
    pub fn memory_beside(&self, taken: &[Seat]) -> u32 {
        let left =
            |all| taken.iter().fold(all, |left: u32, it| left.saturating_sub(it.memory.max(1)));
        self.memory.map_or(u32::MAX, left)
    }

    /// How many tasks with these needs run at once.
    pub fn seats_for(&self, needs: Needs) -> u32 {
        let Some(seat) = self.find_seat(needs, &[], |_| true) else { return 0 };
        let by_gpus = match seat.devices.0.count_ones() {
            0 => None,
            each => Some(self.gpus / each * (WHOLE_GPU / seat.share)),
        };
        let by_cpus = self.slots.or(self.cpus.checked_div(seat.cpus));
        let by_memory = self.memory.and_then(|all| all.checked_div(seat.memory));
        by_gpus.into_iter().chain(by_cpus).min().unwrap_or(1).min(by_memory.unwrap_or(u32::MAX))
    }

    fn device_count(&self) -> usize {
        MOST_DEVICES.min(self.gpus as usize)
    }
}

fn load(taken: &[Seat], index: usize) -> u32 {
    taken.iter().filter(|seat| seat.devices.contains(index)).map(|seat| seat.share).sum()
}

impl fmt::Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpus =
            self.gpus.map(|gpus| format!("--gpus {}", f64::from(gpus) / f64::from(WHOLE_GPU)));
        let cpus = self.cpus.map(|cpus| format!("--cpus {cpus}"));
        let memory = Some(self.least_memory()).filter(|it| *it > 0);
        let memory = memory.map(|it| format!("--mem-per-task {}", spelt_memory(it)));
        f.write_str(&gpus.into_iter().chain(cpus).chain(memory).collect::<Vec<_>>().join(" "))
    }
}

impl Capacity {
    /// The capacity in words, with its memory if that matters to a task with these needs.
    pub fn beside(self, needs: Needs) -> String {
        match self.memory.filter(|all| *all < needs.least_memory()) {
            Some(all) => format!("{self}, with {} of memory", spelt_memory(all)),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use crate::text::counted;
        write!(f, "{} and {}", counted(self.gpus, "GPU"), counted(self.cpus, "CPU"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stated_memory_must_fit_and_a_guess_takes_what_there_is() {
        let worker = Capacity { gpus: 4, cpus: 4, slots: None, memory: Some(300) };
        let stated = |memory| Needs { memory: Some(memory), ..Needs::default() };
        assert_eq!([75, 150, 300, 301].map(|it| worker.seats_for(stated(it))), [4, 2, 1, 0]);
        let alone =
            worker.find_seat(Needs { is_memory_a_hint: true, ..stated(900) }, &[], |_| true);
        assert_eq!(alone.map(|seat| seat.memory), Some(300));
        assert_eq!(worker.find_seat(Needs::default(), alone.as_slice(), |_| true), None);
    }

    #[test]
    fn seats_follow_the_contract() {
        // (GPUs, CPUs, slots) of the worker; (GPUs, CPUs) of the task; tasks at once.
        let cases = [
            ((2, 1, None), (None, None), 2),
            ((4, 4, None), (None, Some(2)), 2),
            ((0, 3, None), (None, None), 3),
            ((2, 3, None), (Some(0), None), 3),
            ((0, 1, Some(6)), (None, Some(4)), 6),
            ((2, 8, Some(6)), (None, None), 2),
            ((4, 8, Some(1)), (None, None), 1),
            ((5, 1, None), (Some(2000), None), 2),
            ((2, 1, None), (Some(250), None), 8),
            ((0, 8, Some(8)), (Some(1000), None), 0),
            ((0, 2, None), (None, Some(3)), 0),
        ];
        for ((gpus, cpus, slots), task, expected) in cases {
            let (capacity, needs) = (
                Capacity { gpus, cpus, slots, memory: None },
                Needs { gpus: task.0, cpus: task.1, ..Needs::default() },
            );
            let mut taken = Vec::new();
            while let Some(seat) = capacity.find_seat(needs, &taken, |_| true) {
                taken.push(seat);
            }
            assert_eq!(taken.len(), expected, "{capacity:?} {needs:?}");
            assert_eq!(capacity.seats_for(needs) as usize, expected, "{capacity:?} {needs:?}");
        }
    }
}
