//! Making, resizing and removing fleets.

use super::{Cancel, Fleet, Fleets};
use crate::machine::format::{FleetRecord, Record, RecordKey};
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::FleetOrder;
use scavenge_deploy::options;

impl Fleets {
    /// The fleet that `order` means: the one that it names, one with its options, or a new one.
    pub fn name_for(&self, order: &FleetOrder) -> Name {
        let twin = self.fleets.values().find(|it| it.record.spec.sbatch == order.spec.sbatch);
        if let Some(name) = order.name.as_ref().or(twin.map(|fleet| &fleet.record.name)) {
            return name.clone();
        }
        let first = Name::nearest(options::partition(&order.spec.sbatch).unwrap_or(""), "default");
        let later = (2..).filter_map(|count: u32| format!("{first}-{count}").parse().ok());
        let mut names = std::iter::once(first.clone()).chain(later);
        names.find(|name| !self.fleets.contains_key(name)).unwrap_or(first.clone())
    }

    pub fn set(&mut self, name: Name, FleetOrder { spec, size, .. }: FleetOrder) {
        let old = self.fleets.get(&name).map(|old| &old.record);
        let mut outdated = old.map(|old| old.outdated.clone()).unwrap_or_default();
        if old.is_some_and(|old| old.spec.sbatch != spec.sbatch) {
            outdated = self.of(&name).map(|(job, _)| job).collect();
            let pending = self.pilots.values_mut().filter(|it| it.fleet == name && it.is_pending());
            pending.for_each(|pilot| pilot.cancel = Cancel::Due);
        }
        // The user may have mended what went wrong, so setbacks and measures are forgotten.
        let record = FleetRecord { name: name.clone(), spec, size, seen: None, outdated };
        self.fleets.insert(name.clone(), Fleet::new(record));
        self.save(&name);
    }

    pub fn scale(&mut self, name: &Name, size: u32) -> Result<u64, Problem> {
        let fleet = self.find(name)?;
        (fleet.record.size, fleet.setback) = (size, None);
        self.save(name);
        Ok(size.into())
    }

    /// Returns how many pilots will be cancelled.
    pub fn remove(&mut self, name: &Name) -> Result<u64, Problem> {
        self.find(name)?;
        self.fleets.remove(name);
        self.out.delete(RecordKey::fleet(name));
        Ok(self.of(name).count() as u64)
    }

    pub(super) fn note_working_pilot(&mut self, name: &Name, job: JobId, mut shape: PilotShape) {
        let fleet = self.fleets.get_mut(name).filter(|it| !it.record.outdated.contains(&job));
        let Some(fleet) = fleet else { return };
        fleet.setback.take_if(|setback| !matches!(setback.cause, super::Cause::Refused(_)));
        // One that started slowly, or was given less, does not speak for the others.
        let asked = fleet.record.spec.shape.lifetime.map(|asked| asked * 19 / 20);
        shape.lifetime = shape.lifetime.max(asked);
        if let Some(seen) = fleet.record.seen {
            shape.capacity.gpus = shape.capacity.gpus.max(seen.capacity.gpus);
            shape.capacity.cpus = shape.capacity.cpus.max(seen.capacity.cpus);
            shape.lifetime = shape.lifetime.zip(seen.lifetime).map(|(new, old)| new.max(old));
        }
        if fleet.record.seen.replace(shape) != Some(shape) {
            self.save(name);
        }
    }

    fn find(&mut self, name: &Name) -> Result<&mut Fleet, Problem> {
        self.fleets.get_mut(name).ok_or_else(|| {
            let cause = format!("there is no fleet named {name}");
            Problem::usage(cause, "`scavenge pilots list` shows the fleets")
        })
    }

    pub(super) fn save(&mut self, name: &Name) {
        if let Some(fleet) = self.fleets.get(name) {
            self.out.put(Record::Fleet(fleet.record.clone()));
        }
    }
}
