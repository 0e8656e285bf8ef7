use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::options::{FleetOptions, say_changes};
use crate::render::{self, print, say};
use clap::{Subcommand, value_parser};
use scavenge_common::fleet::MOST_PILOTS;
use scavenge_common::ids::Name;
use scavenge_common::protocol::client::Request;
use scavenge_common::seats::Needs;
use scavenge_common::text::counted;

#[derive(Subcommand)]
pub enum Pilots {
    /// Keep N pilots while there is work for them, and print the fleet's name
    Add {
        #[arg(value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MOST_PILOTS)))]
        size: u32,
        /// The fleet's name [default: that of the fleet with these options, or the partition's]
        #[arg(long, value_name = "NAME")]
        fleet: Option<Name>,
        #[command(flatten)]
        options: Box<FleetOptions>,
    },
    /// List the fleets and their pilots
    List {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Change a fleet's size; surplus pilots finish their tasks first
    Scale {
        fleet: Name,
        #[arg(value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MOST_PILOTS)))]
        size: u32,
    },
    /// Cancel a fleet's pilots and forget it; their tasks are requeued
    Remove { fleet: Name },
}

impl Pilots {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let client = || location.open().map(Client::new);
        match self {
            Self::Add { size, fleet, options } => {
                let location = home_of(fleet.as_ref(), &location).await?;
                let (order, changes) =
                    options.order(&location, fleet, size, Needs::default()).await?;
                let (mut client, size) = (Client::new(location.open_or_create()?), order.size);
                let name =
                    answer_of!(Fleet, client.request(Request::SetFleet(order.into())).await?);
                say_changes(&name, changes);
                say_size(&mut client, &name, size).await?;
                super::stop::mention_if_stopped(&client.pool);
                print(name)?;
            }
            Self::List { json } => match client()?.status().await?.fleets {
                fleets if json => render::json(&fleets)?,
                fleets => {
                    print(render::fleets(&fleets))?;
                    fleets.iter().filter_map(|it| it.unusable.as_ref()).for_each(render::warn);
                }
            },
            Self::Scale { fleet, size } => {
                let mut client = client()?;
                client.change(Request::ScaleFleet(fleet.clone(), size)).await?;
                say_size(&mut client, &fleet, size).await?;
            }
            Self::Remove { fleet } => {
                let count = client()?.change(Request::RemoveFleet(fleet.clone())).await?;
                say(format!("removed fleet {fleet}; cancelling {}", counted(count, "pilot")));
            }
        }
        Ok(())
    }
}

async fn say_size(client: &mut Client, fleet: &Name, size: u32) -> anyhow::Result<()> {
    say(format!("fleet {fleet}: up to {} while there is work", counted(size, "pilot")));
    let own = client.status().await?.fleets.into_iter().find(|it| it.name == *fleet);
    own.and_then(|own| own.unusable).iter().for_each(render::warn);
    Ok(())
}

/// The pool for `pilots add`: that of the user's jobs if no pool is near and it has the fleet.
async fn home_of(fleet: Option<&Name>, location: &Location) -> anyhow::Result<Location> {
    let own = location.clone().or_that_of_jobs();
    if let (Some(fleet), true) = (fleet, location.is_by_default())
        && let Some(pool) = own.existing()?
        && Client::new(pool).status().await?.fleets.iter().any(|it| it.name == *fleet)
    {
        return Ok(own);
    }
    Ok(location.clone())
}
