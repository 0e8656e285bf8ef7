//! Warm processes: each keeps its seat from one task to the next, until it is retired.

use super::{Effect, Work};
use scavenge_common::ids::TaskId;
use scavenge_common::seats::{Capacity, DeviceSet, Seat};
use scavenge_common::template::braces;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const LONGEST_IDLE: Duration = seconds(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WarmId(pub u64);

#[derive(Default)]
pub(super) struct WarmSeats {
    last: WarmId,
    processes: BTreeMap<WarmId, Warm>,
}

struct Warm {
    /// The work that the process was started for.
    first: Arc<Work>,
    state: State,
    /// The task that the process failed last, unless it has succeeded since.
    failed: Option<TaskId>,
}

/// A warm process that would not die, and so is not waited for.
pub(super) struct Stuck(WarmId, Warm);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum State {
    Idle(Timestamp),
    Busy,
    Retiring,
}

impl Warm {
    fn seat(&self) -> Seat {
        self.first.assignment.seat
    }

    /// A command that names staged files serves only the tasks that have those.
    fn has_files_of(&self, work: &Work) -> bool {
        let mut names = work.spec.recipe.command.iter().flat_map(|word| braces(word.bytes()));
        !names.any(|(_, name)| name.starts_with(b"staged"))
            || work.assignment.input.staged().eq(self.first.assignment.input.staged())
    }

    fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle(_))
    }

    fn retire(&mut self, id: WarmId) -> Effect {
        self.state = State::Retiring;
        Effect::Retire(id)
    }
}

impl WarmSeats {
    /// Takes an idle process of the same batch in the same seat.
    pub fn reuse(&mut self, work: &Work) -> Option<WarmId> {
        let key = |work @ Work { assignment: it, .. }: &Work| {
            (it.attempt.task.batch, it.revision, it.seat, work.variant())
        };
        let mut idle = self.processes.iter_mut().filter(|(_, warm)| warm.is_idle());
        let (id, warm) =
            idle.find(|(_, warm)| key(&warm.first) == key(work) && warm.has_files_of(work))?;
        warm.state = State::Busy;
        Some(*id)
    }

    pub fn add(&mut self, first: Arc<Work>) -> WarmId {
        self.last.0 += 1;
        self.processes.insert(self.last, Warm { first, state: State::Busy, failed: None });
        self.last
    }

    /// After a CUDA error a process can fail every task, and its GPU would be blamed. So one that
    /// fails two different tasks in a row is replaced.
    pub fn release(
        &mut self,
        id: WarmId,
        failed: Option<TaskId>,
        now: Timestamp,
    ) -> Option<Effect> {
        let warm = self.processes.get_mut(&id)?;
        let before = std::mem::replace(&mut warm.failed, failed);
        warm.state = State::Idle(now);
        before.zip(failed).is_some_and(|(one, other)| one != other).then(|| warm.retire(id))
    }

    /// Retires the idle processes that keep `seat` from being free beside `others`.
    pub fn make_room(&mut self, seat: Seat, others: &[Seat], capacity: Capacity) -> Vec<Effect> {
        let busy = self.processes.values().filter(|warm| warm.state == State::Busy).map(Warm::seat);
        let mut staying: Vec<Seat> = others.iter().copied().chain(busy).collect();
        if !capacity.admits(seat, &staying) {
            return Vec::new();
        }
        let mut effects = Vec::new();
        for (id, warm) in self.processes.iter_mut().filter(|(_, warm)| warm.is_idle()) {
            staying.push(warm.seat());
            if !capacity.admits(seat, &staying) {
                staying.pop();
                effects.push(warm.retire(*id));
            }
        }
        effects
    }

    pub fn retire_idle(&mut self, is_leaving: bool, now: Timestamp) -> Vec<Effect> {
        let is_due = |warm: &Warm| match warm.state {
            State::Idle(since) => is_leaving || since + LONGEST_IDLE <= now,
            _ => false,
        };
        let due = self.processes.iter_mut().filter(|(_, warm)| is_due(warm));
        due.map(|(id, warm)| warm.retire(*id)).collect()
    }

    pub fn retire_idle_on(&mut self, gpus: DeviceSet) -> Vec<Effect> {
        let due = self
            .processes
            .iter_mut()
            .filter(|(_, warm)| warm.is_idle() && warm.seat().devices.overlaps(gpus));
        due.map(|(id, warm)| warm.retire(*id)).collect()
    }

    pub fn set_aside(&mut self, id: WarmId) -> Option<Stuck> {
        Some(Stuck(id, self.processes.remove(&id)?))
    }

    pub fn retire_at_last(&mut self, Stuck(id, warm): Stuck) -> Effect {
        self.processes.entry(id).or_insert(warm).retire(id)
    }

    pub fn retired(&mut self, id: WarmId) {
        self.processes.remove(&id);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadline = |warm: &Warm| match warm.state {
            State::Idle(since) => Some(since + LONGEST_IDLE),
            _ => None,
        };
        self.processes.values().filter_map(deadline).min()
    }

    /// For each process, the work whose seat and prerequisites it holds.
    pub fn works(&self) -> impl Iterator<Item = &Work> {
        self.processes.values().map(|warm| &*warm.first)
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }
}
