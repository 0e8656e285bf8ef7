//! Job scripts.

use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::Name;
use scavenge_common::pool::Pool;
use scavenge_common::text::{Text, command_line};
use std::path::Path;

pub(crate) fn pilot(program: &Path, pool: &Pool, fleet: &Name, spec: &FleetSpec) -> Vec<u8> {
    let mut words: Vec<Text> = vec![program.into(), "worker".into(), "--pilot".into()];
    words.extend(["--pool".into(), pool.root().into(), format!("--fleet={fleet}").into()]);
    words.push(format!("--idle-exit={}ms", spec.idle_exit.as_millis()).into());
    if spec.shape.capacity.gpus > 0 {
        words.push("--expect-gpus".into());
    }
    if spec.heals {
        words.push("--heal".into());
    }
    becoming(&words)
}

/// It must `exec`: under `proctrack/cgroup`, only the script's own process gets SIGTERM.
pub(crate) fn becoming(words: &[Text]) -> Vec<u8> {
    [b"#!/bin/sh\nexec ", command_line(words).bytes(), b"\n"].concat()
}
