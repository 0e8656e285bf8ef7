//! Fleet options, and the pilots that they describe.

use clap::{Args, Parser};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::problem::Problem;
use scavenge_common::seats::Needs;
use scavenge_common::time::seconds;
use scavenge_deploy::slurm::sbatch::Resources;
use scavenge_deploy::slurm::site::Rules;
use scavenge_deploy::slurm::{commands, memory, options};
use std::time::Duration;

pub(super) const IDLE_EXIT: Duration = seconds(10);

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Fleet options, for each pilot, with sbatch's value formats")]
pub struct FleetOptions {
    /// The partition to run in
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The cluster, at a site that has several
    #[arg(long, value_name = "NAME")]
    clusters: Option<String>,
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
    /// Its CPUs [default: the site's, or more if its seats need them]
    #[arg(long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// Its memory, as in 32G [default: the site's, or more if its tasks need it]
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// Its time limit, as in 4:00:00 or 4h
    #[arg(long)]
    time: Option<String>,
    /// How long each of its tasks may take, from which its time limit follows
    #[arg(long, value_name = "D", value_parser = super::duration, hide = true)]
    time_for: Option<Duration>,
    /// Any other option of sbatch, as in --sbatch=--nice=10 (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// How long it waits for work before it gives its GPUs back [default: 10s]
    #[arg(long, value_name = "D", value_parser = super::duration)]
    idle_exit: Option<Duration>,
    /// Never start a coordinator on a pilot's node when the pool's own has died
    #[arg(long)]
    no_heal: bool,
    /// Never let Slurm shorten its time limit to start it sooner
    #[arg(long)]
    no_time_min: bool,
    /// The least time between two calls of sbatch; squeue slows down too [default: 1s]
    #[arg(long, value_name = "D", value_parser = super::duration)]
    pace: Option<Duration>,
    /// Fleet options of a place that does not preempt, for tasks that evictions keep from finishing
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, value_parser = fallback)]
    fallback: Option<Box<FleetOptions>>,
    /// Each pilot is one job's allocation, which a second task would have to share.
    #[arg(skip)]
    is_for_jobs: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Fallback {
    #[command(flatten)]
    options: FleetOptions,
}

impl FleetOptions {
    /// For pilots that run job scripts, one at a time.
    pub fn for_jobs(job: &Resources, time: Option<Duration>, idle_exit: Option<Duration>) -> Self {
        let (sbatch, time) = (job.for_pilots.clone(), time.map(|it| format!("{}s", it.as_secs())));
        Self { sbatch, time, time_for: job.time, idle_exit, is_for_jobs: true, ..Self::default() }
    }

    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// `earlier` is what the fleet has had so far.
    pub async fn spec(
        &self,
        needs: Needs,
        earlier: Option<&FleetSpec>,
    ) -> Result<FleetSpec, Problem> {
        let mut spec = self.own_spec(needs, earlier).await?;
        if let Some(fallback) = &self.fallback {
            // It is in the same cluster, and never in a partition that the user has not named.
            let cluster = options::cluster(&spec.sbatch)?.map(|name| format!("--clusters={name}"));
            let place = FleetSpec {
                sbatch: Vec::from_iter(cluster),
                site: spec.site.clone(),
                ..FleetSpec::default()
            };
            let mut fallback = fallback.clone();
            if options::partition(&fallback.sbatch).is_none() {
                fallback.partition =
                    fallback.partition.or(options::partition(&spec.sbatch).map(String::from));
            }
            let own = fallback.own_spec(needs, Some(&place)).await?;
            spec.fallback = Some(FleetSpec { heals: own.heals && spec.heals, ..own }.into());
        }
        Ok(spec)
    }

    async fn own_spec(
        &self,
        needs: Needs,
        earlier: Option<&FleetSpec>,
    ) -> Result<FleetSpec, Problem> {
        // sbatch knows no units, and counts whole minutes.
        let in_minutes = |span: Duration| span.as_millis().div_ceil(60_000).to_string();
        let time = self.time.as_ref().map(|it| super::duration(it).map_or(it.clone(), in_minutes));
        let named = [
            ("clusters", &self.clusters),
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
        let mut asked = options::keeping_the_payer(arguments, earlier.map_or(&[], |it| &it.sbatch));
        if let (None, Some(each)) = (&self.time, self.time_for) {
            asked.push(format!("--time={}", in_minutes(time_for_several(each, &asked).await?)));
        }
        // A job that asks for no GPU is given none.
        let needs = if self.is_for_jobs { Needs { gpus: Some(0), ..needs } } else { needs };
        let (sbatch, mut shape) =
            options::complete(asked.clone(), needs, |name| std::env::var(name).ok())?;
        shape.capacity.slots = self.is_for_jobs.then_some(1);
        let cluster = options::cluster(&sbatch)?;
        let site = match earlier {
            Some(earlier)
                if options::cluster(&earlier.sbatch)? == cluster && earlier.site.0.is_some() =>
            {
                earlier.site.clone()
            }
            _ => commands::site(cluster),
        };
        let mut spec = FleetSpec {
            sbatch,
            shape,
            idle_exit: self.idle_exit.unwrap_or(IDLE_EXIT),
            heals: !self.no_heal,
            site,
            pace: self.pace,
            needs_full_time: self.no_time_min,
            ..FleetSpec::default()
        };
        // If Slurm does not answer, the trial of the pilot says so.
        let rules = Rules::of(&spec.site).await.unwrap_or_default();
        rules.check_time(&spec)?;
        let usual = rules.cpus_per_gpu(&spec);
        options::leave_cpus_to_the_site(&mut spec, &asked, usual);
        memory::settle(&mut spec, &rules).await;
        Ok(spec)
    }
}

/// A job starts only where it has all of its time, so a pilot's last part is of use to none.
async fn time_for_several(each: Duration, arguments: &[String]) -> Result<Duration, Problem> {
    let site = commands::site(options::cluster(arguments)?);
    let rules = Rules::of(&site).await.unwrap_or_default().with_accounting(&site).await;
    let wanted = (each * 4).max(seconds(3600));
    Ok(rules.longest_time(arguments).map_or(wanted, |most| most.min(wanted)).max(each))
}

fn fallback(text: &str) -> Result<Box<FleetOptions>, String> {
    let words = shlex::split(text).ok_or("a quote in it is never closed")?;
    let cause = |error: clap::Error| {
        error.to_string().lines().take(1).collect::<String>().replace("error: ", "")
    };
    let Fallback { options } = Fallback::try_parse_from(words).map_err(cause)?;
    let names_a_place = options.partition.is_some()
        || options.qos.is_some()
        || options::partition(&options.sbatch).is_some();
    match options.fallback {
        Some(_) => Err("a fallback cannot have one of its own".into()),
        None if names_a_place => Ok(options.into()),
        None => Err("it must name a place, as in '--partition gpu --account lab'".into()),
    }
}

/// As one of our own job scripts carries it.
pub fn stored_spec(json: &str) -> serde_json::Result<FleetSpec> {
    serde_json::from_str(json)
}
