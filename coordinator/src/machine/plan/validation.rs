//! Whether a submission's options suit each task that they would hold for, and whether its inputs
//! suit the later steps that would get them.

use crate::machine::numbers::Numbers;
use crate::machine::tasks::{Batch, Tasks};
use scavenge_common::ids::Name;
use scavenge_common::input::{InputList, InputRef};
use scavenge_common::makes;
use scavenge_common::problem::Problem;
use scavenge_common::spec::MOST_CLASSES;
use scavenge_common::spec::{BatchSpec, Links, Recipe};
use scavenge_common::template::code;
use scavenge_common::text::Text;
use std::collections::BTreeSet;
use std::path::PathBuf;

pub struct Proposal<'a> {
    pub spec: &'a BatchSpec,
    /// The links that the batch will have, which may be those that it has had.
    pub links: &'a Links,
    pub inputs: &'a InputList,
    /// The task number of each input.
    pub numbers: &'a [u32],
}

pub fn check(tasks: &Tasks, proposal: &Proposal) -> Result<(), Problem> {
    check_previous(tasks, proposal)?;
    check_own(tasks, proposal)?;
    // A job is new, so no step comes after it yet.
    let mut unvisited =
        Vec::from_iter((!proposal.spec.is_job_script()).then_some(&proposal.spec.name));
    while let Some(name) = unvisited.pop() {
        for step in tasks.batches() {
            let Some(link) = step.spec().links.after_each.as_ref().filter(|it| it.batch == *name)
            else {
                continue;
            };
            if proposal.spec.attachments.stages {
                return Err(staged_step());
            }
            if link.gives_inputs {
                check_next_step(tasks, step, proposal.inputs)?;
                unvisited.push(step.name());
            }
        }
    }
    Ok(())
}

fn check_next_step(tasks: &Tasks, step: &Batch, inputs: &InputList) -> Result<(), Problem> {
    let (spec, numbers) = (step.latest(), step.inputs.numbers_for(inputs));
    let proposal = Proposal { spec, links: &step.spec().links, inputs, numbers: &numbers };
    let outcome = code::refuse(&spec.recipe, &spec.options, inputs.iter());
    outcome.and_then(|()| check_own(tasks, &proposal)).map_err(|problem| Problem {
        cause: format!("batch {} gets these inputs too, and {}", step.name(), problem.cause),
        ..problem
    })
}

fn check_own(tasks: &Tasks, proposal: &Proposal) -> Result<(), Problem> {
    if !proposal.spec.options.resources.columns.is_empty() {
        check_columns(tasks.named(&proposal.spec.name), proposal)?;
    }
    if proposal.spec.options.outputs.makes.is_empty() {
        Ok(())
    } else {
        check_paths(tasks, proposal)
    }
}

impl Proposal<'_> {
    fn listed(&self) -> impl Iterator<Item = (u32, &InputRef)> {
        self.numbers.iter().copied().zip(self.inputs.iter())
    }

    fn unlisted<'a>(&self, old: &'a Batch) -> impl Iterator<Item = (u32, &'a InputRef)> + use<'a> {
        let listed = Numbers::from_iter(self.numbers);
        (1..).zip(old.inputs.all().iter()).filter(move |(number, _)| !listed.contains(*number))
    }
}

fn check_previous(tasks: &Tasks, proposal: &Proposal) -> Result<(), Problem> {
    let Some(link) = &proposal.links.after_each else { return Ok(()) };
    let (before, old) = (tasks.find(&link.batch)?, tasks.named(&proposal.spec.name));
    if proposal.spec.attachments.stages || before.spec().attachments.stages {
        return Err(staged_step());
    }
    let relinked = old
        .filter(|old| old.spec().links.after_each.as_ref().is_none_or(|it| it.batch != link.batch));
    let mut inputs =
        proposal.inputs.iter().chain(relinked.into_iter().flat_map(|it| it.inputs.all().iter()));
    let Some(stray) = inputs.find(|input| before.inputs.find(input).is_none()) else {
        return Ok(());
    };
    Err(Problem::usage(
        format!(
            "--after-each: {} has no task for the input {}",
            link.batch,
            Text::from(stray.value())
        ),
        "leave the source out, to take that batch's inputs; a table's rows must have the same columns and cells in both",
    ))
}

fn staged_step() -> Problem {
    Problem::usage(
        "--after-each cannot link batches that use --stage, as a staged file makes an input another one",
        "freeze the file with --snapshot instead, or wait for the whole batch with --after",
    )
}

fn check_columns(old: Option<&Batch>, proposal: &Proposal) -> Result<(), Problem> {
    let (name, columns) = (&proposal.spec.name, &proposal.spec.options.resources.columns);
    let classes = old.into_iter().flat_map(Batch::classes);
    let mut kinds = BTreeSet::from_iter(classes.map(|class| *class.cells));
    for (number, row) in proposal.listed() {
        let (cells, hint) = (columns.read(row), "correct the table, or give the option a value");
        kinds.insert(
            cells.map_err(|cause| Problem::usage(format!("{name}/{number} {cause}"), hint))?,
        );
        if kinds.len() > MOST_CLASSES {
            let cause = format!(
                "the rows of {name} have more than {MOST_CLASSES} different sets of options"
            );
            return Err(Problem::usage(
                cause,
                "round the values in those columns up, so that more are alike",
            ));
        }
    }
    Ok(())
}

/// One `--makes` path, and the task that has it.
type MadePath<'a> = (PathBuf, &'a Name, u32);

fn check_paths(tasks: &Tasks, proposal: &Proposal) -> Result<(), Problem> {
    let (BatchSpec { name, recipe, .. }, makes) =
        (proposal.spec, &proposal.spec.options.outputs.makes);
    let mut claims: Vec<MadePath> = Vec::new();
    let mut claim = |name, patterns: &[Text], recipe: &Recipe, (number, input)| {
        claims.extend(
            makes::paths(patterns, recipe, input, number).into_iter().map(|it| (it, name, number)),
        );
    };
    proposal.listed().for_each(|task| claim(name, makes, recipe, task));
    for batch in tasks.batches() {
        let mut claim_own = |task @ (number, _)| {
            let BatchSpec { options, recipe, .. } = batch.spec_of(number);
            claim(batch.name(), &options.outputs.makes, recipe, task)
        };
        if batch.name() == name {
            proposal.unlisted(batch).for_each(&mut claim_own);
        } else if batch.classes().any(|class| !class.options.outputs.makes.is_empty()) {
            let all = (1..).zip(batch.inputs.all().iter());
            let live = all.filter(|(number, _)| batch.task(*number).is_some_and(|it| it.may_run()));
            live.for_each(claim_own);
        }
    }
    claims.sort_unstable();
    claims.dedup();
    let shown =
        |(path, ..): &MadePath| Text::from(path.strip_prefix(recipe.folder.path()).unwrap_or(path));
    if let Some((path, ..)) =
        claims.iter().find(|it| it.1 == name && recipe.folder.path().starts_with(&it.0))
    {
        let cause =
            format!("--makes names {}, which holds the working folder", Text::from(&**path));
        return Err(Problem::usage(cause, "name only what one task writes"));
    }
    let Some([outer, inner]) = claims.windows(2).find(|two| two[1].0.starts_with(&two[0].0)) else {
        return Ok(());
    };
    let [one, other] = [outer, inner].map(|(_, name, number)| format!("{name}/{number}"));
    let cause = match outer.0 == inner.0 {
        true => format!("{one} and {other} would both make {}", shown(outer)),
        false => format!(
            "{other} would make {}, which lies inside {} of {one}",
            shown(inner),
            shown(outer)
        ),
    };
    Err(Problem::usage(cause, "give each task paths of its own, as in --makes 'out/{/.}.h5'"))
}
