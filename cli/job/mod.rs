//! Turning a job script and the options of `sbatch` into a batch.

mod array;
mod caller;
pub mod home;
mod mail;
pub mod nested;
pub mod pilots;
mod reading;

pub use caller::Caller;
pub use reading::ScriptSource;

use crate::locate::current_folder;
use crate::options::ExportList;
use array::Array;
use scavenge_common::environment::Environment;
use scavenge_common::fleet::Site;
use scavenge_common::ids::Name;
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::process::host_name;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::protocol::client::{OnChange, Placement, Submission};
use scavenge_common::seats::{Needs, WHOLE_GPU};
use scavenge_common::spec::{BatchSpec, Caps, JobOptions, Kind, Links, Options, Recipe, Script};
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::{self, Line, Resources};
use scavenge_deploy::slurm::variables::{describe_submission, of_the_user};
use scavenge_worker::job_script::shims::own_job;
use std::path::PathBuf;

pub struct Job<'a> {
    /// The options from the `#SBATCH` lines, the environment and the command line, merged, and then
    /// the script and its arguments.
    pub line: &'a Line,
    pub resources: Resources,
    source: &'a ScriptSource,
    here: PathBuf,
}

impl<'a> Job<'a> {
    pub fn new(line: &'a Line, source: &'a ScriptSource) -> Result<Self, Problem> {
        Ok(Self { resources: Resources::of(line)?, line, source, here: current_folder()? })
    }

    /// The name by which commands know the job. Slurm names a job that submits `$0` after its own
    /// copy of the script, which would part a chain from its beginning.
    pub fn name(&self, caller: Option<&Caller>) -> Name {
        let given = self.line.value("job-name");
        if let Some(own) = caller.filter(|it| it.runs(self.source)).and_then(|it| it.job.as_ref())
            && given.is_none_or(|name| own.script().is_some_and(|it| it.job_name == *name))
        {
            return own.job_name().unwrap_or(&own.name).clone();
        }
        match given.map_or(self.source.stem(), |it| it.lossy().into()) {
            name if name.contains(char::is_alphabetic) => Name::nearest(&name, "job"),
            // A name that is only a number would be taken for an id.
            number => Name::nearest(&format!("job-{number}"), "job"),
        }
    }

    /// The job as a submission that has yet to be placed. `site` is where its pilots go, or `None`
    /// if it runs on this machine.
    pub fn submission(
        &self,
        name: Name,
        caller: Option<&Caller>,
        site: Option<&Site>,
    ) -> Result<Submission, Problem> {
        let ExportList { login: mut environment, submitters, listed } =
            ExportList::of(self.line.value("export"), self.line.has("get-user-env"))?;
        environment.extend(&submitters);
        // What the site set for the calling job's pilot would be stale in the next.
        let given = own_job().and_then(|job| job.script).map(|script| script.given);
        given.iter().flatten().for_each(|name| environment.remove(name));
        environment.extend(&of_the_user(given.as_ref()));
        let links = Links {
            dependencies: sbatch::dependencies(self.line, |word| caller?.by_id(word))?,
            notify: site.and_then(|site| mail::command(self.line, &self.resources, &name, site)),
            ..Links::default()
        };
        let mut caps = Caps { max_failures: Some(0), max_running: None };
        let (mut script, mut inputs) = (self.script()?, InputList::from_iter([Input::default()]));
        if let Some(indices) = self.line.value("array") {
            let array = Array::parse(&indices.lossy())?;
            script.variables.extend(&array.variables);
            (inputs, caps.max_running) = (array.indices, array.most_at_once);
        }
        let (kind, process_settings) =
            (Kind::JobScript(script.into()), Some(ProcessSettings::current()));
        let plain = BatchSpec::new(name, self.recipe(listed)?, self.options(site.is_none()));
        Ok(Submission {
            spec: BatchSpec { kind, links, caps, environment, process_settings, ..plain },
            inputs,
            parent_attempt: None,
            stale: Vec::new(),
            typed: crate::typed::line(),
            on_change: OnChange::Refuse,
            placement: Placement::Local,
            parent: caller.map(|caller| caller.task.clone()),
        })
    }

    fn recipe(&self, variables: Environment) -> Result<Recipe, Problem> {
        let given =
            self.line.value("chdir").map_or(self.here.clone(), |it| self.here.join(it.path()));
        let folder = PathBuf::from_iter(given.components());
        if !folder.is_dir() {
            let cause = format!("--chdir: there is no folder {}", Text::from(folder));
            return Err(Problem::usage(
                cause,
                "make it first; #SBATCH lines expand no ~ and no variables",
            ));
        }
        let arguments = self.line.rest.iter().skip(1).cloned();
        Ok(Recipe {
            command: [self.source.name.clone()].into_iter().chain(arguments).collect(),
            no_placeholders: true,
            folder: folder.into(),
            variables,

            ..Recipe::default()
        })
    }

    fn script(&self) -> Result<Script, Problem> {
        let is_array = self.line.has("array");
        let file = |name| {
            self.line
                .value(name)
                .map(|it| if it.bytes() == b"none" { "/dev/null".into() } else { it.clone() })
        };
        let output = file("output")
            .unwrap_or(if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" }.into());
        let appends = match self
            .line
            .value("open-mode")
            .map(|it| it.bytes().to_ascii_lowercase())
            .as_deref()
        {
            None | Some([b't', ..]) => false,
            Some([b'a', ..]) => true,
            Some(_) => {
                return Err(Problem::usage("cannot read --open-mode", "say append or truncate"));
            }
        };
        let mut variables = self.resources.variables.clone();
        describe_submission(&mut variables, self.here.clone().into(), host_name());
        Ok(Script {
            text: self.source.text.clone(),
            path: self.source.path.clone().map_or("(null)".into(), Text::from),
            job_name: self.line.value("job-name").unwrap_or(&self.source.name).clone(),

            is_array,
            streams: [
                file("input").unwrap_or("/dev/null".into()),
                output.clone(),
                file("error").unwrap_or(output),
            ],
            appends,
            variables,

            options: JobOptions {
                signal: self.resources.signal,
                runs_once: self.line.has("no-requeue"),
            },
            ..Script::default()
        })
    }

    fn options(&self, is_local: bool) -> Options {
        let Resources { gpus, cpus, time, .. } = self.resources;
        let here = || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let needs = Needs {
            // On a pilot, the job has all that Slurm has given that.
            takes_all_gpus: !is_local || self.line.has("exclusive"),
            gpus: gpus.filter(|_| is_local).map(|count| count.saturating_mul(WHOLE_GPU)),
            cpus: is_local.then(|| cpus.min(here())),
            ..Needs::default()
        };
        let mut options = Options::default();
        (options.resources.needs, options.resources.timeout) = (needs, time);
        options
    }
}
