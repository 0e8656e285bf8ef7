//! Why a fleet lacks the pilots that it wants.

use super::{Obstacle, lasting, passing};
use crate::machine::Machine;
use crate::machine::fleet::{Cause, Fleet};
use scavenge_common::problem::Problem;
use scavenge_deploy::answers::{JobState, Refusal, never_clears};

/// After this many tries, pilots that are rejected or die before connecting are not bad luck.
const SETBACKS_THAT_END_HOPE: u32 = 3;

impl Machine {
    pub(super) fn wait_for_slurm(&self, fleets: &[&Fleet]) -> Option<Obstacle> {
        let mut pilots = fleets.iter().flat_map(|fleet| self.fleets.of(&fleet.record.name));
        let (job, pilot) = pilots.find(|(_, pilot)| pilot.is_pending())?;
        let why = match &pilot.state {
            JobState::Pending { reason } if !["", "None"].contains(&reason.as_str()) => {
                format!(" ({reason})")
            }
            _ => String::new(),
        };
        let obstacle = passing(
            format!("Slurm has yet to start the pilots of fleet {}{why}", pilot.fleet),
            format!(
                "`squeue --start --job {job}` estimates when; another --partition or a shorter --time may be sooner"
            ),
        );
        Some(Obstacle { is_routine: true, ..obstacle })
    }

    /// What keeps the fleet from getting the pilots that it wants.
    pub(super) fn trouble_of(&self, fleet: &Fleet) -> Option<Obstacle> {
        let name = &fleet.record.name;
        let mend =
            || format!("correct the fleet options, and run the command again with --fleet {name}");
        if let Some(error) = &self.fleets.listing_error {
            let cause = format!("Slurm does not answer:\n{error}");
            return Some(passing(cause, "running tasks go on, and pilots follow when it does"));
        }
        // Those of the fleet's earlier options say nothing of the present ones.
        let mut wanted = self.fleets.of(name).filter(|(_, pilot)| !pilot.is_being_cancelled());
        let hopeless = wanted.find_map(|(_, pilot)| match &pilot.state {
            JobState::Pending { reason } if never_clears(reason) => Some(reason),
            _ => None,
        });
        if let Some(reason) = hopeless {
            let cause = format!("the pilots of fleet {name} will never start: Slurm says {reason}");
            return Some(lasting(cause, mend()));
        }
        let setback = fleet.setback.as_ref()?;
        let (problem, may_last) = match &setback.cause {
            Cause::Refused(Refusal::Rejected(words)) => (
                Problem::pool(
                    format!("Slurm rejects the pilots of fleet {name}:\n{words}"),
                    mend(),
                ),
                true,
            ),
            Cause::Refused(Refusal::NotNow(words) | Refusal::Unanswered(words)) => {
                let cause =
                    format!("Slurm takes no more pilots for fleet {name} just now:\n{words}");
                (
                    Problem::pool(cause, "nothing is lost; they are submitted again after a pause"),
                    false,
                )
            }
            Cause::TooFewForGang => {
                let cause = format!(
                    "Slurm has not run enough pilots of fleet {name} at once for a gang, so those \
                     that it ran gave their GPUs back"
                );
                let hint = "they are submitted again after a pause; a longer --idle-exit makes \
                            them wait longer for each other";
                (Problem::pool(cause, hint), false)
            }
            Cause::Stillborn { job, story } => {
                let hint = "pilots are tried again at growing intervals; after mending the cause, run \
                            the same command again";
                (Problem::pool(format!("pilot {job} of fleet {name} {story}"), hint), true)
            }
        };
        Some(Obstacle {
            problem,
            is_final: may_last && setback.count >= SETBACKS_THAT_END_HOPE,
            is_routine: false,
        })
    }
}
