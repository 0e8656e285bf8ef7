//! The result of the step before, which a purge or a `remove` may take at any moment.

use super::Paths;
use crate::machine::Work;
use scavenge_common::output::FolderSize;
use scavenge_common::verdict::Failure;
use scavenge_common::{fresh, tree};

/// Fails unless `{previous}` holds all that it was published with.
pub fn check(Work { assignment, spec }: &Work, paths: &Paths) -> Result<(), Failure> {
    let Some((folder, size)) = paths.previous.as_ref().zip(assignment.previous_size) else {
        return Ok(());
    };
    let entries = fresh::exists(folder).unwrap_or(true).then(|| tree::list(folder).ok()).flatten();
    match (entries, spec.links.after_each.as_ref().zip(assignment.previous)) {
        (Some(entries), _) if !FolderSize::of(&entries).falls_short_of(size) => Ok(()),
        (_, link) => Err(Failure::PreviousGone(
            link.map(|(it, number)| format!("{}/{number}", it.batch)).unwrap_or_default(),
        )),
    }
}
