//! What the pool says of itself, held against what is true in the world.

use crate::world::World;
use scavenge_common::protocol::client::{Query, Selection};

impl World {
    pub fn look(&mut self) {
        let Some(coordinator) = &self.coordinator else { return };
        let batch = &self.user.batches[self.random.usize(..self.user.batches.len())];
        let some = Selection::Tasks(batch.spec.name.clone(), vec![2..=batch.tasks]);
        let queries = [
            Query::Status,
            Query::Progress(Selection::Pool),
            Query::Progress(Selection::Family(some.into())),
            Query::Progress(Selection::Input("12".into())),
            Query::Tasks {
                tasks: Selection::Pool,
                state: None,
                results: true,
                history: true,
                after: None,
            },
        ];
        let answers = queries.map(|query| coordinator.machine.answer(&query));
        self.trace(&answers);
        self.pin(&answers);
    }
}
