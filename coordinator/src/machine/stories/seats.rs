use super::*;
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::seats::{Needs, Seat};
use scavenge_common::verdict::Failure;

#[test]
fn a_worker_that_turns_out_to_have_more_time_gets_its_task_at_once() {
    let mut story = Story::new(1, Some(seconds(600)));
    story.connect(0, HOUR);
    story.connect(0, seconds(598));
    story.end(1, Verdict::Evicted(Eviction::Preempted), seconds(1), None);
    assert_eq!(story.status().tasks.running, 0);
    story.connect(0, seconds(602));
    assert_eq!(story.status().tasks.running, 1);
}

const TWO_GPUS: Capacity = Capacity { gpus: 2, cpus: 2, ..ONE_GPU };

/// Sends a heartbeat from a worker with two GPUs. If `is_retired`, a process that will not die
/// holds the second.
fn beat(story: &mut Story, is_retired: bool) {
    let second: Seat = TWO_GPUS.find_seat(Needs::default(), &[], |at| at == 1).unwrap();
    let stuck = TaskId { batch: BatchId(9), number: 1 }.attempt(1);
    let info = WorkerInfo {
        node: "n1".into(),
        devices: vec!["0".into(), "1".into()],
        capacity: TWO_GPUS,
        fleet: Some(story.orders()[0].fleet.clone()),
        pilot: Some(JobId(0)),
        ..WorkerInfo::default()
    };
    let retired = Vec::from_iter(is_retired.then_some((stuck, second)));
    let heartbeat = Heartbeat { info, retired, ..Heartbeat::default() };
    story.apply(Event::Worker(WorkerId(0), FromWorker::Heartbeat(heartbeat.into())));
}

fn pass_with_a_retired_seat(story: &mut Story, half_minutes: u32) {
    for _ in 0..half_minutes {
        story.pass(seconds(30));
        beat(story, true);
    }
}

/// The task has failed on the first GPU, and has waited nine minutes for the second.
fn last_try_beside_a_retired_seat() -> Story {
    let mut story = Story::of(1, options(|it| it.retries.retries = 1), 1);
    story.jobs[0] = JobState::Running;
    beat(&mut story, true);
    story.end(1, Verdict::Failed(Failure::Exit(1)), seconds(1), None);
    pass_with_a_retired_seat(&mut story, 18);
    let reason = story.tasks().remove(0).reason;
    assert_eq!(reason.as_deref(), Some("waits to make its last try away from where it failed"));
    story
}

/// The GPU of each attempt so far.
fn devices_assigned(story: &Story) -> Vec<u32> {
    let device = |effect: &Effect| match effect {
        Effect::Send(_, ToWorker::Assign(it)) => {
            Some((it.attempt.number, *it.seat.devices.pick(&[0, 1]).next()?))
        }
        _ => None,
    };
    BTreeMap::from_iter(story.left.iter().filter_map(device)).into_values().collect()
}

#[test]
fn a_last_try_waits_for_a_retired_seat_away_from_where_it_failed() {
    let mut story = last_try_beside_a_retired_seat();
    beat(&mut story, false);
    assert_eq!(devices_assigned(&story), [0, 1]);
}

#[test]
fn but_not_for_ever() {
    let mut story = last_try_beside_a_retired_seat();
    pass_with_a_retired_seat(&mut story, 3);
    assert_eq!(devices_assigned(&story), [0, 0]);
}

#[test]
fn a_task_that_waits_for_the_fallback_beside_a_free_seat_says_so() {
    let with_fallback = FleetSpec { fallback: Some(fleet().into()), ..fleet() };
    let mut story = Story::with(1, Options::default(), 1, with_fallback);
    story.connect(0, HOUR);
    (1..=3).for_each(|it| story.end(it, Verdict::Evicted(Eviction::Preempted), seconds(1), None));
    story.pass(seconds(3));
    // The fallback's pilot has no seat left.
    let stuck = TaskId { batch: BatchId(9), number: 1 }.attempt(1);
    let seat = ONE_GPU.find_seat(Needs::default(), &[], |_| true).unwrap();
    story.connect_with(1, Heartbeat { retired: vec![(stuck, seat)], ..Heartbeat::default() });
    assert!(story.tasks()[0].reason.as_ref().unwrap().starts_with("waits for the fallback"));
}
