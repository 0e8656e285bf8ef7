//! From fleet options to an order that their scheduler would take.

use super::fleet::{FleetOptions, IDLE_EXIT};
use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::render::{self, say};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{FleetOrder, Query};
use scavenge_common::seats::Needs;
use scavenge_common::text::harmless;
use scavenge_common::time::brief;
use scavenge_deploy::backend::SchedulerInfo;
use scavenge_deploy::scheduler;
use scavenge_deploy::slurm::options;
use scavenge_deploy::types::Refusal;

impl FleetOptions {
    /// Makes an order for `size` pilots, once their scheduler has said that it would take one. Also
    /// returns what the order changes in an existing fleet.
    pub async fn order(
        &self,
        location: &Location,
        name: Option<Name>,
        size: u32,
        needs: Needs,
    ) -> anyhow::Result<(FleetOrder, Option<String>)> {
        let (spec, known) = self.resolve_spec(location, name.as_ref(), needs).await?;
        for spec in with_its_fallback(&spec) {
            try_out(spec, needs).await?;
        }
        let changes = known.and_then(|known| changes(&known, &spec));
        let size = scheduler::at(&spec.site).most_pilots(&spec).map_or(size, |most| most.min(size));
        Ok((FleetOrder { name, spec, size }, changes))
    }

    /// Says how a pilot would be submitted, for `--dry-run`.
    pub async fn show(
        &self,
        location: &Location,
        name: Option<&Name>,
        needs: Needs,
    ) -> anyhow::Result<()> {
        for spec in with_its_fallback(&self.resolve_spec(location, name, needs).await?.0) {
            say(format!("a pilot would go in as: {}", scheduler::at(&spec.site).preview(spec)));
            if let Some(memory) = spec.most_memory.and_then(|it| spec.shape.memory_for(needs, it)) {
                say(format!("it would also ask for {} of memory", render::memory(Some(memory))));
            }
        }
        Ok(())
    }

    /// The spec that these options mean, and the spec that the named fleet has now. A fleet that is
    /// named with no options keeps its spec.
    async fn resolve_spec(
        &self,
        location: &Location,
        name: Option<&Name>,
        needs: Needs,
    ) -> anyhow::Result<(FleetSpec, Option<FleetSpec>)> {
        let (Some(name), Ok(Some(pool))) = (name, location.existing()) else {
            return Ok((self.spec(location.path(), needs, None).await?, None));
        };
        let known =
            answer_of!(FleetSpec, Client::new(pool).query(Query::FleetSpec(name.clone())).await?);
        let known = known.map(|spec| *spec);
        let spec = match &known {
            Some(known) if !self.are_given() => known.clone(),
            known => {
                // The fleet's earlier spec is of no use to another scheduler.
                let chosen = self.scheduler(known.as_ref())?.info().name;
                let earlier =
                    known.as_ref().filter(|it| scheduler::at(&it.site).info().name == chosen);
                self.spec(location.path(), needs, earlier).await?
            }
        };
        let place = |it: &FleetSpec| {
            (
                it.site.scheduler().map(String::from),
                options::cluster(&it.arguments).ok().flatten().map(String::from),
            )
        };
        if known.as_ref().is_some_and(|it| place(it) != place(&spec)) {
            let hint = format!(
                "give the new one another --fleet, or `scavenge pilots remove {name}` first"
            );
            return Err(Problem::usage(
                format!("fleet {name} cannot move to another cluster"),
                hint,
            )
            .into());
        }
        Ok((spec, known))
    }
}

fn with_its_fallback(spec: &FleetSpec) -> impl Iterator<Item = &FleetSpec> {
    std::iter::once(spec).chain(spec.fallback.as_deref())
}

async fn try_out(spec: &FleetSpec, needs: Needs) -> Result<(), Problem> {
    let scheduler = scheduler::at(&spec.site);
    let SchedulerInfo { title, submitter, if_rejected, if_too_small, .. } = scheduler.info();
    if spec.largest().seats_for(needs) == 0 {
        return Err(Problem::usage(
            format!(
                "a task needs {needs}, but a pilot would have {}",
                spec.largest().beside(needs)
            ),
            match spec.largest().seats_for(needs.without_memory()) {
                0 => if_too_small,
                _ if spec.pilots_differ => if_too_small,
                _ if spec.most_memory.is_some() => {
                    "no node there has more; ask for less, or name another --partition"
                }
                _ => "ask for less, or leave --mem out, so that pilots are sized for their tasks",
            },
        ));
    }
    for host in &spec.left_out {
        let hint = "if it should have GPUs, check `nvidia-smi` there; --gpus 0 runs tasks on CPUs";
        render::warn(&Problem::pool(format!("{host}, so it is left out"), hint));
    }
    match scheduler.try_out(spec).await {
        Ok(()) => {}
        Err(Refusal::Rejected(words)) => {
            let given =
                spec.arguments.join(if spec.site.scheduler().is_some() { "; " } else { " " });
            let hint = format!(
                "correct the fleet options; {submitter} was given {given}, and {if_rejected}"
            );
            return Err(Problem::usage(format!("{title} rejects such a pilot:\n{words}"), hint));
        }
        Err(refusal) if spec.pilots_differ => {
            let cause = format!("some hosts cannot be used just now:\n{}", refusal.message());
            render::warn(&Problem::pool(
                cause,
                "they are tried again while there is work for them",
            ));
        }
        Err(refusal) => {
            let cause = format!("{title} takes no pilot just now:\n{}", refusal.message());
            render::warn(&Problem::pool(cause, "they go in as soon as it does"));
        }
    }
    Ok(())
}

/// Describes how the options differ between two specs, or returns `None` if they do not.
fn changes(old: &FleetSpec, new: &FleetSpec) -> Option<String> {
    let (old, new) = (words(old), words(new));
    let name = |word: &String| word.split('=').next().map(String::from);
    let (mut set, mut dropped) = (Vec::new(), Vec::new());
    for word in new.iter().filter(|word| !old.contains(word)) {
        match old.iter().find(|earlier| name(earlier) == name(word) && !new.contains(earlier)) {
            Some(earlier) => set.push(format!("{word} (was {earlier})")),
            None => set.push(word.clone()),
        }
    }
    dropped.extend(old.iter().filter(|word| new.iter().all(|it| name(it) != name(word))).cloned());
    let lists = [("now", set), ("dropped", dropped)].into_iter().filter(|(_, it)| !it.is_empty());
    let lists = lists.map(|(what, words)| format!("{what} {}", harmless(&words.join(", "))));
    lists.reduce(|one, other| format!("{one}; {other}"))
}

fn words(spec: &FleetSpec) -> Vec<String> {
    let mut words = spec.arguments.clone();
    if spec.idle_exit != IDLE_EXIT {
        words.push(format!("--idle-exit={}", brief(spec.idle_exit)));
    }
    if !spec.heals {
        words.push("--no-heal".into());
    }
    words.extend(spec.needs_full_time.then(|| "--no-time-min".into()));
    words.extend(spec.yields.map(|rest| format!("--yield={}", brief(rest))));
    words.extend(spec.pace.map(|pace| format!("--pace={}", brief(pace))));
    words.extend(spec.fallback.iter().map(|it| format!("--fallback='{}'", it.arguments.join(" "))));
    words
}

pub fn say_changes(fleet: &Name, changes: Option<String>) {
    if let Some(changes) = changes {
        say(format!("fleet {fleet}: {changes}; running pilots keep their earlier options"));
    }
}
