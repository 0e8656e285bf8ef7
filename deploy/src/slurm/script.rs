//! Job scripts.

use crate::terms::Order;
use scavenge_common::pool::Pool;
use scavenge_common::text::{Text, command_line};
use std::path::Path;

pub(super) const EMPTY: &[u8] = b"#!/bin/sh\n";

pub(super) fn pilot(program: &Path, pool: &Pool, order: &Order) -> Vec<u8> {
    let Order { fleet, spec, .. } = order;
    let mut words: Vec<Text> = vec![program.into(), "worker".into(), "--pilot".into()];
    words.extend(["--pool".into(), pool.root().into(), format!("--fleet={fleet}").into()]);
    words.push(format!("--idle-exit={}ms", spec.idle_exit.as_millis()).into());
    if spec.shape.capacity.gpus > 0 {
        words.push("--expect-gpus".into());
    }
    words.extend(spec.shape.capacity.slots.map(|slots| format!("--slots={slots}").into()));
    if spec.heals {
        words.push("--heal".into());
    }
    if order.standby.is_some()
        && let Ok(spec) = serde_json::to_string(spec)
    {
        words.push(format!("--standby-of={spec}").into());
    }
    becoming(&words)
}

/// It must `exec`: under `proctrack/cgroup`, only the script's own process gets SIGTERM.
pub(super) fn becoming(words: &[Text]) -> Vec<u8> {
    [b"#!/bin/sh\nexec ", command_line(words).bytes(), b"\n"].concat()
}
