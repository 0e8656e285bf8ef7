//! `repair`, and the check of the store that it and a coordinator rely on.

use crate::exit;
use crate::locate::Location;
use crate::render::{self, say, shown_path};
use scavenge_common::problem::Problem;
use scavenge_common::text::counted;
use scavenge_coordinator::check;
use scavenge_coordinator::repair::{self, Repair, RepairedBatch};

const MOST_NAMED: usize = 5;

pub fn repair(location: Location) -> anyhow::Result<()> {
    let Some(Repair { batches, kept_in, had_whole_ledger, unclaimed }) =
        repair::repair(&location.open()?)?
    else {
        say("the pool's store is whole, and nothing was changed");
        return Ok(());
    };
    for RepairedBatch { name, tasks, done, resuming } in &batches {
        let resuming = match resuming {
            0 => String::new(),
            count => format!(", {count} of them with a checkpoint"),
        };
        say(format!("batch {name}: {done} done, {} waiting{resuming}", tasks - done));
    }
    say(format!("the damaged files are kept in {}", shown_path(&kept_in)));
    render::warn(&Problem::pool(
        "only a task's folder in results/ could show that it is done. Tasks that failed, were \
         cancelled or left no output wait again, and the \
         history of attempts is lost",
        "`scavenge cancel` any that should not run; your `scavenge run` command then goes on",
    ));
    if !had_whole_ledger {
        render::warn(&Problem::pool(
            "the pool's second copy of its submissions is damaged or gone too, so batches, inputs \
             and later changes to them may be missing",
            "run their commands again",
        ));
    }
    if !unclaimed.is_empty() {
        let named: Vec<_> =
            unclaimed.iter().take(MOST_NAMED).map(|it| shown_path(it).to_string()).collect();
        let folders = counted(unclaimed.len(), "folder");
        render::warn(&Problem::pool(
            format!(
                "the inputs of the results are not known for certain, so these have been moved, in {folders}, such as:\n{}",
                named.join("\n")
            ),
            "nothing deletes or overwrites them there",
        ));
    }
    Ok(())
}

/// Checks a copy of the store, and prints any problem as JSON.
pub fn check_store(location: Location) -> anyhow::Result<()> {
    let tell = |outcome: anyhow::Result<()>| {
        let problem = outcome.as_ref().err().and_then(|it| it.downcast_ref::<Problem>());
        let _ = problem.map(render::json);
        exit::report(outcome)
    };
    exit::on_any_panic(tell);
    let judged = check::Copy::of(&location.open()?).inspect_err(|it| _ = render::json(it));
    Ok(judged.map(drop)?)
}
