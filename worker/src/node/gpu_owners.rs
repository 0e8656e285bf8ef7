//! Watching for other people's processes on the worker's GPUs.

use super::devices::{Device, load_nvml, processes_on};
use super::gpu_usage::descends_from;
use crate::machine::Event;
use nvml_wrapper::Nvml;
use scavenge_common::problem::Problem;
use scavenge_common::process::stat;
use scavenge_common::protocol::worker::Yielded;
use scavenge_common::text::harmless;
use scavenge_deploy::types::Inventory;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedSender;

const PAUSE: Duration = Duration::from_millis(500);
/// Desktops and remote desktops that open a card as a computation does, and keep it all night. These
/// are the names that the kernel gives, which are cut to 15 letters.
const DESKTOPS: [&str; 10] = [
    "gnome-remote-de",
    "gnome-shell",
    "kwin_wayland",
    "Xorg",
    "Xwayland",
    "nxnode.bin",
    "dcvagent",
    "rustdesk",
    "anydesk",
    "sunshine",
];

pub struct OwnerWatch {
    nvml: Nvml,
    cards: Vec<Card>,
    rest: Duration,
}

struct Card {
    device: Device,
    /// Other people's processes on the card at the last look. `None` stands for those of a card
    /// that NVML cannot tell of.
    foreign_pids: BTreeSet<Option<u32>>,
    /// When another process last used the card.
    used: Option<Instant>,
    /// That process, in words.
    user: String,
}

impl OwnerWatch {
    /// A watch on `devices`, or `None` if there are no GPUs to watch.
    pub fn new(devices: &[Device], rest: Duration) -> Result<Option<Self>, Problem> {
        if devices.is_empty() {
            return Ok(None);
        }
        let nvml = load_nvml().filter(|nvml| devices.iter().all(|it| it.card(nvml).is_some()));
        let nvml = nvml.ok_or_else(|| {
            Problem::pool(
                "NVIDIA's driver does not show these GPUs, so there is no telling who else uses them",
                "check `nvidia-smi`; only NVIDIA's GPUs can be yielded",
            )
        })?;
        let card = |device: &Device| {
            let foreign_pids = foreign_pids_on(&nvml, device);
            Card {
                device: device.clone(),
                used: (!foreign_pids.is_empty()).then(Instant::now),
                user: foreign_pids.first().map(named).unwrap_or_default(),
                foreign_pids,
            }
        };
        let cards = devices.iter().map(card).collect();
        Ok(Some(Self { nvml, cards, rest }))
    }

    /// Sends an event for each change in the yielded GPUs. The first is sent before this returns,
    /// and so before any task comes.
    pub fn start(mut self, events: UnboundedSender<Event>) {
        let mut told = Yielded::new();
        let mut tell = move |now: Yielded| {
            std::mem::replace(&mut told, now.clone()) == now
                || events.send(Event::Yield(now)).is_ok()
        };
        tell(self.yielded());
        // The watch has a thread of its own, as a sick driver can hang NVML.
        std::thread::spawn(move || {
            while tell(self.look()) {
                std::thread::sleep(PAUSE);
            }
        });
    }

    fn look(&mut self) -> Yielded {
        for card in &mut self.cards {
            let before = std::mem::replace(
                &mut card.foreign_pids,
                foreign_pids_on(&self.nvml, &card.device),
            );
            // A process of our own that has just ended looks like a stranger, once.
            if !card.foreign_pids.is_disjoint(&before)
                || (card.used.is_some() && !card.foreign_pids.is_empty())
            {
                card.used = Some(Instant::now());
                card.user = card.foreign_pids.first().map(named).unwrap_or_default();
            }
            card.used.take_if(|used| card.foreign_pids.is_empty() && used.elapsed() >= self.rest);
        }
        self.yielded()
    }

    fn yielded(&self) -> Yielded {
        let used = self.cards.iter().enumerate().filter(|(_, it)| it.used.is_some());
        used.map(|(at, it)| (at, it.user.clone())).collect()
    }
}

/// The processes on the card that are not this worker's. Only those that compute count, as a
/// desktop draws on its card all night.
fn foreign_pids_on(nvml: &Nvml, device: &Device) -> BTreeSet<Option<u32>> {
    let Some(processes) = device.card(nvml).and_then(|it| processes_on(&it)) else {
        return BTreeSet::from([None]);
    };
    let is_foreign = |pid: &u32| {
        !descends_from(pid.cast_signed(), std::process::id().cast_signed())
            && !stat(pid.cast_signed()).is_ok_and(|it| DESKTOPS.contains(&&*it.comm))
    };
    processes.into_iter().map(|it| it.pid).filter(is_foreign).map(Some).collect()
}

fn named(pid: &Option<u32>) -> String {
    match pid.map(|pid| (pid, stat(pid.cast_signed()))) {
        Some((pid, Ok(about))) => format!("`{}` with pid {pid}", harmless(&about.comm)),
        Some((pid, Err(_))) => format!("pid {pid}"),
        None => "NVIDIA's driver does not say which".into(),
    }
}

/// An inventory with only the GPUs filled in.
pub fn gpus_of(devices: &[Device]) -> Inventory {
    let nvml = load_nvml();
    let is_free =
        |it: &&Device| nvml.as_ref().is_some_and(|nvml| foreign_pids_on(nvml, it).is_empty());
    Inventory {
        gpus: devices.len() as u32,
        free_gpus: devices.iter().filter(is_free).count() as u32,
        model: devices.iter().find_map(|it| it.card(nvml.as_ref()?)?.name().ok()),
        ..Inventory::default()
    }
}
