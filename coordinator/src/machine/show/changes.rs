//! What a submission changes in the options of its batch's tasks.

use crate::machine::plan::Admission;
use crate::machine::tasks::Tasks;
use scavenge_common::spec::BatchSpec;
use scavenge_common::spec::flags::Flags;
use std::collections::BTreeSet;

/// What a submission that has yet to be applied will change, in words. With `keeps_homes`, tasks
/// go on running where they did.
pub fn changes_of(
    tasks: &Tasks,
    spec: &BatchSpec,
    admission: &Admission,
    keeps_homes: bool,
) -> Vec<String> {
    let Some(batch) = tasks.named(&spec.name) else { return Vec::new() };
    let (old, Admission { links, caps, .. }) = (batch.spec(), admission);
    let mut changes = BTreeSet::from_iter(
        Flags::of_batch(&old.links, &old.caps).changes_to(&Flags::of_batch(links, caps)),
    );
    for group in batch.groups.split(&admission.listed_again()).into_keys() {
        let (old, mut new) = (&batch.groups.get(group).spec.options, spec.options.clone());
        if keeps_homes {
            new.home = old.home.clone();
        }
        changes.extend(Flags::of_task(old).changes_to(&Flags::of_task(&new)));
    }
    changes.into_iter().collect()
}
