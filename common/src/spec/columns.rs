//! Options that take their values from a table's columns, as in `--mem-per-task {mem}`.

use crate::input::{InputRef, column_key};
use crate::quantity;
use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The most different sets of such values in one batch.
pub const MOST_CLASSES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns(pub BTreeMap<Setting, String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Setting {
    Gpus,
    Cpus,
    Memory,
    Timeout,
    Estimate,
    Priority,
}

/// What one row says. An empty cell leaves its option unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cells {
    pub(crate) gpus: Option<u32>,
    pub(crate) cpus: Option<u32>,
    pub(crate) memory: Option<u32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) estimate: Option<Duration>,
    pub(crate) priority: Option<i32>,
}

impl Setting {
    /// The setting's flag, without the dashes.
    pub fn long(self) -> &'static str {
        match self {
            Self::Gpus => "gpus",
            Self::Cpus => "cpus",
            Self::Memory => "mem-per-task",
            Self::Timeout => "timeout",
            Self::Estimate => "estimate",
            Self::Priority => "priority",
        }
    }
}

impl Columns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads the settings from a row. An error is worded to follow the row's name in a sentence.
    pub fn read(&self, row: &InputRef) -> Result<Cells, String> {
        let mut cells = Cells::default();
        for (setting, column) in &self.0 {
            let flag = format!("--{}", setting.long());
            let cell = cell_of(row, column)
                .ok_or_else(|| format!("has no column {column}, which {flag} names"))?;
            cells.set(*setting, String::from_utf8_lossy(cell).trim()).map_err(|cause| {
                format!("has {} in column {column}, for {flag}: {cause}", Text::from(cell))
            })?;
        }
        Ok(cells)
    }
}

fn cell_of<'a>(row: &'a InputRef, column: &str) -> Option<&'a [u8]> {
    let is_alike = |name| column_key(&String::from_utf8_lossy(name)) == column_key(column);
    let exact = row.fields().find(|(name, _)| *name == column.as_bytes());
    exact.or_else(|| row.fields().find(|(name, _)| is_alike(name))).map(|(_, cell)| cell)
}

impl Cells {
    pub fn set(&mut self, setting: Setting, text: &str) -> Result<(), String> {
        match setting {
            _ if text.is_empty() => {}
            Setting::Gpus => self.gpus = Some(quantity::gpus(text)?),
            Setting::Cpus => self.cpus = Some(quantity::cpus(text)?),
            Setting::Memory => self.memory = Some(quantity::memory(text)?),
            Setting::Timeout => self.timeout = Some(quantity::duration(text)?),
            Setting::Estimate => self.estimate = Some(quantity::duration(text)?),
            Setting::Priority => self.priority = Some(quantity::priority(text)?),
        }
        Ok(())
    }
}
