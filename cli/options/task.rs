//! Task options, and the batch that they describe.

use super::{advice, placeholders, saving};
use crate::client::{Client, answer_of};
use crate::freeze::{Draft, container, snapshot::Snapshot, stage};
use crate::locate::{Location, current_folder};
use crate::parent::Parent;
use crate::program::{Program, check_syntax};
use crate::render::{say, shown_path, warn};
use crate::sources::{Source, Uses, spelling};
use crate::stale::choice::Choice;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use scavenge_common::environment::Environment;
use scavenge_common::ids::Name;
use scavenge_common::input::InputList;
use scavenge_common::problem::Problem;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::protocol::client::{OnChange, Placement, Query, Submission};
use scavenge_common::spec::{
    Affinity, Attachments, Caps, Execution, Links, Outputs, ResourceArgs, Retries, SavingArgs,
};
use scavenge_common::spec::{BatchSpec, Options, Recipe};
use scavenge_common::template::{OWN_NAMES, VALUE_NAMES, braces};
use scavenge_common::text::Text;
use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Task options")]
pub struct TaskOptions {
    /// The batch's name [default: the script's]
    #[arg(long, value_name = "BATCH")]
    name: Option<Name>,
    #[command(flatten)]
    resources: ResourceArgs,
    #[command(flatten)]
    retries: Retries,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    saving: SavingArgs,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    links: Links,

    /// Set a variable for the tasks; it takes placeholders, as in 'RATE={lr}' (repeatable)
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Text, Text)>,

    /// Run this in bash once per worker; the variables that it leaves are the tasks'
    #[arg(long, value_name = "CMD")]
    setup: Option<OsString>,
    /// Run only on this fleet's pilots
    #[arg(long, value_name = "NAME")]
    pub fleet: Option<Name>,
    /// Freeze this folder now, and run the tasks in the copy; what .gitignore names is linked
    #[arg(long, value_name = "DIR")]
    snapshot: Option<PathBuf>,
    /// Freeze this file now, and give the task a copy on its node, as {staged} (repeatable)
    #[arg(long, value_name = "FILE")]
    stage: Vec<PathBuf>,
    /// Run the command in this SIF file or sandbox folder, with Apptainer or Singularity
    #[arg(long, value_name = "IMAGE")]
    container: Option<PathBuf>,
    /// Join the command's words and run them in bash, with every value quoted; any command in it that fails ends it
    #[arg(long)]
    shell: bool,
    /// Take the command and --env as they are: replace no placeholder, and append no input
    #[arg(long)]
    no_placeholders: bool,
    /// The variables that tasks get, as sbatch's --export lists them. The plugins pass theirs on
    #[arg(long, value_name = "LIST", hide = true)]
    export: Option<Text>,

    #[command(flatten)]
    choice: Choice,
    /// Print the commands that would run, say what would be kept or redone, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The command, with {} for the input and {out} for its output folder
    #[arg(
        last = true,
        required_unless_present = "commands",
        value_name = "COMMAND",
        help_heading = "Command"
    )]
    command: Vec<OsString>,
}

impl TaskOptions {
    /// Where the batch goes. One that waits for others cannot start a pool, so they must be jobs.
    pub fn location(&self, location: Location) -> Location {
        if self.links.awaited().next().is_some() { location.or_that_of_jobs() } else { location }
    }

    /// Drafts the submission, and checks all that can be checked from this host.
    pub async fn draft(&self, source: &Source, location: &Location) -> anyhow::Result<Draft> {
        let options = Options {
            resources: (&self.resources).into(),
            retries: self.retries.clone(),
            outputs: self.outputs.clone(),
            saving: (&self.saving).into(),
            execution: self.execution.clone(),
            home: Affinity::default(),
        };
        if self.saving.has_a_vain_interval() {
            return Err(saving::vain_interval().into());
        }
        let (mut links, mut caps) = (self.links.clone(), self.caps.clone());
        links.after_each.iter_mut().for_each(|link| link.gives_inputs = !source.is_given());
        caps.max_running = caps.max_running.into_iter().chain(source.most_at_once()?).min();
        if options.execution.race && caps.max_running.is_some() {
            let cause = "--race runs second copies, which the % in --range would not count";
            return Err(Problem::usage(cause, "leave one of them out").into());
        }
        let inputs = match links.after_each.as_ref().filter(|link| link.gives_inputs) {
            Some(link) => Client::new(location.open()?).inputs(&link.batch).await?,
            None => source.read(&self.uses(&options), &options.resources.columns)?,
        };
        let mut draft = self.draft_of(inputs, options, links, caps, source, location)?;
        if let Ok(Some(pool)) = location.existing()
            && source.commands().is_none()
            && Parent::current().is_none()
        {
            respell(&mut Client::new(pool), &mut draft.submission).await?;
        }
        Ok(draft)
    }

    fn draft_of(
        &self,
        mut inputs: InputList,
        options: Options,
        links: Links,
        caps: Caps,
        source: &Source,
        location: &Location,
    ) -> Result<Draft, Problem> {
        let folder = current_folder()?;
        let mut recipe = Recipe {
            command: self.command.iter().cloned().map(Text::from).collect(),
            shell: self.shell,
            no_placeholders: self.no_placeholders || source.commands().is_some(),
            runs_its_input: source.commands().is_some(),
            folder: folder.into(),
            variables: self.env.iter().cloned().collect(),

            setup: self.setup.clone().map(Text::from),
            container: self.container.as_deref().map(container::image).transpose()?,
            ..Recipe::default()
        };
        let trials = crate::locate::trials(location.path());
        let spared = source
            .file()
            .into_iter()
            .chain([location.path(), &trials])
            .filter_map(|it| it.canonicalize().ok());
        let snapshot = self
            .snapshot
            .as_ref()
            .map(|it| Snapshot::take(it, &mut recipe, &inputs, spared.collect()));
        let snapshot = snapshot.transpose()?;
        let program = Program::of(&recipe);
        program.check()?;
        if let Some(script) =
            program.script().filter(|it| snapshot.as_ref().is_some_and(|all| all.leaves_out(it)))
        {
            say(format!("warning: {} is ignored, and so not frozen", shown_path(&script)));
        }
        let name = self.name.clone().unwrap_or_else(|| match source.commands() {
            Some(file) => {
                Name::nearest(&file.file_stem().unwrap_or_default().to_string_lossy(), "commands")
            }
            None => program.batch_name(),
        });
        recipe.script_digest = program.digest();
        recipe.setup.iter().try_for_each(|setup| check_syntax("--setup", setup))?;
        links.notify.iter().try_for_each(|line| check_syntax("--notify", line))?;
        let stages = stage::attach(&self.stage, &mut recipe, &mut inputs)?;
        let environment = super::ExportList::of(self.export.as_ref(), false)?.into_environment();
        let process_settings = Some(ProcessSettings::current());
        let attachments = Attachments { stages: !self.stage.is_empty(), binds: Vec::new() };
        let mut spec = BatchSpec {
            links,
            caps,
            attachments,
            environment,
            process_settings,
            ..BatchSpec::new(name, recipe, options)
        };
        spec.recipe.fills_variables =
            !self.no_placeholders && placeholders::are_in_variables(&spec, &inputs)?;
        saving::check(&spec)?;
        placeholders::check(&spec, &inputs)?;
        advice::on(&spec).iter().for_each(warn);
        let on_change = OnChange::from(self.choice);
        let placement = self.fleet.clone().map_or(Placement::AsBefore, Placement::Fleet);
        let submission = Submission {
            spec,
            inputs,
            on_change,
            placement,
            parent: None,
            parent_attempt: None,
            stale: Vec::new(),
            typed: crate::typed::line(),
        };
        Ok(Draft { submission, stages, snapshot, lists_all: source.is_whole() })
    }

    /// What the command and its options take from a table.
    fn uses(&self, options: &Options) -> Uses {
        let command = if self.no_placeholders { &[][..] } else { &self.command };
        let values = self.env.iter().map(|(_, value)| value).filter(|_| !self.no_placeholders);
        let others = values
            .chain(&options.outputs.require)
            .chain(&options.saving.until)
            .chain(&options.outputs.makes);
        let words = command.iter().map(|it| it.as_encoded_bytes()).chain(others.map(Text::bytes));
        let is_own = |name: &str| {
            OWN_NAMES.contains(&name) || (name == "previous" && self.links.after_each.is_some())
        };
        let names =
            Vec::from_iter(words.flat_map(braces).map(|(_, it)| String::from_utf8_lossy(it)));
        let is_column = |name: &&Cow<str>| name.starts_with(char::is_alphabetic) && !is_own(name);
        let is_appended = !(self.no_placeholders || options.execution.warm);
        Uses {
            names: names.iter().filter(is_column).map(|it| it.to_string()).collect(),
            first_cell: names.iter().any(|it| VALUE_NAMES.contains(&&**it)),
            otherwise_all: is_appended,
        }
    }
}

/// Spells the paths among the inputs as the batch, or the step before it, has them already.
async fn respell(
    client: &mut Client,
    Submission { spec, inputs, .. }: &mut Submission,
) -> anyhow::Result<()> {
    if !spelling::has_paths(inputs.iter()) {
        return Ok(());
    }
    let (mut known, mut here) = (Vec::new(), spelling::Here::new());
    for name in [&spec.name].into_iter().chain(spec.links.after_each.iter().map(|it| &it.batch)) {
        let latest = answer_of!(Latest, client.query(Query::Latest(name.clone())).await?);
        // If nothing has worked, absolute paths may be the cure, as for a command that changes folder.
        if latest.as_ref().is_some_and(|(_, counts)| counts.failed > 0 && counts.done == 0) {
            here = spelling::Here::nowhere();
        }
        known.push(if latest.is_some() {
            client.inputs(name).await?
        } else {
            InputList::default()
        });
    }
    if known.iter().any(|it| !it.is_empty() && it != inputs) {
        *inputs = here.respell(std::mem::take(inputs), &known);
    }
    Ok(())
}

fn variable(text: OsString) -> Result<(Text, Text), &'static str> {
    Environment::split(text.as_encoded_bytes()).ok_or("write it as NAME=VALUE")
}
