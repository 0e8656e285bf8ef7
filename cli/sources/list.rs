//! `--list`: one input a line.

use super::{ReadContext, holds_nul, not_utf8, push};
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;

const BLOCK: usize = 1 << 20;

pub fn parse(text: Vec<u8>, reading: &mut ReadContext) -> Result<InputList, Problem> {
    let ending = [0, b'\n'].into_iter().find(|it| text.contains(it)).unwrap_or(b'\r');
    let (mut inputs, mut line) = (InputList::default(), 0);
    for block in blocks(text, ending) {
        for raw in block.split(|&byte| byte == ending) {
            line += 1;
            if ending != 0 {
                read_line(raw, line, &mut inputs, reading)?;
            } else if matches!(raw, b"\n" | b"\r") {
                return Err(holds_nul());
            } else if !raw.is_empty() {
                // The list is from `find -print0`, so every byte counts.
                push(&mut inputs, Input::value_of(raw), line)?;
            }
        }
    }
    Ok(inputs)
}

/// Cuts `text` at some of its line endings, so that what has been read can be freed.
fn blocks(mut text: Vec<u8>, ending: u8) -> impl Iterator<Item = Vec<u8>> {
    let mut last_first = Vec::new();
    while let Some(at) =
        text[..text.len().saturating_sub(BLOCK)].iter().rposition(|&it| it == ending)
    {
        last_first.push(text.split_off(at + 1));
        text.pop();
        text.shrink_to_fit();
    }
    last_first.push(text);
    last_first.into_iter().rev()
}

fn read_line(
    raw: &[u8],
    line: usize,
    inputs: &mut InputList,
    reading: &mut ReadContext,
) -> Result<(), Problem> {
    for value in raw.split(|&byte| byte == b'\r').map(trimmed) {
        let is_a_comment = value.starts_with(b"#") && !Text::from(value).path().exists();
        if !value.is_empty() && !is_a_comment {
            let value = unquoted(value);
            let mended = mended(value, line, reading);
            let value = mended.as_ref().map_or(value, Text::bytes);
            // Bytes that are not UTF-8 are accepted only as the name of a file that exists.
            if str::from_utf8(value).is_err() && !Text::from(value).path().exists() {
                return Err(not_utf8(line));
            }
            push(inputs, Input::value_of(value), line)?;
        }
    }
    Ok(())
}

/// The path that a value must mean, if it is no path as it stands. A comment, quotes, backslashes
/// or a final comma could also be part of a name, so only the file system can tell.
fn mended(value: &[u8], line: usize, reading: &mut ReadContext) -> Option<Text> {
    let comment = value.windows(2).position(|two| two[0].is_ascii_whitespace() && two[1] == b'#');
    let is_quoted = matches!(value, [b'\'', _, .., b'\'']);
    let has_backslash = value.contains(&b'\\');
    let is_padded = value.ends_with(b",") || value.ends_with(b";");
    let is_doubtful = comment.is_some() || is_quoted || has_backslash || is_padded;
    if !is_doubtful || Text::from(value).path().exists() {
        return None;
    }
    let unpadded =
        &value[..value.iter().rposition(|it| !b",;".contains(it)).map_or(0, |at| at + 1)];
    let readings: [Option<Text>; 4] = [
        comment.map(|at| unquoted(trimmed(&value[..at])).into()),
        is_quoted.then(|| value[1..value.len() - 1].into()),
        has_backslash.then(|| {
            value.iter().map(|&it| if it == b'\\' { b'/' } else { it }).collect::<Vec<_>>().into()
        }),
        is_padded.then(|| unquoted(unpadded).into()),
    ];
    let path = readings.into_iter().flatten().find(|reading| reading.path().exists());
    if path.is_none() && comment.is_some() {
        let hint = "a comment needs a line of its own, unless it follows the path of a file";
        reading.remark(
            || format!("line {line} is one input, with its #: {}", Text::from(value)),
            hint,
        );
    }
    path
}

/// Trims white space, and the byte-order marks that files joined with `cat` have at each joint.
pub(super) fn trimmed(line: &[u8]) -> &[u8] {
    let is_blank = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
    str::from_utf8(line).map_or(line.trim_ascii(), |text| text.trim_matches(is_blank).as_bytes())
}

/// Strips double quotes, which Windows puts round a path that it copies.
fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] if !inner.is_empty() && !inner.contains(&b'"') => inner,
        _ => value,
    }
}
