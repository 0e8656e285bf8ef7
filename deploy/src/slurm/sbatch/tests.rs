use super::*;
use scavenge_common::text::command_line;
use std::ffi::OsString;

fn typed(line: &str) -> Line {
    Line::parse(&Vec::from_iter(line.split(' ').map(OsString::from)), &[]).unwrap()
}

fn spelt(line: &Line) -> String {
    command_line(&line.words(|_| true)).lossy().into_owned()
}

#[test]
fn directives_are_read_in_every_spelling_until_the_first_command() {
    let script = "#!/bin/bash -l\n\n#SBATCH -J 'my job' -c4   # four\n##SBATCH -p off\n \
        #SBATCH -p indented\n#SBATCH --part gpu --exclusive -o a\\#b#c\n#SBATCH --nice --site-flag=1\n\
        set -e\n#SBATCH -p late\n";
    assert_eq!(
        spelt(&directives(script.as_bytes()).unwrap()),
        "'--job-name=my job' --cpus-per-task=4 --partition=gpu --exclusive '--output=a#b' --nice --site-flag=1"
    );

    for bad in ["#SBATCH -J 'open", "#SBATCH --mem = 4G", "#SBATCH hetjob", "#SBATCH -Z"] {
        assert!(directives(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn the_command_line_beats_variables_which_beat_the_script() {
    let script = directives(b"#SBATCH -p a -A a -q a --mem=1G").unwrap();
    let variables = Line::of_variables(|name| {
        ["SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_TIMELIMIT"].contains(&name).then(|| "2".into())
    });
    let line = script.beneath(variables).beneath(typed("-qc --mem-per-cpu 2G job.sh -p x"));
    assert_eq!(spelt(&line), "--partition=a --account=2 --time=2 --qos=c --mem-per-cpu=2G");
    assert_eq!(line.rest, ["job.sh", "-p", "x"].map(Into::into));
}

#[test]
fn resources_are_counted_for_the_whole_job() {
    let line = typed("-n 4 -c 2 --gpus-per-task=1 -t 1- --signal=B:SIGUSR1 -o x -N 1-2");
    let Resources { for_pilots, gpus, cpus, time, signal, .. } = Resources::of(&line).unwrap();
    assert_eq!(for_pilots.join(" "), "--ntasks=4 --cpus-per-task=2 --gpus-per-task=1 --nodes=1");
    assert_eq!((gpus, cpus, time.unwrap().as_secs()), (Some(4), 8, 86400));
    assert_eq!(
        signal.map(|it| (it.number, it.is_for_the_shell, it.lead.as_secs())),
        Some((10, true, 60))
    );
    for bad in ["-N2", "-N 10", "-H", "--begin=16:00", "-t 1h", "--signal=USR9", "-c 0"] {
        assert!(Resources::of(&typed(bad)).is_err(), "{bad}");
    }
}
