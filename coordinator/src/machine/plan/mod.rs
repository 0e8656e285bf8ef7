//! Decisions that need a look at several parts: what starts where, what waits, and how many pilots
//! are wanted. Nothing here changes anything.

mod admission;
mod demand;
mod fit;
mod order;
mod reservation;
mod search;
mod selection;
mod spares;
mod start;

pub use admission::Admission;
pub use demand::{can_gather, demand, expects_gang, expects_work, most_seats};
pub use fit::{calls_for, fits, may_run_on, time_needed};
pub use order::{Round, Start, reserved_ahead_of};
pub use search::Search;
pub use selection::{passes_of, select};
pub use spares::{next_spare, spares_lacking};
pub use start::{Wait, can_start, gate};
