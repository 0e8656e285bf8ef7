//! Reports that the coordinator has yet to acknowledge.

use super::Effect;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::worker::{FromWorker, Report};
use scavenge_common::time::{Timestamp, seconds};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Outbox {
    entries: BTreeMap<AttemptId, Entry>,
    /// The reports that are neither in the inbox nor on their way there, and since when.
    unposted: BTreeSet<(Timestamp, AttemptId)>,
}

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
}

impl Outbox {
    pub fn add(&mut self, report: Report, now: Timestamp) -> Effect {
        let entry = Entry { report, sent: now, inbox: Posting::NotSince(now) };
        let send = entry.send();
        self.unposted.insert((now, entry.report.attempt));
        self.entries.insert(entry.report.attempt, entry);
        send
    }

    pub fn acknowledged(&mut self, attempt: AttemptId) {
        if let Some(Posting::NotSince(since)) =
            self.entries.remove(&attempt).map(|entry| entry.inbox)
        {
            self.unposted.remove(&(since, attempt));
        }
    }

    /// Sends again the reports that were last sent at least `age` ago.
    pub fn resend(&mut self, now: Timestamp, age: Duration) -> Vec<Effect> {
        let stale = self.entries.values_mut().filter(|entry| now.since(entry.sent) >= age);
        let send = |entry: &mut Entry| {
            entry.sent = now;
            entry.send()
        };
        stale.map(send).collect()
    }

    pub fn post_overdue(&mut self, now: Timestamp, delay: Duration) -> Vec<Effect> {
        let mut effects = Vec::new();
        while self.next_post(delay).is_some_and(|time| time <= now) {
            if let Some(entry) =
                self.unposted.pop_first().and_then(|(_, id)| self.entries.get_mut(&id))
            {
                entry.inbox = Posting::UnderWay;
                effects.push(Effect::Post(entry.report.clone().into()));
            }
        }
        effects
    }

    pub fn posted(&mut self, attempt: AttemptId, is_safe: bool, now: Timestamp) {
        if let Some(entry) = self.entries.get_mut(&attempt) {
            let since = now + seconds(1);
            entry.inbox = if is_safe { Posting::Done } else { Posting::NotSince(since) };
            self.unposted.extend((!is_safe).then_some((since, attempt)));
        }
    }

    pub fn next_post(&self, delay: Duration) -> Option<Timestamp> {
        self.unposted.first().map(|(since, _)| *since + delay)
    }

    /// Whether every report would outlive this worker.
    pub fn is_safe(&self) -> bool {
        self.entries.values().all(|entry| entry.inbox == Posting::Done)
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.entries.keys().copied()
    }
}
