//! The scripts that pilots and probes are submitted as.

use crate::pilot;
use crate::types::{PilotOrder, Refusal};
use scavenge_common::pool::Pool;
use scavenge_common::text::{Text, command_line, quoted};
use std::path::Path;

pub(super) const EMPTY: &[u8] = b"#!/bin/sh\n";

pub(super) fn pilot(pool: &Pool, order: &PilotOrder) -> Result<Vec<u8>, Refusal> {
    let mut words = pilot::command(pool, order)?;
    if order.standby.is_some()
        && let Ok(spec) = serde_json::to_string(&order.spec)
    {
        words.push(format!("--standby-of={spec}").into());
    }
    Ok(exec_script(&words, &pool.pilot_logs()))
}

/// A script that runs `words`. It must `exec` them: under `proctrack/cgroup`, only the script's own
/// process gets SIGTERM.
pub(super) fn exec_script(words: &[Text], logs: &Path) -> Vec<u8> {
    let own_log =
        [b" >>", &quoted(logs.as_os_str().as_encoded_bytes())[..], b"/$SLURM_JOB_ID.log 2>&1"]
            .concat();
    let rest: &[u8] = if can_name(logs) { b"" } else { &own_log };
    [b"#!/bin/sh\nexec ", command_line(words).bytes(), rest, b"\n"].concat()
}

/// Whether Slurm can name a log in this folder after its job. A backslash anywhere in the path turns
/// its patterns off, and the script must then open the log itself.
pub(super) fn can_name(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().contains(&b'\\')
}
