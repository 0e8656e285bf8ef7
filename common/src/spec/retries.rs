//! What follows a task's failure.

use super::CONTINUE;
use super::flags::{Flags, show};
use clap::Args;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
#[group(skip)]
pub struct Retries {
    /// How often a failed task runs again; evictions never count
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub retries: u32,
    /// Fail a task at once, with no retry, if it exits with this code (repeatable)
    #[arg(long, value_name = "CODE", value_parser = exit_code, value_delimiter = ',')]
    pub no_retry_on: Vec<i32>,
}

impl Retries {
    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { retries, no_retry_on } = self);
    }
}

fn exit_code(text: &str) -> Result<i32, &'static str> {
    match text.trim().parse() {
        Ok(CONTINUE) => Err("75 asks for another round, and is no failure"),
        Ok(code @ 1..=255) => Ok(code),
        _ => Err("an exit code is a number from 1 to 255"),
    }
}
