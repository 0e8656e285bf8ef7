use super::*;
use scavenge_common::protocol::activity::Activity;
use scavenge_common::seats::Needs;

#[test]
fn only_a_long_attempt_that_cannot_checkpoint_is_said_to_have_lost_its_work() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.end(1, Verdict::Evicted(Eviction::Preempted), seconds(59), None);
    assert_eq!(story.status().notices, []);
    story.end(2, Verdict::Evicted(Eviction::Preempted), seconds(2400), None);
    let [notice] = &story.status().notices[..] else { panic!("one notice is due") };
    assert_eq!(notice.cause, "b/1 was evicted after 40m and saved nothing, so that work was lost");
    assert!(notice.hint.starts_with("add --checkpoint"));
}

#[test]
fn cancelled_pilots_fail_a_task_only_while_it_gets_no_further() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    for attempt in 1..=38 {
        let checkpoint = Some(u64::from(attempt.min(30)));
        story.end(attempt, Verdict::Evicted(Eviction::Cancelled), seconds(1), checkpoint);
    }
    assert_eq!(story.status().tasks.running, 1);
    story.end(39, Verdict::Evicted(Eviction::Cancelled), seconds(1), Some(30));
    assert_eq!(story.status().tasks.failed, 1);
}

const LOST: Verdict = Verdict::Evicted(Eviction::Lost);

#[test]
fn a_finished_round_forgives_lost_workers() {
    let mut story = Story::of(1, options(|it| it.saving.rounds = Some(500)), 1);
    story.connect(0, HOUR);
    for round in 0..30 {
        story.end(2 * round + 1, LOST, seconds(1), None);
        story.end(2 * round + 2, Verdict::NextRound, seconds(1), None);
    }
    (61..70).for_each(|attempt| story.end(attempt, LOST, seconds(1), None));
    assert_eq!(story.status().tasks.running, 1);
    story.end(70, LOST, seconds(1), None);
    assert_eq!(story.status().tasks.failed, 1);
}

#[test]
fn so_does_a_save_that_a_heartbeat_tells_of() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    for number in 1..30 {
        let attempt = TaskId { batch: BatchId(1), number: 1 }.attempt(number);
        let activity = vec![(attempt, Activity { has_saved: true, ..Activity::default() })];
        story.connect_with(0, Heartbeat { activity, ..Heartbeat::default() });
        story.end(number, LOST, seconds(1), None);
    }
    assert_eq!(story.status().tasks.running, 1);
}

/// Four tasks share the one GPU of a worker that is killed `times`, and then comes back.
fn after_kills(times: u64) -> Story {
    let options = options(|it| {
        it.resources.needs = Needs { gpus: Some(250), cpus: None, ..Needs::default() }
    });
    let mut story = Story::of(4, options, 1);
    for _ in 0..times {
        story.connect(0, HOUR);
        story.apply(Event::WorkerDied(WorkerId(0)));
    }
    story.connect(0, HOUR);
    story
}

#[test]
fn tasks_that_lost_workers_together_say_why_they_wait_and_start_one_after_another() {
    assert_eq!(after_kills(1).status().tasks.running, 4);
    let mut story = after_kills(2);
    assert!(story.tasks()[1].reason.as_ref().unwrap().contains("whose workers were lost"));
    for running in 1..=4 {
        assert_eq!(story.status().tasks.running, running);
        story.pass(seconds(10));
        story.connect(0, HOUR);
    }
}

#[test]
fn a_task_that_kills_its_worker_after_an_hour_is_the_only_one_to_fail() {
    let mut story = after_kills(0);
    let mut culprit_has_run = Duration::ZERO;
    while story.status().tasks.failed == 0 {
        story.pass(seconds(20));
        story.connect_with(0, Heartbeat::default());
        culprit_has_run += seconds(if story.tasks()[0].node.is_some() { 20 } else { 0 });
        if culprit_has_run >= HOUR {
            story.apply(Event::WorkerDied(WorkerId(0)));
            story.connect_with(0, Heartbeat::default());
            culprit_has_run = Duration::ZERO;
        }
    }
    let failures: Vec<_> = story.tasks().iter().map(|task| task.failures).collect();
    assert_eq!(failures, [1, 0, 0, 0]);
}

#[test]
fn a_removed_task_is_not_named_for_a_full_disk() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.submit(submission("other", 1, Options::default()));
    story.end_with(
        1,
        Verdict::DiskFull,
        seconds(1),
        OutputSummary { output_bytes: 1 << 40, ..OutputSummary::default() },
    );
    let notice = |story: &Story| story.status().notices.remove(0).cause;
    assert!(notice(&story).contains("b/1 alone had written"), "{}", notice(&story));
    story.apply(Event::Request(Ticket(2), None, Request::Remove("b".parse().unwrap())));
    assert_eq!(notice(&story), "the pool's disk or quota is full, so no task starts");
}

#[test]
fn an_isolated_task_that_a_reservation_keeps_waiting_holds_up_no_other() {
    let needing = |gpus, priority| {
        options(|it| (it.resources.needs.gpus, it.resources.priority) = (Some(gpus), priority))
    };
    let mut story = Story::of(2, needing(250, 0), 1);
    for _ in 0..2 {
        story.connect(0, HOUR);
        story.apply(Event::WorkerDied(WorkerId(0)));
    }
    story.submit(submission("b", 3, needing(250, 0)));
    story.submit(submission("first", 1, needing(250, 2)));
    story.submit(submission("wide", 1, needing(2000, 1)));
    // This worker starts the first batch's task, and its other seats are kept for the wide one.
    let capacity = Capacity { gpus: 2, ..ONE_GPU };
    let devices = vec!["0".into(), "1".into()];
    let fleet = Some(story.orders()[0].fleet.clone());
    let info = WorkerInfo { node: "n2".into(), devices, capacity, fleet, ..WorkerInfo::default() };
    let heartbeat = Heartbeat { info, ..Heartbeat::default() };
    story.apply(Event::Worker(WorkerId(1), FromWorker::Heartbeat(heartbeat.into())));
    story.connect(0, HOUR);

    let has_started = Vec::from_iter(story.tasks().iter().map(|task| task.node.is_some()));
    assert_eq!(has_started, [true, false, true, true, false]);
}
