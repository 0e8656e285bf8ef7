//! Fleet options, and the pilots that they describe.

use crate::sources;
use clap::{Args, Parser};
use scavenge_common::fleet::{FleetSpec, JobPilots, MOST_PILOTS};
use scavenge_common::problem::Problem;
use scavenge_common::seats::Needs;
use scavenge_common::time::seconds;
use scavenge_deploy::backend::{Backend, SchedulerInfo};
use scavenge_deploy::scheduler;
use scavenge_deploy::slurm::options;

use scavenge_deploy::types::FleetRequest;
use std::path::Path;
use std::time::Duration;

pub(super) const IDLE_EXIT: Duration = seconds(10);

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Fleet options, for each pilot, with sbatch's value formats")]
pub struct FleetOptions {
    /// Whom to ask for pilots [default: Slurm if there is an sbatch, else HTCondor]
    #[arg(long, value_name = "NAME", value_parser = scheduler::ALL.map(|it| it.info().name))]
    scheduler: Option<String>,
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
    /// A whole pilot's GPUs, as in gpu:2, or none; for one task's, use --gpus [default: what one task needs]
    #[arg(long)]
    gres: Option<String>,
    /// A whole pilot's CPUs, as sbatch names them; for one task's, use --cpus [default: the site's, or more if its seats need them]
    #[arg(long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// A whole pilot's memory, as in 32G; for one task's, use --mem-per-task [default: the site's, or more if its tasks need it]
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// A pilot's time limit, as in 4:00:00 or 4h, in which it runs many tasks; for one task's, use --timeout
    #[arg(long)]
    time: Option<String>,
    /// How long each of its tasks may take, from which its time limit follows
    #[arg(long, value_name = "D", value_parser = super::duration, hide = true)]
    time_for: Option<Duration>,
    /// Any other option of sbatch, as in --sbatch=--nice=10 (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Any other line of HTCondor's submit description, as in 'accounting_group = lab' (repeatable)
    #[arg(long, value_name = "KEY = VALUE")]
    submit_line: Vec<String>,
    /// Run a pilot on each of these machines, or of those in a file, and yield to their owners
    #[arg(long, value_name = "HOST,HOST")]
    ssh: Option<String>,
    /// With --ssh or --local: leave a GPU that another process uses alone, until it has been idle for D [default: 5m]
    #[arg(long = "yield", value_name = "D", value_parser = super::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "5m")]
    yields: Option<Duration>,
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
    runs_job_scripts: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Fallback {
    #[command(flatten)]
    options: FleetOptions,
}

impl FleetOptions {
    /// The options for pilots that run job scripts, one at a time.
    pub fn for_jobs(asked: &JobPilots) -> Self {
        Self {
            scheduler: Some("slurm".into()),
            sbatch: asked.arguments.clone(),
            time: asked.pilot_time.map(|it| format!("{}s", it.as_secs())),
            time_for: asked.job_time,
            idle_exit: asked.idle_exit,
            runs_job_scripts: true,
            ..Self::default()
        }
    }

    /// Options that only say where to look for GPUs.
    pub fn of_a_place(
        scheduler: Option<String>,
        clusters: Option<String>,
        ssh: Option<String>,
    ) -> Self {
        Self { scheduler, clusters, ssh, ..Self::default() }
    }

    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// How many pilots `--ssh` stands for, where no number is given.
    pub fn implied_count(&self) -> Option<u32> {
        self.ssh.as_ref().map(|_| MOST_PILOTS)
    }

    /// Takes `--yield` out, for a local worker. It is the one fleet option that such a
    /// worker has too.
    pub fn take_yield(&mut self) -> Option<Duration> {
        self.yields.take()
    }

    /// The scheduler that the pilots go to. `earlier` is the fleet's spec so far, if it has one.
    pub fn scheduler(&self, earlier: Option<&FleetSpec>) -> Result<&'static dyn Backend, Problem> {
        let name = self.scheduler.as_deref().or(self.ssh.as_ref().map(|_| "ssh"));
        let chosen = name.and_then(scheduler::named).or(earlier.map(|it| scheduler::at(&it.site)));
        let hint = "run this on the cluster's login node, name machines with --ssh, or use `scavenge run --local`";
        match chosen.or_else(scheduler::installed) {
            Some(chosen) if chosen.info().is_installed() => Ok(chosen),
            Some(chosen) => {
                let SchedulerInfo { title, submitter, .. } = chosen.info();
                Err(Problem::usage(
                    format!("these pilots need {title}, and there is no {submitter} on PATH"),
                    hint,
                ))
            }
            None => Err(Problem::usage(
                "pilots need Slurm or HTCondor, and there is no sbatch on PATH, nor condor_submit",
                hint,
            )),
        }
    }

    pub async fn spec(
        &self,
        pool: &Path,
        needs: Needs,
        earlier: Option<&FleetSpec>,
    ) -> Result<FleetSpec, Problem> {
        let mut spec = self.own_spec(pool, needs, earlier).await?;
        if let Some(fallback) = &self.fallback {
            // The fallback is in the same cluster, and never in a partition that the user
            // has not named.
            let cluster =
                options::cluster(&spec.arguments)?.map(|name| format!("--clusters={name}"));
            let place = FleetSpec {
                arguments: Vec::from_iter(cluster),
                site: spec.site.clone(),
                ..FleetSpec::default()
            };
            let mut fallback = fallback.clone();
            if options::partition(&fallback.sbatch).is_none() {
                fallback.partition =
                    fallback.partition.or(options::partition(&spec.arguments).map(String::from));
            }
            let own = fallback.own_spec(pool, needs, Some(&place)).await?;
            spec.fallback = Some(FleetSpec { heals: own.heals && spec.heals, ..own }.into());
        }
        Ok(spec)
    }

    async fn own_spec(
        &self,
        pool: &Path,
        needs: Needs,
        earlier: Option<&FleetSpec>,
    ) -> Result<FleetSpec, Problem> {
        let scheduler = self.scheduler(earlier)?;
        let request = FleetRequest { earlier, ..self.request(scheduler, pool, needs)? };
        Ok(FleetSpec {
            idle_exit: self.idle_exit.unwrap_or(IDLE_EXIT),
            heals: !self.no_heal,
            pace: self.pace,
            ..scheduler.spec(&request).await?
        })
    }

    /// Turns the options into a request to `scheduler`, and refuses those that belong to another.
    pub fn request<'a>(
        &self,
        scheduler: &dyn Backend,
        pool: &'a Path,
        needs: Needs,
    ) -> Result<FleetRequest<'a>, Problem> {
        let single = [
            ("clusters", self.clusters.clone()),
            ("partition", self.partition.clone()),
            ("account", self.account.clone()),
            ("qos", self.qos.clone()),
            ("constraint", self.constraint.clone()),
            ("gres", self.gres.clone()),
            ("cpus-per-task", self.cpus_per_task.clone()),
            ("mem", self.mem.clone()),
            ("time", self.time.clone()),
            ("yield", self.yields.map(|it| format!("{}ms", it.as_millis()))),
            ("no-time-min", self.no_time_min.then(String::new)),
            ("fallback", self.fallback.as_ref().map(|_| String::new())),
        ];
        let mut options =
            Vec::from_iter(single.into_iter().filter_map(|(name, it)| Some((name, it?))));
        let hosts = self.ssh.as_deref().map(hosts).transpose()?.unwrap_or_default();
        for (name, values) in
            [("sbatch", &self.sbatch), ("submit-line", &self.submit_line), ("ssh", &hosts)]
        {
            options.extend(values.iter().map(|value| (name, value.clone())));
        }
        let info = scheduler.info();
        if let Some((name, _)) = options.iter().find(|it| !info.options.contains(&it.0)) {
            let owner =
                scheduler::ALL.iter().map(|it| it.info()).find(|it| it.options.contains(name));
            return Err(Problem::usage(
                format!(
                    "--{name} is for {}, and these pilots go to {}",
                    owner.unwrap_or(info).title,
                    info.title
                ),
                format!(
                    "leave it out, or choose with --scheduler; {} takes --{}",
                    info.title,
                    info.options.join(", --")
                ),
            ));
        }
        let folder = pool.ancestors().find(|it| it.is_dir()).unwrap_or(pool);
        let Self { time_for, runs_job_scripts, .. } = *self;
        Ok(FleetRequest { options, needs, earlier: None, time_for, runs_job_scripts, folder })
    }
}

/// The hosts of `--ssh`. `given` is the hosts themselves, or a file that lists them.
fn hosts(given: &str) -> Result<Vec<String>, Problem> {
    let is_a_file = Path::new(given).is_file() || (given.contains('/') && !given.contains("://"));
    let lines =
        if is_a_file { sources::lines_of(given.as_ref(), "ssh")? } else { vec![given.into()] };
    let uncommented = lines.iter().filter_map(|line| line.split('#').next());
    let names = uncommented.flat_map(|line| line.split(|it: char| it == ',' || it.is_whitespace()));
    Ok(names.filter(|name| !name.is_empty()).map(String::from).collect())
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

/// Parses a fleet's spec from the JSON that one of our own job scripts carries.
pub fn stored_spec(json: &str) -> serde_json::Result<FleetSpec> {
    serde_json::from_str(json)
}
