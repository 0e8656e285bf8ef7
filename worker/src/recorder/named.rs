//! The files that a command and an input name, which count whether or not they are seen to be read.

use super::places::tidied;
use scavenge_common::receipt::{Form, Item, Read, Role, Stamp};
use scavenge_common::text::Text;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// A word may be a whole script, whose first pieces must do.
const MOST_PIECES: usize = 200;
const LONGEST_PATH: usize = 1024;

/// A file or folder as it was before the command started.
pub struct Named {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub is_a_folder: bool,
    /// Whether the input names it.
    pub is_own: bool,
}

/// Each word, and each piece of it between the signs of a shell or a function call.
pub fn pieces<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> BTreeSet<&'a [u8]> {
    let split = |word: &'a [u8]| {
        let quoted = word.split(|it| b"'\"".contains(it));
        let plain = word.split(|it| b" \t\n'\"=,;:()[]<>|&@`".contains(it));
        [word]
            .into_iter()
            .chain(quoted)
            .chain(plain)
            .filter(|it| (1..LONGEST_PATH).contains(&it.len()))
            .take(MOST_PIECES)
    };
    words.into_iter().flat_map(split).collect()
}

/// Those of the paths that exist.
pub fn existing(
    paths: impl IntoIterator<Item = PathBuf>,
    is_own: bool,
) -> impl Iterator<Item = Named> {
    paths.into_iter().filter_map(move |path| {
        let about = fs::metadata(&path).ok().filter(|it| it.is_file() || it.is_dir())?;
        let stamp = Stamp::at(&path)?;
        Some(Named { path: tidied(&path), stamp, is_a_folder: about.is_dir(), is_own })
    })
}

/// The files that a line of bash names, as they are now.
pub fn files_in(line: &Text, folder: &Path) -> Vec<Item> {
    let paths = pieces([line.bytes()]).into_iter().map(|it| folder.join(Text::from(it).path()));
    let files = existing(paths, false).filter(|it| !it.is_a_folder && it.stamp.0 > 0);
    let read = |Named { path, stamp, .. }| {
        let read = Read {
            path: Text::from(&*path),
            role: Role::Code,
            form: Form::File,
            stamp,
            digest: None,
        };
        Item::Read(read.with_digest(&path))
    };
    files.map(read).collect()
}

/// The words by which a path shows that it belongs to this value of an input: a path's own name,
/// the arguments of a call, or else the whole value.
pub fn marks(value: &[u8]) -> Vec<Text> {
    if let Some(at) = value.iter().position(|it| *it == b'(').filter(|_| value.ends_with(b")")) {
        let arguments = value[at..].split(|it| b"(), '\"[]".contains(it));
        let values = arguments.filter_map(|it| it.rsplit(|it| *it == b'=').next());
        return values.filter(|it| !it.is_empty()).flat_map(marks).collect();
    }
    let text = Text::from(value);
    let own = if value.contains(&b'/') { text.path().file_stem() } else { Some(text.os()) };
    Vec::from_iter(
        own.map(|it| Text::from(it.as_encoded_bytes()))
            .filter(|it| (1..200).contains(&it.bytes().len())),
    )
}

/// Whether one of the marks is in the path below the working `folder`, or elsewhere in the file's name.
pub fn bears_a_mark(path: &Path, folder: &Path, marks: &[Text]) -> bool {
    let within = path.strip_prefix(folder).unwrap_or(path.file_name().map_or(path, Path::new));
    marks.iter().any(|mark| is_marked(within.as_os_str().as_encoded_bytes(), mark.bytes()))
}

/// Whether `path` has `mark` in it, and not as a part of a longer word or number.
fn is_marked(path: &[u8], mark: &[u8]) -> bool {
    let kind = |it: Option<&u8>| it.filter(|it| it.is_ascii_alphanumeric()).map(u8::is_ascii_digit);
    let is_apart = |outer: Option<&u8>, inner: Option<&u8>| {
        kind(outer).is_none() || kind(outer) != kind(inner)
    };
    let stem =
        &path[..path.len() - scavenge_common::receipt::extension(Text::from(path).path()).len()];
    let at_start = |at: usize| {
        stem[..at].strip_suffix(b"0").map(|_| stem[..at].iter().rev().find(|it| **it != b'0'))
    };
    (0..stem.len()).filter(|at| path[*at..].starts_with(mark)).any(|at| {
        // Numbers are often padded with zeros.
        let before = at_start(at).unwrap_or(stem[..at].last());
        is_apart(before, mark.first()) && is_apart(path.get(at + mark.len()), mark.last())
    })
}
