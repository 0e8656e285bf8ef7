//! The variables that `--export` gives a job.

use crate::options::ExportList;
use scavenge_common::environment::Environment;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::Line;
use std::collections::BTreeSet;

/// Prefixes of the variables whose values change from one login to the next, while the
/// work does not.
const OF_THE_SESSION: [&str; 12] = [
    "CONDA_",
    "DISPLAY",
    "HOST",
    "KRB5",
    "LMOD_",
    "LOADEDMODULES",
    "MODULE",
    "SSH_",
    "TERM",
    "VIRTUAL_ENV",
    "XDG_",
    "_",
];

pub struct Exported {
    pub inherited: Environment,
    /// The variables that are the job's parameters: with other values, it is another job.
    pub given: Environment,
}

impl Exported {
    pub fn by(line: &Line, script: &Text) -> Result<Self, Problem> {
        let ExportList { login: mut inherited, submitters, listed } =
            ExportList::of(line.value("export"), line.has("get-user-env"))?;
        inherited.extend(&submitters);
        let is_a_parameter = |name: &str| {
            !(name.ends_with("PATH") || OF_THE_SESSION.iter().any(|it| name.starts_with(it)))
        };
        let mut given: Environment = named_in(script, &submitters)
            .iter()
            .filter(|it| is_a_parameter(&it.0.lossy()))
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        given.extend(&listed);
        Ok(Self { inherited, given })
    }
}

/// The variables whose names appear as words in `script`.
pub fn named_in(script: &Text, variables: &Environment) -> Environment {
    let words: BTreeSet<&[u8]> =
        script.bytes().split(|it| !(it.is_ascii_alphanumeric() || *it == b'_')).collect();
    let named = variables.iter().filter(|(name, _)| words.contains(name.bytes()));
    named.map(|(name, value)| (name.clone(), value.clone())).collect()
}
