//! Turning a job script and the options of `sbatch` into a batch.

mod array;
mod identity;
mod mail;
mod reading;
mod variables;

use crate::freeze::{Draft, name_of};
use crate::locate::{Location, current_folder};
use array::Array;
use identity::Earlier;
use reading::ScriptSource;
use scavenge_common::environment::Environment;
use scavenge_common::ids::Name;
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::process::host_name;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::protocol::client::{OnChange, Placement, Submission};
use scavenge_common::seats::{Needs, WHOLE_GPU};
use scavenge_common::spec::{BatchSpec, Options, Previous, Recipe};
use scavenge_common::spec::{Caps, JobOptions, Kind, Links, Script};
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::{self, Dependency, Line, Resources};
use scavenge_deploy::slurm::variables::describe_submission;
use sha2::{Digest, Sha256};
use std::path::PathBuf;
use variables::Exported;

pub struct Job {
    /// The options from the `#SBATCH` lines, the environment and the command line, merged.
    pub line: Line,
    pub resources: Resources,
    /// The options and arguments from the command line alone.
    typed: Line,
    source: ScriptSource,
    here: PathBuf,
}

impl Job {
    pub fn read(typed: Line) -> Result<Self, Problem> {
        let here = current_folder()?;
        let source = ScriptSource::of(&typed)?;
        let variables = Line::of_variables(|name| std::env::var_os(name));
        let line = Line::default().beneath(source.directives(&typed)?);
        let line = line.beneath(variables).beneath(typed.clone());
        Ok(Self { resources: Resources::of(&line)?, line, typed, source, here })
    }

    /// The batch name for the array that job `id` of `batch` submits. Every attempt of that job
    /// gets the same name.
    pub fn name_after(&self, batch: &Name, id: &str) -> Name {
        let mut digest = Sha256::new_with_prefix(id);
        for word in self.typed.words(|_| true).iter().chain(self.typed.rest.iter().skip(1)) {
            digest.update([word.bytes(), b"\0"].concat());
        }
        let stem = batch.as_str().split(".next-").next().unwrap_or_default();
        let name = format!("{}.next-{}", Name::nearest(stem, "job"), &name_of(digest)[..8]);
        name.parse().unwrap_or(batch.clone())
    }

    pub async fn draft(
        &self,
        location: &Location,
        name: Option<Name>,
        is_local: bool,
    ) -> anyhow::Result<Draft> {
        let exported = Exported::by(&self.line, &self.source.text)?;
        let mut recipe = self.recipe(exported.given)?;
        let identity = identity::of(&self.source, &self.typed, &recipe);
        let usual = self.line.value("job-name").map_or(self.source.stem(), |it| it.lossy().into());
        let (name, earlier) = identity::batch_for(location, name, &usual, &identity).await?;

        let (mut links, mut caps) =
            (Links::default(), Caps { max_failures: Some(0), max_running: None });
        if let Some(dependency) = self.line.value("dependency") {
            wait_for(&dependency.lossy(), &mut links)?;
        }
        let mut script = self.script(identity, earlier.as_ref())?;
        let mut inputs = InputList::from_iter([Input::default()]);
        if let Some(indices) = self.line.value("array") {
            // Indices that are given on the command line are part of the existing array.
            let whole = earlier.as_ref().filter(|it| self.typed.has("array") && it.is_an_array());
            let array = Array::parse(&indices.lossy(), whole)?;
            // A script that divides its work by the array's variables does other work
            // when they change.
            recipe.variables.extend(&variables::named_in(&self.source.text, &array.variables));
            script.variables.extend(&array.variables);
            (inputs, caps.max_running) = (array.indices, array.most_at_once);
        }
        if !is_local {
            links.notify = mail::command(&self.line, &self.resources);
        }
        let (environment, process_settings) =
            (exported.inherited, Some(ProcessSettings::current()));
        let (kind, plain) =
            (Kind::JobScript(script.into()), BatchSpec::new(name, recipe, self.options(is_local)));
        let spec = BatchSpec { kind, links, caps, environment, process_settings, ..plain };
        let (on_change, placement) = (OnChange::Refuse, Placement::AsBefore);
        let submission =
            Submission { spec, inputs, on_change, placement, parent: None, only_listed: false };
        Ok(Draft { submission, stages: Vec::new(), snapshot: None })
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
        // The digest leaves out `#SBATCH` lines: more time or memory does not make it other work.
        let mut digest = Sha256::new();
        sbatch::without_directives(self.source.text.bytes())
            .for_each(|line| digest.update([line, b"\n"].concat()));
        let arguments = self.typed.rest.iter().skip(1).cloned();
        Ok(Recipe {
            command: [self.source.name.clone()].into_iter().chain(arguments).collect(),
            no_placeholders: true,
            folder: folder.into(),
            variables,
            script_digest: Some(name_of(digest)),
            ..Recipe::default()
        })
    }

    fn script(&self, identity: String, earlier: Option<&Earlier>) -> Result<Script, Problem> {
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
            identity,
            first_id: earlier
                .and_then(Earlier::script)
                .map_or_else(Script::random_id, |it| it.first_id),
            is_array,
            streams: [
                file("input").unwrap_or("/dev/null".into()),
                output.clone(),
                file("error").unwrap_or(output),
            ],
            appends,
            variables,
            shows_pilots_id: false,
            options: JobOptions {
                signal: self.resources.signal,
                runs_once: self.line.has("no-requeue"),
            },
        })
    }

    fn options(&self, is_local: bool) -> Options {
        let Resources { gpus, cpus, time, .. } = self.resources;
        let here = || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let needs = Needs {
            gpus: gpus.map(|count| count.saturating_mul(WHOLE_GPU)),
            // On a pilot, the job has all the CPUs.
            cpus: is_local.then(|| cpus.min(here())),
            ..Needs::default()
        };
        let mut options = Options::default();
        (options.resources.needs, options.resources.timeout) = (needs, time);
        options
    }
}

fn wait_for(dependency: &str, links: &mut Links) -> Result<(), Problem> {
    let refuse = |reason: &str| {
        Problem::usage(
            format!("--dependency={dependency} cannot work here: {reason}"),
            "use afterok, afterany or aftercorr, with the name that `scavenge sbatch` printed",
        )
    };
    if dependency.contains('?') {
        return Err(refuse("a batch waits for all that it names"));
    }
    for Dependency { kind, jobs } in Dependency::list(dependency) {
        let name = |job: &&str| {
            job.parse().ok().filter(|_| !job.bytes().all(|it| it.is_ascii_digit() || it == b'_'))
        };
        let batches: Option<Vec<Name>> = jobs.iter().map(name).collect();
        match (
            kind,
            &batches.ok_or_else(|| refuse("a batch waits for batches, not for Slurm's jobs"))?[..],
        ) {
            ("afterok", all) => links.after.extend_from_slice(all),
            ("afterany", all) => links.after_any.extend_from_slice(all),
            ("aftercorr", [batch]) if links.after_each.is_none() => {
                links.after_each = Some(Previous { batch: batch.clone(), gives_inputs: false });
            }
            ("aftercorr", _) => return Err(refuse("aftercorr can name only one batch")),
            _ => return Err(refuse("a batch has no such way to wait")),
        }
    }
    Ok(())
}
