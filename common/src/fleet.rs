//! What the pilots of a fleet ask of their scheduler.

use crate::seats::{Capacity, Needs};
use crate::text::Text;
use crate::time::seconds;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The most pilots in one fleet.
pub const MOST_PILOTS: u32 = 10_000;
/// The least time between two submissions to one scheduler, unless a fleet asks for more.
pub const DEFAULT_SUBMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a GPU must have been idle before a worker that yields takes it again.
pub const DEFAULT_YIELD_IDLE: Duration = Duration::from_secs(300);
/// The memory for a pilot's worker and a coordinator that it may host, in MiB.
const OWN_MEMORY: u32 = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetSpec {
    /// The fleet's options in its scheduler's own form: options of sbatch, lines of a submit
    /// description, or hosts.
    #[serde(rename = "sbatch")]
    pub arguments: Vec<String>,
    /// Our defaults that are not passed, as the site's own are at least as good.
    pub left_to_the_site: Vec<String>,
    /// What `arguments` ask for in each pilot.
    pub shape: PilotShape,
    /// The most memory, in MiB, that a pilot may be given for tasks that need more than the usual.
    /// `None` if the user has fixed the pilots' memory.
    pub most_memory: Option<u32>,
    pub idle_exit: Duration,
    /// Whether a pilot may start a coordinator when the pool has none.
    pub heals: bool,
    pub site: Site,
    pub pace: Option<Duration>,
    /// Whether pilots must never be offered for less than their whole time limit.
    pub needs_full_time: bool,
    /// Pilots that are not preempted, for the few tasks that need them.
    pub fallback: Option<Box<FleetSpec>>,
    /// Whether the pilots differ in size. `shape` is then that of the largest.
    pub pilots_differ: bool,
    /// The hosts that were named and are of no use to the fleet's tasks, each with what it has.
    pub left_out: Vec<String>,
    /// If set, pilots keep off a GPU that another process uses, until it has been idle this long.
    pub yields: Option<Duration>,
    /// What the job script that ordered the fleet asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_jobs: Option<JobPilots>,
}

/// What a job script asks of its pilots. With this a job finds its fleet, with no call to Slurm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPilots {
    /// The options of sbatch that go to the pilots.
    pub arguments: Vec<String>,
    pub site: Site,
    pub job_time: Option<Duration>,
    pub pilot_time: Option<Duration>,
    pub idle_exit: Option<Duration>,
    /// `None` for a job that another has submitted, and that leaves the size of fleets alone.
    pub size: Option<u32>,
    /// How many jobs wait for this one, each inside the next. They hold their own pilots meanwhile,
    /// so it needs another fleet.
    pub nesting: u32,
}

/// The variables that lead a scheduler's commands to one cluster. With `None`, they are those of
/// whichever process calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site(pub Option<BTreeMap<String, Text>>);

impl Site {
    const SCHEDULER: &str = "SCAVENGE_SCHEDULER";

    pub fn of(scheduler: &str, mut variables: BTreeMap<String, Text>) -> Self {
        variables.insert(Self::SCHEDULER.into(), scheduler.into());
        Self(Some(variables))
    }

    /// The scheduler's name. `None` means Slurm.
    pub fn scheduler(&self) -> Option<&str> {
        str::from_utf8(self.0.as_ref()?.get(Self::SCHEDULER)?.bytes()).ok()
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        (self.0.is_some() && other.0.is_some() && self != other)
            || self.scheduler() != other.scheduler()
    }
}

impl PilotShape {
    /// The memory to order for tasks with these needs, in MiB. `None` if the usual will do.
    pub fn memory_for(&self, needs: Needs, most: u32) -> Option<u32> {
        let usual = self.capacity;
        // A hint must not take away the whole node that some sites give by default.
        let stated = needs.memory.filter(|_| usual.memory.is_some() || !needs.is_memory_a_hint);
        let for_all_seats =
            stated.unwrap_or(0).saturating_mul(usual.seats_for(needs.without_memory()));
        let enough = usual.memory.unwrap_or(0);
        let stated =
            if for_all_seats > enough { for_all_seats.saturating_add(OWN_MEMORY) } else { 0 };
        Some(stated.max(needs.learned.least_memory).min(most)).filter(|it| *it > enough)
    }
}

impl FleetSpec {
    /// What the largest pilot that may be ordered would have.
    pub fn largest(&self) -> Capacity {
        Capacity { memory: self.most_memory.or(self.shape.capacity.memory), ..self.shape.capacity }
    }

    /// Whether a job that asks for these pilots can share this fleet's. Their time limit must leave
    /// room for the job, and not be so far above it that they would wait much longer to start.
    pub fn serves(&self, asked: &JobPilots) -> bool {
        let Some(own) = &self.for_jobs else { return false };
        let has_suitable_time = match (asked.job_time, own.job_time, self.shape.lifetime) {
            _ if asked.pilot_time.is_some() => true,
            (Some(time), Some(first), Some(lifetime)) => {
                time <= first.max(lifetime / 2) && lifetime <= (time * 16).max(seconds(3600))
            }
            (time, first, _) => time == first,
        };
        let (job_time, size) = (own.job_time, asked.size.or(own.size));
        has_suitable_time && *own == JobPilots { job_time, size, ..asked.clone() }
    }

    /// Whether the same options made both specs, whatever the site's defaults were at the time.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let arguments = |it: &Self| [&it.arguments[..], &it.left_to_the_site].concat();
        let nesting = |it: &Self| it.for_jobs.as_ref().map_or(0, |it| it.nesting);
        (self.arguments == other.arguments || arguments(self) == arguments(other))
            && self.shape.capacity.slots == other.shape.capacity.slots
            && nesting(self) == nesting(other)
            && !self.site.differs_from(&other.site)
    }
}

/// What one pilot offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotShape {
    pub capacity: Capacity,
    pub lifetime: Option<Duration>,
}
