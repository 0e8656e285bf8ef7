//! What help shows beside the options: examples, and under `-h` only what a first run needs.

use clap::{Command, CommandFactory};

/// The examples, one a line. Each is shown for its own command, and the first few for
/// `scavenge` itself.
const EXAMPLES: &str = "\
run --list scans.txt --pilots 5 --partition scavenger -- ./reconstruct {} {out}
run --range 1-10 --local -- echo task {}
status
why reconstruct/7
run --table sweep.csv --local -- ./train --rate {rate} --seed {seed}
run --grid lr=0.1,0.01 --grid seed=1-5 --pilots 4 -- python train.py --lr {lr} --seed {seed}
run --commands jobs.txt --pilots 4 --partition scavenger
sbatch job.sh
sbatch --pilots 10 --partition scavenger --array 1-900 job.sh data.csv
sbatch --dependency afterok:1532907114 plot.sh
submit --glob 'scans/*.h5' -- python reconstruct.py {} {out}
submit --name summary --after reconstruct -- python summarise.py
status --watch
why scans/0042.h5
tasks --state failed
tasks reconstruct --json
results reconstruct
results --to 'out/{/.}'
logs reconstruct/7 --stderr
logs -f scans/0042.h5
report
report reconstruct --to night.html
doctor
doctor --partition scavenger --gres gpu:1
idle
idle --clusters gpu --json
wait
wait reconstruct
retry
retry reconstruct/7 --redo
cancel reconstruct/7
cancel reconstruct
clean --dry-run
clean reconstruct
remove reconstruct
remove reconstruct/7
status reconstruct
debug reconstruct/7
debug reconstruct/7 -- python -m pdb
debug reconstruct/7 -- bash
pilots add 4 --partition scavenger --gres gpu:2 --time 4:00:00
pilots list
pilots scale scavenger 10
pilots remove scavenger
quarantine lift node17
run --ssh lab1,lab2 --list datasets.txt -- python reconstruct.py {} {out}
stop
resume
resume --local --slots 4
repair
coordinator --listen 0.0.0.0:5555 --advertise login1-ib
worker --devices 0,1 --idle-exit 5m
get-criu
completions bash
man --to man/man1";
const FOR_SCAVENGE_ITSELF: usize = 4;

/// The commands that have too many options to read at once.
const LONG_COMMANDS: [&str; 2] = ["run", "submit"];
const FIRST_OPTIONS: [&str; 12] = [
    "list",
    "glob",
    "table",
    "pilots",
    "local",
    "partition",
    "account",
    "time",
    "gpus",
    "mem-per-task",
    "checkpoint",
    "dry-run",
];

/// What only a site's rules call for is listed under `pilots add`, and what only Snakemake's plugin
/// gives is not listed.
const LEFT_OUT: [&str; 4] = ["pace", "no-heal", "no-time-min", "mem-hint"];

/// The definition of the whole command line, with its examples.
pub fn command() -> Command {
    with_examples(crate::Cli::command(), "").mut_subcommands(|verb| {
        if LONG_COMMANDS.contains(&verb.get_name()) { with_brief_help(verb) } else { verb }
    })
}

fn with_brief_help(verb: Command) -> Command {
    let examples = verb.get_after_help().cloned().unwrap_or_default();
    let first = Vec::from_iter(examples.to_string().lines().take(3).map(String::from)).join("\n");
    let pointer = format!("`scavenge {} --help` shows every option.", verb.get_name());
    verb.after_long_help(examples).after_help(format!("{first}\n\n{pointer}")).mut_args(|arg| {
        let is_for_later = arg.get_long().is_some_and(|long| !FIRST_OPTIONS.contains(&long));
        let is_left_out =
            arg.is_hide_set() || arg.get_long().is_some_and(|long| LEFT_OUT.contains(&long));
        arg.hide_short_help(is_for_later).hide(is_left_out)
    })
}

/// Adds examples to a command and its subcommands. `path` is the words that lead to the command,
/// each with a space after it.
fn with_examples(command: Command, path: &str) -> Command {
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(path));
    let mut lines: Vec<String> = own.map(|line| format!("\n  scavenge {line}")).collect();
    if path.is_empty() {
        lines.truncate(FOR_SCAVENGE_ITSELF);
    }
    let help = lines.concat();
    command.after_help(format!("Examples:{help}")).mut_subcommands(|inner| {
        let path = format!("{path}{} ", inner.get_name());
        with_examples(inner, &path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_help_has_the_first_options_and_long_help_has_all() {
        let mut run = command().find_subcommand("run").unwrap().clone();
        let listed = |help: String| help.lines().filter(|it| it.starts_with("      --")).count();
        assert_eq!(listed(run.render_help().to_string()), FIRST_OPTIONS.len());
        assert!((51..=71).contains(&listed(run.render_long_help().to_string())));
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let mut commands = vec![command()];
        while let Some(next) = commands.pop() {
            assert!(next.get_after_help().unwrap().to_string().contains("\n  scavenge "), "{next}");
            commands.extend(next.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
        }
        for line in EXAMPLES.lines() {
            let words = ["scavenge"].into_iter().chain(line.split(' ')).map(Into::into);
            command().try_get_matches_from(super::super::sbatch::sorted(words.collect())).unwrap();
        }
    }
}
