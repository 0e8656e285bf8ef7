//! What a pilot runs, whichever scheduler starts it.

use crate::types::{PilotOrder, Refusal};
use scavenge_common::pool::Pool;
use scavenge_common::process::own_program;
use scavenge_common::text::Text;

/// Returns a pilot's command line. It also makes the folder for the pilots' logs, without which a
/// job fails and leaves no word of why.
pub(crate) fn command(
    pool: &Pool,
    PilotOrder { fleet, spec, .. }: &PilotOrder,
) -> Result<Vec<Text>, Refusal> {
    let prepared = std::fs::create_dir_all(pool.pilot_logs()).and_then(|()| own_program());
    let program = prepared.map_err(|e| Refusal::NotNow(format!("cannot prepare a pilot: {e}")))?;
    let mut words: Vec<Text> = vec![program.into(), "worker".into(), "--pilot".into()];
    words.extend(["--pool".into(), pool.root().into(), format!("--fleet={fleet}").into()]);
    words.push(format!("--idle-exit={}ms", spec.idle_exit.as_millis()).into());
    if spec.shape.capacity.gpus > 0 {
        words.push("--expect-gpus".into());
    }
    words.extend(spec.shape.capacity.slots.map(|slots| format!("--slots={slots}").into()));
    words.extend(spec.yields.map(|rest| format!("--yield={}ms", rest.as_millis()).into()));
    if spec.heals {
        words.push("--heal".into());
    }
    Ok(words)
}

/// The worker's `--time` option, for a scheduler that does not tell a job when it will end.
pub(crate) fn time_limit(order: &PilotOrder) -> Option<Text> {
    order.spec.shape.lifetime.map(|time| format!("--time={}s", time.as_secs()).into())
}
