//! One batch on a [`Site`]: when its last result comes, and how much GPU time it holds.
//!
//! `bench/study.py` puts a case in the file that `SIM_CASE` names, and reads what is printed.

use crate::plan::Plan;
use crate::site::{Site, Visit};
use crate::world::{Outcome, World};
use scavenge_common::spec::{Checkpoint, Options};
use scavenge_common::time::seconds;
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    seed: u64,
    site: Site,
    work: Work,
    races: bool,
    has_a_fallback: bool,
    /// With `--checkpoint=process`, the seconds that a save and a restore take.
    saves_processes: Option<(f64, f64)>,
}

/// Its times are seconds.
#[derive(Deserialize)]
struct Work {
    tasks: u32,
    seconds: f64,
    loading: f64,
    save_interval: Option<f64>,
}

impl Case {
    /// With a pilot for each node.
    fn run(self) -> Outcome {
        let Self { seed, site, work, races, has_a_fallback, saves_processes } = self;
        let (pause, restore) = saves_processes.unwrap_or_default();
        let milliseconds = |seconds: f64| (seconds * 1000.0) as u64;
        let plan = Plan {
            lease: seconds(60),
            pilots: site.nodes,
            heals: true,
            site: Some(site),
            has_a_fallback,
            save_interval_ms: milliseconds(work.save_interval.unwrap_or(work.seconds)),
            loading_ms: milliseconds(work.loading),
            pause_ms: milliseconds(pause),
            restore_ms: milliseconds(restore),
            ..Plan::default()
        };
        let checkpoint = Checkpoint::on_warning(Some(15), seconds(60));
        let checkpoint = work
            .save_interval
            .map(|_| checkpoint)
            .or(saves_processes.map(|_| Checkpoint::OF_PROCESSES));
        let mut options = Options::default();
        (options.saving.checkpoint, options.execution.race) = (checkpoint, races);
        World::with_one_batch(seed, plan, options, work.tasks, milliseconds(work.seconds)).run()
    }
}

pub fn print_outcome(case: &str) {
    let Outcome { last_result, gpu_time, fallback_gpu_time, .. } =
        serde_json::from_str::<Case>(case).unwrap().run();
    println!(
        "\noutcome {:?}",
        [last_result, gpu_time, fallback_gpu_time].map(|it| it.as_secs_f64())
    );
}

/// It takes 300 seconds, and the first of two nodes is taken for good after 200.
fn one_task(races: bool, save_interval: Option<f64>) -> Outcome {
    let visits = vec![Visit(200.0, 0, 1e6)];
    let site = Site { nodes: 2, cycle: 1.0, queue_wait: 10.0, grace: 0.0, visits };
    let work = Work { tasks: 1, seconds: 300.0, loading: 0.0, save_interval };
    Case { seed: 0, site, work, races, has_a_fallback: false, saves_processes: None }.run()
}

#[test]
fn near_the_end_what_is_left_of_evicted_tasks_fills_the_gaps() {
    // Two tasks are evicted with 20 s to go, when two of the ten have yet to start. If those
    // waited for them, they would start after 200 s.
    let visits = vec![Visit(185.0, 0, 1.0)];
    let site = Site { nodes: 2, cycle: 1.0, queue_wait: 0.0, grace: 0.0, visits };
    let work = Work { tasks: 10, seconds: 100.0, loading: 0.0, save_interval: Some(1.0) };
    let outcome =
        Case { seed: 0, site, work, races: false, has_a_fallback: false, saves_processes: None }
            .run();
    assert!(outcome.last_result < seconds(295), "{:?}", outcome.last_result);
}

#[test]
fn of_the_evicted_tasks_those_with_the_most_left_start_first() {
    // Two tasks are evicted with 80 s to go, and two with 30. One node is back at 250 s, and the
    // other at 300. If the short ones went first, the long ones would end after 360 s.
    for (early, late) in [(0, 1), (1, 0)] {
        let visits = vec![Visit(125.0, early, 175.0), Visit(175.0, late, 75.0)];
        let site = Site { nodes: 2, cycle: 1.0, queue_wait: 0.0, grace: 0.0, visits };
        let work = Work { tasks: 8, seconds: 100.0, loading: 0.0, save_interval: Some(1.0) };
        let outcome = Case {
            seed: 0,
            site,
            work,
            races: false,
            has_a_fallback: false,
            saves_processes: None,
        }
        .run();
        assert!(outcome.last_result < seconds(345), "{:?}", outcome.last_result);
    }
}

#[test]
fn an_eviction_costs_what_was_not_saved_unless_a_copy_runs() {
    // The standby has had its wait in the queue by then. A copy's pilot is ordered after 10 s.
    for (races, save_interval, least) in
        [(false, None, 500), (false, Some(50.0), 350), (true, None, 320)]
    {
        let last_result = one_task(races, save_interval).last_result.as_secs();
        assert!((least..least + 10).contains(&last_result), "{last_result} s, and not {least}");
    }
}

#[test]
fn an_eviction_costs_an_unedited_task_only_what_followed_its_last_save() {
    let visits = vec![Visit(2000.0, 0, 1e6)];
    let site = Site { nodes: 2, cycle: 1.0, queue_wait: 10.0, grace: 0.0, visits };
    let work = Work { tasks: 1, seconds: 3000.0, loading: 0.0, save_interval: None };
    let case = Case {
        seed: 0,
        site,
        work,
        races: false,
        has_a_fallback: false,
        saves_processes: Some((10.0, 15.0)),
    };
    // It is saved every 268 s, twelve times in all. Unsaved, it would end after 5,000 s.
    let last_result = case.run().last_result.as_secs();
    assert!((3145..3145 + 300).contains(&last_result), "{last_result} s");
}
