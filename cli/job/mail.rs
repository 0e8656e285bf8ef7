//! `--mail-type`: one mail for the job or array. Only Slurm knows how mail leaves the cluster, so Slurm
//! sends it, for a tiny job that is named after the outcome.

use crate::render::warn;
use scavenge_common::fleet::Site;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;

use scavenge_common::text::{Text, command_line};
use scavenge_deploy::slurm::options;
use scavenge_deploy::slurm::sbatch::{Line, Resources};
use scavenge_worker::job_script::shims::real;

/// The line of bash for `--notify` that has the mail sent, if the job asks for one.
pub fn command(line: &Line, job: &Resources, name: &Name, site: &Site) -> Option<Text> {
    let kinds = kinds(line);
    let asks = |words: &[&str]| words.iter().any(|word| names(&kinds, word));
    let condition = match (asks(&["END", "ALL"]), asks(&["FAIL", "TIME_LIMIT"])) {
        (true, _) => "true",
        (_, true) => "((SCAVENGE_DONE < SCAVENGE_TOTAL))",
        _ if kinds.is_empty() || asks(&["NONE"]) => return None,
        _ => {
            warn(&Problem::usage(
                "no mail will be sent: a job has one, at its end",
                "add --mail-type=END",
            ));
            return None;
        }
    };
    let sbatch = Text::from(real("sbatch").ok()?.get_program().to_owned());
    let site = site.0.clone().unwrap_or_default();
    let mut words: Vec<Text> = vec!["env".into(), "-i".into()];
    words.extend(site.iter().map(|(name, it)| [name.as_bytes(), b"=", it.bytes()].concat().into()));
    words.extend([sbatch, "--mail-type=END,FAIL".into(), "--output=/dev/null".into()]);
    words.extend(line.words(|name| name == "mail-user"));
    let submit = |place: &[String]| {
        let all =
            Vec::from_iter(words.iter().cloned().chain(place.iter().map(|it| Text::from(&**it))));
        format!(
            r#"{} --time=1 --job-name="{name} $SCAVENGE_BATCH: $SCAVENGE_DONE of $SCAVENGE_TOTAL done" --wrap="exit $((SCAVENGE_DONE < SCAVENGE_TOTAL))""#,
            command_line(&all).lossy()
        )
    };
    // Try a small job first, and then a pilot's options: some partitions take no job without a GPU.
    let (small, whole) = (options::keeping_the_payer(Vec::new(), &job.for_pilots), &job.for_pilots);
    Some(format!("if {condition}; then {} || {}; fi", submit(&small), submit(whole)).into())
}

/// The kinds of mail in every `--mail-type`, as sbatch adds them up.
fn kinds(line: &Line) -> Vec<String> {
    let given = line.options.iter().filter(|(name, _)| name == "mail-type");
    let lists = given.filter_map(|(_, list)| Some(list.as_ref()?.lossy().to_uppercase()));
    lists.flat_map(|list| Vec::from_iter(list.split([',', ' ']).map(str::to_owned))).collect()
}

/// Whether `kinds` includes `kind`. TIME_LIMIT_90 counts as TIME_LIMIT.
fn names(kinds: &[String], kind: &str) -> bool {
    kinds.iter().any(|it| it.starts_with(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_not_found_within_another() {
        let line = Line::parse(&["--mail-type=FAIL,INVALID_DEPEND,TIME_LIMIT_90".into()], &[]);
        let kinds = kinds(&line.unwrap());
        let found = ["FAIL", "TIME_LIMIT", "END"].map(|kind| names(&kinds, kind));
        assert_eq!(found, [true, true, false]);
    }
}
