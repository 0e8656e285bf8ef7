//! From fleet options to sbatch's arguments, and what those ask for.

use scavenge_common::fleet::PilotShape;
use scavenge_common::problem::Problem;
use scavenge_common::seats::{Capacity, Needs, WHOLE_GPU};
use scavenge_common::time::seconds;
use std::time::Duration;

/// Variables by which people set their defaults. Pilots go in with a clean environment, perhaps
/// from another host, so these become arguments.
const DEFAULTS: [(&str, &str, &str); 4] = [
    ("SBATCH_PARTITION", "--partition", "-p"),
    ("SBATCH_ACCOUNT", "--account", "-A"),
    ("SBATCH_QOS", "--qos", "-q"),
    ("SBATCH_RESERVATION", "--reservation", ""),
];

/// Options that would hide a pilot from us, or make it something else.
const RESERVED: [(&str, &str); 8] = [
    ("--job-name", "-J"),
    ("--array", "-a"),
    ("--output", "-o"),
    ("--chdir", "-D"),
    ("--clusters", "-M"),
    ("--wait", "-W"),
    ("--wrap", ""),
    ("--export", ""),
];

/// Completes `arguments` with what tasks with these `needs` call for.
pub fn complete(
    mut arguments: Vec<String>,
    needs: Needs,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Vec<String>, PilotShape), Problem> {
    if let Some((long, _)) = RESERVED.iter().find(|it| value(&arguments, it.0, it.1).is_some()) {
        return Err(Problem::usage(
            format!("pilots cannot be given sbatch's {long}: scavenge relies on its own setting"),
            "leave it out of --sbatch",
        ));
    }
    // sbatch would take a stray word for the script to run.
    let takes_a_value = |at: usize| arguments[at].starts_with('-') && !arguments[at].contains('=');
    let is_stray =
        |&at: &usize| !arguments[at].starts_with('-') && (at == 0 || !takes_a_value(at - 1));
    if let Some(at) = (0..arguments.len()).find(is_stray) {
        let cause = format!("{:?} is not an option of sbatch", arguments[at]);
        return Err(Problem::usage(cause, "write it as in --sbatch=--nice=10"));
    }
    for (name, long, short) in DEFAULTS {
        if let (None, Some(default)) = (value(&arguments, long, short), variable(name)) {
            arguments.push(format!("{long}={default}"));
        }
    }
    let gpus = gpus_asked(&arguments).unwrap_or_else(|| {
        let gpus = needs.gpus.map_or(1, |gpus| gpus.div_ceil(WHOLE_GPU));
        arguments.extend((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
        gpus
    });
    let cpus = cpus_asked(&arguments, gpus).unwrap_or_else(|| {
        let on_gpus = gpus > 0 && needs.gpus != Some(0);
        let by_gpus = Capacity { gpus, cpus: 0, slots: Some(u32::MAX) }.seats_for(needs);
        let seats = if on_gpus { by_gpus.max(1) } else { 1 };
        let cpus = seats.saturating_mul(needs.cpus.unwrap_or(1).max(1));
        arguments.push(format!("--cpus-per-task={cpus}"));
        cpus
    });
    let lifetime = value(&arguments, "--time", "-t").and_then(parse_time);
    Ok((arguments, PilotShape { capacity: Capacity { gpus, cpus, slots: None }, lifetime }))
}

/// `arguments`, with the partition, account and QOS of `earlier` unless they name any of the three.
/// Those decide who pays, so a change of something else must not drop them.
pub fn keeping_the_payer(mut arguments: Vec<String>, earlier: &[String]) -> Vec<String> {
    let payer = [("--partition", "-p"), ("--account", "-A"), ("--qos", "-q")];
    if payer.iter().all(|(long, short)| value(&arguments, long, short).is_none()) {
        let kept = |(long, short)| Some(format!("{long}={}", value(earlier, long, short)?));
        arguments.splice(..0, payer.into_iter().filter_map(kept));
    }
    arguments
}

/// The partition that `arguments` name.
pub fn partition(arguments: &[String]) -> Option<&str> {
    value(arguments, "--partition", "-p")
}

/// `arguments`, also keeping pilots off `nodes`. Of two `--exclude`s sbatch takes the last.
pub(crate) fn excluding(arguments: &[String], nodes: &[String]) -> Vec<String> {
    let theirs = value(arguments, "--exclude", "-x");
    let all: Vec<&str> = theirs.into_iter().chain(nodes.iter().map(String::as_str)).collect();
    let ours = (!nodes.is_empty()).then(|| format!("--exclude={}", all.join(",")));
    arguments.iter().cloned().chain(ours).collect()
}

/// The last value of an option, in any of getopt's spellings.
fn value<'a>(arguments: &'a [String], long: &str, short: &str) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(at, argument)| {
        let next = || arguments.get(at + 1).map_or("", String::as_str);
        match (argument.strip_prefix(long), argument.strip_prefix(short)) {
            (Some(""), _) => Some(next()),
            (Some(rest), _) => rest.strip_prefix('='),
            (_, Some(rest)) if !short.is_empty() => {
                Some(if rest.is_empty() { next() } else { rest })
            }
            _ => None,
        }
    })
}

pub(crate) fn gpus_asked(arguments: &[String]) -> Option<u32> {
    let count = |entry: &str| entry.rsplit(':').next().and_then(|it| it.parse().ok()).unwrap_or(1);
    let direct = [("--gpus", "-G"), ("--gpus-per-node", ""), ("--gpus-per-task", "")];
    if let Some(list) = direct.iter().find_map(|(long, short)| value(arguments, long, short)) {
        return Some(list.split(',').map(count).fold(0, u32::saturating_add));
    }
    let entries = value(arguments, "--gres", "")?.split(',');
    let gpus =
        entries.filter_map(|entry| match entry.trim_start_matches("gres/").split(':').next() {
            Some("gpu") => Some(count(entry)),
            // A part of one GPU, which the job sees as one device.
            Some("shard" | "mps") => Some(1),
            _ => None,
        });
    Some(gpus.fold(0, u32::saturating_add))
}

fn cpus_asked(arguments: &[String], gpus: u32) -> Option<u32> {
    let number = |long, short| value(arguments, long, short).map(|it| it.parse().unwrap_or(1_u32));
    let per_gpu = number("--cpus-per-gpu", "").map(|each| each.saturating_mul(gpus));
    number("--cpus-per-task", "-c").or(per_gpu)
}

/// sbatch's `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up to minutes as Slurm does.
/// `None` for no limit, and for anything else, which Slurm will judge.
pub fn parse_time(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(d, clock)| (Some(d), clock));
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (days, parts.len()) {
        (None, 1 | 2) => &[60, 1],
        (_, 1..=3) => &[3600, 60, 1],
        _ => return None,
    };
    let clock: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    let total = days.map_or(Some(0), number)? * 86400 + clock;
    (total > 0).then(|| seconds(total.div_ceil(60) * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_pays_is_kept_unless_any_part_of_it_is_given() {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        let kept = |new| keeping_the_payer(words(new), &words("-p free -Alab --mem=4G")).join(" ");
        assert_eq!(kept("--time=30"), "--partition=free --account=lab --time=30");
        assert_eq!(kept("--time=30 -q low"), "--time=30 -q low");
    }

    fn completed(given: &str, gpus: Option<u32>, cpus: Option<u32>) -> Result<String, Problem> {
        let given = given.split_whitespace().map(String::from).collect();
        complete(given, Needs { gpus, cpus }, |_| None).map(|(arguments, _)| arguments.join(" "))
    }

    #[test]
    fn defaults_cover_one_task_and_every_seat() {
        let cases = [
            ("", None, None, "--gres=gpu:1 --cpus-per-task=1"),
            ("", Some(2000), Some(4), "--gres=gpu:2 --cpus-per-task=4"),
            ("", Some(0), None, "--cpus-per-task=1"),
            ("--gres=gpu:a100:4", None, Some(3), "--gres=gpu:a100:4 --cpus-per-task=12"),
            ("--gres=tmp:9,gpu:p100", Some(250), None, "--gres=tmp:9,gpu:p100 --cpus-per-task=4"),
            ("--gpus-per-node 2 -c8", None, None, "--gpus-per-node 2 -c8"),
        ];
        for (given, gpus, cpus, expected) in cases {
            assert_eq!(completed(given, gpus, cpus).unwrap(), expected);
        }
        assert!(completed("-Jmine", None, None).is_err());
        assert!(completed("--nice=1 job.sh", None, None).is_err());
        assert!(completed("--wait-all-nodes=1", None, None).is_ok());
    }

    #[test]
    fn times_read_as_sbatch_reads_them() {
        let minutes = |text| parse_time(text).map(|time| time.as_secs() / 60);
        let texts = ["90", "1:30", "2:00:00", "1-2", "1-0:30", "0", "UNLIMITED", "1h"];
        let expected = [Some(90), Some(2), Some(120), Some(1560), Some(1470), None, None, None];
        assert_eq!(texts.map(minutes), expected);
    }

    #[test]
    fn quarantine_adds_to_the_users_own_exclusions() {
        let arguments = excluding(&["-xn[1-2]".into()], &["n4".into()]);
        assert_eq!(arguments, ["-xn[1-2]", "--exclude=n[1-2],n4"]);
    }
}
