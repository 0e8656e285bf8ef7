//! Decisions that need a look at several parts: what starts where, what waits, and how many pilots
//! are wanted. Nothing here changes anything.

mod admission;
mod chain;
mod demand;
pub mod dependencies;
mod fallback;
mod fit;
mod grace;
mod job_fleet;
mod mixed;
mod need;
mod oom_remedy;
mod order;
mod pipeline;
mod race;
mod reservation;
mod search;
mod selection;
mod spares;
mod start;
mod validation;

pub use admission::{Admission, resolve, resolve_links, take_inputs_of_previous};
pub use chain::{next_link, repeated_call};
pub use demand::{awaits_its_gpus, expects_gang, expects_work};
pub use fallback::UNSAVED_EVICTIONS;
pub use fit::{calls_for, can_gather, fits, is_served_by, may_run_on, most_seats, time_needed};
pub use grace::waits_in_vain;
pub use job_fleet::job_fleet;
pub use mixed::{family, mixed_files, mixed_step};
pub use need::need;
pub use oom_remedy::{fairer_share, oom_remedy};
pub use order::{PlacementRound, Start, reserved_ahead_of, turn_after_a_save};
pub use pipeline::{Blocker, blocker, culprits, has_ended, previous};
pub use race::next_copy;
pub use search::Search;
pub use selection::{passes_of, select};
pub use spares::spares_lacking;
pub use start::{Place, Wait, batch_wait, can_start};
