//! Saving the processes of a task with `--checkpoint=process`.

use crate::processes::Ending;
use crate::workers::Step;
use crate::world::{Happening, World};
use scavenge_common::ids::{AttemptId, WorkerId};
use scavenge_common::protocol::saves::Cost;
use scavenge_worker::machine::{Event, SaverNews, Status};
use std::time::Duration;

impl World {
    /// Tells the worker when the task runs. Returns how long it takes to get back to work.
    pub fn start_saver(&mut self, id: WorkerId, attempt: AttemptId, saved: u64) -> u64 {
        let cost = (saved > 0).then(|| self.cost_of_a_save());
        let (inherited, forfeited) = (Duration::from_millis(saved), Duration::ZERO);
        let started = Event::Saver(attempt, SaverNews::Started { inherited, forfeited, cost });
        let restoring = cost.map(|_| self.plan.restore_ms);
        self.at(
            self.now + Duration::from_millis(restoring.unwrap_or(0)),
            Happening::Worker(id, Step::Apply(started)),
        );
        restoring.inspect(|_| self.note("process restored")).unwrap_or(self.plan.loading_ms)
    }

    fn cost_of_a_save(&self) -> Cost {
        Cost { pause: Duration::from_millis(self.plan.pause_ms), travel: Duration::ZERO }
    }

    pub fn begin_save(&mut self, id: WorkerId, attempt: AttemptId, is_last: bool) {
        let (now, pause) = (self.now, self.cost_of_a_save().pause);
        let process = self.workers.get_mut(&id).and_then(|it| it.processes.get_mut(&attempt));
        let Some(process) =
            process.filter(|it| it.ending.1 == Ending::Finishes && it.ending.0 > now)
        else {
            return;
        };
        let worked = process.worked(now);
        process.idle_ms += self.plan.pause_ms;
        process.ending.0 = process.ending.0 + pause;
        let ends = process.ending.0;
        self.at(ends, Happening::Worker(id, Step::ProcessEnds(attempt)));
        self.at(now + pause, Happening::Worker(id, Step::SaveEnds { attempt, worked, is_last }));
    }

    pub fn end_save(&mut self, id: WorkerId, attempt: AttemptId, worked: u64, is_last: bool) {
        let process = self.workers.get(&id).and_then(|it| it.processes.get(&attempt));
        let Some(work) = process.map(|it| it.work.clone()) else { return };
        let is_signalled = process.is_some_and(|it| it.ending.1 != Ending::Finishes);
        let is_refused = is_signalled || (self.plan.site.is_none() && self.random.u8(..5) == 0);
        let folder = self.disk.work.get_mut(&(attempt.task, work.assignment.folders.current));
        let news = match folder.filter(|_| !is_refused).map(|it| it.saved = worked) {
            None => SaverNews::Refused {
                cause: "it is unlucky".into(),
                pause: self.cost_of_a_save().pause,
            },
            Some(()) => {
                self.ledger.note_save(&work.assignment, worked);
                if is_last {
                    self.hasten(id, attempt, 1..2, Ending::Dies(Status::Saved));
                }
                SaverNews::Saved { cost: self.cost_of_a_save(), bytes: 0, age: Duration::ZERO }
            }
        };
        self.at(self.now, Happening::Worker(id, Step::Apply(Event::Saver(attempt, news))));
    }
}
