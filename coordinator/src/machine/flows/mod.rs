//! What follows from each event, a story to a file. Flows keep no state: they carry what one part
//! answers to the next.

mod adopt;
pub mod assign;
mod blame;
pub mod hearing;
mod intake;
pub mod moves;
pub mod notify;
mod pipeline;
pub mod presence;
pub mod requests;
pub mod restore;
mod settle;
pub mod steer;
mod sweep;
