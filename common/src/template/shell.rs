//! Values inside a line of bash.
//!
//! Quoting a value in place is unsafe: inside the user's own quotes, ours would be plain
//! characters, and `$(…)` in the value would run. So values go into variables ahead of the line,
//! and the line only refers to them. If the scanner misjudges the user's quoting, a value can
//! gain stray quotes or be split, but is never parsed as code. Arithmetic, which evaluates a
//! variable's content, is guarded when a batch is submitted.

use super::Piece;
use crate::text::{Text, quoted};

pub(super) fn script(pieces: &[Piece]) -> Text {
    let (mut assignments, mut count) = (Vec::new(), 0);
    let line = render(pieces, |value, context| {
        count += 1;
        assignments
            .extend([format!("_scavenge{count}=").as_bytes(), &quoted(value), b"; "].concat());
        match context {
            // Bash counts quotes inside arithmetic as part of the expression in some versions.
            Some(Open::Double | Open::Arithmetic) => format!("${{_scavenge{count}}}").into(),
            _ => outside_quotes(format!("\"${{_scavenge{count}}}\"").as_bytes(), context),
        }
    });
    [assignments, line].concat().into()
}

/// An equivalent line for people to read.
pub(super) fn shown(pieces: &[Piece]) -> Text {
    let line = render(pieces, |value, context| match quoted(value) {
        word if word == value => word,
        word => outside_quotes(&word, context),
    });
    line.into()
}

fn outside_quotes(word: &[u8], context: Option<Open>) -> Vec<u8> {
    let (close, reopen) = match context {
        Some(Open::Single) => ("'", "'"),
        Some(Open::Escaped) => ("'", "$'"),
        Some(Open::Double) => ("\"", "\""),
        _ => ("", ""),
    };
    [close.as_bytes(), word, reopen.as_bytes()].concat()
}

fn render(pieces: &[Piece], mut write: impl FnMut(&[u8], Option<Open>) -> Vec<u8>) -> Vec<u8> {
    let mut line = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Literal(code) => line.extend(*code),
            Piece::Value { bytes, .. } => line.extend(write(bytes, innermost(&line))),
        }
    }
    line
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    Single,
    /// Bash's `$'…'` quotes.
    Escaped,
    Double,
    Parenthesis,
    Arithmetic,
    Backtick,
    Comment,
}

/// The quote or substitution that is open at the end of `line`.
fn innermost(line: &[u8]) -> Option<Open> {
    use Open::*;
    let (line, mut open) = ([b" ", line].concat(), Vec::new());
    let mut code = line.as_slice();
    while !code.is_empty() {
        let inner = open.last().copied();
        let (length, opens, closes) = match (inner, code) {
            (Some(Single | Escaped), [b'\'', ..])
            | (Some(Double), [b'"', ..])
            | (Some(Backtick), [b'`', ..])
            | (Some(Parenthesis), [b')', ..]) => (1, None, true),
            (Some(Arithmetic), [b')', b')', ..]) => (2, None, true),
            (Some(Comment), [b'\n', ..]) => (0, None, true),
            (Some(Single | Comment), _) => (1, None, false),
            (_, [b'\\', _, ..]) => (2, None, false),
            (Some(Escaped), _) => (1, None, false),
            (_, [b'$', b'(', b'(', ..]) => (3, Some(Arithmetic), false),
            (_, [b'$', b'(', ..]) => (2, Some(Parenthesis), false),
            (_, [b'`', ..]) => (1, Some(Backtick), false),
            (Some(Double), _) => (1, None, false),
            (_, [b' ' | b'\t' | b'\n' | b';', b'#', ..]) => (2, Some(Comment), false),
            (_, [b'$', b'\'', ..]) => (2, Some(Escaped), false),
            (_, [b'\'', ..]) => (1, Some(Single), false),
            (_, [b'"', ..]) => (1, Some(Double), false),
            (_, [b'(', ..]) => (1, Some(Parenthesis), false),
            _ => (1, None, false),
        };
        if closes {
            open.pop();
        }
        open.extend(opens);
        code = &code[length..];
    }
    open.pop()
}
