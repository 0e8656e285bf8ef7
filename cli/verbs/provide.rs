//! Submitting tasks together with workers for them, for `run`.

use super::{stop, submit};
use crate::client::Client;
use crate::freeze::Draft;
use crate::local::{LocalOptions, LocalWorker};
use crate::locate::Location;
use crate::options::{FleetOptions, say_changes};
use crate::render::say;
use crate::watch::Watch;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::OnChange;
use scavenge_common::protocol::client::{Placement, Selection, SubmitSummary};
use scavenge_common::seats::Needs;
use scavenge_common::spec::Options;
use scavenge_common::text::counted;
use scavenge_deploy::types::Job;

pub enum Workers {
    Pilots {
        count: u32,
        fleet: Option<Name>,
        options: Box<FleetOptions>,
    },
    Local(LocalOptions),
    /// The workers that the pool has already.
    Existing,
}

/// A submission that is on disk, with what is needed to watch its tasks.
pub struct Provided {
    pub name: Name,
    pub summary: SubmitSummary,
    client: Client,
    local: Option<LocalWorker>,
    /// Whether the user has chosen what becomes of stale results, and has listed only some of the batch.
    has_chosen: bool,
    may_grow: bool,
}

impl Workers {
    pub async fn provide(self, location: &Location, mut draft: Draft) -> anyhow::Result<Provided> {
        let changes = self.place(location, &mut draft).await?;
        let spec = &draft.submission.spec;
        let name = spec.name.clone();
        let may_grow = spec.links.after_each.as_ref().is_some_and(|it| it.gives_inputs);

        let mut client = Client::new(location.open_or_create()?);
        let (choice, listed) = (draft.submission.on_change, draft.submission.inputs.len() as u64);
        let summary = submit::send(&mut client, draft).await?;
        let has_chosen = choice != OnChange::Refuse
            && client.progress(&Selection::Batch(name.clone())).await?.tasks.total() > listed;
        stop::undo(&mut client).await?;
        if let (Some(size), Some(fleet)) = (summary.pilots, &summary.fleet) {
            say_changes(fleet, changes);
            let pilots = counted(size, "pilot");
            say(format!("fleet {fleet}: up to {pilots}; the work goes on if you log out"));
        }
        let local = match self {
            Self::Local(options) => Some(LocalWorker::new(client.pool.clone(), options)),
            _ => None,
        };
        Ok(Provided { name, summary, client, local, has_chosen, may_grow })
    }

    /// Sets where the draft's tasks run, and refuses workers that they do not fit. Returns what
    /// changes in an existing fleet.
    pub async fn place(
        &self,
        location: &Location,
        draft: &mut Draft,
    ) -> anyhow::Result<Option<String>> {
        let (needs, submission) = (draft.greatest_needs(), &mut draft.submission);
        match self {
            Self::Pilots { count, fleet, options } => {
                let (order, changes) =
                    options.order(location, fleet.clone(), *count, needs).await?;
                let seats = order.spec.largest().seats_for(needs).saturating_mul(order.size);
                check_gang_fit(&submission.spec.options, seats, "these pilots have")?;
                submission.placement = Placement::Pilots(order.into());
                return Ok(changes);
            }
            Self::Local(local) => {
                check_local_fit(local, &submission.spec.options, needs)?;
                submission.placement = Placement::Local;
            }
            Self::Existing => {}
        }
        Ok(None)
    }
}

impl Provided {
    /// Starts the local worker, if there is one, for a command that returns without watching.
    pub fn leave(&mut self) -> anyhow::Result<()> {
        self.local.iter_mut().try_for_each(LocalWorker::provide)?;
        Ok(())
    }

    pub async fn watch(self, json: bool) -> anyhow::Result<()> {
        let Self { name, summary, client, local, has_chosen, may_grow } = self;
        let tasks =
            if may_grow { Selection::Batch(name) } else { Selection::Tasks(name, summary.numbers) };
        Watch { local, json, has_chosen, has_asked: true, ..Watch::new(client, tasks) }
            .until_the_end()
            .await
    }
}

pub fn check_local_fit(
    local: &LocalOptions,
    options: &Options,
    needs: Needs,
) -> Result<(), Problem> {
    let job = Job::current();
    let devices = scavenge_worker::discover_devices(local.devices.as_deref(), job.as_ref())?;
    let capacity = scavenge_worker::capacity(&devices.all, local.slots, job.as_ref());
    match capacity.seats_for(needs) {
        0 => Err(Problem::usage(
            format!("a task needs {needs}, but this machine has {}", capacity.beside(needs)),
            "ask for less, name this machine's GPUs with --devices, or use --pilots",
        )),
        seats => check_gang_fit(options, seats, "this machine has"),
    }
}

fn check_gang_fit(options: &Options, seats: u32, who_has: &str) -> Result<(), Problem> {
    match options.execution.members() {
        size if size > seats => Err(Problem::usage(
            format!("a gang needs {size} seats at once, but {who_has} {seats}"),
            "provide more with --pilots, --gres or --slots, or ask for a smaller --gang",
        )),
        _ => Ok(()),
    }
}
