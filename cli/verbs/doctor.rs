use crate::client::Client;
use crate::doctor::store::{self, Trial};
use crate::doctor::{Finding, Level, files, probe};
use crate::exit::ignore_broken_pipe;
use crate::locate::Location;
use crate::options::{self, FleetOptions};
use crate::render::{self, print};
use clap::Args;
use console::style;
use scavenge_common::problem::Problem;
use scavenge_common::seats::Needs;
use scavenge_common::text::{counted, harmless};
use std::net::SocketAddr;
use std::time::Duration;

#[derive(Args)]
pub struct Doctor {
    /// How long to wait for the probe job, which any fleet option sends
    #[arg(long, value_name = "D", value_parser = options::duration, default_value = "3m")]
    wait: Duration,
    #[arg(long, hide = true, env = "SCAVENGE_LISTEN", default_value = "0.0.0.0:0", value_parser = super::coordinator::address)]
    listen: SocketAddr,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fleet: FleetOptions,
}

impl Doctor {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let findings = self.examine(&location).await?;
        ignore_broken_pipe(match self.json {
            true => render::json(&findings),
            false => findings.iter().try_for_each(show).map_err(Into::into),
        })?;
        match findings.iter().filter(|finding| finding.level == Level::Problem).count() {
            0 => Ok(()),
            count => Err(Problem::pool(format!("found {}", counted(count, "problem")), "").into()),
        }
    }

    async fn examine(&self, location: &Location) -> anyhow::Result<Vec<Finding>> {
        let nearest =
            location.path().ancestors().find(|folder| folder.is_dir()).unwrap_or(location.path());
        let existing = match location.existing() {
            Ok(Some(pool)) => store::examine(pool).await?,
            Ok(None) => Vec::new(),
            Err(problem) => vec![Level::Problem.about(problem)],
        };
        let trial = match Trial::within(nearest) {
            Ok(trial) => trial,
            Err(problem) => {
                return Ok(existing.into_iter().chain([Level::Problem.about(problem)]).collect());
            }
        };
        let scheduler = self.fleet.scheduler(None);
        let mut findings = files::check(&trial.0, scheduler.is_ok());
        findings
            .push(store::judge("here", store::start_error(nearest, self.listen).await.as_deref()));
        findings.extend(existing);
        let scheduler = match scheduler {
            Ok(scheduler) => scheduler,
            Err(problem) => {
                let level = if self.fleet.are_given() { Level::Problem } else { Level::Note };
                findings.push(
                    level.of(problem.cause, "here, only `scavenge run --local` and --ssh work"),
                );
                return Ok(findings);
            }
        };
        let spec = self.fleet.spec(location.path(), Needs::default(), None).await?;
        findings.extend(scheduler.advice(&spec).await);
        if !self.fleet.are_given() {
            let option =
                if spec.site.scheduler().is_some() { "--gres gpu:1" } else { "--partition" };
            findings.push(Level::Note.of(
                "no compute node was tried",
                format!("with {option}, one short job tries one"),
            ));
        } else {
            let mut client = location.existing()?.map(Client::new);
            let has_coordinator = match &mut client {
                Some(client) => client.connect().await?,
                None => false,
            };
            let real = if has_coordinator { client.map(|client| client.pool) } else { None };
            let _mock_coordinator = if real.is_none() {
                Some(probe::mock_coordinator(&trial.0, self.listen).await?)
            } else {
                None
            };
            findings.extend(
                probe::send(
                    &spec,
                    real.as_ref().unwrap_or(&trial.0),
                    &trial.0,
                    self.listen,
                    self.wait,
                )
                .await?,
            );
        }
        Ok(findings)
    }
}

fn show(Finding { level, fact, meaning }: &Finding) -> std::io::Result<()> {
    let label = match level {
        Level::Ok => style("ok     ").green(),
        Level::Note => style("note   ").yellow(),
        Level::Problem => style("PROBLEM").red(),
    };
    let lines: Vec<String> = fact.lines().chain(meaning.lines()).map(harmless).collect();
    print(format!("{label} {}", lines.join("\n        ")))
}
