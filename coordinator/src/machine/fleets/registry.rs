//! The fleets by name: making, resizing, storing and removing them.

use super::fleet::Fleet;
use crate::machine::effects::Outbox;
use crate::machine::format::{FleetRecord, Record, RecordKey};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::FleetOrder;
use scavenge_deploy::scheduler;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Registry(BTreeMap<Name, Fleet>);

impl Registry {
    pub fn get(&self, name: &Name) -> Option<&Fleet> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fleet> {
        self.0.values()
    }

    pub fn fallback_of(&self, name: &Name) -> Option<&Fleet> {
        self.iter().find(|fleet| fleet.record.fallback_of.as_ref() == Some(name))
    }

    /// Whether a fleet wants pilots, and may not submit any for a while.
    pub fn is_held_back(&self) -> bool {
        self.iter().any(|fleet| fleet.wants_pilots() && fleet.setback.is_some())
    }

    /// The fleet that `order` means: the one that it names, one with its options, or a new one.
    pub fn name_for(&self, order: &FleetOrder) -> Name {
        let twin =
            self.iter().find(|it| !it.is_a_fallback() && it.record.spec.is_twin_of(&order.spec));
        let known = order.name.as_ref().or(twin.map(Fleet::name));
        let place = scheduler::at(&order.spec.site).place_of(&order.spec);
        known.cloned().unwrap_or_else(|| self.unused_name(place.unwrap_or("")))
    }

    pub(super) fn unused_name(&self, wanted: &str) -> Name {
        let first = Name::nearest(wanted, "default");
        let later = (2..).filter_map(|count: u32| format!("{first}-{count}").parse().ok());
        let mut names = std::iter::once(first.clone()).chain(later);
        names.find(|name| !self.0.contains_key(name)).unwrap_or(first.clone())
    }

    pub(super) fn get_mut(&mut self, name: &Name) -> Option<&mut Fleet> {
        self.0.get_mut(name)
    }

    pub(super) fn at<'a>(&'a mut self, site: &'a Site) -> impl Iterator<Item = &'a mut Fleet> {
        self.0.values_mut().filter(move |it| it.record.spec.site == *site)
    }

    pub(super) fn restore(&mut self, record: FleetRecord) {
        self.0.insert(record.name.clone(), Fleet::new(record));
    }

    /// Makes or replaces the fleet. Returns whether its options have changed, so that its present
    /// `jobs` are outdated.
    pub(super) fn set(
        &mut self,
        name: &Name,
        mut spec: FleetSpec,
        size: u32,
        fallback_of: Option<Name>,
        jobs: Vec<JobId>,
        out: &mut Outbox,
    ) -> bool {
        let (mut outdated, mut unlisted, mut has_changed) = Default::default();
        if let Some(Fleet { record: old, .. }) = self.0.remove(name) {
            // The fleet keeps its site, as its pilots are there.
            if old.spec.site.0.is_some() {
                spec.site = old.spec.site.clone();
            }
            has_changed = !old.spec.is_twin_of(&spec);
            (outdated, unlisted) = (if has_changed { jobs } else { old.outdated }, old.unlisted);
        }
        // The user may have mended what went wrong, so setbacks and the `seen` shape are forgotten.
        self.restore(FleetRecord {
            name: name.clone(),
            spec,
            size,
            seen: None,
            outdated,
            unlisted,
            fallback_of,
        });
        self.save(name, out);
        has_changed
    }

    /// Gives the fleet and its fallback this size.
    pub(super) fn scale(
        &mut self,
        name: &Name,
        size: u32,
        out: &mut Outbox,
    ) -> Result<(), Problem> {
        for name in self.with_fallback(name)? {
            self.0.entry(name.clone()).and_modify(|it| (it.record.size, it.setback) = (size, None));
            self.save(&name, out);
        }
        Ok(())
    }

    pub(super) fn resize(&mut self, name: &Name, size: u32, out: &mut Outbox) {
        if self.get(name).is_some_and(|fleet| fleet.record.size != size) {
            for name in self.with_fallback(name).unwrap_or_default() {
                self.0.entry(name.clone()).and_modify(|it| it.record.size = size);
                self.save(&name, out);
            }
        }
    }

    /// Removes the fleet and its fallback, and returns their names.
    pub(super) fn remove(&mut self, name: &Name, out: &mut Outbox) -> Result<Vec<Name>, Problem> {
        let names = self.with_fallback(name)?;
        for name in &names {
            self.0.remove(name);
            out.delete(RecordKey::fleet(name));
        }
        Ok(names)
    }

    pub(super) fn save(&self, name: &Name, out: &mut Outbox) {
        if let Some(fleet) = self.get(name) {
            out.put(Record::Fleet(fleet.record.clone()));
        }
    }

    fn with_fallback(&self, name: &Name) -> Result<Vec<Name>, Problem> {
        let fleet = self.get(name).ok_or_else(|| {
            let cause = format!("there is no fleet named {name}");
            Problem::usage(cause, "`scavenge pilots list` shows the fleets")
        })?;
        let all = std::iter::successors(Some(fleet), |it| self.fallback_of(it.name()));
        Ok(all.map(|it| it.name().clone()).collect())
    }
}
