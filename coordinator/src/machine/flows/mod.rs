//! What follows from each event, with one subject to a file. Flows keep no state: they carry what
//! one part answers to the next.

pub mod apply;
pub mod assign;
mod chains;
mod child_tasks;
pub mod fleet_size;
mod hardware;
mod jobs;
pub mod notify;

mod pipeline;
pub mod presence;
pub mod publishing;
mod receipts;
pub mod requests;
mod restart;
pub mod restore;
mod settle;
pub mod steer;
mod submit;
mod sweep;
pub mod worker_messages;
