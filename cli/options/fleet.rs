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
use scavenge_common::time::seconds;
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

    /// An order for `size` pilots, once Slurm has said that it would take one. A fleet that is
    /// only named keeps the options that it has.
    pub async fn order(
        &self,
        location: &Location,
        name: Option<Name>,
        size: u32,
        needs: Needs,
    ) -> anyhow::Result<FleetOrder> {
        if !commands::is_installed() {
            let hint = "run this on the cluster's login node, or use `scavenge run --local`";
            return Err(
                Problem::usage("pilots need Slurm, and there is no sbatch on PATH", hint).into()
            );
        }
        let mut known = None;
        if let (Some(name), Ok(Some(pool)), false) = (&name, location.existing(), self.are_given())
        {
            known = answer_of!(
                FleetSpec,
                Client::new(pool)?.query(Query::FleetSpec(name.clone())).await?
            );
        }
        let spec = known.map_or_else(|| self.spec(needs), Ok)?;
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
        Ok(FleetOrder { name, spec, size })
    }

    pub fn spec(&self, needs: Needs) -> Result<FleetSpec, Problem> {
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
        let (sbatch, shape) = options::complete(arguments, needs, |name| std::env::var(name).ok())?;
        Ok(FleetSpec {
            sbatch,
            shape,
            idle_exit: self.idle_exit.unwrap_or(IDLE_EXIT),
            heals: !self.no_heal,
        })
    }
}
