//! What asking for work again does about its stale results.

use super::{Check, Finding, Kind, Stale};
use crate::client::{Client, answer_of};
use crate::render::{say, warn};
use clap::Args;
use scavenge_common::ids::Name;
use scavenge_common::problem::{Fault, Problem, ProblemKind};
use scavenge_common::protocol::client::{
    Answer, OnChange, Query, Request, Selection, SetAside, Submission,
};
use scavenge_common::spec::Previous;
use scavenge_common::text::{Text, counted, harmless};
use std::collections::BTreeSet;

#[derive(Args, Clone, Copy)]
#[group(multiple = false)]
pub struct Choice {
    /// Compute again the results whose script, modules, settings or variables have changed
    #[arg(long)]
    redo_stale: bool,
    /// Accept those results as they are, and run the rest the new way
    #[arg(long)]
    keep_done: bool,
    /// Compute all of these tasks again from nothing; their results are set aside, not deleted
    #[arg(long)]
    pub redo: bool,
}

impl From<Choice> for OnChange {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice { redo: true, .. } => Self::Redo,
            Choice { redo_stale: true, .. } => Self::RedoStale,
            Choice { keep_done: true, .. } => Self::KeepDone,
            _ => Self::Refuse,
        }
    }
}

/// What is left to do about stale results once a submission has been taken.
#[derive(Default)]
pub struct Settlement {
    stale: Stale,
    /// The stale tasks that the submission's own have added.
    children: Vec<Selection>,
}

/// Checks the results that a submission asks for again, and names in it those to be computed anew.
pub async fn before_submitting(
    client: &mut Client,
    work: &mut Submission,
) -> anyhow::Result<Settlement> {
    let (name, choice) = (work.spec.name.clone(), work.on_change);

    if choice != OnChange::KeepDone {
        let mut awaited = steps_before(client, work.spec.links.after_each.as_ref()).await?;
        awaited.extend(work.spec.links.after.clone());
        check_awaited(client, &awaited).await?;
    }
    let Some((old, counts)) = answer_of!(Latest, client.query(Query::Latest(name.clone())).await?)
    else {
        return Ok(Settlement::default());
    };

    let (then, now) = (old.recipe.original_folder(), work.spec.recipe.original_folder());
    if then != now
        && counts.done + counts.unfinished() > 0
        && !old.is_job_script()
        && then.canonicalize().is_ok_and(|it| it != now)
    {
        let own = Name::nearest(
            &format!("{name}-{}", now.file_name().unwrap_or_default().display()),
            "other",
        );
        let cause = format!("batch {name} is the work of another folder, {}", Text::from(then));
        return Err(Problem::usage(
            cause,
            format!("add --name {own} to give this folder a batch of its own"),
        )
        .about(ProblemKind::OtherWork)
        .into());
    }
    if counts.done == 0 || choice == OnChange::Redo {
        return Ok(Settlement::default());
    }
    let numbers =
        answer_of!(Numbers, client.query(Query::Numbers(name.clone(), work.inputs.clone())).await?);
    let known = counts.total() as u32;
    let listed = Selection::Tasks(
        name.clone(),
        super::ranges(BTreeSet::from_iter(numbers.into_iter().filter(|it| *it <= known))),
    );
    let how = Check {
        asked: Some(&work.spec),
        accepts: choice == OnChange::KeepDone,
        ..Check::default()
    };
    let stale = Stale::among(client, &Selection::Family(listed.into()), how).await?;
    let causes = Vec::from_iter(stale.shared_changes().map(|it| it.1));
    if choice == OnChange::Refuse && !causes.is_empty() {
        let mut differences = old.recipe.differences(&work.spec.recipe);
        differences.retain(|it| !it.starts_with("command was:"));
        let hint = "add --redo-stale to compute just those again, --keep-done to accept them as they are, or --redo to \
                    compute all that are listed; --name starts another batch";
        return Err(Problem::usage(
            Vec::from_iter(causes.into_iter().chain(differences)).join("\n"),
            hint,
        )
        .about(ProblemKind::OtherWork)
        .into());
    }
    let is_redone = |it: &Finding| !it.is_a_job && it.kind().is_some();
    work.stale = stale.numbers(&name, is_redone);
    let others =
        stale.batches.keys().filter(|it| **it != name).map(|it| (it, stale.numbers(it, is_redone)));
    let children = others
        .filter(|it| !it.1.is_empty())
        .map(|(batch, it)| Selection::Tasks(batch.clone(), it))
        .collect();
    Ok(Settlement { stale, children })
}

/// The steps of a pipeline that lead up to one with this link.
async fn steps_before(client: &mut Client, link: Option<&Previous>) -> anyhow::Result<Vec<Name>> {
    let (mut steps, mut next) = (Vec::new(), link.map(|it| it.batch.clone()));
    while let Some(name) = next {
        let spec = answer_of!(BatchSpec, client.query(Query::BatchSpec(name.clone())).await?);
        steps.splice(..0, spec.iter().map(|_| name.clone()));
        next = spec.and_then(|it| Some(it.links.after_each.as_ref()?.batch.clone()));
    }
    Ok(steps)
}

/// Refuses to run after a batch whose results are missing or stale.
async fn check_awaited(client: &mut Client, batches: &[Name]) -> anyhow::Result<()> {
    for batch in batches {
        let Ok(stale) =
            Stale::among(client, &Selection::Named(batch.to_string()), Check::default()).await
        else {
            continue;
        };
        let first = [Kind::Missing, Kind::Own, Kind::Shared]
            .iter()
            .find_map(|it| stale.problems(*it).pop());
        if let Some(Problem { cause, hint, kind, .. }) = first {
            let hint = format!("{hint}; with --keep-done, this runs on what is there");
            return Err(Problem { fault: Fault::Usage, cause, hint, kind }.into());
        }
    }
    Ok(())
}

impl Settlement {
    /// Says what would be computed again, and why.
    pub fn foretell(&self) {
        self.stale.tell_of_redoing();
        self.stale
            .shared_changes()
            .for_each(|(_, words)| say(Vec::from_iter(words.lines().map(harmless)).join("\n  ")));
    }

    pub async fn carry_out(mut self, client: &mut Client) -> anyhow::Result<()> {
        self.stale.amend(client).await?;
        self.stale.tell_of_redoing();
        if !self.children.is_empty() {
            client
                .request(Request::Retry { tasks: Selection::Several(self.children), redo: true })
                .await?;
        }
        Ok(())
    }
}

/// Does what `retry` does about stale results. Returns how many tasks that has requeued.
pub async fn on_retry(
    client: &mut Client,
    tasks: &Selection,
    choice: Choice,
) -> anyhow::Result<(u64, SetAside)> {
    let mut stale =
        Stale::among(client, tasks, Check { accepts: choice.keep_done, ..Check::default() })
            .await?;
    let amended = stale.amend(client).await?;
    // A step that is computed again must not build on a stale step before it.
    for name in
        Vec::from_iter(stale.batches.iter().filter(|it| !it.1.is_empty()).map(|it| it.0.clone()))
    {
        let spec = answer_of!(BatchSpec, client.query(Query::BatchSpec(name)).await?);
        for step in
            steps_before(client, spec.as_ref().and_then(|it| it.links.after_each.as_ref())).await?
        {
            let found =
                Stale::among(client, &Selection::Named(step.to_string()), Check::default()).await?;
            stale.batches.extend(found.batches);
        }
    }
    if choice.keep_done {
        say(format!("accepted {}", counted(amended, "result")));
    } else if !choice.redo_stale {
        stale.problems(Kind::Shared).iter().for_each(warn);
    }
    stale.tell_of_redoing();
    let is_redone =
        |it: &Finding| it.is_redone_unasked() || (choice.redo_stale && it.kind().is_some());
    if stale.count(is_redone) == 0 {
        return Ok(Default::default());
    }
    match client.request(Request::Retry { tasks: stale.selection(is_redone), redo: true }).await? {
        Answer::Requeued(count, set_aside) => Ok((count, set_aside)),
        _ => anyhow::bail!(crate::client::WRONG_ANSWER),
    }
}
