//! Jobs that start again under the same id, as HTCondor's do, and hosts that come back.

use super::*;
use scavenge_common::protocol::worker::ToWorker;
use scavenge_deploy::types::{Delay, DelayKind};

/// Sends a heartbeat from a worker of job 0, whose id is the number of the job's earlier starts.
fn beat(story: &mut Story, restarts: u32, warned: bool) {
    story.jobs[0] = JobState::Running;
    let info = WorkerInfo {
        capacity: ONE_GPU,
        devices: vec!["0".into()],
        fleet: Some(story.orders()[0].fleet.clone()),
        pilot: Some(JobId(0)),
        restarts,
        ..WorkerInfo::default()
    };
    let heartbeat = Heartbeat { info, warned, ..Heartbeat::default() };
    story.apply(Event::Worker(WorkerId(restarts.into()), FromWorker::Heartbeat(heartbeat.into())));
}

fn states(story: &Story) -> Vec<String> {
    story.status().fleets[0].pilots.iter().map(|pilot| pilot.state.clone()).collect()
}

#[test]
fn a_restarted_job_takes_over_from_its_silent_worker_at_once_and_is_kept() {
    let mut story = Story::new(1, None);
    beat(&mut story, 0, false);
    beat(&mut story, 0, true);
    beat(&mut story, 1, false);
    let task = story.tasks().remove(0);
    assert_eq!((task.last_attempt, task.evictions, task.failures), (2, 1, 0));
    for _ in 0..60 {
        story.pass(seconds(15));
        beat(&mut story, 1, false);
    }
    assert_eq!(states(&story), ["running"]);
    assert!(!story.left.iter().any(|it| matches!(it, Effect::Send(_, ToWorker::Drain))));
}

#[test]
fn a_job_that_waits_for_a_person_after_it_ran_frees_its_task_and_keeps_its_place() {
    let mut story = Story::new(1, None);
    beat(&mut story, 0, false);
    let (reason, hint) = ("by a person".into(), String::new());
    story.jobs[0] = JobState::Pending(Some(Delay { reason, kind: DelayKind::NeedsAPerson, hint }));
    story.requeued.push(JobId(0));
    story.apply(Event::LinkLost(WorkerId(0)));
    story.pass(seconds(5));
    assert_eq!(story.status().tasks.waiting, 1);
    story.pass(HOUR);
    assert_eq!((states(&story), story.jobs.len()), (vec!["pending".to_owned()], 1));
    assert!(story.status().notices.iter().any(|it| it.cause.ends_with("by a person")));
}

#[test]
fn a_pilot_whose_host_was_out_of_reach_counts_again_when_it_returns() {
    let mut story = Story::new(1, None);
    beat(&mut story, 0, false);
    (story.jobs[0], story.submit_limit) = (JobState::Over(JobEnd::Unreachable), 0);
    story.apply(Event::LinkLost(WorkerId(0)));
    story.pass(seconds(5));
    assert!(states(&story).is_empty());
    beat(&mut story, 0, false);
    assert_eq!(states(&story), ["running"]);
}

#[test]
fn a_pilot_that_is_held_for_memory_makes_way_for_one_twice_as_large() {
    let shape = PilotShape { capacity: Capacity { memory: Some(1000), ..ONE_GPU }, lifetime: None };
    let spec = FleetSpec { shape, most_memory: Some(8000), ..fleet() };
    let mut story = Story::with(1, Options::default(), 1, spec);
    beat(&mut story, 0, false);
    let (reason, hint) = ("too much".into(), String::new());
    story.jobs[0] = JobState::Pending(Some(Delay { reason, kind: DelayKind::OutOfMemory, hint }));
    story.requeued.push(JobId(0));
    story.apply(Event::LinkLost(WorkerId(0)));
    story.pass(seconds(15));
    assert_eq!((story.live_jobs(), story.orders()[1].memory), (vec![1], Some(2000)));
    let notice = story.status().notices.remove(0);
    assert!(
        notice.cause.ends_with("too much") && notice.hint.starts_with("later pilots ask for 2"),
        "{notice:?}"
    );
}

#[test]
fn pilots_that_are_held_before_they_connect_come_to_an_end() {
    let mut story = Story::new(1, None);
    let held = Delay { reason: "policy".into(), kind: DelayKind::Held, hint: String::new() };
    for _ in 0..600 {
        story.pass(seconds(1));
        let fresh = story.jobs.iter_mut().filter(|it| **it == JobState::Pending(None));
        fresh.for_each(|job| *job = JobState::Pending(Some(held.clone())));
    }
    assert!(story.jobs.len() < 10, "{} pilots", story.jobs.len());
    assert!(story.status().batches[0].dead_end.as_ref().unwrap().cause.contains("(policy)"));
}
