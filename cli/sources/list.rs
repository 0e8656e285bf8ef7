//! `--list`: one input a line.

use super::push;
use scavenge_common::input::Input;
use scavenge_common::problem::Problem;

pub fn parse(text: &[u8]) -> Result<Vec<Input>, Problem> {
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
                push(&mut inputs, Input::value_of(unquoted(value)), line)?;
            }
        }
    }
    Ok(inputs)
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
