//! Users' text: kept as the bytes that they gave, shown harmlessly.

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An argument, a path or a variable, which on Unix need not be UTF-8. Clones share its bytes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(Arc<[u8]>);

impl Text {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn os(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn path(&self) -> &Path {
        Path::new(self.os())
    }

    pub fn lossy(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

/// `text` on one line, with everything that a terminal would act on spelt out.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || reorders {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// The last `count` lines that are not blank, each cut to a readable length. A progress bar shows
/// as it was last drawn.
pub fn last_lines(text: &str, count: usize) -> String {
    const UP: &str = "\x1b[A";
    let (mut screen, mut row) = (vec![""], 0_usize);
    for line in text.split('\n') {
        screen.resize(screen.len().max(row + 1), "");
        // tqdm draws an inner bar on the line below, and goes back up. Keras rubs its bar out.
        for (at, piece) in line.split(UP).enumerate() {
            row = row.saturating_sub(at.min(1));
            let mut drawings =
                piece.rsplit(['\r', '\x08']).map(|it| it.trim_start_matches("\x1b[2K"));
            if let Some(last) = drawings.find(|it| !it.trim().is_empty()) {
                screen[row] = last;
            }
        }
        row += 1;
    }
    screen.retain(|line| !line.is_empty());
    let last = &screen[screen.len().saturating_sub(count)..];
    last.iter().map(|line| line.chars().take(300).collect()).collect::<Vec<String>>().join("\n")
}

/// A count with its noun, as in "1 task" or "2 tasks".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}{}", if noun.ends_with("ch") { "es" } else { "s" }),
    }
}

/// An amount in MiB, spelt as `--mem` and `--mem-per-task` take it.
pub fn spelt_memory(mebibytes: u32) -> String {
    match mebibytes.is_multiple_of(1024) {
        true => format!("{}G", mebibytes / 1024),
        false => format!("{mebibytes}M"),
    }
}

/// The names of `most` items, and then how many more there are.
pub fn first_few<T>(items: &[T], most: usize, name: impl Fn(&T) -> String) -> Vec<String> {
    let rest = (items.len() > most).then(|| format!("and {} more", items.len() - most));
    items.iter().take(most).map(name).chain(rest).collect()
}

/// `word` as a shell would need it written.
pub fn quoted(word: &[u8]) -> Vec<u8> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_./:=+,@%-".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return word.to_vec();
    }
    // Single quotes alone, unlike shlex's mixed style, are easy to check by eye.
    let parts: Vec<&[u8]> = word.split(|&byte| byte == b'\'').collect();
    [b"'", parts.join(&b"'\\''"[..]).as_slice(), b"'"].concat()
}

/// `words` as one line for a shell.
pub fn command_line(words: &[Text]) -> Text {
    words.iter().map(|word| quoted(word.bytes())).collect::<Vec<_>>().join(&b' ').into()
}

impl AsRef<OsStr> for Text {
    fn as_ref(&self) -> &OsStr {
        self.os()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        harmless(&self.lossy()).fmt(f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.os().fmt(f)
    }
}

macro_rules! text_from {
    ($($source:ty => |$name:ident| $bytes:expr),* $(,)?) => {$(
        impl From<$source> for Text {
            fn from($name: $source) -> Self {
                Self(Arc::from(&$bytes[..]))
            }
        }
    )*};
}

text_from! {
    Vec<u8> => |bytes| bytes,
    &[u8] => |bytes| bytes,
    String => |text| text.as_bytes(),
    &str => |text| text.as_bytes(),
    OsString => |text| text.as_bytes(),
    PathBuf => |path| path.as_os_str().as_bytes(),
    &Path => |path| path.as_os_str().as_bytes(),
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&self.lossy())
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(bytes.into())
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_spelt_out() {
        assert_eq!(harmless("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn bytes_that_are_not_utf8_survive_the_wire() {
        let text = Text::from(&b"caf\xe9"[..]);
        let wire = rmp_serde::to_vec_named(&text).unwrap();
        assert_eq!(rmp_serde::from_slice::<Text>(&wire).unwrap(), text);
    }

    #[test]
    fn a_progress_bar_shows_as_it_was_last_drawn() {
        assert_eq!(last_lines("a\n1%\r2%\r3%\n\nboom\n", 2), "3%\nboom");
        assert_eq!(last_lines("a\r\n\r1%\r2%\r  \r", 8), "a\n2%");
        assert_eq!(last_lines("1/9\x08\x08\x08\r2/9\n\r\x1b[2Kb\r\x1b[2Kc", 8), "2/9\nc");
        let nested = "\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1\n\rinner 2\x1b[A";
        assert_eq!(last_lines(nested, 8), "outer 1\ninner 2");
        assert_eq!(last_lines("\x1b[A\x1b[Ax", 8), "x");
    }
}
