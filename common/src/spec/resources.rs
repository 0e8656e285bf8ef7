//! What a task needs, for how long, and how urgently. A table's column can give each of these.

use super::columns::{Cells, Columns, Setting};
use super::flags::{Flags, Shown};
use crate::seats::{Needs, WHOLE_GPU};
use crate::text::spelt_memory;
use clap::Args;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MEM_HINT: &str = "mem-hint";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub needs: Needs,
    pub timeout: Option<Duration>,
    pub estimate: Option<Duration>,
    pub priority: i32,
    /// The options that each row has its own value of.
    pub columns: Columns,
}

#[derive(Args)]
#[group(skip)]
pub struct ResourceArgs {
    /// GPUs for each task, or a table's {COLUMN}; a fraction shares one [default: one where the worker has any]
    #[arg(long = Setting::Gpus.long(), value_name = "N", value_parser = value_or_column(Setting::Gpus))]
    gpus: Option<Given>,
    /// CPUs for each task, or a {COLUMN}; pilots are sized by it unless --cpus-per-task is given [default: one for a task without GPUs]
    #[arg(long = Setting::Cpus.long(), value_name = "N", value_parser = value_or_column(Setting::Cpus))]
    cpus: Option<Given>,
    /// Memory for each task, as in 16G, or a {COLUMN}; pilots are sized by it unless --mem is given
    #[arg(long = Setting::Memory.long(), value_name = "SIZE", value_parser = value_or_column(Setting::Memory))]
    mem_per_task: Option<Given>,
    /// As --mem-per-task, but a worker that has less runs the task all the same, alone
    #[arg(long = MEM_HINT, value_name = "SIZE", value_parser = value_or_column(Setting::Memory), conflicts_with = "mem_per_task")]
    mem_hint: Option<Given>,
    /// Fail an attempt that runs longer than this, or than a {COLUMN} says
    #[arg(long = Setting::Timeout.long(), value_name = "D", value_parser = value_or_column(Setting::Timeout))]
    timeout: Option<Given>,
    /// How long an attempt takes, or a {COLUMN}, to keep it off pilots that end first [default: as measured]
    #[arg(long = Setting::Estimate.long(), value_name = "D", value_parser = value_or_column(Setting::Estimate))]
    estimate: Option<Given>,
    /// Tasks with a higher priority start first; also a {COLUMN} [default: 0]
    #[arg(long = Setting::Priority.long(), value_name = "N", value_parser = value_or_column(Setting::Priority), allow_negative_numbers = true)]
    priority: Option<Given>,
}

/// The argument of an option that takes either a value or a table's column.
#[derive(Clone)]
enum Given {
    Value(Cells),
    Column(Setting, String),
}

impl Resources {
    /// Takes the values that `cells` has.
    pub fn fill(&mut self, cells: Cells) {
        let needs = &mut self.needs;
        (needs.gpus, needs.cpus) = (cells.gpus.or(needs.gpus), cells.cpus.or(needs.cpus));
        needs.memory = cells.memory.or(needs.memory);
        self.timeout = cells.timeout.or(self.timeout);
        self.estimate = cells.estimate.or(self.estimate);
        self.priority = cells.priority.unwrap_or(self.priority);
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        let Self { needs, timeout, estimate, priority, columns } = self;
        let gpus = needs.gpus.map(|it| f64::from(it) / f64::from(WHOLE_GPU));
        let memory = if needs.is_memory_a_hint { MEM_HINT } else { Setting::Memory.long() };
        flags.set(Setting::Gpus.long(), gpus.shown());
        flags.set(Setting::Cpus.long(), needs.cpus.shown());
        flags.set(memory, needs.memory.map(spelt_memory));
        flags.set(Setting::Timeout.long(), timeout.shown());
        flags.set(Setting::Estimate.long(), estimate.shown());
        flags.set(Setting::Priority.long(), priority.shown());
        columns.0.iter().for_each(|(it, name)| flags.set(it.long(), Some(format!("{{{name}}}"))));
    }
}

impl From<&ResourceArgs> for Resources {
    fn from(args: &ResourceArgs) -> Self {
        let ResourceArgs { gpus, cpus, mem_per_task, mem_hint, timeout, estimate, priority } = args;
        let mut resources = Self::default();
        resources.needs.is_memory_a_hint = mem_hint.is_some();
        for given in
            [gpus, cpus, mem_per_task, mem_hint, timeout, estimate, priority].into_iter().flatten()
        {
            match given {
                Given::Value(cells) => resources.fill(*cells),
                Given::Column(setting, name) => {
                    _ = resources.columns.0.insert(*setting, name.clone())
                }
            }
        }
        resources
    }
}

fn value_or_column(setting: Setting) -> impl Fn(&str) -> Result<Given, String> + Clone {
    move |text| match text.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        Some(name) if !name.is_empty() => Ok(Given::Column(setting, name.into())),
        _ if text.is_empty() => Err("give a value, or a table's column as {NAME}".into()),
        _ => {
            let mut cells = Cells::default();
            cells.set(setting, text).map(|()| Given::Value(cells))
        }
    }
}
