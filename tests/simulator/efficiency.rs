//! How much of the GPU time held ends up in results. It covers five days, so only release builds
//! have it; `bench/` prints it.

use crate::plan::Plan;
use crate::world::World;
use scavenge_common::batch::{Checkpoint, Limits};
use scavenge_common::time::seconds;

const TASKS: u32 = 900;
const HOUR_MS: u64 = 3_600_000;

#[test]
fn nearly_all_gpu_time_ends_up_in_results() {
    for seed in 0..3 {
        let plan = Plan {
            lease: seconds(60),
            pilots: 4,
            mean_pilot_life: Some(seconds(7200)),
            save_interval_ms: 300_000,
            loading_ms: 15_000,
            ..Plan::default()
        };
        let checkpoint = Some(Checkpoint { signal: Some(15), grace: seconds(60), slice: None });
        let outcome = World::with_one_batch(
            seed,
            plan,
            Limits { checkpoint, ..Limits::default() },
            TASKS,
            HOUR_MS,
        )
        .run();
        let share = 100.0 * (u64::from(TASKS) * HOUR_MS) as f64 / outcome.gpu_ms_held as f64;
        println!("efficiency {share:.2}% over {} preemptions", outcome.seen["eviction"]);
        assert!(share >= 98.0);
    }
}
