//! Whether a batch's results come from different versions of the files that its tasks share.

use super::pipeline::steps_back_from;
use crate::machine::parts::Parts;
use crate::machine::tasks::Batch;
use scavenge_common::ids::BatchId;
use scavenge_common::receipt::path_key;
use scavenge_common::text::Text;
use std::collections::BTreeSet;

/// The batch itself, those that its tasks add to, and those whose tasks add to it.
pub fn family(parts: &Parts, id: BatchId) -> BTreeSet<BatchId> {
    let elders =
        parts.lineage.parents().filter(|it| parts.lineage.child_batches_of(*it).contains(&id));
    elders.chain(parts.lineage.child_batches_of(id)).chain([id]).collect()
}

/// The files that have differed. What the family itself writes is meant to, and a job is held to nothing.
pub fn mixed_files<'a>(parts: &'a Parts, batch: &'a Batch) -> Vec<&'a Text> {
    if batch.sources.differing().next().is_none() || batch.spec().is_job_script() {
        return Vec::new();
    }
    let family = Vec::from_iter(
        family(parts, batch.id()).into_iter().filter_map(|it| parts.tasks.batch(it)),
    );
    let is_written =
        |path: &Text| family.iter().any(|it| it.sources.written().contains(&path_key(path.path())));
    batch.sources.differing().filter(|it| !is_written(it)).collect()
}

/// The batch itself if it is mixed, or else the nearest step before it that is.
pub fn mixed_step<'a>(parts: &'a Parts, batch: &'a Batch) -> Option<&'a Batch> {
    steps_back_from(&parts.tasks, batch).find(|it| !mixed_files(parts, it).is_empty())
}
