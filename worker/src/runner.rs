//! Running one step of an attempt: its folders, then its command under a keeper.

use crate::collect::saves;
use crate::keeper::{Folders, Keeper, Order, Orders};
use crate::machine::{CONTINUE, Event, Exit, Launch, Status, Step};
use crate::prepare::folders;
use crate::workshop::Workshop;
use crate::{made, meeting, memory};
use scavenge_common::files;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Shortage;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;

/// It begins at a second, and doubles.
const LONGEST_PAUSE_FOR_SAVES: Duration = seconds(15);

impl Workshop {
    pub async fn run(self: Arc<Self>, launch: Launch, mut orders: Orders) -> Exit {
        let (launch, mut folders) = (Arc::new(launch), Ok(None));
        self.freshness.ensure(&self.node.pool, &launch.work).await;
        if launch.work.spec.limits.resumes() {
            let (shop, launch) = (self.clone(), launch.clone());
            // Any order before the start means that there should be none.
            let inherit =
                move || (folders::inherit(&shop.node, &launch, &|| !orders.is_empty()), orders);
            let Ok(outcome) = spawn_blocking(inherit).await else {
                return Status::Withdrawn.into();
            };
            (folders, orders) = outcome;
        }
        if let Err(status) = self.clear_paths(&launch).await {
            return status.into();
        }
        let inherited = match folders {
            _ if !orders.is_empty() => return Status::Withdrawn.into(),
            Ok(_) if launch.step == Step::Muster => return self.muster(&launch).await.into(),
            Ok(inherited) => inherited,
            Err(error) => return Status::of_folders(error).into(),
        };
        let paths = self.node.paths(&launch.work);
        let mut room = self.room.watch(paths.output, paths.checkpoint).await;
        let memory = self.memory.watch();
        let mut exit = match self.keepers.take(launch.warm).await {
            Ok(keeper) => tokio::select! {
                exit = self.run_command(keeper, &launch, &mut orders) => exit,
                never = self.watch_for_a_save(&launch, inherited) => match never {},
                never = room.keep_looking() => match never {},
            },
            Err(exit) => exit,
        };
        exit.remains.inherited = inherited;
        if launch.step != Step::Command {
            return exit;
        }
        memory.judge(&mut exit, self.keepers.idle_warm_processes(launch.warm));
        let has_failed = match exit.status {
            Status::Code(0) => false,
            Status::Code(CONTINUE) if launch.work.spec.script.is_none() => false,
            Status::Code(_) | Status::Signal(_) | Status::Failed(_) => true,
            _ => return exit,
        };
        let seat = launch.work.assignment.seat;
        if has_failed && seat.share > 0 && memory::tells_of_a_full_card(&exit.last_words) {
            let cards = self.gauges.card_memory(&self.node.devices).await;
            let card = seat.devices.pick(&cards).copied().min().filter(|size| *size > 0);
            exit.remains.shortage.get_or_insert(Shortage::GpuMemory(card));
        }
        // At once: deleting this attempt's output would make room, and hide the cause.
        room.judge(&mut exit, has_failed).await;
        exit
    }

    /// Before anything of the attempt runs, on any of a gang's workers.
    async fn clear_paths(self: &Arc<Self>, launch: &Launch) -> Result<(), Status> {
        let (shop, work) = (self.clone(), launch.work.clone());
        let first = if work.assignment.gang.is_some() { Step::Muster } else { Step::Command };
        if work.spec.limits.makes.is_empty() || launch.step != first || !work.leads() {
            return Ok(());
        }
        let outcome = spawn_blocking(move || made::clear(&shop.node.pool, &work)).await;
        outcome.map_err(|_| Status::Withdrawn)?.map_err(|error| match files::means_full(&error) {
            true if self.node.pool.is_full() => Status::DiskFull,
            _ => Status::CannotStart(format!("cannot clear the way for --makes: {error}")),
        })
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
        let is_checked = !(limits.require.is_empty() && limits.makes.is_empty());
        let are_disposable = !limits.resumes() && limits.gang.is_none() && !is_checked;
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
            let scratch = node.scratch_of(launch, &paths);
            self.desk.check_in(&scratch, attempt);
            let hear = |signs| drop(self.events.send(Event::Seen(attempt, signs)));
            let exit = self.keepers.order(keeper, launch.warm, order, orders, hear).await;
            self.desk.check_out(&scratch);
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
