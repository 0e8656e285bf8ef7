//! Ending an attempt's recording, which may show that it has not succeeded after all.

use super::descendants;
use crate::machine::{Exit, Status};
use crate::recorder::{Ending, Recorder};
use nix::libc::SIGINT;
use scavenge_common::spec::CONTINUE;

/// `was_ordered` says whether the command was warned or killed, and `is_alive` whether it is a warm
/// process that goes on.
pub fn add_receipt(
    mut exit: Exit,
    recorder: &mut Recorder,
    was_ordered: bool,
    is_alive: bool,
) -> Exit {
    let ending = match exit.status {
        Status::Code(0 | CONTINUE) if !was_ordered => Ending::Success,
        // Python answers SIGINT with an exception, and then dies of the signal.
        Status::Signal(signal) if signal != SIGINT => Ending::Killed,
        _ => Ending::Unwound,
    };
    if let Some((receipt, repeat)) = recorder.finish(ending, is_alive.then_some(descendants::own)) {
        exit.details.receipt = Some(receipt.into());
        exit.status = repeat.map_or(exit.status, Status::Repeat);
    }
    exit
}
