//! A batch's limits as the options that set them, to say what a command has changed.

use crate::batch::Limits;
use crate::columns::Setting;
use crate::ids::Name;
use crate::seats::WHOLE_GPU;
use crate::text::{Text, spelt_memory};
use crate::time::brief;
use nix::sys::signal::Signal;
use std::collections::BTreeMap;

/// Each as `--timeout 1h (was 30m)` or `no --checkpoint`.
pub fn changes(old: &Limits, new: &Limits) -> Vec<String> {
    let is_switched = old.checkpoint.is_some() != new.checkpoint.is_some();
    let (mut old, mut new) = (options(old), options(new));
    if is_switched {
        _ = (old.remove("--grace"), new.remove("--grace"));
    }
    let set =
        new.iter().filter(|(flag, value)| old.get(*flag) != Some(value)).map(|(flag, value)| {
            let was = old.get(flag).map(|earlier| format!(" (was {earlier})")).unwrap_or_default();
            format!("{flag} {value}{was}").trim_end().to_owned()
        });
    let dropped = old.keys().filter(|flag| !new.contains_key(*flag));
    set.chain(dropped.map(|flag| format!("no {flag}"))).collect()
}

/// A switch has an empty value.
fn options(limits: &Limits) -> BTreeMap<&'static str, String> {
    let (needs, checkpoint) = (limits.needs, limits.checkpoint);
    let signal = |number| Signal::try_from(number).map_or("?", Signal::as_str).to_owned();
    let memory = if needs.is_memory_a_hint { "--mem-hint" } else { "--mem-per-task" };
    let switch = |is_on: bool| is_on.then(String::new);
    let options = [
        ("--gpus", text(needs.gpus.map(|it| f64::from(it) / f64::from(WHOLE_GPU)))),
        ("--cpus", text(needs.cpus)),
        (memory, needs.memory.map(spelt_memory)),
        ("--retries", text([limits.retries])),
        ("--no-retry-on", text(&limits.no_retry_on)),
        ("--max-failures", text(limits.max_failures)),
        ("--max-running", text(limits.max_running)),
        ("--timeout", limits.timeout.map(brief)),
        ("--estimate", limits.estimate.map(brief)),
        ("--priority", text([limits.priority])),
        ("--require", text::<&Text>(&limits.require)),
        ("--makes", text::<&Text>(&limits.makes)),
        ("--fleet", text(&limits.fleet)),
        ("--local", switch(limits.local)),
        ("--checkpoint", checkpoint.map(|it| it.signal.map_or("file".into(), signal))),
        ("--slice", checkpoint.and_then(|it| it.slice).map(brief)),
        ("--grace", checkpoint.map(|it| brief(it.grace))),
        ("--keep-checkpoint", switch(limits.keeps_checkpoint)),
        ("--rounds", text(limits.rounds)),
        ("--until", text(&limits.until)),
        ("--warm", switch(limits.warm)),
        ("--mps", switch(limits.mps)),
        ("--race", switch(limits.races)),
        ("--gang", text(limits.gang)),
        ("--after", text::<&Name>(&limits.after)),
        ("--after-any", text::<&Name>(&limits.after_any)),
        ("--after-each", text(limits.after_each.iter().map(|it| &it.batch))),
        ("--notify", text(&limits.notify)),
    ];
    let column = |(setting, name): (&Setting, _)| (setting.flag(), format!("{{{name}}}"));
    let given = options.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
    given.chain(limits.columns.0.iter().map(column)).collect()
}

fn text<T: ToString>(values: impl IntoIterator<Item = T>) -> Option<String> {
    values.into_iter().map(|it| it.to_string()).reduce(|one, other| format!("{one}, {other}"))
}
