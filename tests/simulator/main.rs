//! The real queue, fleet and worker machines, on virtual time, in a hostile world drawn from a
//! seed. The promises are checked at every step; then the faults stop, and all must finish.
//!
//! `SIM_SEEDS=100000` runs more seeds. `SIM_SEED=7` replays one, and prints every step.
//! `SIM_CASE=FILE` runs a case of a [`study`] in place of seeds.

mod answers;
mod coordinator;
mod disk;
mod plan;
mod processes;
mod promises;
mod saves;
mod site;
mod slurm;
mod study;
mod user;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use world::World;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

#[test]
fn the_promises_hold() {
    if let Some(seed) = number("SIM_SEED") {
        return drop(World::new(seed, true).run());
    }
    if let Some(file) = std::env::var_os("SIM_CASE") {
        return study::print_outcome(&std::fs::read_to_string(file).unwrap());
    }
    let seeds = number("SIM_SEEDS").unwrap_or(300);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    static FAILED: AtomicBool = AtomicBool::new(false);
    let run = move |first: usize| {
        let mut seen = BTreeMap::new();
        for seed in
            (first as u64..seeds).step_by(threads).take_while(|_| !FAILED.load(Ordering::Relaxed))
        {
            let outcome = std::panic::catch_unwind(|| World::new(seed, false).run());
            let Ok(outcome) = outcome else {
                FAILED.store(true, Ordering::Relaxed);
                panic!("replay with SIM_SEED={seed}");
            };
            outcome
                .seen
                .into_iter()
                .for_each(|(what, count)| *seen.entry(what).or_insert(0) += count);
        }
        seen
    };
    let handles: Vec<_> =
        (0..threads).map(|first| std::thread::spawn(move || run(first))).collect();
    let mut seen = BTreeMap::new();
    for (what, count) in handles.into_iter().flat_map(|handle| handle.join().unwrap()) {
        *seen.entry(what).or_insert(0) += count;
    }
    println!("{seeds} seeds: {seen:#?}");
    // A world that had gone quiet would pass for the wrong reason.
    for what in [
        "crash",
        "eviction",
        "folders copied",
        "letter",
        "healed",
        "left to the standby",
        "quarantine",
        "lie",
        "disk full",
        "gang done",
        "gang broken",
        "gang got past a bad GPU",
        "warm process reused",
        "dependency met",
        "step followed",
        "out of memory",
        "notice",
        "spare seated",
        "race",
        "race won by the copy",
        "process lingered",
        "process restored",
        "task added by a task",
        "batch removed",
        "task removed",
        "result set aside",
        "result brought back",
        "other work refused",
        "waiting beside a free seat",
    ] {
        assert!(seeds < 300 || seen.contains_key(what), "no {what} in {seeds} seeds");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digests = |seed| [0, 1].map(|_| World::new(seed, false).run().digest);
    let (one, other) = (digests(1), digests(2));
    assert!(one[0] == one[1] && other[0] == other[1] && one[0] != other[0]);
}
