//! `--commands`: a line of bash for each task, as dSQ, disBatch and GNU parallel take them.

use super::list::trimmed;
use super::{Extent, ReadContext, holds_nul, push};
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::collections::HashMap;

/// The variables of disBatch that have no meaning here.
const UNSET: [&str; 5] = ["TASKID", "STREAM_INDEX", "JOBID", "NAMETASKS", "ENGINE_RANK"];

#[derive(Default)]
struct Commands<'a> {
    inputs: InputList,
    /// How often each command has appeared so far.
    seen: HashMap<Vec<u8>, u32>,
    prefix: &'a [u8],
    suffix: &'a [u8],
    line: usize,
    /// In a first pass, which makes no input: how many there would be.
    extent: Option<Extent>,
}

pub fn parse(text: Vec<u8>, _: &mut ReadContext) -> Result<InputList, Problem> {
    if text.contains(&0) {
        return Err(holds_nul());
    }
    read(&text, Some(Extent::default()))?;
    read(&text, None)
}

fn read(text: &[u8], extent: Option<Extent>) -> Result<InputList, Problem> {
    let ending = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut commands = Commands { extent, ..Commands::default() };
    for raw in text.split(|&byte| byte == ending) {
        commands.line += 1;
        let line = trimmed(raw);
        if line.starts_with(b"#DISBATCH") {
            // The spaces at the end of a prefix count.
            let whole = &raw[raw.iter().position(|&byte| byte == b'#').unwrap_or(0)..];
            commands.obey(after_word(whole.strip_suffix(b"\r").unwrap_or(whole)).1)?;
        } else if !(line.is_empty()
            || line.starts_with(b"#")
            || commands.only_counts(1, line.len())?)
        {
            commands.add(b"", line)?;
        }
    }
    Ok(commands.inputs)
}

impl<'a> Commands<'a> {
    fn refuse<T>(&self, cause: impl std::fmt::Display, hint: &str) -> Result<T, Problem> {
        Err(Problem::usage(format!("line {} {cause}", self.line), hint))
    }

    /// In the first pass, takes in so many commands of this length and returns true.
    fn only_counts(&mut self, count: u64, length: usize) -> Result<bool, Problem> {
        let Some(extent) = &mut self.extent else { return Ok(false) };
        let bytes = count.saturating_mul((self.prefix.len() + length + self.suffix.len()) as u64);
        *extent = extent.and(Extent { count, bytes }).checked()?;
        Ok(true)
    }

    fn add(&mut self, preamble: &[u8], line: &[u8]) -> Result<(), Problem> {
        let command = [preamble, self.prefix, line, self.suffix].concat();
        if command.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            return self.refuse("ends with \\, but each line is a task", "join it with the next");
        }
        let text = String::from_utf8_lossy(&command);
        let mut names = text.split("DISBATCH_").skip(1);
        if let Some(name) = names.find_map(|rest| UNSET.iter().find(|it| rest.starts_with(**it))) {
            let hint = "$SCAVENGE_TASK names the task, as in commands/7";
            return self.refuse(format!("uses DISBATCH_{name}, which is not set here"), hint);
        }
        let count = *self.seen.entry(command.clone()).and_modify(|it| *it += 1).or_insert(1);
        let repeat = count.to_string();
        let cells = [(&b"command"[..], &command[..]), (b"repeat", repeat.as_bytes())];
        let row = Input::row(cells.into_iter().take(if count == 1 { 1 } else { 2 }));
        push(&mut self.inputs, row, self.line)
    }

    fn obey(&mut self, directive: &'a [u8]) -> Result<(), Problem> {
        let (name, rest) = after_word(directive);
        let name = Text::from(name.to_ascii_uppercase());
        let hint = match name.bytes() {
            b"PREFIX" => {
                self.prefix = rest;
                return Ok(());
            }
            b"SUFFIX" => {
                self.suffix = rest;
                return Ok(());
            }
            b"REPEAT" => return self.repeat(rest),
            b"BARRIER" => "put the lines below it in another file, and run that with --after BATCH",
            b"PERENGINE" | b"PERNODE" => "--setup CMD runs a command once on each worker",
            _ => "PREFIX, SUFFIX and REPEAT are understood",
        };
        self.refuse(format!("has #DISBATCH {name}, which scavenge cannot follow"), hint)
    }

    /// Follows a REPEAT directive, whose `text` is `COUNT [start FIRST] [step STEP] [COMMAND]`.
    fn repeat(&mut self, text: &[u8]) -> Result<(), Problem> {
        let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u32>().ok().map(u64::from);
        let (count, mut command) = after_word(text.trim_ascii_start());
        let [start, step] = [("start", 0), ("step", 1)].map(|(name, usual)| {
            let (word, rest) = after_word(command.trim_ascii_start());
            if !word.eq_ignore_ascii_case(name.as_bytes()) {
                return Some(usual);
            }
            let value;
            (value, command) = after_word(rest.trim_ascii_start());
            number(value)
        });
        let (Some(count), Some(start), Some(step)) = (number(count), start, step) else {
            let hint = "write it as in #DISBATCH REPEAT 5 start 100 step 50 COMMAND";
            return self.refuse("has a REPEAT that cannot be read", hint);
        };
        let variables = |index: u64| {
            format!("export DISBATCH_REPEAT_INDEX={index} DISBATCH_REPEAT_INDEX_ZP={index:06}; ")
        };
        if self.only_counts(count, variables(start + count * step).len() + command.len())? {
            return Ok(());
        }
        for index in (0..count).map(|at| start + at * step) {
            self.add(variables(index).as_bytes(), command.trim_ascii())?;
        }
        Ok(())
    }
}

/// The first word, and all that follows the one space after it.
fn after_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (&text[..end], text.get(end + 1..).unwrap_or_default())
}
