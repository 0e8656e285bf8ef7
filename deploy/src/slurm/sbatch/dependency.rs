//! sbatch's `--dependency`.

use super::Line;
use scavenge_common::ids::JobId;
use scavenge_common::problem::Problem;
use scavenge_common::spec::{Condition, Dependencies, Dependency};

/// What the job waits for. The ids and names stay as they were typed, except those that `own` turns
/// into the calling job, and its task if only that is meant.
pub fn dependencies(
    line: &Line,
    own: impl Fn(&str) -> Option<(String, Option<u32>)>,
) -> Result<Dependencies, Problem> {
    let text = line.value("dependency").map(|it| it.lossy()).unwrap_or_default();
    let refuse = |reason: &str, hint: &str| {
        let text = scavenge_common::text::harmless(&text);
        Problem::usage(format!("--dependency={text} cannot work here: {reason}"), hint)
    };
    let kills = line.value("kill-on-invalid-dep");
    let mut all = Dependencies {
        one_is_enough: text.contains('?'),
        cancels_if_broken: kills.is_some_and(|it| it.bytes().eq_ignore_ascii_case(b"yes")),
        ..Dependencies::default()
    };
    if all.one_is_enough && text.contains(',') {
        return Err(refuse("it has both , and ?", "use only one of them, as for sbatch"));
    }
    // sbatch takes 0 for no dependency.
    for part in text.split([',', '?']).filter(|part| !["", "0"].contains(part)) {
        let (kind, jobs) = part.split_once(':').unwrap_or(("", part));
        let condition = match (&*kind.to_lowercase(), jobs) {
            ("", _) if jobs.eq_ignore_ascii_case("singleton") => {
                all.is_singleton = true;
                continue;
            }
            ("" | "afterany" | "afterburstbuffer", _) => Condition::Ended,
            ("after", _) => Condition::Started,
            ("afterok", _) => Condition::Succeeded,
            ("afternotok", _) => Condition::Failed,
            ("aftercorr", _) => Condition::EachSucceeded,
            _ => return Err(refuse(&format!("there is no {kind}"), KINDS)),
        };
        for job in jobs.split(':') {
            let job = job.trim_end_matches("_*");
            let (job, number) = own(job).unwrap_or((job.to_owned(), None));
            if JobId::with_index(&job).is_some_and(|(id, _)| !id.is_made_up()) {
                let hint =
                    "give an id that `scavenge sbatch` printed; sbatch itself can wait for Slurm's";
                return Err(refuse(&format!("{job} is a job of Slurm's"), hint));
            } else if job.contains('+') {
                return Err(refuse(
                    "a job cannot wait for a time",
                    "leave out the + and its minutes",
                ));
            }
            let hint = "check that the earlier call printed an id; --parsable prints the id alone";
            let batch =
                job.parse().map_err(|_| refuse(&format!("{job:?} is not a job's id"), hint))?;
            all.on.push(Dependency { condition, batch, number });
        }
    }
    Ok(if all.is_empty() { Dependencies::default() } else { all })
}

const KINDS: &str = "use after, afterany, afterok, afternotok, aftercorr or singleton";
