//! What a submission changes in the options of its batch's tasks.

use crate::machine::plan::Admission;
use crate::machine::tasks::{OptionsTarget, Task, Tasks, given};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::spec::BatchSpec;
use scavenge_common::spec::flags::Flags;
use scavenge_common::text::counted;
use std::collections::{BTreeMap, BTreeSet};

/// What a submission that has yet to be applied will change, and a warning if that reaches tasks
/// that it does not list.
pub fn changes_of(
    tasks: &Tasks,
    spec: &BatchSpec,
    admission: &Admission,
) -> (Vec<String>, Option<Problem>) {
    let Some(batch) = tasks.named(&spec.name) else { return Default::default() };
    // For each group, how many of its tasks are neither done nor listed.
    let (mut unlisted, mut listed) = (BTreeMap::<_, u64>::new(), BTreeSet::new());
    for class in batch.classes.all() {
        *unlisted.entry(class.class_key.group).or_default() +=
            class.counts.total() - class.counts.done;
    }
    for number in admission.listed.iter().take_while(|number| *number <= admission.known) {
        let group = batch.classes.group_of(number);
        listed.insert(group);
        if !batch.task(number).is_some_and(Task::is_done) {
            unlisted.entry(group).and_modify(|count| *count -= 1);
        }
    }
    let is_for_all = matches!(admission.target, OptionsTarget::Batch { .. });
    let changes = |group| {
        let old = given(&batch.record, group);
        let new = admission.target.outcome(old, &spec.options, batch.options());
        let new_spec = if is_for_all { spec } else { batch.spec() };
        Flags::of_task(batch.spec(), old).changes_to(&Flags::of_task(new_spec, &new))
    };
    let all =
        |groups: Vec<_>| Vec::from_iter(BTreeSet::from_iter(groups.into_iter().flat_map(changes)));
    unlisted.retain(|group, count| is_for_all && *count > 0 && !changes(*group).is_empty());
    listed.extend(is_for_all.then_some(None));
    let warning = (!unlisted.is_empty()).then(|| {
        let (name, count) = (batch.name(), counted(unlisted.values().sum::<u64>(), "task"));
        let changes = all(unlisted.into_keys().collect()).join(", ");
        Problem::usage(
            format!("this command also changes {count} of {name} that it does not list: {changes}"),
            "the earlier command changes them back, and --only-listed keeps a command's options to its own inputs",
        )
        .about(ProblemKind::OptionsChanged)
    });
    (all(listed.into_iter().collect()), warning)
}
