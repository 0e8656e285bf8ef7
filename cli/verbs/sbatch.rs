use super::provide::check_local_fit;
use super::stop;
use crate::client::{Client, answer_of};
use crate::exit::as_problem;
use crate::job::pilots::{self, PilotOptions};
use crate::job::{Caller, Job, ScriptSource, home, nested};
use crate::local::{LocalOptions, LocalWorker};
use crate::locate::Location;
use crate::options::{FleetOptions, check_placeholders, duration, saving};
use crate::program::check_syntax;
use crate::render::{print, say, shown_path};
use crate::watch::Watch;
use anyhow::Context;
use clap::{Args, value_parser};
use scavenge_common::ids::Name;
use scavenge_common::problem::{Fault, Problem};
use scavenge_common::protocol::client::{Placement, Request, Selection, Submission};
use scavenge_common::spec::{BatchSpec, Checkpoint};
use scavenge_common::text::{Text, command_line, counted};
use scavenge_deploy::slurm::sbatch::Line;
use scavenge_deploy::types::JobAction;
use scavenge_worker::job_script::shims::{AS_SBATCH, ask_worker};
use std::ffi::OsString;
use std::io::IsTerminal;

const VERB: &str = "sbatch";

#[derive(Args)]
#[command(override_usage = "scavenge sbatch [OPTIONS] SCRIPT [ARGS]...")]
pub struct Sbatch {
    #[command(flatten)]
    pilots: PilotOptions,
    /// Give the script its pilot's SLURM_JOB_ID, for sites that make a scratch folder for each job
    #[arg(long)]
    pilot_job_id: bool,
    /// Run the jobs on this machine
    #[arg(long)]
    local: bool,
    /// How many jobs run here at once; implies --local
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// The name by which commands know the job [default: its --job-name, or the script's]
    #[arg(long, value_name = "NAME")]
    name: Option<Name>,
    /// How often a failed job runs again; evictions never count
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// A file or folder that each job must write, as in 'out/{}.h5' with {} for its index; what an unfinished attempt left there is moved aside (repeatable)
    #[arg(long, value_name = "PATH")]
    makes: Vec<OsString>,
    /// With `process`, save the job's processes, and go on from there after an eviction (never yet tried on a real GPU)
    #[arg(long, value_name = "HOW", value_parser = ["process"])]
    checkpoint: Option<String>,
    /// Save this often [default: by the cost of a save and the rate of evictions]
    #[arg(long, value_name = "D", value_parser = duration, requires = "checkpoint")]
    save_every: Option<std::time::Duration>,
    /// Run this line of bash once when the job ends or needs you
    #[arg(long, value_name = "CMD")]
    notify: Option<OsString>,
    /// Say what would be submitted, and change nothing; so does --test-only
    #[arg(long)]
    dry_run: bool,
    /// This call is a job script's `sbatch`, so a job that we cannot run goes to Slurm
    #[arg(long = AS_SBATCH, hide = true)]
    as_sbatch: bool,
    /// Any of sbatch's options, then the script and its arguments
    #[arg(value_name = "SCRIPT")]
    words: Vec<OsString>,
}

/// One call, as far as it has been read.
struct Call {
    location: Location,
    /// The client of the pool, if that exists.
    client: Option<Client>,
    caller: Option<Caller>,
    source: ScriptSource,
    line: Line,
}

/// Reorders the program's arguments to put all that is for sbatch behind `--`, where clap
/// leaves it alone.
pub fn sorted(words: Vec<OsString>) -> Vec<OsString> {
    let is_of_the_pool = |at: usize| {
        words[at].as_encoded_bytes().starts_with(b"--pool") || words[at - 1] == "--pool"
    };
    let Some(at) = (1..words.len()).find(|at| !is_of_the_pool(*at)).filter(|at| words[*at] == VERB)
    else {
        return words;
    };
    let command = Sbatch::augment_args(clap::Command::new(VERB));
    let own = |wants: fn(bool) -> bool| {
        let options =
            command.get_arguments().filter(move |it| wants(it.get_action().takes_values()));
        options.filter_map(clap::Arg::get_long).chain(["pool"])
    };
    let (before, after) = words.split_at(at + 1);
    // If the arguments cannot be parsed, `Sbatch::run` says what is wrong with them.
    let Ok(line) = Line::parse(after, &Vec::from_iter(own(|has_value| has_value))) else {
        return [before, &["--".into()], after].concat();
    };
    let is_own = |name: &str| name == "help" || own(|_| true).any(|it| it == name);
    let rest = [vec!["--".into()], line.rest.clone()].concat();
    let parts = [line.words(is_own), vec!["--".into()], line.words(|it| !is_own(it)), rest];
    before.iter().cloned().chain(parts.iter().flatten().map(|word| word.os().into())).collect()
}

impl Sbatch {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let (location, line) = (location.for_jobs(), Line::parse(&self.words, &[])?);
        let source = match ScriptSource::of(&line) {
            Err(problem) if self.as_sbatch => return nested::leave_to_slurm(problem, &line, None),
            source => source?,
        };
        let mut client = location.existing().ok().flatten().map(Client::new);
        let caller = match &mut client {
            Some(client) => Caller::find(client).await?,
            None => None,
        };
        if let Some(caller) = &caller {
            caller.ask_to_submit().await;
        }
        let mut call = Call { location, client, caller, source, line };
        match self.prepare(&mut call).await.map_err(as_problem) {
            Ok(Some(submission)) => self.submit(call, submission).await,
            Ok(None) => Ok(()),
            Err(problem) if self.as_sbatch && problem.fault == Fault::Usage => {
                nested::leave_to_slurm(problem, &call.line, call.source.input(&call.line))
            }
            Err(problem) => Err(problem.into()),
        }
    }

    /// The options for this machine's worker, if the user asks for it.
    fn local(&self) -> Option<LocalOptions> {
        let options = LocalOptions { slots: self.slots, ..LocalOptions::default() };
        (self.local || self.slots.is_some()).then_some(options)
    }

    /// Checks the job and finds its place, and changes nothing. `None` for a dry run.
    async fn prepare(&self, call: &mut Call) -> anyhow::Result<Option<Submission>> {
        call.line = call.source.options(&call.line)?;
        let (job, caller) = (Job::new(&call.line, &call.source)?, call.caller.as_ref());
        let is_local = self.local().is_some() || caller.is_some_and(Caller::is_local);
        let asked = Some(self.pilots.for_job(&job, caller)?).filter(|_| !is_local);
        let name = self.name.clone().unwrap_or_else(|| job.name(caller));
        let mut submission = job.submission(name, caller, asked.as_ref().map(|it| &it.site))?;
        self.add_own_options(&mut submission.spec, caller, &call.source)?;
        let Submission { spec, inputs, placement, .. } = &mut submission;
        check_placeholders(spec, inputs)?;
        saving::check(spec)?;

        if call.client.is_none() && !spec.links.dependencies.on.is_empty() {
            let cause =
                format!("--dependency: there is no pool at {}", shown_path(call.location.path()));
            anyhow::bail!(Problem::usage(
                cause,
                "name the pool of the earlier job with --pool DIR"
            ));
        }
        let needs = spec.options.resources.needs;
        if self.dry_run || job.line.has("test-only") || crate::parent::is_debugged() {
            let (tasks, command) =
                (counted(inputs.len(), "task"), command_line(&spec.recipe.command));
            say(format!("job {} would have {tasks} of {command}", spec.name));
            if let Some(asked) = asked {
                FleetOptions::for_jobs(&asked).show(&call.location, None, needs).await?;
                pilots::place(&call.location, call.client.as_mut(), asked, needs).await?;
            }
            return Ok(None);
        } else if let Some(asked) = asked {
            *placement = pilots::place(&call.location, call.client.as_mut(), asked, needs).await?;
        } else if let Some(options) = self.local() {
            check_local_fit(&options, &spec.options, needs)?;
        }
        Ok(Some(submission))
    }

    /// A script cannot give these options to `sbatch`, so one that submits itself keeps them.
    fn add_own_options(
        &self,
        BatchSpec { options, links, .. }: &mut BatchSpec,
        caller: Option<&Caller>,
        source: &ScriptSource,
    ) -> anyhow::Result<()> {
        let callers = caller.and_then(|caller| caller.job.as_deref());
        options.execution.pilot_job_id =
            self.pilot_job_id || callers.is_some_and(BatchSpec::shows_pilots_id);
        (options.retries.retries, options.outputs.makes) =
            (self.retries, self.makes.iter().cloned().map(Text::from).collect());
        options.saving.checkpoint = self
            .checkpoint
            .as_ref()
            .map(|_| Checkpoint { save_every: self.save_every, ..Checkpoint::OF_PROCESSES });
        if let Some(line) = self.notify.clone().map(Text::from) {
            check_syntax("--notify", &line)?;
            let mail = links.notify.take().unwrap_or_default();
            links.notify =
                Some([mail.bytes(), b"\n", line.bytes()].concat().trim_ascii_start().into());
        }
        if let Some(own) =
            callers.filter(|_| self.as_sbatch && caller.is_some_and(|it| it.runs(source)))
        {
            (options.retries, options.outputs) =
                (own.options.retries.clone(), own.options.outputs.clone());
            options.saving = own.options.saving.clone();
            links.notify = own.links.notify.clone().or(links.notify.take());
        }
        Ok(())
    }

    /// Like sbatch, this prints nothing but the id, as drivers read both streams. Only a person hears
    /// of the workers that a call starts.
    async fn submit(&self, call: Call, submission: Submission) -> anyhow::Result<()> {
        let Call { location, client, caller, source, line } = call;
        let (is_a_new_pool, is_watched) = (client.is_none(), std::io::stderr().is_terminal());
        let mut client = client.map_or_else(|| location.open_or_create().map(Client::new), Ok)?;
        let mut local = self.local().map(|options| LocalWorker::new(client.pool.clone(), options));
        let order =
            if let Placement::Pilots(it) = &submission.placement { Some(it.clone()) } else { None };
        if location.is_by_default() {
            if let Some(order) = &order {
                home::check(&client.pool, &order.spec).await?;
            }
            let starts_workers =
                order.is_some() || local.as_ref().is_some_and(|it| !it.is_running());
            if is_a_new_pool || (is_watched && starts_workers) {
                say(format!(
                    "no pool is near, so jobs go to your own: {}",
                    shown_path(location.path())
                ));
            }
        }
        let request = Request::Submit(submission.into());
        let summary = answer_of!(Submitted, client.request(request).await?);
        let id = summary.job.context("the coordinator gave the job no id")?;
        match &caller {
            Some(caller) if caller.runs(&source) => _ = ask_worker(JobAction::Resubmitted),
            // A job that is being ended by `scavenge stop` must not undo that.
            Some(_) => {}
            None if order.is_some() || client.pool.is_stopped() => stop::undo(&mut client).await?,
            None => {}
        }
        if let (Some(order), Some(fleet), true) = (order, summary.fleet, is_watched) {
            let pilots = counted(order.size, "pilot");
            say(format!("fleet {fleet}: up to {pilots}; the work goes on if you log out"));
        }
        local.iter_mut().try_for_each(LocalWorker::provide)?;
        if !line.has("quiet") {
            print(format!(
                "{}{id}",
                if line.has("parsable") { "" } else { "Submitted batch job " }
            ))?;
        }
        if !line.has("wait") {
            return Ok(());
        } else if self.as_sbatch {
            return nested::wait(client, id).await;
        }
        Watch { local, is_a_job: true, ..Watch::new(client, Selection::Batch(id)) }
            .until_the_end()
            .await
    }
}
