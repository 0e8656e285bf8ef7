use super::*;
use scavenge_common::seats::Needs;

#[test]
fn a_quarantine_expires() {
    let mut story = Story::new(1, None);
    let suspicion = Suspicion { quarantined_until: Some(story.now + HOUR), ..Suspicion::default() };
    story
        .machine
        .restore(Record::Suspicion(Hardware { node: "n1".into(), device: None }, suspicion));
    story.pass(HOUR - seconds(2));
    story.connect(0, HOUR);
    assert_eq!((story.status().quarantined.len(), story.status().tasks.running), (1, 0));
    story.pass(seconds(2));
    assert_eq!((story.status().quarantined.len(), story.status().tasks.running), (0, 1));
}

#[test]
fn a_pilot_that_hangs_is_replaced_and_named_but_one_that_boots_is_awaited() {
    let mut story = Story::new(1, None);
    story.jobs[0] = JobState::Booting;
    story.pass(HOUR);
    assert_eq!(story.jobs, [JobState::Booting]);
    story.jobs[0] = JobState::Running;
    story.pass(seconds(600));
    assert!(matches!(story.jobs[..], [JobState::Over(_), JobState::Pending(_)]));
    assert!(story.status().notices[0].cause.contains("ran for 8m without connecting"));
}

#[test]
fn a_pilot_stuck_in_its_epilog_makes_way() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.apply(Event::Worker(WorkerId(0), FromWorker::Goodbye));
    story.jobs[0] = JobState::Ending;
    story.pass(seconds(30));
    assert_eq!(story.jobs.len(), 1);
    story.pass(seconds(60));
    assert_eq!(story.jobs.len(), 2);
}

#[test]
fn one_short_lived_pilot_does_not_speak_for_its_fleet() {
    let mut story = Story::new(2, Some(HOUR / 2));
    story.connect(0, seconds(5));
    story.pass(seconds(3));
    assert_eq!(story.status().tasks.running, 0);
    story.connect(1, HOUR);
    assert_eq!(story.status().tasks.running, 1);
}

#[test]
fn a_late_heartbeat_brings_no_dead_pilot_back() {
    let mut story = Story::new(1, None);
    story.jobs[0] = JobState::Over(JobEnd::Preempted);
    story.pass(seconds(20));
    story.connect(0, HOUR);
    let pilots = &story.status().fleets[0].pilots;
    assert_eq!(pilots.iter().map(|pilot| pilot.job).collect::<Vec<_>>(), [JobId(1)]);
}

#[test]
fn a_local_batch_calls_for_no_pilots_until_it_is_run_anywhere() {
    let mut story = Story::of(0, Options::default(), 2);
    let work = submission("here", 5, Options::default());
    story.submit(Submission { placement: Placement::Local, ..work.clone() });
    story.pass(seconds(60));
    assert_eq!(story.jobs, []);
    assert!(story.status().fleets[0].unusable.as_ref().unwrap().cause.contains("--local"));
    story.submit(Submission { placement: Placement::Anywhere, ..work });
    story.pass(seconds(5));
    assert_eq!((story.jobs.len(), &story.status().fleets[0].unusable), (2, &None));
}

#[test]
fn a_fallback_that_is_too_small_says_so() {
    let mut story = Story::with(
        0,
        Options::default(),
        1,
        FleetSpec {
            fallback: Some(fleet().into()),
            shape: PilotShape { capacity: Capacity { cpus: 2, ..ONE_GPU }, lifetime: Some(HOUR) },
            ..fleet()
        },
    );
    let needs = Needs { cpus: Some(2), ..Needs::default() };
    let work = submission("wide", 1, options(|it| it.resources.needs = needs));
    story.submit(Submission { placement: Placement::Fleet("default".parse().unwrap()), ..work });
    let problem = story.status().fleets.remove(1).unusable.unwrap();
    assert!(problem.cause.contains("default-fallback: wide needs"), "{}", problem.cause);
    assert!(problem.hint.contains("--fleet default`") && problem.hint.contains("--fallback"));
}

#[test]
fn a_fleet_is_as_large_as_the_largest_request_among_its_unfinished_batches() {
    let mut story = Story::of(40, options(|_| {}), 4);
    let ask = |story: &mut Story, name, tasks, size| {
        let placement = Placement::Pilots(FleetOrder { name: None, spec: fleet(), size }.into());
        story.submit(Submission { placement, ..submission(name, tasks, options(|_| {})) });
        story.restart();
        story.status().fleets[0].size
    };
    let after = |story: &mut Story, request| {
        story.apply(Event::Request(Ticket(1), None, request));
        assert!(matches!(story.replies()[..], [Ok(_)]));
        story.status().fleets[0].size
    };
    let b = || Selection::Batch("b".parse().unwrap());
    assert_eq!(ask(&mut story, "try", 1, 1), 4);
    assert_eq!(ask(&mut story, "b", 1, 2), 4, "a command that lists one task has cut the fleet");
    assert_eq!(after(&mut story, Request::Cancel(b())), 1);
    assert_eq!(after(&mut story, Request::Retry { tasks: b(), redo: false }), 4);
    assert_eq!(ask(&mut story, "b", 40, 3), 3);
    for size in [2, 9] {
        assert_eq!(after(&mut story, Request::ScaleFleet("default".parse().unwrap(), size)), size);
        assert_eq!(ask(&mut story, "try", 1, 1), size);
    }
}
