//! The names of fields and variants on disk, which a rename in the code must leave as they are.
//!
//! The two files are as the release 4e4a01f encodes them. Between them they have every variant of
//! every stored type, with every field set.

use crate::support::source;
use rmpv::Value;
use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::Message;
use scavenge_coordinator::machine::format::Record;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Fields that are still on disk in old pools, and that nothing reads.
const DROPPED: [&str; 6] =
    ["keeps_stale", "trusted", "cut_off_ms", "edition", "identity", "only_listed"];

/// Old pools repeat these in each group of a batch's tasks, where they were never read.
const OF_WHOLE_BATCHES: [&str; 9] = [
    "after",
    "after_any",
    "after_each",
    "notify",
    "max_running",
    "max_failures",
    "stages",
    "binds",
    "job",
];

/// With the fields of each struct in the order of their names.
fn sorted(value: Value) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.into_iter().map(sorted).collect()),
        Value::Map(mut fields) => {
            fields.retain(|(name, _)| !name.as_str().is_some_and(|it| DROPPED.contains(&it)));
            if let [(_, Value::Map(limits)), (second, _)] = &mut fields[..]
                && second.as_str() == Some("numbers")
            {
                limits.retain(|(name, _)| {
                    !name.as_str().is_some_and(|it| OF_WHOLE_BATCHES.contains(&it))
                });
            }
            fields.sort_by_key(|(name, _)| name.to_string());
            Value::Map(fields.into_iter().map(|(name, value)| (name, sorted(value))).collect())
        }
        // No warning has these kinds any more, so they are read as any other.
        Value::String(it) if matches!(it.as_str(), Some("half_written" | "options_changed")) => {
            "other".into()
        }
        other => other,
    }
}

/// Returns how many values the file holds.
fn assert_round_trips<T: DeserializeOwned + Serialize>(file: &str) -> usize {
    let bytes = std::fs::read(source(file)).unwrap();
    let (mut rest, mut count) = (&bytes[..], 0);
    while !rest.is_empty() {
        let written = rmp_serde::to_vec_named(&rmp_serde::from_slice::<T>(rest).unwrap()).unwrap();
        let then = sorted(rmpv::decode::read_value(&mut rest).unwrap());
        let now = sorted(rmpv::decode::read_value(&mut &written[..]).unwrap());
        assert!(then == now, "it was\n{then}\nand is now\n{now}");
        count += 1;
    }
    count
}

#[test]
fn every_record_and_letter_of_the_last_release_is_read_whole_and_written_alike() {
    assert!(assert_round_trips::<Record>("tests/pools/records.msgpack") >= 14);
    assert_eq!(assert_round_trips::<(WorkerId, Message)>("tests/pools/letters.msgpack"), 3);
}
