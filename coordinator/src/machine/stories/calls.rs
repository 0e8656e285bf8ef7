use super::*;
use scavenge_deploy::types::{Delay, DelayKind};

impl Story {
    fn listings(&self) -> usize {
        self.calls.iter().filter(|(_, call)| *call == Call::List).count()
    }

    fn work_for(&mut self, time: Duration, jobs: &[u64]) {
        for _ in 0..time.as_secs() / 5 {
            jobs.iter().for_each(|job| self.connect(*job, HOUR));
            self.pass(seconds(5));
        }
    }

    fn warn(&mut self, job: u64) {
        self.connect_with(
            job,
            Heartbeat { warned: true, time_left: Some(HOUR), ..Heartbeat::default() },
        );
        self.apply(Event::Tick);
    }
}

fn healing() -> FleetSpec {
    FleetSpec { heals: true, ..fleet() }
}

#[test]
fn light_churn_costs_under_one_listing_a_minute_and_each_eviction_is_replaced_at_once() {
    for (pace, most) in [(None, 20), (Some(seconds(20)), 20 / 2)] {
        let mut story = Story::with(100, Options::default(), 4, FleetSpec { pace, ..fleet() });
        story.pass(seconds(60));
        let submissions = story.calls.iter().filter(|it| matches!(it.1, Call::Submit(_)));
        let times = Vec::from_iter(submissions.map(|it| it.0));
        assert!(times.windows(2).all(|it| it[1].since(it[0]) >= pace.unwrap_or(seconds(1))));
        story.work_for(seconds(60), &[0, 1, 2]);
        let before = story.listings();
        for evicted in 0..20 {
            story.warn(evicted);
            assert_eq!(story.jobs.len() as u64, evicted + 5);
            story.apply(Event::Worker(WorkerId(evicted), FromWorker::Goodbye));
            story.jobs[evicted as usize] = JobState::Over(JobEnd::Preempted);
            // The newest pilot is always pending.
            story.work_for(seconds(60), &[evicted + 1, evicted + 2, evicted + 3]);
        }
        assert!(story.listings() - before <= most, "{}", story.listings() - before);
    }
}

#[test]
fn listings_that_lag_bring_no_extra_pilots_even_after_a_restart() {
    let mut story = Story::of(9, Options::default(), 1);
    story.lag = 1;
    story.pass(seconds(60));
    story.restart();
    story.pass(seconds(120));
    assert_eq!(story.live_jobs(), [0]);
    // A pilot that is never listed is cancelled before another goes in, and a notice says so.
    story.pass(seconds(180));
    assert_eq!(story.live_jobs(), [1]);
    story.pass(seconds(120));
    assert_eq!(story.live_jobs(), [2]);
    assert!(story.status().notices[0].cause.contains("in no listing"));
}

#[test]
fn pilots_held_after_a_failed_launch_are_replaced_and_the_standby_stays() {
    let mut story = Story::with(9, Options::default(), 4, healing());
    story.work_for(seconds(5), &[0]);
    let (reason, hint) = ("launch failed requeued held".into(), String::new());
    story.jobs[2..].fill(JobState::Pending(Some(Delay {
        reason,
        kind: DelayKind::Unstartable,
        hint,
    })));
    story.work_for(seconds(85), &[0]);
    // The held pilots count as one try, so the next follows after the first pause.
    assert_eq!(story.live_jobs(), [0, 1, 5]);
}

#[test]
fn jobs_that_ended_unlisted_long_before_a_restart_hold_nothing_up() {
    let mut story = Story::of(9, Options::default(), 1);
    (story.jobs[0], story.lag) = (JobState::Over(JobEnd::Preempted), 9);
    story.now = story.now + HOUR;
    story.restart();
    story.pass(seconds(15));
    assert_eq!(story.live_jobs(), [1]);
    assert!(story.status().notices.iter().all(|it| !it.cause.contains("listing")));
}

#[test]
fn a_submit_limit_costs_one_pilot_its_place_unless_a_gang_needs_it() {
    for (gang, standbys) in [(None, 1), (Some(2), 0)] {
        let mut story = Story::with(9, options(|it| it.execution.gang = gang), 1, healing());
        story.submit_limit = 2;
        story.apply(Event::Request(
            Ticket(2),
            None,
            Request::ScaleFleet("default".parse().unwrap(), 2),
        ));
        story.pass(seconds(60));
        let held = story.live_jobs().into_iter().filter(|it| story.standbys.contains(&JobId(*it)));
        assert_eq!((story.live_jobs().len(), held.count()), (2, standbys));
    }
}

#[test]
fn the_last_few_go_to_the_fallback_only_once_they_hold_the_batch_up() {
    let spec = FleetSpec { fallback: Some(fleet().into()), ..fleet() };
    let mut story = Story::with(2, Options::default(), 1, spec);
    story.connect(0, HOUR);
    story.end(1, Verdict::Done, seconds(200), None);
    story.apply(Event::Worker(WorkerId(0), FromWorker::Goodbye));
    story.jobs[0] = JobState::Over(JobEnd::Preempted);
    let fleets =
        |story: &Story| Vec::from_iter(story.orders().iter().map(|it| it.fleet.to_string()));
    story.pass(seconds(95));
    assert_eq!(fleets(&story), ["default", "default"]);
    story.pass(seconds(10));
    assert_eq!(fleets(&story), ["default", "default", "default-fallback"]);
    story.connect(2, HOUR);
    assert_eq!(story.status().tasks.running, 1);
}

#[test]
fn the_standby_goes_in_second_outlives_a_restart_and_replaces_the_last_pilot() {
    let mut story = Story::with(9, Options::default(), 2, healing());
    story.pass(seconds(5));
    story.restart();
    story.work_for(seconds(60), &[0, 2]);
    assert_eq!((story.live_jobs(), &story.standbys[..]), (vec![0, 1, 2], &[JobId(1)][..]));
    story.warn(0);
    story.warn(2);
    story.pass(seconds(3));
    assert_eq!((story.jobs.len(), &story.standbys[..]), (5, &[JobId(4)][..]));
    story.apply(Event::Request(Ticket(2), None, Request::Cancel(Selection::Pool)));
    story.pass(seconds(5));
    assert!(!story.jobs.iter().any(|it| matches!(it, JobState::Pending(_))));
}

#[test]
fn work_that_waits_for_no_pilot_has_a_standby_whose_start_is_put_off() {
    let mut story = Story::with(1, Options::default(), 1, healing());
    for _ in 0..300 {
        story.apply(Event::DiskProbed { full: true });
        story.pass(seconds(1));
    }
    assert_eq!(story.live_jobs(), [story.standbys.last().unwrap().0]);
    let delays = story.calls.iter().filter(|it| matches!(it.1, Call::HoldBack(_, Some(_))));
    let times = Vec::from_iter(delays.map(|it| it.0).chain([story.now]));
    assert!(times.len() > 5 && times.windows(2).all(|it| it[1].since(it[0]) < seconds(45)));
    let standby = story.live_jobs();
    story.apply(Event::DiskProbed { full: false });
    story.pass(seconds(3));
    assert_eq!(story.status().fleets[0].pilots[0].job.0, standby[0]);
}

#[test]
fn pilots_are_offered_for_less_time_once_it_is_known_what_is_of_use() {
    let shortest = |minutes: Option<u64>, needs_full_time| {
        let options = options(|it| it.resources.estimate = minutes.map(|it| seconds(it * 60)));
        let story = Story::with(1, options, 1, FleetSpec { needs_full_time, ..fleet() });
        story.orders()[0].shortest.map(|it| it.as_secs() / 60)
    };
    let cases = [(Some(10), false), (Some(10), true), (None, false), (Some(55), false)];
    assert_eq!(
        cases.map(|(minutes, opts_out)| shortest(minutes, opts_out)),
        [Some(13), None, None, None]
    );
}

#[test]
fn the_standby_goes_in_right_behind_the_first_pilot() {
    let mut story = Story::with(100, Options::default(), 4, healing());
    story.pass(seconds(60));
    let order = |(time, call): &(Timestamp, Call)| match call {
        Call::Submit(it) => Some((*time, it.standby.is_some())),
        _ => None,
    };
    let orders = Vec::from_iter(story.calls.iter().filter_map(order));
    assert_eq!(orders[..2], [(orders[0].0, false), (orders[0].0, true)]);
    assert!(orders.len() == 5 && orders.windows(3).all(|it| it[2].0.since(it[0].0) >= seconds(2)));
}
