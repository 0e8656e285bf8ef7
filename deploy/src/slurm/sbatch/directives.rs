//! A script's `#SBATCH` lines.

use super::Line;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Refuses what `sbatch` refuses, and what it would read and we cannot.
pub fn check(script: &[u8], ignores_pbs: bool) -> Result<(), Problem> {
    let refuse = |cause, hint| Err(Problem::usage(cause, hint));
    let is_foreign = |line: &[u8]| line.starts_with(b"#PBS") || line.starts_with(b"#BSUB");
    if script.trim_ascii().is_empty() {
        refuse("it is empty", "check what wrote it")
    } else if script.contains(&0) {
        refuse("it is a program, or UTF-16 text", "give a script in UTF-8, or a line with --wrap")
    } else if script.starts_with(b"\xef\xbb\xbf") || script.windows(2).any(|it| it == b"\r\n") {
        let hint =
            r"sbatch refuses that too; mend it with: sed -i 's/\r$//; 1s/^\xef\xbb\xbf//' FILE";
        refuse("it was saved for Windows, with DOS line breaks or a byte-order mark", hint)
    } else if !script.starts_with(b"#!") {
        refuse("its first line does not name an interpreter", "start it with #!/bin/bash")
    } else if !ignores_pbs
        && header(script).any(is_foreign)
        && header(script).all(|line| directive(line).is_none())
    {
        let hint = "write them as #SBATCH lines, or give the options with --ignore-pbs";
        refuse("it has #PBS or #BSUB lines, which scavenge does not read", hint)
    } else {
        Ok(())
    }
}

pub fn directives(script: &[u8]) -> Result<Line, Problem> {
    let mut all = Vec::new();
    for (number, line) in (1..).zip(header(script)) {
        let unclosed = || Problem::usage(format!("line {number} has an open quote"), "close it");
        all.extend(directive(line).map_or(Some(Vec::new()), words).ok_or_else(unclosed)?);
    }
    let line = Line::parse(&all, &[])?;
    match line.rest.first().map(Text::bytes) {
        None => Ok(line),
        Some(b"hetjob" | b"packjob") => Err(Problem::usage(
            "it is a heterogeneous job, and a task is on one node",
            "submit it with sbatch itself",
        )),
        Some(word) => Err(Problem::usage(
            format!("an #SBATCH line has {}, which is no option", Text::from(word)),
            "put a value with spaces in quotes, no spaces around =, and # before a comment",
        )),
    }
}

/// The lines before the first that is neither blank nor a comment.
fn header(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = script.split(|&byte| byte == b'\n');
    lines.take_while(|line| line.trim_ascii().first().is_none_or(|first| *first == b'#'))
}

fn directive(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"#SBATCH").or_else(|| line.strip_prefix(b"#SLURM"))
}

/// Splits a directive into words. Unlike a shell, sbatch sees a comment in the middle of a word.
/// `None` if a quote stays open.
fn words(line: &[u8]) -> Option<Vec<OsString>> {
    let (mut words, mut quote, mut bytes) = (vec![Vec::new()], None, line.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => words.last_mut()?.extend(bytes.next()),
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) => quote = Some(byte),
            (b'#', None) => break,
            (_, None) if byte.is_ascii_whitespace() => words.push(Vec::new()),
            _ => words.last_mut()?.push(byte),
        }
    }
    let words = words.into_iter().filter(|word| !word.is_empty());
    quote.is_none().then(|| words.map(OsString::from_vec).collect())
}
