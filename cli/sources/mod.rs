//! Where a batch's inputs come from.

mod cells;
mod commands;
mod delimited;
mod grid;
mod layout;
mod list;
mod paths;
pub mod range;
pub mod spelling;
mod table;

use crate::render;
use clap::Args;
use encoding_rs::UTF_8;
use scavenge_common::input::{BadInput, Input, InputList, MOST_TASKS};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::spec::Columns;
use scavenge_common::text::{Text, counted};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 1 << 30;

#[derive(Args)]
#[command(next_help_heading = "Source (with none, there is a single task)")]
pub struct Source {
    #[command(flatten)]
    origin: Origin,
    /// Every combination of such values, alone or with each input of another source; {NAME} is the value, and 1-5 is a range (repeatable)
    #[arg(long, value_name = "NAME=A,B,C", value_parser = grid::Axis::parse, conflicts_with = "commands")]
    grid: Vec<grid::Axis>,
}

#[derive(Args)]
#[group(multiple = false)]
struct Origin {
    /// A file with one input a line; - is standard input
    #[arg(long, value_name = "FILE")]
    list: Option<PathBuf>,
    /// A CSV, TSV or JSON Lines file; a row is an input, and {COLUMN} its cell
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    /// The paths that match, in order; quote the pattern
    #[arg(long, value_name = "PATTERN")]
    glob: Option<String>,
    /// Numbers, as in 1-900 or 0,10-50:5; with %20 after them, 20 run at once
    #[arg(long)]
    range: Option<String>,
    /// One input (repeatable)
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    input: Vec<OsString>,
    /// A file with a line of bash for each task, in place of a command
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "warm", "shell"])]
    commands: Option<PathBuf>,
}

/// What a command takes from a table's rows.
pub struct Uses {
    /// The names that it has in braces, and that could be columns.
    pub names: Vec<String>,
    pub first_cell: bool,
    /// Whether it gets every cell if it names none.
    pub otherwise_all: bool,
}

impl Source {
    pub fn file(&self) -> Option<&Path> {
        let Origin { list, table, commands, .. } = &self.origin;
        list.as_deref().or(table.as_deref()).or(commands.as_deref())
    }

    pub fn commands(&self) -> Option<&Path> {
        self.origin.commands.as_deref()
    }

    pub fn is_given(&self) -> bool {
        let Origin { glob, range, input, .. } = &self.origin;
        let has_values = !(input.is_empty() && self.grid.is_empty());
        self.file().is_some() || glob.is_some() || range.is_some() || has_values
    }

    /// Whether the inputs are meant as all that the batch has, which those of a pipe or of `--input` are not.
    pub fn is_whole(&self) -> bool {
        self.is_given() && self.origin.input.is_empty() && self.file() != Some(Path::new("-"))
    }

    /// The most tasks that may run at once, from the `%N` of a range.
    pub fn most_at_once(&self) -> Result<Option<u32>, Problem> {
        self.origin.range.as_deref().map_or(Ok(None), |range| Ok(range::split(range)?.1))
    }

    /// Reads the inputs: at least one, and none twice.
    pub fn read(&self, uses: &Uses, columns: &Columns) -> Result<InputList, Problem> {
        let is_the_tables = |name: &String| self.grid.iter().all(|axis| axis.name != *name);
        let wanted = Vec::from_iter(uses.names.iter().filter(|it| is_the_tables(it)).cloned());
        let mut reading = ReadContext {
            wanted: &wanted,
            columns: columns.clone(),
            remarks: Vec::new(),
            uses_first_cell: uses.first_cell,
            otherwise_uses_all: uses.otherwise_all && wanted.len() == uses.names.len(),
        };
        reading.columns.0.retain(|_, name| is_the_tables(name));
        let origin = &self.origin;
        if let (Some((setting, name)), None) = (reading.columns.0.first_key_value(), &origin.table)
        {
            let cause = format!(
                "--{} names the column {name}, but the inputs are no table",
                setting.long()
            );
            return Err(Problem::usage(
                cause,
                "give them with --table, or give the option a value",
            ));
        }
        if let Some(range) = &origin.range {
            grid::check(range::extent(range)?, &self.grid)?;
        }
        let (mut inputs, here) = (origin.inputs(&mut reading)?, spelling::Here::new());
        if origin.range.is_none()
            && origin.commands.is_none()
            && spelling::has_paths(inputs.iter())
            && here.is_mixed(&inputs)
        {
            inputs = here.respell(inputs, &[]);
        }
        inputs = without_duplicates(inputs, &mut reading);
        if origin.glob.is_none() && origin.range.is_none() && origin.commands.is_none() {
            reading.remarks.extend(paths::missing(&inputs, Path::exists));
        }
        if !self.grid.is_empty() {
            inputs = without_duplicates(grid::cross(inputs, &self.grid)?, &mut reading);
            if let Some(cause) = inputs.iter().find_map(|row| columns.read(row).err()) {
                return Err(Problem::usage(format!("the grid {cause}"), "correct that value"));
            }
        }
        reading.remarks.iter().for_each(render::warn);
        Ok(inputs)
    }
}

impl Origin {
    fn inputs(&self, reading: &mut ReadContext) -> Result<InputList, Problem> {
        Ok(match self {
            Self { list: Some(file), .. } => from_file(file, "list", list::parse, reading)?,
            Self { table: Some(file), .. } => from_file(file, "table", table::parse, reading)?,
            Self { commands: Some(file), .. } => {
                from_file(file, "commands", commands::parse, reading)?
            }
            Self { glob: Some(pattern), .. } => from_glob(pattern)?,
            Self { range: Some(range), .. } => range::parse(range)?,
            Self { input, .. } if input.is_empty() => InputList::from_iter([Input::default()]),
            Self { input, .. } => {
                let bad =
                    |error| Problem::usage(format!("an --input {error}"), "give another value");
                let values = input.iter().map(|value| Input::value_of(value.as_encoded_bytes()));
                values.collect::<Result<_, _>>().map_err(bad)?
            }
        })
    }
}

const SAVE_AS_UTF8: &str = "save it again as UTF-8; in Excel that is \"CSV UTF-8\"";

fn not_utf8(line: usize) -> Problem {
    Problem::usage(format!("line {line} is not UTF-8 text"), SAVE_AS_UTF8)
}

fn holds_nul() -> Problem {
    Problem::usage("it holds NUL bytes, as UTF-16 without a byte-order mark does", SAVE_AS_UTF8)
}

/// What a reader knows of the command, and what it has to tell the user.
#[derive(Default)]
struct ReadContext<'a> {
    wanted: &'a [String],
    uses_first_cell: bool,
    /// Whether the command gets every cell if it names none.
    otherwise_uses_all: bool,
    /// The columns from which tasks take the values of options.
    columns: Columns,
    remarks: Vec<Problem>,
}

impl ReadContext<'_> {
    /// Records a warning, unless an earlier one is of the same kind, which means that it has
    /// the same hint.
    fn remark(&mut self, cause: impl FnOnce() -> String, hint: &str) {
        if !self.remarks.iter().any(|earlier| earlier.hint == hint) {
            self.remarks.push(Problem::usage(cause(), hint));
        }
    }
}

/// The lines of a list that is given to `option`, and that is not a source of tasks.
pub fn lines_of(file: &Path, option: &str) -> Result<Vec<String>, Problem> {
    let lines = from_file(file, option, list::parse, &mut ReadContext::default())?;
    Ok(lines.iter().map(|line| Text::from(line.value()).lossy().into()).collect())
}

fn from_file(
    file: &Path,
    kind: &str,
    parse: fn(Vec<u8>, &mut ReadContext) -> Result<InputList, Problem>,
    reading: &mut ReadContext,
) -> Result<InputList, Problem> {
    let (name, noun) =
        (Text::from(file), if ["list", "table"].contains(&kind) { kind } else { "file" });
    let bytes = read(file).map_err(|error| {
        Problem::usage(
            format!("cannot read the {noun} {name}: {error}"),
            format!("check the path given to --{kind}"),
        )
    })?;
    let in_file =
        |problem: Problem| Problem::usage(format!("{name}: {}", problem.cause), problem.hint);
    match decode(bytes).and_then(|text| parse(text, reading)).map_err(in_file)? {
        inputs if inputs.is_empty() => {
            Err(Problem::usage(format!("the {noun} {name} holds no inputs"), "check what wrote it"))
        }
        inputs => Ok(inputs),
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("it is larger than the limit of 1 GiB");
    let (reader, length): (Box<dyn Read>, _) = match file.to_str() {
        Some("-") => (Box::new(io::stdin()), 0),
        _ => (Box::new(File::open(file)?), file.metadata()?.len()),
    };
    if length > LARGEST_FILE {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize)?;
    reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE { Err(too_large()) } else { Ok(bytes) }
}

/// Decodes a file by its byte-order mark, if it has one. Bytes that are not UTF-8 stay, as they may
/// be file names.
fn decode(bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    if bytes.starts_with(b"PK\x03\x04")
        || bytes.starts_with(b"\x1f\x8b")
        || bytes.starts_with(b"\xd0\xcf\x11\xe0")
    {
        return Err(Problem::usage(
            "it is a spreadsheet or an archive",
            "save it as plain text or CSV",
        ));
    }
    match UTF_8.decode(&bytes) {
        (text, _, false) if text.as_bytes() != bytes => Ok(text.into_owned().into_bytes()),
        (_, encoding, true) if encoding != UTF_8 => {
            Err(Problem::usage("it is damaged UTF-16", SAVE_AS_UTF8))
        }
        _ => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes)),
    }
}

fn from_glob(pattern: &str) -> Result<InputList, Problem> {
    let bad = |cause: &dyn std::fmt::Display| {
        Problem::usage(
            format!("--glob {pattern:?} {cause}"),
            "check the pattern, and the folder that you are in",
        )
    };
    let as_a_shell =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // Only a pattern that spells a pool's path out can be meant for what is in it.
    let spelt = &pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())];
    let (spelt, mut pools) = (Path::new(&spelt[..spelt.rfind('/').unwrap_or(0)]), HashMap::new());
    let mut is_in_a_pool = |path: &Path| {
        let mut matched = path
            .ancestors()
            .skip(usize::from(!path.is_dir()))
            .take_while(|it| !spelt.starts_with(it) && !spelt.starts_with(Path::new(".").join(it)));
        matched.any(|it| {
            *pools
                .entry(it.to_owned())
                .or_insert_with(|| Pool::is_at(it) || crate::locate::holds_trials(it))
        })
    };
    let mut inputs = InputList::default();
    for path in glob::glob_with(pattern, as_a_shell)
        .map_err(|error| bad(&format!("is not valid: {error}")))?
    {
        let path = path.map_err(|error| bad(&format!("failed: {error}")))?;
        if !is_in_a_pool(&path) {
            let input = Input::value_of(path.as_os_str().as_encoded_bytes())
                .map_err(|error| bad(&format!("matches a path that {error}")))?;
            push(&mut inputs, Ok(input), 0)?;
        }
    }
    if inputs.is_empty() { Err(bad(&"matches nothing")) } else { Ok(inputs) }
}

/// Adds the input that was read at `line`, unless it is invalid or there are too many.
fn push(
    inputs: &mut InputList,
    input: Result<Input, BadInput>,
    line: usize,
) -> Result<(), Problem> {
    if inputs.len() == MOST_TASKS {
        return Err(too_many());
    }
    let hint = "an input is a name or a value; keep bulk data in files, and list those";
    inputs.push(&input.map_err(|error| Problem::usage(format!("line {line} {error}"), hint))?);
    Ok(())
}

/// How many inputs a source stands for, and their bytes. This is known before they are made.
#[derive(Clone, Copy, Default)]
struct Extent {
    count: u64,
    bytes: u64,
}

impl Extent {
    fn of(inputs: &InputList) -> Self {
        Self { count: inputs.len() as u64, bytes: inputs.iter().map(|it| it.size() as u64).sum() }
    }

    fn and(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    /// Each of these inputs joined with each of the others.
    fn times(self, other: Self) -> Self {
        let bytes = self
            .bytes
            .saturating_mul(other.count)
            .saturating_add(other.bytes.saturating_mul(self.count));
        Self { count: self.count.saturating_mul(other.count), bytes }
    }

    fn checked(self) -> Result<Self, Problem> {
        match self {
            Self { count, .. } if count > MOST_TASKS as u64 => Err(too_many()),
            Self { bytes, .. } if bytes > LARGEST_FILE => Err(Problem::usage(
                format!(
                    "the inputs would take {}, and the limit is 1 GiB",
                    bytesize::ByteSize(bytes)
                ),
                "put what they have in common into the command or a script, or split them into several batches",
            )),
            _ => Ok(self),
        }
    }
}

fn too_many() -> Problem {
    let cause = format!("there are more inputs than the limit of {MOST_TASKS}");
    Problem::usage(cause, "split them into several batches, or give each task more to do")
}

fn without_duplicates(inputs: InputList, reading: &mut ReadContext) -> InputList {
    let is_first: Vec<bool> = inputs.repeats().map(|earlier| earlier.is_none()).collect();
    if let Some(example) = is_first.iter().position(|first| !first).and_then(|at| inputs.get(at)) {
        let count = is_first.iter().filter(|first| !**first).count();
        let example = Text::from(example.value());
        reading.remark(
            || format!("left out {}, such as {example}", counted(count, "repeated input")),
            "",
        );
    }
    inputs.filtered(is_first.into_iter())
}

#[cfg(test)]
mod tests;
