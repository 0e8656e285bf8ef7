//! sbatch's options, from a command line, from `#SBATCH` lines or from variables.

use crate::slurm::options::{long_option, short_option};
use lexopt::{Arg, Parser};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::ffi::OsString;

/// The options that must have a value. Any other has one only after `=`, as a plugin's may.
const VALUES: &str = "account acctg-freq array batch bb bbf begin chdir cluster \
    cluster-constraint clusters comment constraint container container-id core-spec \
    cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency \
    distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus \
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name \
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu \
    mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu \
    ntasks-per-node ntasks-per-socket open-mode output partition prefer priority profile qos \
    reservation segment signal sockets-per-node switches tasks-per-node thread-spec \
    threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap";
const FLAGS: &str = "contiguous exclusive get-user-env help hold ignore-pbs nice no-kill \
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue \
    resv-ports spread-job stepmgr test-only usage use-min-nodes verbose version wait";
const LETTERS: &str = "a:array A:account b:begin B:extra-node-info c:cpus-per-task C:constraint \
    d:dependency D:chdir e:error F:nodefile G:gpus h:help H:hold i:input J:job-name k:no-kill \
    L:licenses m:distribution M:clusters n:ntasks N:nodes o:output O:overcommit p:partition q:qos \
    Q:quiet s:oversubscribe S:core-spec t:time v:verbose V:version w:nodelist W:wait x:exclude";
/// What follows `SBATCH_` in a variable's name, and its option where that is spelt otherwise.
const VARIABLES: &str = "ACCOUNT ACCTG_FREQ ARRAY_INX:array BATCH CLUSTERS CLUSTER_CONSTRAINT \
    CONSTRAINT CONTAINER CORE_SPEC CPUS_PER_GPU DELAY_BOOT DISTRIBUTION ERROR EXCLUSIVE EXPORT \
    GET_USER_ENV GPUS GPUS_PER_NODE GPUS_PER_SOCKET GPUS_PER_TASK GPU_BIND GPU_FREQ GRES GRES_FLAGS \
    HINT INPUT JOB_NAME MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE:mem NETWORK NO_REQUEUE \
    OPEN_MODE OUTPUT OVERCOMMIT PARTITION PROFILE QOS REQUEUE RESERVATION SIGNAL THREADS_PER_CORE \
    TIMELIMIT:time TRES_PER_TASK WAIT WCKEY";
/// Of each of these sets, a later source's choice replaces an earlier one's.
const EXCLUSIVE_OPTIONS: [&[&str]; 3] = [
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["cpus-per-task", "cpus-per-gpu"],
    &["requeue", "no-requeue"],
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    /// The options in order, by their long names.
    pub options: Vec<(String, Option<Text>)>,
    /// The script and its arguments.
    pub rest: Vec<Text>,
}

impl Line {
    /// Parses sbatch's arguments. `own` names further options that need a value.
    pub fn parse(words: &[OsString], own: &[&str]) -> Result<Self, Problem> {
        let bad = |cause: String| Problem::usage(cause, "`man sbatch` lists its options");
        let (mut parser, mut line) = (Parser::from_args(words), Self::default());
        parser.set_short_equals(false);
        while let Some(argument) = parser.next().map_err(|error| bad(error.to_string()))? {
            let (name, is_long) = match argument {
                Arg::Value(script) => {
                    let others = parser.raw_args().into_iter().flatten();
                    line.rest = [script].into_iter().chain(others).map(Text::from).collect();
                    break;
                }
                Arg::Short(letter) => {
                    let name = short_option(letter, LETTERS);
                    (name.ok_or_else(|| bad(format!("sbatch has no option -{letter}")))?, false)
                }
                Arg::Long(typed) if own.contains(&typed) => (typed, true),
                Arg::Long(typed) => (
                    long_option(typed, VALUES.split(' ').chain(FLAGS.split(' '))).unwrap_or(typed),
                    true,
                ),
            };
            let name = match name {
                "cluster" => "clusters".to_owned(),
                "tasks-per-node" => "ntasks-per-node".to_owned(),
                other => other.to_owned(),
            };
            let value = match takes_a_value(&name) || own.contains(&&*name) {
                true => Some(parser.value().map_err(|_| bad(format!("--{name} needs a value")))?),
                false if is_long => parser.optional_value(),
                false => None,
            };
            line.options.push((name, value.map(Text::from)));
        }
        Ok(line)
    }

    /// The options that `SBATCH_*` variables give.
    pub fn of_variables(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let option = |entry: &str| {
            let spelt = entry.to_lowercase().replace('_', "-");
            let (suffix, name) = entry.split_once(':').unwrap_or((entry, &spelt));
            let value = variable(&format!("SBATCH_{suffix}"))?;
            Some((name.to_owned(), takes_a_value(name).then(|| value.into())))
        };
        Self { options: VARIABLES.split(' ').filter_map(option).collect(), rest: Vec::new() }
    }

    /// Merges two sets of options. Each is kept once, and `later` wins where both have it.
    pub fn beneath(mut self, later: Self) -> Self {
        let replaces = |new: &str, old: &str| {
            new == old
                || EXCLUSIVE_OPTIONS.iter().any(|set| set.contains(&new) && set.contains(&old))
        };
        for (name, value) in later.options {
            // sbatch adds up the kinds of mail.
            self.options.retain(|(old, _)| !replaces(&name, old) || name == "mail-type");
            self.options.push((name, value));
        }
        Self { rest: later.rest, ..self }
    }

    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(own, _)| own == name)
    }

    pub fn value(&self, name: &str) -> Option<&Text> {
        self.options.iter().rfind(|(own, _)| own == name)?.1.as_ref()
    }

    /// The options whose names `keep` accepts, each as one word.
    pub fn words(&self, keep: impl Fn(&str) -> bool) -> Vec<Text> {
        let word = |(name, value): &(String, Option<Text>)| match value {
            Some(value) => [b"--", name.as_bytes(), b"=", value.bytes()].concat().into(),
            None => format!("--{name}").into(),
        };
        self.options.iter().filter(|(name, _)| keep(name)).map(word).collect()
    }
}

fn takes_a_value(name: &str) -> bool {
    VALUES.split(' ').any(|it| it == name)
}
