//! Running one step of an attempt: its folders, then its command under a keeper.

use crate::collect::saves;
use crate::keeper::{Folders, Keeper, Order, Orders};
use crate::machine::{CONTINUE, Event, Exit, Launch, Status, Step};
use crate::meeting::{self};
use crate::prepare::folders;
use crate::workshop::Workshop;
use scavenge_common::time::seconds;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;

/// It begins at a second, and doubles.
const LONGEST_PAUSE_FOR_SAVES: Duration = seconds(15);

impl Workshop {
    pub async fn run(self: Arc<Self>, launch: Launch, mut orders: Orders) -> Exit {
        let (launch, mut made) = (Arc::new(launch), Ok(None));
        self.freshness.ensure(&self.node.pool, &launch.work).await;
        if launch.work.spec.limits.resumes() {
            let (shop, launch) = (self.clone(), launch.clone());
            // Any order before the start means that there should be none.
            let inherit =
                move || (folders::inherit(&shop.node, &launch, &|| !orders.is_empty()), orders);
            let Ok(outcome) = spawn_blocking(inherit).await else {
                return Status::Withdrawn.into();
            };
            (made, orders) = outcome;
        }
        let inherited = match made {
            _ if !orders.is_empty() => return Status::Withdrawn.into(),
            Ok(_) if launch.step == Step::Muster => return self.muster(&launch).await.into(),
            Ok(inherited) => inherited,
            Err(error) => return Status::of_folders(error).into(),
        };
        let paths = self.node.paths(&launch.work);
        let mut room = self.room.watch(paths.output, paths.checkpoint).await;
        let mut exit = match self.keepers.take(launch.warm).await {
            Ok(keeper) => tokio::select! {
                exit = self.run_command(keeper, &launch, &mut orders) => exit,
                never = self.watch_for_a_save(&launch, inherited) => match never {},
                never = room.keep_looking() => match never {},
            },
            Err(exit) => exit,
        };
        exit.remains.inherited = inherited;
        let has_failed = match exit.status {
            _ if launch.step != Step::Command => return exit,
            Status::Code(0 | CONTINUE) => false,
            Status::Code(_) | Status::Signal(_) | Status::Failed(_) => true,
            _ => return exit,
        };
        // At once: deleting this attempt's output would make room, and hide the cause.
        room.judge(&mut exit, has_failed).await;
        exit
    }

    /// So that the coordinator can tell whether it got on, if this worker ends without a word.
    async fn watch_for_a_save(&self, launch: &Launch, inherited: Option<u64>) -> Infallible {
        let mut pause = seconds(1);
        while inherited.is_some() {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE_FOR_SAVES);
            let (paths, spec) = (self.node.paths(&launch.work), launch.work.spec.clone());
            if spawn_blocking(move || saves::stamp(&paths, &spec)).await.ok() != inherited {
                let _ = self.events.send(Event::Saved(launch.work.assignment.attempt));
                break;
            }
        }
        std::future::pending().await
    }

    async fn muster(&self, launch: &Launch) -> Status {
        if !launch.work.leads()
            && let Some(proposed) = launch.meeting.clone()
        {
            return Status::Ready(meeting::knock(proposed).await);
        }
        match meeting::propose(&self.node.pool).await {
            Ok((meeting, door)) => {
                self.doors.lock().await.insert(launch.work.assignment.attempt, door);
                Status::Ready(meeting)
            }
            Err(error) => Status::CannotStart(format!("no free port for the gang: {error}")),
        }
    }

    async fn run_command(&self, mut keeper: Keeper, launch: &Launch, orders: &mut Orders) -> Exit {
        let (node, paths) = (&self.node, self.node.paths(&launch.work));
        let limits = &launch.work.spec.limits;
        let are_disposable =
            !limits.resumes() && limits.gang.is_none() && limits.require.is_empty();
        let folders = Folders {
            scratch: paths.scratch.as_path().into(),
            output: paths.output.as_path().into(),
            work: node.pool.work().as_path().into(),
            are_disposable,
        };
        let port = keeper.port();
        let order = match launch.warm {
            None => Order::Run(node.command(launch, &paths, port).into(), Some(folders)),
            Some(warm) => {
                if !keeper.is_host {
                    keeper
                        .host(node.command(launch, &paths, port), node.warm_folder(warm).into())
                        .await;
                }
                Order::Ask(node.request(launch, &paths), folders)
            }
        };
        let gauge = self.gauges.for_seat(&node.devices, launch.work.assignment.seat).await;
        let (pid, attempt) = (keeper.pid(), launch.work.assignment.attempt);
        let running = async {
            let desk = self.slurm.as_ref().map(|it| (&it.desk, node.scratch_of(launch, &paths)));
            desk.iter().for_each(|(desk, scratch)| desk.check_in(scratch, attempt));
            let hear = |signs| drop(self.events.send(Event::Seen(attempt, signs)));
            let exit = self.keepers.order(keeper, launch.warm, order, orders, hear).await;
            desk.iter().for_each(|(desk, scratch)| desk.check_out(scratch));
            exit
        };
        let Some(mut gauge) = gauge else { return running.await };
        let exit = tokio::select! {
            exit = running => exit,
            never = gauge.watch(pid) => match never {},
        };
        Exit { usage: Some(gauge.finish()), ..exit }
    }
}
