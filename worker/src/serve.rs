//! The loop around the machine: it turns what happens into events, and performs effects.

use crate::keeper::Order;
use crate::machine::{Config, Effect, Event, Machine, Remains, Work};
use crate::signals::Signals;
use crate::uplink::{Outgoing, Uplink};
use crate::workshop::Workshop;
use crate::{collect, grace, heal, prepare};
use scavenge_common::ids::{AttemptId, WorkerId};
use scavenge_common::inbox;
use scavenge_common::process::ProcessId;
use scavenge_common::protocol::worker::FromWorker;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Verdict;
use scavenge_deploy::slurm::listener::GraceListener;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

struct Server {
    id: WorkerId,
    shop: Arc<Workshop>,
    uplink: UnboundedSender<Outgoing>,
    /// With the time of the oldest.
    unsent: Option<(Timestamp, Vec<FromWorker>)>,
    running: BTreeMap<AttemptId, UnboundedSender<Order>>,
    hosted: Option<(Option<ProcessId>, JoinHandle<()>)>,
}

pub async fn serve(
    config: Config,
    shop: Workshop,
    mut happened: UnboundedReceiver<Event>,
    mut signals: Signals,
    grace: Option<GraceListener>,
) -> anyhow::Result<()> {
    let (id, events) = (WorkerId::draw(), shop.events.clone());
    let (uplink, outgoing) = unbounded_channel();
    let linking = tokio::spawn(Uplink::new(shop.node.pool.clone(), id, events).run(outgoing));
    let (shop, running) = (Arc::new(shop), BTreeMap::new());
    let mut server = Server { id, shop, uplink, running, unsent: None, hosted: None };
    if let Some(listener) = grace {
        let shop = server.shop.clone();
        shop.keepers.spare(listener.pid());
        server.later(async move { grace::hear(&shop, listener).await });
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
            if let (Some(_), Some(inquiry)) = (&signalled, &server.shop.inquiry) {
                inquiry.note_signal();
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

    let Server { shop, uplink, hosted, .. } = server;
    drop(uplink);
    let mut uplink = linking.await?;
    if goodbye && uplink.failure.is_none() && !uplink.say_goodbye().await {
        let _ = inbox::post(&shop.node.pool, id, &inbox::Message::Goodbye);
    }
    prepare::mps::stop(&shop).await;
    if let Some((Some(coordinator), ended)) = hosted {
        // It submits this pilot's replacement and frees the pool, if the job lasts that long.
        coordinator.terminate();
        let _ = timeout(seconds(15), ended).await;
    }
    match uplink.failure {
        Some(failure) if !is_evicted => Err(failure.into()),
        _ => Ok(()),
    }
}

impl Server {
    /// `Some` when the worker is to exit, with whether it may say goodbye.
    fn perform(&mut self, effect: Effect) -> Option<bool> {
        let (shop, id) = (self.shop.clone(), self.id);
        match effect {
            Effect::Send(message) => {
                self.unsent.get_or_insert_with(|| (Timestamp::now(), Vec::new())).1.push(message)
            }
            Effect::Reconnect => _ = self.uplink.send(Outgoing::Reconnect),
            Effect::Prepare(key, work, earlier) => {
                self.later(async move {
                    let outcome = prepare::provide(&shop, &key, &work, &earlier).await;
                    Event::Prepared(key, outcome.map(Arc::new))
                });
            }
            Effect::Release(provision) => {
                drop(tokio::spawn(async move { prepare::release(&shop, &provision).await }))
            }
            Effect::Start(launch) => {
                let (attempt, (sender, orders)) =
                    (launch.work.assignment.attempt, unbounded_channel());
                self.running.insert(attempt, sender);
                self.later(async move { Event::Exited(attempt, shop.run(launch, orders).await) });
            }
            Effect::Retire(warm) => {
                self.later(async move {
                    shop.keepers.retire(warm).await;
                    Event::Retired(warm)
                });
            }
            Effect::Warn(attempt, warning) => self.order(attempt, Order::Warn(warning)),
            Effect::Signal(attempt, signal, to) => self.order(attempt, Order::Signal(signal, to)),
            Effect::Kill(attempt) => self.order(attempt, Order::Kill),
            Effect::Collect(work, verdict, remains) => self.collect(work, verdict, remains),
            Effect::Post(report) => self.off_loop(move || {
                let attempt = report.attempt;
                let posted = inbox::post(&shop.node.pool, id, &inbox::Message::Report(report));
                Event::Posted { attempt, is_safe: posted.is_ok() }
            }),
            Effect::HostCoordinator => self.host_coordinator(),
            Effect::Log(line) => tracing::info!("{line}"),
            Effect::Exit { goodbye } => return Some(goodbye),
        }
        None
    }

    fn collect(&mut self, work: Arc<Work>, mut verdict: Verdict, remains: Remains) {
        let (shop, attempt) = (self.shop.clone(), work.assignment.attempt);
        self.running.remove(&attempt);
        if remains.has_no_folders && verdict == Verdict::Done && !remains.has_step {
            let findings = collect::without_folders(&verdict, remains);
            let _ = self.shop.events.send(Event::Collected(attempt, verdict, findings));
            return;
        }
        tokio::spawn(async move {
            if let Some(inquiry) = &shop.inquiry {
                verdict = inquiry.review(verdict, remains.has_step, &shop.node.pool).await;
            }
            spawn_blocking(move || {
                shop.doors.blocking_lock().remove(&attempt);
                let (verdict, findings) =
                    collect::collect(&shop.node, &shop.room, &work, verdict, remains);
                let _ = shop.events.send(Event::Collected(attempt, verdict, findings));
            });
        });
    }

    /// Returns when they are due, if they are not yet.
    fn send_unless_younger_than(&mut self, delay: Duration) -> Option<Timestamp> {
        if let Some((_, messages)) =
            self.unsent.take_if(|(since, _)| *since + delay <= Timestamp::now())
        {
            let _ = self.uplink.send(Outgoing::Messages(messages));
        }
        self.unsent.as_ref().map(|(since, _)| *since + delay)
    }

    fn order(&self, attempt: AttemptId, order: Order) {
        if let Some(orders) = self.running.get(&attempt) {
            let _ = orders.send(order);
        }
    }

    fn host_coordinator(&mut self) {
        tracing::info!("no coordinator answers; starting one on this node");
        let child = heal::host_coordinator(&self.shop.node.pool);
        let pid = child.as_ref().ok().and_then(|child| child.id());
        self.shop.keepers.spare(pid);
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
        let events = self.shop.events.clone();
        tokio::spawn(async move { drop(events.send(work.await)) })
    }

    fn off_loop(&self, work: impl FnOnce() -> Event + Send + 'static) {
        let events = self.shop.events.clone();
        spawn_blocking(move || drop(events.send(work())));
    }
}
