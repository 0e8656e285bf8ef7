//! Cards in exclusive-process mode, on which the second process to ask for the card fails.

use super::{Machine, Prepared};
use scavenge_common::problem::Problem;
use scavenge_common::seats::{Seat, WHOLE_GPU};
use std::sync::Arc;

impl Machine {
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
