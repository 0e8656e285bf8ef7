//! Keeping a link to whichever coordinator the pool has.

use super::PoolLink;
use crate::machine::Event;
use scavenge_common::inbox::Message;
use scavenge_common::link::{HOW_TO_UPGRADE, Link, Unreachable, reconnect_pauses};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::{DEFAULT_LEASE, FromWorker, heartbeat_interval};
use scavenge_common::protocol::{FromCoordinator, ToCoordinator};
use scavenge_common::time::seconds;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

pub enum Outgoing {
    Messages(Vec<FromWorker>),
    Reconnect,
}

pub struct Uplink {
    pool_link: Arc<PoolLink>,
    events: UnboundedSender<Event>,
    link: Option<Link>,
    /// Why the worker has never connected, or why it never will again.
    pub failure: Option<Problem>,
}

impl Uplink {
    pub fn new(pool_link: Arc<PoolLink>, events: UnboundedSender<Event>) -> Self {
        let failure = Some(unreachable(&"no answer"));
        Self { pool_link, events, link: None, failure }
    }

    /// Carries messages until `outgoing` is closed. What is sent while there is no link is dropped.
    pub async fn run(mut self, mut outgoing: UnboundedReceiver<Outgoing>) -> Self {
        loop {
            let Some(link) = &mut self.link else {
                tokio::select! {
                    () = async { while outgoing.recv().await.is_some() {} } => return self,
                    () = self.connect() => continue,
                }
            };
            let is_alive = tokio::select! {
                incoming = link.receive() => match incoming {
                    Ok(FromCoordinator::Worker(message)) => self.events.send(Event::Message(message)).is_ok(),
                    other => other.is_ok(),
                },
                next = outgoing.recv() => match next {
                    Some(Outgoing::Messages(messages)) => {
                        link.send(ToCoordinator::Worker(self.pool_link.worker, FromWorker::Several(messages))).await.is_ok()
                    }
                    Some(Outgoing::Reconnect) => false,
                    None => return self,
                },
            };
            if !is_alive {
                tracing::info!("lost the coordinator; tasks go on meanwhile");
                self.link = None;
                let _ = self.events.send(Event::Unlinked);
            }
        }
    }

    async fn connect(&mut self) {
        let (pool, lease) = (&self.pool_link.pool, self.pool_link.lease());
        // After a restart all workers knock at once, and each that gives up makes the line longer.
        let patience =
            if self.failure.is_none() { lease.min(DEFAULT_LEASE) / 3 } else { Duration::ZERO };
        for (tries, pause) in reconnect_pauses(heartbeat_interval(lease) / 2).enumerate() {
            let error = match Link::connect(pool, patience).await {
                Ok(link) => {
                    tracing::info!("connected to the coordinator");
                    (self.link, self.failure) = (Some(link), None);
                    let _ = self.events.send(Event::Linked);
                    return;
                }
                Err(error) => error,
            };
            if let Unreachable::Newer { program, .. } = &error {
                let hint =
                    format!("use the same scavenge for workers as for the coordinator: {program}");
                self.failure = Some(Problem::pool(error.to_string(), hint));
            } else if pool.is_stopped() || pool.was_deleted() {
                tracing::info!("the pool has been stopped or deleted");
                self.failure = None;
            } else {
                // A coordinator of an earlier release counts as none, so a worker that heals
                // replaces it.
                let problem = match error {
                    Unreachable::Older(_) => Problem::pool(error.to_string(), HOW_TO_UPGRADE),
                    _ => unreachable(&error),
                };
                if tries == 3 {
                    tracing::warn!("{error}; still trying");
                }
                self.failure.iter_mut().for_each(|failure| *failure = problem.clone());
                sleep(pause).await;
                continue;
            }
            let _ = self.events.send(Event::Terminate);
            return std::future::pending().await;
        }
    }

    /// Says goodbye over the link, and through the inbox unless the coordinator has surely heard
    /// it.
    pub async fn say_goodbye(&mut self) {
        if self.failure.is_none() && !self.send_goodbye().await {
            let _ = self.pool_link.post(&Message::Goodbye);
        }
    }

    async fn send_goodbye(&mut self) -> bool {
        let Some(link) = &mut self.link else { return false };
        let round_trip = async {
            link.send(ToCoordinator::Worker(self.pool_link.worker, FromWorker::Goodbye)).await?;
            link.send(ToCoordinator::Greeting).await?;
            while !matches!(link.receive().await?, FromCoordinator::Greeting) {}
            anyhow::Ok(())
        };
        matches!(timeout(seconds(1), round_trip).await, Ok(Ok(())))
    }
}

fn unreachable(cause: &dyn std::fmt::Display) -> Problem {
    Problem::pool(
        format!("this worker never reached a coordinator: {cause}"),
        "`scavenge resume` starts one; if one runs, give it an address that this node can reach \
         with `scavenge coordinator --advertise ADDR`",
    )
}
