use super::provide::Workers;
use crate::job::Job;
use crate::local::LocalOptions;
use crate::locate::Location;
use crate::options::{FleetOptions, duration};
use crate::parent::Parent;
use crate::program::check_syntax;
use crate::render::{print, say};
use clap::{Args, value_parser};
use scavenge_common::fleet::MOST_PILOTS;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::OnChange;
use scavenge_common::spec::Kind;
use scavenge_common::text::{Text, command_line, counted};
use scavenge_deploy::backend::Backend;
use scavenge_deploy::slurm::Slurm;
use scavenge_deploy::slurm::sbatch::Line;
use std::ffi::OsString;
use std::time::Duration;

const VERB: &str = "sbatch";

#[derive(Args)]
#[command(override_usage = "scavenge sbatch [OPTIONS] SCRIPT [ARGS]...")]
pub struct Sbatch {
    /// Keep up to N pilots in Slurm, each running one job after another
    #[arg(long, value_name = "N", default_value_t = 50, conflicts_with_all = ["local", "slots"])]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_PILOTS)))]
    pilots: u32,
    /// Each pilot's time limit, as in 12h [default: four times --time and at least an hour, as far as the site allows]
    #[arg(long, value_name = "D", value_parser = crate::options::time_limit)]
    pilot_time: Option<Duration>,
    /// Give the script its pilot's SLURM_JOB_ID, for sites that make a scratch folder for each job
    #[arg(long)]
    pilot_job_id: bool,
    /// How long a pilot waits for work before it ends [default: 10s]
    #[arg(long, value_name = "D", value_parser = duration)]
    idle_exit: Option<Duration>,
    /// Run the jobs on this machine
    #[arg(long)]
    local: bool,
    /// How many jobs run here at once; implies --local
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// The batch's name [default: the job's, or the script's]
    #[arg(long, value_name = "BATCH")]
    name: Option<Name>,
    /// How often a failed job runs again; evictions never count
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// A file or folder that each job must write, as in 'out/{}.h5' with {} for its index; what an unfinished attempt left there is moved aside (repeatable)
    #[arg(long, value_name = "PATH")]
    makes: Vec<OsString>,
    /// Run this line of bash once when the batch ends or needs you
    #[arg(long, value_name = "CMD")]
    notify: Option<OsString>,
    /// If the script has changed, keep the jobs that are done, and run the rest the new way
    #[arg(long, conflicts_with = "redo")]
    keep_done: bool,
    /// Run these jobs again, even if they are done
    #[arg(long)]
    redo: bool,
    /// Say what would be submitted, and change nothing; so does --test-only
    #[arg(long)]
    dry_run: bool,
    /// The job that this runs in submits its own script as another array
    #[arg(long, value_name = "ID", hide = true)]
    submitted_by: Option<String>,
    /// Any of sbatch's options, then the script and its arguments
    #[arg(value_name = "SCRIPT")]
    words: Vec<OsString>,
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
        let job = Job::read(Line::parse(&self.words, &[])?)?;
        let parent = self.submitted_by.as_ref().and(Parent::current()).map(|it| it.task);
        let is_local = match &parent {
            Some(_) => std::env::var_os("SCAVENGE_PILOT").is_none(),
            None => self.local || self.slots.is_some(),
        };
        if !is_local && parent.is_none() && !Slurm.info().is_installed() {
            let hint = "run this on the cluster's login node, or add --local to run the jobs here";
            anyhow::bail!(Problem::usage("there is no sbatch on PATH", hint));
        }
        if self.pilot_time.is_some_and(|time| Some(time) < job.resources.time) {
            let cause = "--pilot-time is less than the job's own --time";
            anyhow::bail!(Problem::usage(cause, "give the pilots more, or the job less"));
        }
        let resubmission = parent.as_ref().zip(self.submitted_by.as_ref());
        let name =
            resubmission.map(|((batch, _), id)| job.name_after(batch, id)).or(self.name.clone());
        let mut draft = job.draft(&location, name, is_local).await?;
        let workers = match is_local {
            _ if parent.is_some() => Workers::Existing,
            true => Workers::Local(LocalOptions { slots: self.slots, ..LocalOptions::default() }),
            false => {
                let options =
                    FleetOptions::for_jobs(&job.resources, self.pilot_time, self.idle_exit).into();
                Workers::Pilots { count: self.pilots, fleet: None, options }
            }
        };
        let submission = &mut draft.submission;
        submission.parent = parent;
        submission.on_change = OnChange::of(self.keep_done, self.redo);
        let spec = &mut submission.spec;
        if let Kind::JobScript(script) = &mut spec.kind {
            script.shows_pilots_id = self.pilot_job_id;
        }
        spec.options.retries.retries = self.retries;
        spec.options.outputs.makes = self.makes.iter().cloned().map(Text::from).collect();
        if let Some(line) = self.notify.map(Text::from) {
            check_syntax("--notify", &line)?;
            let mail = spec.links.notify.take().unwrap_or_default();
            spec.links.notify =
                Some([mail.bytes(), b"\n", line.bytes()].concat().trim_ascii_start().into());
        }
        crate::options::check_placeholders(spec, &submission.inputs)?;

        if self.dry_run || job.line.has("test-only") {
            let (tasks, command) =
                (counted(submission.inputs.len(), "task"), command_line(&spec.recipe.command));
            say(format!("batch {} would have {tasks} of {command}", spec.name));
            if let Workers::Pilots { options, .. } = workers {
                options.show(&location, None, draft.greatest_needs()).await;
            }
            return Ok(());
        }
        let count = submission.inputs.len() as u64;
        let mut provided = workers.provide(&location, draft, false).await?;
        if provided.summary.added < count && !self.redo {
            say(
                "this job was submitted before, so it resumes; --redo runs it again from the start",
            );
        }
        print(&provided.name)?;
        if job.line.has("wait") { provided.watch(false).await } else { provided.leave() }
    }
}
