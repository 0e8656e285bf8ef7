//! Decisions that need a look at several parts: what starts where, what waits, and how many pilots
//! are wanted. Nothing here changes anything.

mod admission;
mod demand;
mod fallback;
mod fit;
mod need;
mod order;
mod reservation;
mod search;
mod selection;
mod spares;
mod start;

pub use admission::Admission;
pub use demand::{can_gather, expects_gang, expects_work, most_seats};
pub use fallback::FRUITLESS_EVICTIONS;
pub use fit::{calls_for, fits, may_run_on, time_needed};
pub use need::need;
pub use order::{Round, Start, reserved_ahead_of};
pub use search::Search;
pub use selection::{passes_of, select};
pub use spares::{next_spare, spares_lacking};
pub use start::{Wait, can_start, gate};
