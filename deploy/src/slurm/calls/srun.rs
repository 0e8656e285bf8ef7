//! Reading a call of `srun`.

use crate::slurm::options::{long_option, short_option};
use lexopt::{Arg, Parser};
use scavenge_common::process::on_own_path;
use scavenge_common::text::Text;
use std::ffi::OsString;

/// The options that one process can have in its task's own seat. Any other sends the step to Slurm:
/// it may be a plugin's, such as one that starts a container.
const FLAGS: &str = "contiguous disable-status exact exclusive immediate kill-on-bad-exit label \
    no-kill oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty quiet \
    quit-on-interrupt resv-ports unbuffered verbose whole";
const VALUES: &str = "accel-bind account acctg-freq chdir comment constraint cores-per-socket \
    cpu-bind cpu_bind cpu-freq cpus-per-gpu cpus-per-task distribution error exclude export \
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags hint input job-name jobid \
    mail-type mail-user mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi network nodelist nodes \
    ntasks ntasks-per-gpu ntasks-per-node open-mode output partition qos signal tasks-per-node \
    threads-per-core time time-min tmp wait";
/// The other options of srun and of the Pyxis plugin, as far as it matters where their values end.
const OTHER_FLAGS: &str = "bcast compress container-entrypoint container-mount-home \
    container-readonly container-remap-root container-writable multi-prog no-allocate \
    no-container-entrypoint no-container-mount-home no-container-remap-root send-libs x11";
const OTHER_VALUES: &str = "begin clusters container container-env container-id container-image \
    container-mounts container-name container-save container-workdir core-spec dependency epilog \
    extra-node-info licenses nodefile prolog relative task-epilog task-prolog threads";
const LETTERS: &str = "A:account b:begin B:extra-node-info c:cpus-per-task C:constraint \
    d:dependency D:chdir e:error E:preserve-env F:nodefile G:gpus i:input I:immediate J:job-name \
    k:no-kill K:kill-on-bad-exit l:label L:licenses m:distribution M:clusters n:ntasks N:nodes \
    o:output O:overcommit p:partition q:qos Q:quiet r:relative s:oversubscribe S:core-spec t:time \
    T:threads u:unbuffered v:verbose w:nodelist W:wait x:exclude X:disable-status Z:no-allocate";
/// The flags whose letters may have a value right behind them.
const WITH_OPTIONAL_VALUES: [&str; 3] = ["immediate", "no-kill", "kill-on-bad-exit"];

#[derive(Debug, PartialEq)]
pub(super) struct Srun {
    /// The options in order, by their long names.
    pub options: Vec<(String, Option<Text>)>,
    pub argv: Vec<OsString>,
}

impl Srun {
    /// `None` if the call has no command, or is wrong in a way that srun itself should explain.
    pub fn parse(arguments: &[OsString]) -> Option<Self> {
        let (mut parser, mut options) = (Parser::from_args(arguments), Vec::new());
        parser.set_short_equals(false);
        let known = || [FLAGS, VALUES, OTHER_FLAGS, OTHER_VALUES].into_iter().flat_map(names);
        loop {
            let (name, is_long) = match parser.next().ok()?? {
                Arg::Value(program) => {
                    let argv = [program].into_iter().chain(parser.raw_args().ok()?).collect();
                    return Some(Self { options, argv });
                }
                Arg::Short(letter) => (short_option(letter, LETTERS)?.to_owned(), false),
                Arg::Long(typed) => (long_option(typed, known()).unwrap_or(typed).to_owned(), true),
            };
            let value = if names(VALUES).chain(names(OTHER_VALUES)).any(|it| it == name) {
                Some(parser.value().ok()?)
            } else if !known().any(|it| it == name) {
                parser.optional_value().or_else(|| value_of_an_unknown_option(&mut parser))
            } else if is_long || WITH_OPTIONAL_VALUES.contains(&&*name) {
                parser.optional_value()
            } else {
                None
            };
            options.push((name, value.map(Text::from)));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(own, _)| own == name)
    }

    pub fn value(&self, name: &str) -> Option<String> {
        Some(self.options.iter().rfind(|(own, _)| own == name)?.1.as_ref()?.lossy().into())
    }

    /// Whether each option is one that a process in the task's own seat can have.
    pub fn needs_no_slurm(&self) -> bool {
        let is_known = |name: &str| names(FLAGS).chain(names(VALUES)).any(|it| it == name);
        self.options.iter().all(|(name, _)| is_known(name))
    }
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(' ')
}

/// The next word, unless it is an option or the step's program.
fn value_of_an_unknown_option(parser: &mut Parser) -> Option<OsString> {
    let mut words = parser.raw_args().ok()?;
    let is_last = words.as_slice().len() < 2;
    words.next_if(|word| {
        !(is_last
            || word.as_encoded_bytes().starts_with(b"-")
            || on_own_path(word.as_ref()).is_some())
    })
}
