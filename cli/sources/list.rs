//! `--list`: one input a line.

use super::{Reading, push};
use scavenge_common::input::Input;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;

pub fn parse(text: &[u8], reading: &mut Reading) -> Result<Vec<Input>, Problem> {
    let mut inputs = Vec::new();
    if text.contains(&0) {
        // From `find -print0`: every byte counts.
        for (line, value) in (1..).zip(text.split(|&byte| byte == 0)).filter(|it| !it.1.is_empty())
        {
            push(&mut inputs, Input::value_of(value), line)?;
        }
        return Ok(inputs);
    }
    let ending = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    for (line, raw) in (1..).zip(text.split(|&byte| byte == ending)) {
        for value in raw.split(|&byte| byte == b'\r').map(trimmed) {
            if !value.is_empty() && !value.starts_with(b"#") {
                let value = unquoted(value);
                let mended = mended(value, line, reading);
                push(
                    &mut inputs,
                    Input::value_of(mended.as_ref().map_or(value, Text::bytes)),
                    line,
                )?;
            }
        }
    }
    Ok(inputs)
}

/// The path that a value must mean, if it is no path as it stands. Any of these could also be part
/// of a name, so only the file system can tell.
fn mended(value: &[u8], line: usize, reading: &mut Reading) -> Option<Text> {
    let comment = value.windows(2).position(|two| two[0].is_ascii_whitespace() && two[1] == b'#');
    let is_quoted = matches!(value, [b'\'', _, .., b'\'']);
    let (is_latin, has_backslash) = (str::from_utf8(value).is_err(), value.contains(&b'\\'));
    let is_padded = value.ends_with(b",") || value.ends_with(b";");
    let is_doubtful = comment.is_some() || is_quoted || is_latin || has_backslash || is_padded;
    if !is_doubtful || Text::from(value).path().exists() {
        return None;
    }
    let unpadded =
        &value[..value.iter().rposition(|it| !b",;".contains(it)).map_or(0, |at| at + 1)];
    let readings: [Option<Text>; 5] = [
        comment.map(|at| unquoted(trimmed(&value[..at])).into()),
        is_quoted.then(|| value[1..value.len() - 1].into()),
        is_latin.then(|| (*encoding_rs::WINDOWS_1252.decode(value).0).into()),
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

/// Files joined with `cat` have a byte-order mark at each joint.
fn trimmed(line: &[u8]) -> &[u8] {
    let is_blank = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
    str::from_utf8(line).map_or(line.trim_ascii(), |text| text.trim_matches(is_blank).as_bytes())
}

/// Windows copies a path inside double quotes.
fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] if !inner.is_empty() && !inner.contains(&b'"') => inner,
        _ => value,
    }
}
