//! Reports that the coordinator has yet to acknowledge.

use super::Effect;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::worker::{FromWorker, Report};
use scavenge_common::time::{Timestamp, seconds};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Outbox(BTreeMap<AttemptId, Entry>);

struct Entry {
    report: Report,
    sent: Timestamp,
    inbox: Posting,
}

#[derive(PartialEq)]
enum Posting {
    NotSince(Timestamp),
    UnderWay,
    Done,
}

impl Entry {
    fn send(&self) -> Effect {
        Effect::Send(FromWorker::Report(Box::new(self.report.clone())))
    }

    fn next_post(&self, delay: Duration) -> Option<Timestamp> {
        if let Posting::NotSince(since) = self.inbox { Some(since + delay) } else { None }
    }
}

impl Outbox {
    pub fn add(&mut self, report: Report, now: Timestamp) -> Effect {
        let entry = Entry { report, sent: now, inbox: Posting::NotSince(now) };
        let send = entry.send();
        self.0.insert(entry.report.attempt, entry);
        send
    }

    pub fn acknowledged(&mut self, attempt: AttemptId) {
        self.0.remove(&attempt);
    }

    /// Sends again those that were last sent at least `age` ago.
    pub fn resend(&mut self, now: Timestamp, age: Duration) -> Vec<Effect> {
        let stale = self.0.values_mut().filter(|entry| now.since(entry.sent) >= age);
        let send = |entry: &mut Entry| {
            entry.sent = now;
            entry.send()
        };
        stale.map(send).collect()
    }

    pub fn post_overdue(&mut self, now: Timestamp, delay: Duration) -> Vec<Effect> {
        let due =
            self.0.values_mut().filter(|it| it.next_post(delay).is_some_and(|time| time <= now));
        let post = |entry: &mut Entry| {
            entry.inbox = Posting::UnderWay;
            Effect::Post(entry.report.clone())
        };
        due.map(post).collect()
    }

    pub fn posted(&mut self, attempt: AttemptId, is_safe: bool, now: Timestamp) {
        if let Some(entry) = self.0.get_mut(&attempt) {
            entry.inbox = if is_safe { Posting::Done } else { Posting::NotSince(now + seconds(1)) };
        }
    }

    pub fn next_post(&self, delay: Duration) -> Option<Timestamp> {
        self.0.values().filter_map(|entry| entry.next_post(delay)).min()
    }

    /// Whether every report would outlive this worker.
    pub fn is_safe(&self) -> bool {
        self.0.values().all(|entry| entry.inbox == Posting::Done)
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.0.keys().copied()
    }
}
