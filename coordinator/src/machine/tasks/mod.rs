//! Batches and their tasks. It knows workers only by their ids.

mod appetite;
mod attempts;
mod batch;
mod catalogue;
mod change;
mod class;
mod classes;
mod ending;
mod eras;
mod gang;
mod groups;
mod inputs;
mod line;
mod loss;
mod pace;
mod stored;
mod task;

pub use batch::Batch;
pub use catalogue::Tasks;
pub use change::{Change, Moved};
pub use class::{Class, ClassId};
pub use classes::given;
pub use ending::Ending;
pub use gang::GangEnd;
pub use groups::{Reach, home};
pub use inputs::Inputs;
pub use line::Rank;
pub use loss::ran_long_unsaved;
pub use task::{Crew, Grip, Hold, Run, State, Task};
