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
use scavenge_common::text::{Text, counted};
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
    if !client.pool.is_stopped() {
        client.connect_or_start().await?;
    }
    if choice != OnChange::KeepDone {
        check_awaited(client, &work.spec.links.after).await?;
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

/// Refuses to run after a batch that lacks results.
async fn check_awaited(client: &mut Client, batches: &[Name]) -> anyhow::Result<()> {
    for batch in batches {
        let Ok(stale) =
            Stale::among(client, &Selection::Named(batch.to_string()), Check::default()).await
        else {
            continue;
        };
        if let Some(Problem { cause, hint, kind, .. }) = stale.problems(Kind::Missing).pop() {
            let hint = format!("{hint}; with --keep-done, this runs without them");
            return Err(Problem { fault: Fault::Usage, cause, hint, kind }.into());
        }
        [Kind::Own, Kind::Shared]
            .iter()
            .flat_map(|it| stale.problems(*it))
            .for_each(|it| warn(&it));
    }
    Ok(())
}

impl Settlement {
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
