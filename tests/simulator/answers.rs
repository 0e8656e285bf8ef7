//! What the pool says of itself must not contradict what else it says.

use crate::user::{HUNGER, number_in, stated_memory};
use crate::world::World;
use scavenge_common::protocol::client::{Answer, Query, Selection};
use scavenge_common::protocol::view::{Counts, Status, TaskState, TaskView};

impl World {
    pub fn look(&mut self) {
        let Some(machine) = self.coordinator.as_ref().map(|it| &it.machine) else { return };
        let (tasks, state, after) = (Selection::Pool, None, None);
        let queries = [
            Query::Status,
            Query::Progress(Selection::Family(Selection::Pool.into())),
            Query::Tasks { tasks, state, results: true, history: true, after },
        ];
        let answers = queries.map(|query| machine.answer(&query).unwrap());
        self.trace(&answers);
        let [Answer::Status(status), Answer::Progress(progress), Answer::Tasks(page)] = answers
        else {
            panic!("an answer is of the wrong kind");
        };
        let mut counts = Counts::default();
        // A cancelled task has a reason only if it was abandoned, and then it is not counted.
        let wanted = page
            .rows
            .iter()
            .filter(|row| row.state != TaskState::Cancelled || row.reason.is_none());
        wanted.for_each(|row| *counts.of(row.state) += 1);
        (counts.running, counts.waiting) =
            (counts.running - status.finishing, counts.waiting + status.finishing);
        assert_eq!([counts, counts], [status.tasks, progress.tasks]);
        let mut reasons = page.rows.iter().filter_map(|row| row.reason.as_ref());
        let has_spares = reasons.any(|reason| reason.starts_with("is next in line"));
        for row in page.rows.iter().filter(|row| row.state == TaskState::Waiting) {
            self.check_reason(row, &status, has_spares);
        }
    }

    fn check_reason(&mut self, task: &TaskView, status: &Status, has_spares: bool) {
        let reason = task.reason.as_deref().expect("a task waits for no reason");
        // Every pilot has room for any one task, but for its memory.
        let batch = self.batch_named(&task.batch);
        let stated = if batch.spec.options.resources.columns.is_empty() {
            0
        } else {
            stated_memory(number_in(&task.input))
        };
        let memory = if batch.hungry.is_some() { 2 * HUNGER } else { stated };
        let is_large = |id: &str| {
            self.workers.iter().all(|(own, it)| own.to_string() != id || it.memory >= memory)
        };
        let is_there =
            |id: &str| memory <= 1000 || self.workers.keys().any(|it| it.to_string() == id);
        let mut idle = status.worker_list.iter().filter(|it| it.connected && it.running == 0);
        let has_free_seat = idle.any(|it| is_there(&it.id) && is_large(&it.id));
        assert!(!(has_free_seat && reason == "waits for a seat"), "{task:?} waits beside a seat");
        // The end of an isolation or of a rest is noticed at the next tick, and the seats that were
        // kept for a task that has gone ahead as a spare when the next short task ends.
        let may_be_due = task.evictions >= 2 || self.plan.has_bad_device || has_spares;
        assert!(reason != "is about to start" || may_be_due, "{task:?} could start, and does not");
        if has_free_seat {
            self.note("waiting beside a free seat");
        }
    }
}
