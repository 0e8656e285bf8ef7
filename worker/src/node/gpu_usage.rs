//! Measuring what an attempt does with its GPUs, where NVML is present.

use super::devices::{Device, load_nvml, processes_on};
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::enums::device::UsedGpuMemory;
use scavenge_common::process::stat;
use scavenge_common::protocol::activity::Usage;
use scavenge_common::seats::{Seat, WHOLE_GPU};
use scavenge_common::time::seconds;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

/// The pause between readings doubles from this up to a second.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A sick driver can hang NVML, and must not hold tasks up with it.
const LOADING_TIME: Duration = seconds(10);

/// The worker's access to NVML, which is loaded only on a worker that has a GPU.
#[derive(Default)]
pub struct GpuMonitors(OnceCell<Option<Arc<Cards>>>);

struct Cards {
    nvml: Nvml,
    /// The worker's devices, each with its model, if NVML knows it.
    known: Vec<(Device, Option<String>)>,
    /// The memory of each device in MiB, or zero if it is not known.
    memory: Vec<u32>,
}

pub struct GpuMonitor {
    cards: Arc<Cards>,
    seat: Seat,
    usage: Usage,
    /// The sum of utilisations, each weighted by the milliseconds before it, and the sum of those
    /// weights.
    busy: (u64, u64),
}

impl GpuMonitors {
    pub async fn for_seat(&self, devices: &[Device], seat: Seat) -> Option<GpuMonitor> {
        seat.devices.pick(devices).next()?;
        let cards = self.cards(devices).await?;
        let model = seat.devices.pick(&cards.known).find_map(|(_, model)| model.clone())?;
        Some(GpuMonitor { cards, seat, usage: Usage { model, ..Usage::default() }, busy: (0, 0) })
    }

    /// The memory of each device, in MiB.
    pub async fn card_memory(&self, devices: &[Device]) -> Vec<u32> {
        let cards = if devices.is_empty() { None } else { self.cards(devices).await };
        cards.map(|cards| cards.memory.clone()).unwrap_or_default()
    }

    /// The bytes that the processes below `keeper` have on the seat's cards. This blocks.
    pub fn memory_in_use(&self, seat: Seat, keeper: i32) -> u64 {
        let most = self.0.get().and_then(|cards| cards.as_ref()?.read(seat, keeper).1).unwrap_or(0);
        most.saturating_mul(seat.gpus().ceil() as u64)
    }

    /// The positions of the devices that admit one process at a time.
    pub async fn exclusive(&self, devices: &[Device]) -> Vec<usize> {
        let Some(cards) = self.cards(devices).await else { return Vec::new() };
        let asking = spawn_blocking(move || {
            let is_exclusive = |at: &usize| {
                let mode = cards.known[*at].0.card(&cards.nvml).map(|card| card.compute_mode());
                matches!(mode, Some(Ok(ComputeMode::ExclusiveProcess)))
            };
            (0..cards.known.len()).filter(is_exclusive).collect()
        });
        timeout(LOADING_TIME, asking).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    async fn cards(&self, devices: &[Device]) -> Option<Arc<Cards>> {
        let load = async || {
            let devices = devices.to_vec();
            let loading = spawn_blocking(move || Cards::load(devices).map(Arc::new));
            timeout(LOADING_TIME, loading).await.ok()?.ok()?
        };
        self.0.get_or_init(load).await.clone()
    }
}

/// The driver's version and the models of these cards, as far as NVML knows them. This blocks.
pub fn kind_of_gpus(devices: &[Device]) -> String {
    let Some(nvml) = devices.first().and_then(|_| load_nvml()) else { return String::new() };
    let models = std::collections::BTreeSet::from_iter(
        devices.iter().filter_map(|it| it.card(&nvml)?.name().ok()),
    );
    format!("{} {models:?}", nvml.sys_driver_version().unwrap_or_default())
}

impl Cards {
    fn load(devices: Vec<Device>) -> Option<Self> {
        let nvml = load_nvml()?;
        let model = |device: &Device| device.card(&nvml)?.name().ok();
        let known = devices.iter().map(|it| (it.clone(), model(it))).collect();
        let size =
            |it: &Device| u32::try_from(it.card(&nvml)?.memory_info().ok()?.total >> 20).ok();
        let memory = devices.iter().map(|it| size(it).unwrap_or(0)).collect();
        Some(Self { nvml, known, memory })
    }

    /// The mean utilisation of the seat's cards, and the most memory that it uses on one.
    fn read(&self, seat: Seat, keeper: i32) -> (Option<u32>, Option<u64>) {
        let devices = seat.devices.pick(&self.known);
        let cards: Vec<_> = devices.filter_map(|(device, _)| device.card(&self.nvml)).collect();
        let rates = cards.iter().filter_map(|card| Some(card.utilization_rates().ok()?.gpu));
        let rates: Vec<u32> = rates.collect();
        let memory = cards.iter().filter_map(|card| {
            if seat.share == WHOLE_GPU {
                return Some(card.memory_info().ok()?.used);
            }
            let processes = processes_on(card)?.into_iter();
            let own = processes.filter(|it| descends_from(it.pid.cast_signed(), keeper));
            let used = own.filter_map(|process| match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            });
            used.reduce(u64::saturating_add)
        });
        (rates.iter().sum::<u32>().checked_div(rates.len() as u32), memory.max())
    }
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    let parent = |pid: &i32| stat(*pid).ok().map(|stat| stat.ppid);
    std::iter::successors(Some(pid), parent).take(256).any(|pid| pid == ancestor)
}

impl GpuMonitor {
    /// Takes readings of what runs below `keeper`, until it is cancelled.
    pub async fn watch(&mut self, keeper: i32) -> std::convert::Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            sleep(pause).await;
            let (cards, seat) = (self.cards.clone(), self.seat);
            let reading = spawn_blocking(move || cards.read(seat, keeper)).await;
            let (utilisation, memory) = reading.unwrap_or_default();
            if let Some(percent) = utilisation {
                let weight = pause.as_millis() as u64;
                self.busy = (self.busy.0 + u64::from(percent) * weight, self.busy.1 + weight);
            }
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(memory);
            pause = (pause * 2).min(seconds(1));
        }
    }

    pub fn finish(self) -> Usage {
        let utilisation = self.busy.0.checked_div(self.busy.1).map(|percent| percent as u32);
        Usage { utilisation, ..self.usage }
    }
}
