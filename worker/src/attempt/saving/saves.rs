//! The steps of one save, on a thread that may block.

use super::room::{Room, memory_below};
use super::{Enclosure, Order, Runner};
use crate::keeper::KeeperOrder;
use crate::machine::{Event, SaverNews};
use crate::saver::{DUMPED, Link, Listener};
use crate::workspace::{Digests, Manifest, Workspace};
use scavenge_common::protocol::saves::Cost;
use scavenge_common::spec::Checkpoint;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::tree;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

/// No disk that works is slower than this.
const BYTES_A_SECOND: u64 = 10 << 20;

pub struct Saves {
    enclosure: Enclosure,
    runner: Arc<Runner>,
    workspace: Arc<Workspace>,
    keeper: i32,
    /// What all of the attempt's manifests have in common, and how far the task had got at its start.
    first: Manifest,
    orders: Receiver<Order>,
    is_abandoned: Arc<AtomicBool>,
    digests: Digests,
    began: Instant,
    /// How long the task has stood still in this attempt.
    paused: Duration,
    /// Since when it stands still, if it does.
    stopped: Option<Instant>,
    kills_before: u64,
}

/// Why a save has come to nothing.
enum Unsaved {
    Refused(String),
    /// The command has ended.
    Gone,
}

/// How long CRIU may take for a task of this size.
pub fn patience(checkpoint: Option<Checkpoint>, bytes: u64) -> Duration {
    checkpoint
        .unwrap_or(Checkpoint::OF_PROCESSES)
        .grace
        .saturating_add(seconds(bytes / BYTES_A_SECOND))
}

impl Saves {
    /// `output` and `devices` are what the task was told at its very first start.
    pub fn new(
        enclosure: Enclosure,
        runner: Arc<Runner>,
        workspace: Arc<Workspace>,
        keeper: i32,
        [output, devices]: [Text; 2],
        orders: Receiver<Order>,
        is_abandoned: Arc<AtomicBool>,
    ) -> Self {
        let (ran, cost) =
            enclosure.start.manifest.as_ref().map(|it| (it.ran, it.cost)).unwrap_or_default();
        let first = Manifest {
            fit: enclosure.tools.fit.clone(),
            ran,
            cost,
            output,
            devices,
            ..Manifest::default()
        };
        let (began, kills_before, (digests, paused)) =
            (Instant::now(), runner.memory.kills_of_tasks(), Default::default());
        Self {
            enclosure,
            runner,
            workspace,
            keeper,
            first,
            orders,
            is_abandoned,
            digests,
            began,
            paused,
            stopped: None,
            kills_before,
        }
    }

    pub fn serve(mut self, listener: Listener) {
        let is_over = || !matches!(self.orders.try_recv(), Err(TryRecvError::Empty));
        let Ok(mut link) = listener.accept(is_over) else { return };
        let (start, inherited) = (&self.enclosure.start, self.first.ran);
        self.tell(SaverNews::Started {
            inherited,
            forfeited: start.forfeited,
            cost: start.manifest.as_ref().map(|it| it.cost),
        });
        self.began = Instant::now();
        start.manifest.iter().for_each(|it| self.workspace.drop_logs_since(it.attempt));
        while let Ok(Order::Save { is_last }) = self.orders.recv() {
            let (paused_before, outcome) = (self.paused, self.save(&mut link, is_last));
            let _ = tree::remove(&self.enclosure.folder.path().join(DUMPED));
            let ends = is_last && outcome.is_ok();
            if matches!(outcome, Err(Unsaved::Gone)) {
                return;
            }
            let goes_on = !ends && self.resume(&mut link).is_ok();
            let pause = self.paused - paused_before;
            match outcome {
                Ok((bytes, left)) => self.tell(SaverNews::Saved {
                    cost: Cost {
                        pause: if ends { self.first.cost.pause } else { pause },
                        ..self.first.cost
                    },
                    bytes,
                    age: left.elapsed(),
                }),
                Err(Unsaved::Refused(cause)) if goes_on => {
                    self.tell(SaverNews::Refused { cause, pause })
                }
                Err(_) => return,
            }
            let _ = ends.then(|| link.end());
        }
    }

    /// Lets the task go on, if it stands still.
    fn resume(&mut self, link: &mut Link) -> io::Result<()> {
        let Some(stopped) = self.stopped.take() else { return Ok(()) };
        self.enclosure.folder.0.takes_memory.store(false, SeqCst);
        link.resume()?;
        self.paused += stopped.elapsed();
        Ok(())
    }

    fn tell(&self, news: SaverNews) {
        let _ =
            self.runner.events.send(Event::Saver(self.workspace.work().assignment.attempt, news));
    }

    /// Returns the size of the image, and the last moment that it shows. The task may still stand still.
    fn save(&mut self, link: &mut Link, is_last: bool) -> Result<(u64, Instant), Unsaved> {
        let (runner, workspace, folder) = (
            self.runner.clone(),
            self.workspace.clone(),
            self.enclosure.folder.path().join(DUMPED),
        );
        let (gone, refused) =
            (|_: io::Error| Unsaved::Gone, |it: io::Error| Unsaved::Refused(it.to_string()));
        let on_gpus =
            runner.gpu_monitors.memory_in_use(workspace.work().assignment.seat, self.keeper);
        // Each fork's copy of its parent's memory is dumped on its own.
        let bytes = memory_below(self.keeper, &["Anonymous", "Pss_Shmem"])
            + on_gpus
            + workspace.bytes_to_save()
            + tree::size(self.enclosure.folder.path());
        let room =
            runner.savers.room.get().map(|it| it.promise(bytes, on_gpus, runner.memory.limit));
        let _promise = room.transpose().map_err(Unsaved::Refused)?;

        let (stopped, ran) =
            (Instant::now(), self.first.ran + self.began.elapsed().saturating_sub(self.paused));
        // A task that ran beside a dump in memory could grow into it.
        let is_in_memory = runner.savers.room.get().is_some_and(Room::is_memory);
        self.enclosure.folder.0.takes_memory.store(is_in_memory || on_gpus > 0, SeqCst);
        self.stopped = Some(stopped);
        let dump = link
            .dump(patience(workspace.work().spec.options.saving.checkpoint, bytes))
            .map_err(gone)?;
        let captured = dump.map_err(Unsaved::Refused).and_then(|dump| {
            Ok((
                workspace.capture(&dump, self.first.output.path(), &folder).map_err(refused)?,
                dump,
            ))
        });
        if !is_last && !is_in_memory {
            self.resume(link).map_err(gone)?;
        }
        let (pause, left) = (stopped.elapsed(), Instant::now());

        let (captured, dump) = captured?;

        self.enclosure.keeper.send(KeeperOrder::Record).map_err(|_| Unsaved::Gone)?;
        let Ok(Order::Receipt(receipt)) = self.orders.recv() else { return Err(Unsaved::Gone) };
        link.confirm().map_err(gone)?.map_err(Unsaved::Refused)?;
        if runner.memory.kills_of_tasks() > self.kills_before {
            return Err(Unsaved::Refused(
                "a process in its job was killed for memory, and may have been its own".into(),
            ));
        }
        let Manifest { fit, output, devices, cost, .. } = &self.first;
        let (fit, output, devices, cost) =
            (fit.clone(), output.clone(), devices.clone(), Cost { pause, ..*cost });
        let attempt = workspace.work().assignment.attempt.number;
        let mut manifest = Manifest {
            attempt,
            fit,
            dump,
            ran,
            cost,
            output,
            devices,
            receipt,
            ..Manifest::default()
        };
        captured.complete(&mut manifest, &mut self.digests);
        let shipping = Instant::now();
        let bytes = workspace
            .ship(&manifest, &folder, self.began, &|| self.is_abandoned.load(SeqCst))
            .map_err(refused)?;
        self.first.cost = Cost { pause, travel: shipping.elapsed() };
        Ok((bytes, left))
    }
}
