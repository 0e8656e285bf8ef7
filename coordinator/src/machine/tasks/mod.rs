//! Batches and their tasks. It knows workers only by their ids.

mod all_batches;
mod attempts;
mod batch;
mod change;
mod class;
mod classes;
mod ending;
mod error_lines;

mod gang;
mod groups;
mod inputs;
mod jobs;
mod line;
mod loss;
mod names;
mod pace;
mod peak_usage;
mod record;
mod sources;
mod stored;
mod task;

pub use all_batches::Tasks;
pub use batch::{Batch, Culprits};
pub use change::{Change, TaskEffects, only_outputs};
pub use class::{Class, ClassId};
pub use classes::Head;

pub use ending::{Ending, SIGN_OF_WORK};
pub use gang::GangEnd;

pub use inputs::Inputs;
pub use line::Rank;
pub use loss::ran_long_unsaved;
pub use names::Meant;
pub use record::BatchChange;
pub use task::{Hold, HoldKind, Run, RunKind, State, Task};
