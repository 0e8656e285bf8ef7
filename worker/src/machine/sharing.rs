//! Where tasks cannot share a card: in exclusive-process mode, and after a fault under MPS.

use super::attempt::Phase;
use super::{Machine, Prepared, Work};
use scavenge_common::ids::AttemptId;
use scavenge_common::problem::Problem;
use scavenge_common::seats::{DeviceSet, Seat, WHOLE_GPU};
use std::sync::Arc;

impl Machine {
    /// Ends the other MPS clients on the GPUs of this attempt, which has upset their server.
    pub(super) fn contain_fault(&mut self, id: AttemptId) {
        let Some(gpus) = self.attempts.get(&id).map(|it| it.work.assignment.seat.devices) else {
            return;
        };
        let others = self
            .attempts
            .iter_mut()
            .filter(|(other, it)| **other != id && is_a_client_on(&it.work, gpus));
        self.effects.extend(others.filter_map(|(_, it)| it.abort_for_a_fault(self.now)));
        self.faulted = self.faulted.with(gpus);
    }

    /// Whether the server would refuse this work, as clients from before a fault have yet to go.
    pub(super) fn awaits_recovery(&mut self, work: &Work) -> bool {
        if self.faulted.is_empty() || !work.spec.options.execution.mps {
            return false;
        }
        self.effects.extend(self.warm.retire_idle_on(self.faulted));
        let seated = self
            .attempts
            .values()
            .filter(|it| matches!(it.phase, Phase::Running { .. }))
            .map(|it| &*it.work);
        let has_clients =
            seated.chain(self.warm.works()).any(|it| is_a_client_on(it, self.faulted));
        if !has_clients {
            self.faulted = DeviceSet::default();
        }
        has_clients
    }

    /// What must be free for a task to start in `seat`: its whole card, if that cannot be shared.
    pub(super) fn room_for(&mut self, seat: Seat, prepared: &[Arc<Prepared>]) -> Seat {
        let (mut is_exclusive, mut has_mps) = (false, false);
        for prepared in prepared {
            match &**prepared {
                Prepared::ExclusiveCards(cards) => {
                    is_exclusive = cards.iter().any(|card| seat.devices.contains(*card));
                }
                // Under MPS, its server is the one process on the card.
                Prepared::Mps { daemon, .. } => has_mps = daemon.is_some(),
                _ => {}
            }
        }
        if !is_exclusive || has_mps {
            return seat;
        }
        self.remark(&Problem::pool(
            format!(
                "a GPU of {} is in exclusive-process mode and cannot be shared, so its tasks run \
                 one at a time",
                self.config.info.node
            ),
            "add --mps, under which tasks share such a card; or, where the site has that option, \
             --sbatch=--gpu_cmode=shared",
        ));
        Seat { share: WHOLE_GPU, ..seat }
    }
}

fn is_a_client_on(work: &Work, gpus: DeviceSet) -> bool {
    work.spec.options.execution.mps && work.assignment.seat.devices.overlaps(gpus)
}
