//! A batch whose results come from different versions, in words.

use crate::machine::parts::Parts;
use crate::machine::plan::{mixed_files, mixed_step};
use crate::machine::tasks::Batch;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::{Text, first_few};

const FILES_NAMED: usize = 3;

/// Says so if the batch's results, or those of a step before it, come from different versions.
pub fn mixed(parts: &Parts, batch: &Batch) -> Option<Problem> {
    let step = mixed_step(parts, batch)?;
    let (name, folder) = (step.name(), step.latest().recipe.folder.path());
    let shown =
        |it: &&Text| Text::from(it.path().strip_prefix(folder).unwrap_or(it.path())).to_string();
    let files = first_few(&mixed_files(parts, step), FILES_NAMED, shown).join(", ");
    let hint = format!(
        "`scavenge retry --redo-stale {name}` computes those of earlier versions again, and \
         `scavenge retry --keep-done {name}` accepts them"
    );
    Some(
        Problem::tasks(
            format!("the results of {name} come from different versions of {files}"),
            hint,
        )
        .about(ProblemKind::Outdated),
    )
}
