//! From fleet options to sbatch's arguments, and what those ask for.

use crate::types::PilotOrder;
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::problem::Problem;
use scavenge_common::quantity::parse_time;
use scavenge_common::seats::{Capacity, Needs};

/// Variables by which people set their defaults. Pilots are submitted with a clean environment,
/// perhaps from another host, so these become arguments.
const DEFAULTS: [(&str, &str, &str); 4] = [
    ("SBATCH_PARTITION", "--partition", "-p"),
    ("SBATCH_ACCOUNT", "--account", "-A"),
    ("SBATCH_QOS", "--qos", "-q"),
    ("SBATCH_RESERVATION", "--reservation", ""),
];

/// Options that would hide a pilot from us, or make it something else.
const RESERVED: [(&str, &str); 7] = [
    ("--job-name", "-J"),
    ("--array", "-a"),
    ("--output", "-o"),
    ("--chdir", "-D"),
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
        let gpus = needs.whole_gpus();
        arguments.extend((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
        gpus
    });
    let cpus = cpus_asked(&arguments, gpus).unwrap_or_else(|| {
        let cpus = needs.cpus_for_pilot(gpus);
        arguments.push(format!("--cpus-per-task={cpus}"));
        cpus
    });
    let lifetime = value(&arguments, "--time", "-t").and_then(parse_time);
    let capacity = Capacity { gpus, cpus, slots: None, memory: None };
    Ok((arguments, PilotShape { capacity, lifetime }))
}

/// `arguments`, with the partition, account and QOS of `earlier` unless they name any of the three.
/// Those decide who pays, so a change of something else must not drop them, or the cluster.
pub fn keeping_the_payer(mut arguments: Vec<String>, earlier: &[String]) -> Vec<String> {
    let payer = [("--partition", "-p"), ("--account", "-A"), ("--qos", "-q")];
    if payer.iter().all(|(long, short)| value(&arguments, long, short).is_none()) {
        let kept = |(long, short)| Some(format!("{long}={}", value(earlier, long, short)?));
        arguments.splice(..0, payer.into_iter().filter_map(kept));
    }
    if let (Ok(None), Ok(Some(name))) = (cluster(&arguments), cluster(earlier)) {
        arguments.insert(0, format!("--clusters={name}"));
    }
    arguments
}

/// Passes no CPU count of ours where the site's own is enough, since giving one switches off
/// `DefCpuPerGPU` and the memory that comes with it. `asked` are the user's own arguments.
pub fn leave_cpus_to_the_site(spec: &mut FleetSpec, asked: &[String], cpus_per_gpu: Option<u32>) {
    let capacity = &mut spec.shape.capacity;
    let usual = cpus_per_gpu.unwrap_or(0).saturating_mul(capacity.gpus).max(1);
    if cpus_asked(asked, capacity.gpus).is_none() && usual >= capacity.cpus {
        capacity.cpus = usual;
        spec.left_to_the_site.extend(spec.arguments.pop());
    }
}

/// The cluster that `arguments` name.
pub fn cluster(arguments: &[String]) -> Result<Option<&str>, Problem> {
    match value(arguments, "--clusters", "-M") {
        Some(names) if names.contains(',') || names == "all" => Err(Problem::usage(
            format!("a fleet is in one cluster, but --clusters is {names}"),
            "make a fleet for each, with `scavenge pilots add N --clusters NAME`",
        )),
        name => Ok(name),
    }
}

/// Whether `arguments` say when the job may start.
pub(crate) fn sets_a_start(arguments: &[String]) -> bool {
    let options = [("--dependency", "-d"), ("--begin", "-b"), ("--hold", "-H")];
    options.iter().any(|(long, short)| value(arguments, long, short).is_some())
}

/// Whether a partition may take the job though its `--time` is over the limit there.
pub(super) fn may_pass_a_time_limit(arguments: &[String]) -> bool {
    qos(arguments).or(value(arguments, "--time-min", "")).is_some()
}

pub fn qos(arguments: &[String]) -> Option<&str> {
    value(arguments, "--qos", "-q")
}

pub fn account(arguments: &[String]) -> Option<&str> {
    value(arguments, "--account", "-A")
}

/// The partition that `arguments` name.
pub fn partition(arguments: &[String]) -> Option<&str> {
    value(arguments, "--partition", "-p")
}

/// The fleet's arguments, and what this one pilot adds to them.
pub(super) fn for_order(order: &PilotOrder) -> Vec<String> {
    let mut arguments = order.spec.arguments.clone();
    if !order.exclude.is_empty() {
        // Of two `--exclude`s sbatch takes the last.
        let theirs = value(&arguments, "--exclude", "-x").map(String::from);
        let all = Vec::from_iter(theirs.into_iter().chain(order.exclude.iter().cloned()));
        arguments.push(format!("--exclude={}", all.join(",")));
    }
    if let (Some(shortest), None) = (order.shortest, value(&arguments, "--time-min", "")) {
        arguments.push(format!("--time-min={}", shortest.as_secs().div_ceil(60)));
    }
    arguments.extend(order.memory.map(|memory| format!("--mem={memory}M")));
    if let Some(time) = order.standby {
        // Every pilot of a fleet has the same name.
        arguments.push("--dependency=singleton".into());
        arguments.extend((!time.is_zero()).then(|| format!("--begin=now+{}", time.as_secs())));
    }
    arguments
}

/// The one of `names` that `typed` stands for, as `getopt_long` takes any unique beginning.
pub(super) fn long_option<'a>(
    typed: &str,
    names: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let matches: Vec<&str> = names.filter(|name| name.starts_with(typed)).collect();
    match matches[..] {
        [only] => Some(only),
        _ => matches.into_iter().find(|name| *name == typed),
    }
}

/// The last value of an option, in any of getopt's spellings.
pub(super) fn value<'a>(arguments: &'a [String], long: &str, short: &str) -> Option<&'a str> {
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

/// The long name of a short option, among `letters` that are written as in `n:ntasks N:nodes`.
pub(super) fn short_option(letter: char, letters: &str) -> Option<&str> {
    letters.split(' ').find_map(|it| it.strip_prefix(letter)?.strip_prefix(':'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::time::seconds;

    #[test]
    fn who_pays_is_kept_unless_any_part_of_it_is_given() {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        let kept = |new| keeping_the_payer(words(new), &words("-p free -Alab --mem=4G")).join(" ");
        assert_eq!(kept("--time=30"), "--partition=free --account=lab --time=30");
        assert_eq!(kept("--time=30 -q low"), "--time=30 -q low");
    }

    fn completed(given: &str, gpus: Option<u32>, cpus: Option<u32>) -> Result<String, Problem> {
        let given = given.split_whitespace().map(String::from).collect();
        complete(given, Needs { gpus, cpus, ..Needs::default() }, |_| None)
            .map(|(arguments, _)| arguments.join(" "))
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
    fn what_an_order_adds_yields_to_the_users_own_options() {
        let added = |given: &str| {
            let spec = FleetSpec { arguments: vec![given.into()], ..FleetSpec::default() };
            let (exclude, shortest) = (vec!["n4".into()], Some(seconds(61)));
            for_order(&PilotOrder {
                fleet: "f".parse().unwrap(),
                spec,
                exclude,
                shortest,
                memory: None,
                standby: None,
            })
        };
        assert_eq!(added("-xn[1-2]"), ["-xn[1-2]", "--exclude=n[1-2],n4", "--time-min=2"]);
        assert_eq!(added("--time-min=9"), ["--time-min=9", "--exclude=n4"]);
    }

    #[test]
    fn a_fleet_stored_with_our_count_of_cpus_is_the_twin_of_one_without() {
        let (sbatch, shape) =
            complete(vec!["--gres=gpu:2".into()], Needs::default(), |_| None).unwrap();
        let old = FleetSpec { arguments: sbatch, shape, ..FleetSpec::default() };
        for (default, arguments, cpus) in [(None, 2, 2), (Some(4), 1, 8)] {
            let mut new = old.clone();
            leave_cpus_to_the_site(&mut new, &old.arguments[..1], default);
            assert_eq!((new.arguments.len(), new.shape.capacity.cpus), (arguments, cpus));
            assert!(new.is_twin_of(&old));
        }
    }
}
