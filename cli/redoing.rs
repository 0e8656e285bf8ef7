//! What the user is told of tasks that run again.

use crate::render::say;
use scavenge_common::ids::Name;

use scavenge_common::protocol::client::SetAside;
use scavenge_common::spec::Recipe;
use scavenge_common::text::counted;

pub fn report(set_aside: SetAside) {
    if let Some(losses) = losses(set_aside) {
        say(format!("set aside {losses}"));
    }
}

fn losses(SetAside { results, checkpoints }: SetAside) -> Option<String> {
    let kinds = [(results, "result"), (checkpoints, "checkpoint")];
    let kinds = kinds.into_iter().filter(|(count, _)| *count > 0);
    kinds
        .map(|(count, noun)| counted(count, noun))
        .reduce(|one, other| format!("{one} and {other}"))
}

/// The note that requeued tasks run as they were submitted. With no `recipes`, they are jobs.
pub fn as_submitted(recipes: &[(Name, Recipe)]) -> String {
    let has_snapshot = recipes.iter().any(|(_, it)| it.snapshot.is_some());
    let what = if has_snapshot { "the variables and the snapshot" } else { "the variables" };
    let how = match recipes.is_empty() {
        true => "submit the job again",
        false if has_snapshot => {
            "type their `scavenge run` command again, with --keep-done or --redo"
        }
        false => "type their `scavenge run` command again",
    };
    format!("note: they run with {what} of their submission; to give new ones, {how}")
}
