//! The loop around the machine: it turns what happens into events, and performs effects.

use crate::attempt::{Runner, prepare};
use crate::keeper::KeeperOrder;
use crate::machine::{Config, Effect, Event, Machine, Work};
use crate::node::grace;
use crate::node::signals::Signals;
use crate::pool_link::{Outgoing, Uplink};
use crate::workspace::Workspace;
use scavenge_common::ids::AttemptId;
use scavenge_common::inbox::Message;
use scavenge_common::process::ProcessId;
use scavenge_common::protocol::worker::FromWorker;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::GraceListener;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

struct Server {
    runner: Arc<Runner>,
    uplink: UnboundedSender<Outgoing>,
    /// The messages that wait to go out together, and the time of the oldest.
    unsent: Option<(Timestamp, Vec<FromWorker>)>,
    /// The attempts that have started, until they are collected.
    running: BTreeMap<AttemptId, (Arc<Workspace>, UnboundedSender<KeeperOrder>)>,
    hosted: Option<(Option<ProcessId>, JoinHandle<()>)>,
}

pub async fn serve(
    config: Config,
    runner: Runner,
    mut happened: UnboundedReceiver<Event>,
    mut signals: Signals,
    grace: Option<GraceListener>,
) -> anyhow::Result<()> {
    let (uplink, outgoing) = unbounded_channel();
    let linking =
        tokio::spawn(Uplink::new(runner.pool_link.clone(), runner.events.clone()).run(outgoing));
    let (runner, running) = (Arc::new(runner), BTreeMap::new());
    let mut server = Server { runner, uplink, running, unsent: None, hosted: None };
    if let Some(listener) = grace {
        let runner = server.runner.clone();
        runner.keepers.spare(listener.pid());
        server.later(async move { grace::hear(listener, |pid| runner.keepers.spare(pid)).await });
    }

    let (mut machine, mut is_evicted) = (Machine::new(config, Timestamp::now()), false);
    let mut timer = std::pin::pin!(sleep(Duration::ZERO));
    let (mut wakes, mut events) = (Some(Timestamp::now()), Vec::new());
    let goodbye = loop {
        tokio::select! {
            () = signals.next() => events.push(Event::Timer),
            _ = happened.recv_many(&mut events, 256) => {}
            () = &mut timer => {
                wakes = None;
                events.push(Event::Timer);
            }
        };
        let mut goodbye = None;
        for event in events.drain(..) {
            let signalled = signals.take().then_some(Event::Terminate);
            if let (Some(_), Some(preemption)) = (&signalled, &server.runner.preemption) {
                preemption.note_signal();
            }
            if matches!(event, Event::Grace) && signalled.is_none() && !server.running.is_empty() {
                server.later(grace::ask_for_its_end());
            }
            is_evicted |= signalled.is_some() || matches!(event, Event::Grace);
            let effects = signalled
                .into_iter()
                .chain([event])
                .flat_map(|it| machine.apply(it, Timestamp::now()));
            goodbye = effects.filter_map(|effect| server.perform(effect)).last().or(goodbye);
        }
        let sends = server.send_unless_younger_than(machine.bundling_time());
        if let Some(goodbye) = goodbye {
            break goodbye;
        }
        // Waking early does no harm, and moving the timer after each event is not free.
        let deadline = sends.into_iter().fold(machine.next_deadline(), Timestamp::min);
        if wakes.is_none_or(|wakes| deadline < wakes) {
            wakes = Some(deadline);
            timer.as_mut().reset(Instant::now() + deadline.since(Timestamp::now()));
        }
    };

    let Server { runner, uplink, hosted, .. } = server;
    drop(uplink);
    let mut uplink = linking.await?;
    if goodbye {
        uplink.say_goodbye().await;
    }
    prepare::mps::stop(&runner).await;
    if let Some((Some(coordinator), ended)) = hosted {
        // The coordinator submits this pilot's replacement and frees the pool, if the job lasts
        // that long.
        coordinator.terminate();
        let _ = timeout(seconds(15), ended).await;
    }
    match uplink.failure {
        Some(failure) if !is_evicted => Err(failure.into()),
        _ => Ok(()),
    }
}

impl Server {
    /// Performs an effect. Returns `Some` when the worker is to exit, with whether it may say
    /// goodbye.
    fn perform(&mut self, effect: Effect) -> Option<bool> {
        let runner = self.runner.clone();
        match effect {
            Effect::Send(message) => {
                self.unsent.get_or_insert_with(|| (Timestamp::now(), Vec::new())).1.push(message)
            }
            Effect::Reconnect => _ = self.uplink.send(Outgoing::Reconnect),
            Effect::Prepare(key, work, earlier) => {
                self.later(async move {
                    let outcome = prepare::provide(&runner, &key, &work, &earlier).await;
                    Event::Prepared(key, outcome.map(Arc::new))
                });
            }
            Effect::Release(prepared) => {
                drop(tokio::spawn(async move { prepare::release(&runner, &prepared).await }))
            }
            Effect::Start(launch) => {
                let (attempt, (sender, orders)) =
                    (launch.work.assignment.attempt, unbounded_channel());
                let workspace = self.take_workspace(&launch.work);
                self.running.insert(attempt, (workspace.clone(), sender.clone()));
                self.later(async move {
                    Event::Exited(attempt, runner.run(launch, workspace, orders, sender).await)
                });
            }
            Effect::Retire(warm) => {
                self.later(async move {
                    runner.keepers.retire(warm).await;
                    Event::Retired(warm)
                });
            }
            Effect::Warn(attempt, warning) => self.order(attempt, KeeperOrder::Warn(warning)),
            Effect::Signal(attempt, signal, to) => {
                self.order(attempt, KeeperOrder::Signal(signal, to))
            }
            Effect::Kill(attempt) => self.order(attempt, KeeperOrder::Kill),
            Effect::Save { attempt, is_last } => runner.savers.save(attempt, is_last),
            Effect::Admit(attempt) => runner.shims.admit(attempt),
            Effect::Collect(work, verdict, details) => {
                let workspace = self.take_workspace(&work);
                self.later(async move {
                    let (verdict, summary) = runner.collect(workspace, verdict, details).await;
                    Event::Collected(work.assignment.attempt, verdict, summary)
                });
            }
            Effect::Post(report) => self.off_loop(move || {
                let attempt = report.attempt;
                let posted = runner.pool_link.post(&Message::Report(report));
                Event::Posted { attempt, is_safe: posted.is_ok() }
            }),
            Effect::HostCoordinator => self.host_coordinator(),
            Effect::Log(line) => tracing::info!("{line}"),
            Effect::Exit { goodbye } => return Some(goodbye),
        }
        None
    }

    /// The workspace that the attempt's earlier steps have used, or else a new one.
    fn take_workspace(&mut self, work: &Arc<Work>) -> Arc<Workspace> {
        let earlier = self.running.remove(&work.assignment.attempt);
        earlier.map_or_else(
            || self.runner.workspaces.workspace(work.clone()),
            |(workspace, _)| workspace,
        )
    }

    /// Sends the waiting messages if the oldest has waited for `delay`. Otherwise returns the time
    /// at which they are due.
    fn send_unless_younger_than(&mut self, delay: Duration) -> Option<Timestamp> {
        if let Some((_, messages)) =
            self.unsent.take_if(|(since, _)| *since + delay <= Timestamp::now())
        {
            let _ = self.uplink.send(Outgoing::Messages(messages));
        }
        self.unsent.as_ref().map(|(since, _)| *since + delay)
    }

    fn order(&self, attempt: AttemptId, order: KeeperOrder) {
        if let Some((_, orders)) = self.running.get(&attempt) {
            let _ = orders.send(order);
        }
    }

    fn host_coordinator(&mut self) {
        tracing::info!("no coordinator answers; starting one on this node");
        let child = self.runner.pool_link.host_coordinator();
        let pid = child.as_ref().ok().and_then(|child| child.id());
        self.runner.keepers.spare(pid);
        let ended = self.later(async {
            match child {
                Ok(mut child) => drop(child.wait().await),
                Err(error) => tracing::warn!("cannot start a coordinator: {error}"),
            }
            Event::HostedCoordinatorEnded
        });
        self.hosted = Some((pid.and_then(ProcessId::of), ended));
    }

    fn later(&self, work: impl Future<Output = Event> + Send + 'static) -> JoinHandle<()> {
        // Unboxed, it would be held twice, and an attempt's is several kilobytes to move.
        let (events, work) = (self.runner.events.clone(), Box::pin(work));
        tokio::spawn(async move { drop(events.send(work.await)) })
    }

    fn off_loop(&self, work: impl FnOnce() -> Event + Send + 'static) {
        let events = self.runner.events.clone();
        spawn_blocking(move || drop(events.send(work())));
    }
}
