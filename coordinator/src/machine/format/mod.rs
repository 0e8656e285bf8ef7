//! What the coordinator remembers. These types are the pool's format, and hold no rules.

mod batch;
mod chore;
mod health;
mod history;
mod key;
mod pool;
mod record;
mod request;
mod task;

pub use batch::{
    BatchRecord, Chain, ChildTasks, Eras, GroupRecord, LearnedMemory, NotifyReason, OwnChildren,
};
pub use chore::{Chore, ChoreId, Files, Notice};
pub use health::{Charge, Hardware, PastSeat, Suspicion};
pub use history::{History, Loss, WarningMethod};
pub use key::RecordKey;
pub use pool::{AccountRecord, FleetRecord};
pub use record::{Record, Write};
pub use request::{Action, Pass, Sweep};
pub use task::{
    EarlierResult, Gang, Member, MemberEnd, Outcome, Provenance, Racer, Restart, StoredRun,
    StoredState, StoredTask, Trouble, Turn, WorkerSeat,
};
