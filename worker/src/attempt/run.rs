//! Running one step of an attempt: opening its workspace, then its command under a keeper.

use super::prepare::mps;
use super::saving::Enclosure;
use super::{Runner, launch};
use crate::job_script;
use crate::keeper::{Command, Keeper, KeeperOrder, News, Orders};
use crate::machine::{Event, Exit, Launch, Status, Step};
use crate::node::memory;
use crate::recorder;
use crate::workspace::Workspace;
use scavenge_common::verdict::{MemoryShortage, Repeat};
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_blocking;

impl Runner {
    /// `to_keeper` is the other end of `orders`.
    pub async fn run(
        self: &Arc<Self>,
        launch: Launch,
        workspace: Arc<Workspace>,
        orders: Orders,
        to_keeper: UnboundedSender<KeeperOrder>,
    ) -> Exit {
        let launch = Arc::new(launch);
        let (mut orders, enclosure) =
            match self.open(&launch, workspace.clone(), orders, to_keeper).await {
                Ok(opened) => opened,
                Err(status) => return status.into(),
            };
        if launch.step == Step::Rendezvous {
            return self.gang_listeners.rendezvous(&launch, &self.pool_link).await.into();
        }
        let (mut space, memory) = (workspace.watch_space().await, self.memory.watch());
        // The first save is reported, so that the coordinator can tell whether the attempt made
        // progress if this worker ends without a word.
        let tell_of_a_save = async {
            workspace.first_save().await;
            let _ = self.events.send(Event::Saved(launch.work.assignment.attempt));
            std::future::pending().await
        };
        let mut exit = match self.keepers.take(launch.warm).await {
            Ok(keeper) => tokio::select! {
                exit = self.run_command(keeper, &launch, &workspace, enclosure, &mut orders) => exit,
                never = tell_of_a_save => never,
                never = space.keep_looking() => match never {},
            },
            Err(exit) => exit,
        };
        if launch.step != Step::Command {
            return exit;
        }
        memory.judge(&mut exit, self.keepers.idle_warm_processes(launch.warm));
        self.note_gpu_shortage(&launch, &mut exit).await;
        note_gpu_fault(&launch, &mut exit);
        workspace.review(space, exit).await
    }

    /// Opens the workspace. Any order that comes meanwhile means that the command must not start.
    async fn open(
        self: &Arc<Self>,
        launch: &Arc<Launch>,
        workspace: Arc<Workspace>,
        orders: Orders,
        to_keeper: UnboundedSender<KeeperOrder>,
    ) -> Result<(Orders, Option<Box<Enclosure>>), Status> {
        self.workspaces.refresh(&launch.work).await;
        let (step, umask) =
            (launch.step, launch::umask(&self.node, &launch.work.spec, &launch.prepared));
        if orders.is_empty() && workspace.open_at_once(umask) {
            return Ok((orders, None));
        }
        let (runner, launch) = (self.clone(), launch.clone());
        let opening = spawn_blocking(move || {
            let is_abandoned = || !orders.is_empty();
            let saves = launch.work.spec.options.saving.saves_processes();
            let enclosure = if saves {
                runner.enclose(&launch, &workspace, to_keeper, &is_abandoned)
            } else {
                Ok(None)
            };
            let opened = enclosure.and_then(|it| {
                workspace.open(step, umask, &is_abandoned).map(|()| it.map(Box::new))
            });
            if orders.is_empty() { opened.map(|it| (orders, it)) } else { Err(Status::Withdrawn) }
        });
        opening.await.unwrap_or(Err(Status::Withdrawn))
    }

    async fn run_command(
        self: &Arc<Self>,
        mut keeper: Keeper,
        launch: &Launch,
        workspace: &Arc<Workspace>,
        enclosure: Option<Box<Enclosure>>,
        orders: &mut Orders,
    ) -> Exit {
        let (node, paths, port) = (&self.node, workspace.paths(), keeper.port());
        let ring = node.scratch.join(format!("records.{}", keeper.pid()));
        let is_recorded = launch.step == Step::Command;
        if is_recorded {
            keeper.brief(&launch.work, || workspace.brief(node, &ring)).await;
        }
        let is_watched = is_recorded && workspace.unwatched(node).is_none();
        let (scratch, library) = (
            launch::scratch(node, launch, paths),
            node.trace_library.as_ref().filter(|_| is_watched && enclosure.is_none()),
        );
        let command = || {
            let mut command = launch::command(node, launch, paths, port);
            library
                .into_iter()
                .for_each(|it| recorder::preload(&mut command.environment, it, Some(&ring)));
            command
        };
        let Some(warm) = launch.warm else {
            let command = Command { plan: is_recorded.then(|| workspace.plan()), ..command() };
            let files = match job_script::Files::provide(workspace, &command).await {
                Ok(files) => files,
                Err(cause) => return Status::CannotStart(cause).into(),
            };
            let (command, scratch, saver) = match enclosure {
                None => (command, scratch, None),
                Some(it) => match it.wrap(
                    self,
                    launch,
                    workspace,
                    command,
                    keeper.pid(),
                    is_watched.then_some(&ring),
                ) {
                    Ok(it) => (it.command, it.scratch, Some(it.folder)),
                    Err(error) => {
                        return Status::Repeat(Repeat::SaveBroke(error.to_string())).into();
                    }
                },
            };
            let order = KeeperOrder::Run(command.into());
            let mut exit = self.supervise(keeper, order, launch, scratch, orders).await;
            if let Some(saver) = saver {
                exit.status = saver.status(exit.status);
            }
            if let Some(files) = files {
                files.read_log_tail(&mut exit).await;
            }
            return exit;
        };
        if !keeper.is_host {
            keeper.host(command(), node.warm_folder(warm).into()).await;
        }
        let order = KeeperOrder::Ask(launch::request(node, launch, paths, Some(workspace.plan())));
        self.supervise(keeper, order, launch, scratch, orders).await
    }

    /// Gives the keeper its `order`, and passes on all that is seen of the command until it ends.
    async fn supervise(
        &self,
        keeper: Keeper,
        order: KeeperOrder,
        launch: &Launch,
        scratch: PathBuf,
        orders: &mut Orders,
    ) -> Exit {
        let monitor =
            self.gpu_monitors.for_seat(&self.node.devices, launch.work.assignment.seat).await;
        let (pid, attempt) = (keeper.pid(), launch.work.assignment.attempt);
        let running = async {
            self.shims.register(&scratch, attempt);
            let hear = |news| match news {
                News::Activity(sample) => drop(self.events.send(Event::Seen(attempt, sample))),
                News::Receipt(receipt) => self.savers.hear_receipt(attempt, receipt),
            };
            let exit = self.keepers.order(keeper, launch.warm, order, orders, hear).await;
            self.shims.unregister(&scratch);
            exit
        };
        let Some(mut monitor) = monitor else { return running.await };
        let exit = tokio::select! {
            exit = running => exit,
            never = monitor.watch(pid) => match never {},
        };
        Exit { usage: Some(monitor.finish()), ..exit }
    }

    async fn note_gpu_shortage(&self, Launch { work, .. }: &Launch, exit: &mut Exit) {
        let (seat, has_failed) =
            (work.assignment.seat, work.has_failed(&exit.status) == Some(true));
        if has_failed && seat.share > 0 && memory::names_gpu_out_of_memory(&exit.log_tail) {
            let cards = self.gpu_monitors.card_memory(&self.node.devices).await;
            let card = seat.devices.pick(&cards).copied().min().filter(|size| *size > 0);
            exit.details.shortage.get_or_insert(MemoryShortage::GpuMemory(card));
        }
    }
}

/// A fault under MPS does not say whose it is. On a card of its own, a task shows that.
fn note_gpu_fault(launch @ Launch { work, .. }: &Launch, exit: &mut Exit) {
    let has_failed = work.has_failed(&exit.status) == Some(true);
    if has_failed && launch::mps_daemon(launch).is_some() && mps::names_a_fault(&exit.log_tail) {
        exit.details.has_upset_mps = true;
        if work.assignment.seat.is_a_share() {
            exit.status = Status::Repeat(Repeat::GpuFault);
        }
    }
}
