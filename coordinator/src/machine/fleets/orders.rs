//! Making, resizing and removing fleets.

use super::pilot::Cancel;
use super::{Fleet, Fleets};
use crate::machine::calls::PilotId;
use crate::machine::format::{FleetRecord, Record, RecordKey};
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::FleetOrder;
use scavenge_deploy::scheduler;

impl Fleets {
    /// The fleet that `order` means: the one that it names, one with its options, or a new one.
    pub fn name_for(&self, order: &FleetOrder) -> Name {
        let twin =
            self.iter().find(|it| !it.is_a_fallback() && it.record.spec.is_twin_of(&order.spec));
        let known = order.name.as_ref().or(twin.map(Fleet::name));
        let place = scheduler::at(&order.spec.site).place_of(&order.spec);
        known.cloned().unwrap_or_else(|| self.unused_name(place.unwrap_or("")))
    }

    fn unused_name(&self, wish: &str) -> Name {
        let first = Name::nearest(wish, "default");
        let later = (2..).filter_map(|count: u32| format!("{first}-{count}").parse().ok());
        let mut names = std::iter::once(first.clone()).chain(later);
        names.find(|name| !self.fleets.contains_key(name)).unwrap_or(first.clone())
    }

    pub fn fallback_of(&self, name: &Name) -> Option<&Fleet> {
        self.iter().find(|fleet| fleet.record.fallback_of.as_ref() == Some(name))
    }

    pub fn set(&mut self, name: Name, FleetOrder { spec, size, .. }: FleetOrder) {
        let fallback = spec.fallback.clone();
        let mut obsolete = self.fallback_of(&name).map(|it| it.name().clone());
        let fallback_of = self.get(&name).and_then(|old| old.record.fallback_of.clone());
        self.set_one(name.clone(), spec, size, fallback_of);
        if let Some(fallback) = fallback {
            // A fleet cannot move to another cluster.
            let is_there =
                |it: &mut Name| !self.fleets[it].record.spec.site.differs_from(&fallback.site);
            let own = obsolete.take_if(is_there);
            let own = own.unwrap_or_else(|| self.unused_name(&format!("{name}-fallback")));
            self.set_one(own, *fallback, size, Some(name));
        }
        obsolete.inspect(|it| _ = self.remove(it));
    }

    fn set_one(&mut self, name: Name, mut spec: FleetSpec, size: u32, fallback_of: Option<Name>) {
        let old = self.fleets.get(&name).map(|old| old.record.clone());
        let (mut outdated, mut unlisted) = Default::default();
        if let Some(old) = old {
            (outdated, unlisted) = (old.outdated, old.unlisted);
            // Its pilots are there.
            if old.spec.site.0.is_some() {
                spec.site = old.spec.site.clone();
            }
            if !old.spec.is_twin_of(&spec) {
                outdated = self.all_of(&name).map(|(job, _)| job).collect();
                let pending =
                    self.pilots.iter_mut().filter(|(id, it)| id.fleet == name && it.is_pending());
                pending.for_each(|(_, pilot)| pilot.cancel = Cancel::Due);
            }
        }
        // The user may have mended what went wrong, so setbacks and measures are forgotten.
        self.admit(FleetRecord {
            name: name.clone(),
            spec,
            size,
            seen: None,
            outdated,
            unlisted,
            fallback_of,
        });
        self.save(&name);
    }

    pub fn scale(&mut self, name: &Name, size: u32) -> Result<u64, Problem> {
        let fleet = self.find(name)?;
        (fleet.record.size, fleet.setback) = (size, None);
        self.save(name);
        match self.fallback_of(name).map(|it| it.name().clone()) {
            Some(fallback) => self.scale(&fallback, size),
            None => Ok(size.into()),
        }
    }

    /// Returns how many pilots will be cancelled.
    pub fn remove(&mut self, name: &Name) -> Result<u64, Problem> {
        self.find(name)?;
        self.fleets.remove(name);
        self.out.delete(RecordKey::fleet(name));
        let fallback = self.fallback_of(name).map(|it| it.name().clone());
        Ok(self.of(name).count() as u64 + fallback.map_or(Ok(0), |it| self.remove(&it))?)
    }

    pub(super) fn note_working_pilot(&mut self, id: &PilotId, mut shape: PilotShape) {
        let PilotId { fleet: name, job } = id;
        let fleet = self.fleets.get_mut(name).filter(|it| !it.record.outdated.contains(job));
        let Some(fleet) = fleet else { return };
        fleet.setback.take_if(|setback| setback.cause.refusal().is_none());
        // No one of them speaks for the others.
        if fleet.record.spec.pilots_differ {
            shape.capacity = fleet.shape().capacity;
        }
        let granted = shape.capacity.memory;
        if let Some(granted) =
            granted.filter(|_| self.pilots.get(id).is_some_and(|it| it.memory > granted))
        {
            fleet.memory_cap = granted;
        }
        // Some are ordered larger, so the smallest shows what is usual.
        shape.capacity.memory = granted.into_iter().chain(fleet.shape().capacity.memory).min();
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
