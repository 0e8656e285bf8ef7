//! Orders of events that are too rare to wait for with real parts.

use super::*;
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::worker::{Assignment, Folders};
use scavenge_common::seats::Capacity;
use scavenge_common::spec::BatchSpec;

fn attempt(number: u32) -> AttemptId {
    TaskId { batch: BatchId(1), number }.attempt(1)
}

fn assignment(number: u32) -> Assignment {
    let spec = BatchSpec::new("batch".parse().unwrap(), Default::default(), Default::default());
    Assignment {
        folders: Folders::only(1),
        spec: Some(spec.into()),
        ..Assignment::bare(attempt(number))
    }
}

fn assign(number: u32, is_spare: bool) -> Event {
    Event::Message(ToWorker::Assign(Assignment { is_spare, ..assignment(number) }.into()))
}

/// All that a worker with one seat does about these events, which come 50 ms apart.
fn effects_of(events: impl IntoIterator<Item = Event>) -> Vec<Effect> {
    let capacity = Capacity { gpus: 0, cpus: 1, slots: Some(1), memory: None };
    let info = WorkerInfo { capacity, ..WorkerInfo::default() };
    let (ends, idle_exit, lease) = (None, None, seconds(60));
    let config = Config { info, ends, idle_exit, heals: false, cache_bytes: 0, lease };
    let mut machine = Machine::new(config, Timestamp(0));
    (0..).zip(events).flat_map(|(at, it)| machine.apply(it, Timestamp(at * 50))).collect()
}

/// The tasks that one seat starts if spare 2 comes just after task 1 has left it, and then `next`.
fn starts_after_a_late_spare(next: Event) -> Vec<u32> {
    let events = [
        Event::Linked,
        assign(1, false),
        Event::Exited(attempt(1), Status::Code(0).into()),
        assign(2, true),
        next,
        Event::Collected(attempt(1), Verdict::Done, Default::default()),
        Event::Message(ToWorker::Ack(attempt(1))),
    ];
    let started = |effect| match effect {
        Effect::Start(launch) => Some(launch.work.assignment.attempt.task.number),
        _ => None,
    };
    effects_of(events).into_iter().filter_map(started).collect()
}

#[test]
fn a_late_spare_takes_the_seat_unless_the_coordinator_has_given_it_away() {
    assert_eq!(starts_after_a_late_spare(Event::Timer), [1, 2]);
    assert_eq!(starts_after_a_late_spare(assign(3, false)), [1, 3]);
}

/// The other members may have started, and would fail for want of this one. Only an eviction
/// excuses that.
#[test]
fn a_member_preempted_before_it_hears_the_start_is_evicted_and_not_handed_back() {
    let member = Assignment { gang: Some(2), ..assignment(1) };
    let effects = effects_of([
        Event::Linked,
        Event::Message(ToWorker::Assign(member.into())),
        Event::Exited(attempt(1), Status::Ready(Rendezvous::default()).into()),
        Event::Terminate,
    ]);
    let verdict =
        |effect| if let Effect::Collect(_, verdict, _) = effect { Some(verdict) } else { None };
    assert_eq!(
        Vec::from_iter(effects.into_iter().filter_map(verdict)),
        [Verdict::Evicted(Eviction::Preempted)]
    );
}
