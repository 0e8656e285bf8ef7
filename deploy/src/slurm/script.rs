//! The scripts that pilots and probes are submitted as.

use crate::pilot;
use crate::types::{PilotOrder, Refusal};
use scavenge_common::pool::Pool;
use scavenge_common::text::{Text, command_line};

pub(super) const EMPTY: &[u8] = b"#!/bin/sh\n";

pub(super) fn pilot(pool: &Pool, order: &PilotOrder) -> Result<Vec<u8>, Refusal> {
    let mut words = pilot::command(pool, order)?;
    if order.standby.is_some()
        && let Ok(spec) = serde_json::to_string(&order.spec)
    {
        words.push(format!("--standby-of={spec}").into());
    }
    Ok(exec_script(&words))
}

/// A script that runs `words`. It must `exec` them: under `proctrack/cgroup`, only the script's own
/// process gets SIGTERM.
pub(super) fn exec_script(words: &[Text]) -> Vec<u8> {
    [b"#!/bin/sh\nexec ", command_line(words).bytes(), b"\n"].concat()
}
