//! Fleet options.

use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::render;
use clap::Args;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{FleetOrder, Query};
use scavenge_common::seats::Needs;
use scavenge_common::text::harmless;
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::answers::Refusal;
use scavenge_deploy::{commands, options};
use std::time::Duration;

const IDLE_EXIT: Duration = seconds(10);

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Fleet options, for each pilot, with sbatch's value formats")]
pub struct FleetOptions {
    /// The partition to run in
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The account to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The quality of service
    #[arg(long, value_name = "NAME")]
    qos: Option<String>,
    /// Features that the node must have
    #[arg(long, value_name = "FEATURES")]
    constraint: Option<String>,
    /// Its GPUs, as in gpu:2, or none [default: what one task needs]
    #[arg(long)]
    gres: Option<String>,
    /// Its CPUs [default: enough for its seats]
    #[arg(long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// Its memory, as in 32G
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// Its time limit, as in 4:00:00 or 4h
    #[arg(long)]
    time: Option<String>,
    /// Any other option of sbatch, as in --sbatch=--nice=10 (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// How long it waits for work before it gives its GPUs back [default: 10s]
    #[arg(long, value_name = "D", value_parser = super::duration)]
    idle_exit: Option<Duration>,
    /// Never start a coordinator on a pilot's node when the pool's own has died
    #[arg(long)]
    no_heal: bool,
}

impl FleetOptions {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// An order for `size` pilots, once Slurm has said that it would take one, and what it changes
    /// in a fleet that exists. One that is only named keeps the options that it has.
    pub async fn order(
        &self,
        location: &Location,
        name: Option<Name>,
        size: u32,
        needs: Needs,
    ) -> anyhow::Result<(FleetOrder, Option<String>)> {
        if !commands::is_installed() {
            let hint = "run this on the cluster's login node, or use `scavenge run --local`";
            return Err(
                Problem::usage("pilots need Slurm, and there is no sbatch on PATH", hint).into()
            );
        }
        let mut known = None;
        if let (Some(name), Ok(Some(pool))) = (&name, location.existing()) {
            known = answer_of!(
                FleetSpec,
                Client::new(pool).query(Query::FleetSpec(name.clone())).await?
            );
        }
        let spec = match &known {
            Some(known) if !self.are_given() => known.clone(),
            Some(known) => self.spec(needs, &known.sbatch)?,
            None => self.spec(needs, &[])?,
        };
        if spec.shape.capacity.seats_for(needs) == 0 {
            return Err(Problem::usage(
                format!("a task needs {needs}, but a pilot would have {}", spec.shape.capacity),
                "ask for less, or for larger pilots with --gres and --cpus-per-task",
            )
            .into());
        }
        match commands::try_out(&spec).await {
            Ok(()) => {}
            Err(Refusal::Rejected(words)) => {
                let hint = format!(
                    "correct the fleet options; sbatch was given {}",
                    spec.sbatch.join(" ")
                );
                return Err(
                    Problem::usage(format!("Slurm rejects such a pilot:\n{words}"), hint).into()
                );
            }
            Err(Refusal::NotNow(words) | Refusal::Unanswered(words)) => {
                let cause = format!("Slurm takes no pilot just now:\n{words}");
                render::warn(&Problem::pool(cause, "they go in as soon as it does"));
            }
        }
        let changes = known.and_then(|known| changes(&known, &spec));
        Ok((FleetOrder { name, spec, size }, changes))
    }

    /// `earlier` are the arguments that the fleet has had so far.
    pub fn spec(&self, needs: Needs, earlier: &[String]) -> Result<FleetSpec, Problem> {
        // sbatch knows no units, and counts whole minutes.
        let in_minutes = |span: Duration| span.as_millis().div_ceil(60_000).to_string();
        let time = self.time.as_ref().map(|it| super::duration(it).map_or(it.clone(), in_minutes));
        let named = [
            ("partition", &self.partition),
            ("account", &self.account),
            ("qos", &self.qos),
            ("constraint", &self.constraint),
            ("gres", &self.gres),
            ("cpus-per-task", &self.cpus_per_task),
            ("mem", &self.mem),
            ("time", &time),
        ];
        let named = named
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        let arguments = named.chain(self.sbatch.iter().cloned()).collect();
        let arguments = options::keeping_the_payer(arguments, earlier);
        let (sbatch, shape) = options::complete(arguments, needs, |name| std::env::var(name).ok())?;
        Ok(FleetSpec {
            sbatch,
            shape,
            idle_exit: self.idle_exit.unwrap_or(IDLE_EXIT),
            heals: !self.no_heal,
        })
    }
}

/// `None` if there are none.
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
    let mut words = spec.sbatch.clone();
    if spec.idle_exit != IDLE_EXIT {
        words.push(format!("--idle-exit={}", brief(spec.idle_exit)));
    }
    if !spec.heals {
        words.push("--no-heal".into());
    }
    words
}

pub fn say_changes(fleet: &Name, changes: Option<String>) {
    if let Some(changes) = changes {
        render::say(format!("fleet {fleet}: {changes}; running pilots keep their earlier options"));
    }
}
