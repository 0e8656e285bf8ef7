//! What tells one task of a batch from another.

mod list;

pub use list::InputList;

use crate::text::Text;
use ref_cast::RefCast;
use serde::{Deserialize, Serialize, Serializer};
use std::borrow::Cow;
use std::ops::Deref;

/// The most tasks that a batch holds.
pub const MOST_TASKS: usize = 10_000_000;
/// The most bytes in one input, with its columns.
pub const LONGEST_INPUT: usize = 64 << 10;

/// A value, or a table's row. No argument can hold a NUL, so a row is packed as
/// `NUL column NUL cell…`, which keeps a million inputs small. Staged files follow as further
/// columns, whose names start with a byte that UTF-8 never uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input(Text);

/// To an [`Input`] what `str` is to `String`.
#[derive(Debug, PartialEq, Eq, RefCast)]
#[repr(transparent)]
pub struct InputRef([u8]);

const STAGED: u8 = 0xff;

/// A file that was frozen with the task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Staged {
    pub name: Text,
    /// The digest of the file's content, in hexadecimal.
    pub digest: String,
    pub bytes: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadInput {
    #[error("is longer than the limit of 64 KiB")]
    TooLong,
    #[error("holds a NUL byte, which no command can be given")]
    HoldsNul,
    #[error("is empty")]
    Empty,
}

impl Input {
    pub fn value_of(value: &[u8]) -> Result<Self, BadInput> {
        if value.contains(&0) {
            return Err(BadInput::HoldsNul);
        }
        Self::checked(value)
    }

    pub fn row<T: AsRef<[u8]>>(cells: impl IntoIterator<Item = (T, T)>) -> Result<Self, BadInput> {
        let mut packed = Vec::new();
        for part in cells.into_iter().flat_map(<[T; 2]>::from) {
            if part.as_ref().contains(&0) {
                return Err(BadInput::HoldsNul);
            }
            packed.push(0);
            packed.extend(part.as_ref());
        }
        Self::checked(&packed)
    }

    fn checked(packed: &[u8]) -> Result<Self, BadInput> {
        match packed.len() {
            0 => Err(BadInput::Empty),
            1..=LONGEST_INPUT => Ok(Self(packed.into())),
            _ => Err(BadInput::TooLong),
        }
    }
}

impl Deref for Input {
    type Target = InputRef;

    fn deref(&self) -> &InputRef {
        InputRef::ref_cast(self.0.bytes())
    }
}

impl From<&InputRef> for Input {
    fn from(input: &InputRef) -> Self {
        Self(Text::from(&input.0))
    }
}

impl Serialize for InputRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl InputRef {
    pub fn with_staged(&self, files: &[Staged]) -> Input {
        let mut packed = self.0.to_vec();
        for Staged { name, digest, bytes } in files {
            packed.extend(
                [&[0, STAGED], name.bytes(), format!("\0{digest} {bytes}").as_bytes()].concat(),
            );
        }
        Input(packed.into())
    }

    /// The input with its value, or each of its cells, replaced.
    pub fn with_values(&self, mut replace: impl FnMut(&[u8]) -> Vec<u8>) -> Input {
        let mut packed =
            if self.plain_value().is_empty() { Vec::new() } else { replace(self.plain_value()) };
        for (name, cell) in self.pairs() {
            let cell = if name.starts_with(&[STAGED]) { cell.into() } else { replace(cell) };
            packed.extend([&[0], name, &[0], &cell].concat());
        }
        Input(packed.into())
    }

    pub fn staged(&self) -> impl Iterator<Item = Staged> {
        self.pairs().filter_map(|(name, about)| {
            let name = name.strip_prefix(&[STAGED])?.into();
            let (digest, bytes) = str::from_utf8(about).ok()?.split_once(' ')?;
            Some(Staged { name, digest: digest.to_owned(), bytes: bytes.parse().ok()? })
        })
    }

    /// The bytes that it takes, with its columns.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// True for the single task of a batch with no source.
    pub fn is_none(&self) -> bool {
        self.value().is_empty() && self.fields().next().is_none()
    }

    /// What `{}` stands for: the value, or a row's first cell.
    pub fn value(&self) -> &[u8] {
        self.fields().next().map_or_else(|| self.plain_value(), |(_, cell)| cell)
    }

    fn plain_value(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A row's columns and cells; nothing for a plain value.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.pairs().filter(|(name, _)| !name.starts_with(&[STAGED]))
    }

    /// The value, or every cell of a row.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        let plain = Some(self.plain_value()).filter(|value| !value.is_empty());
        plain.into_iter().chain(self.fields().map(|(_, cell)| cell))
    }

    fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut parts = self.0.split(|&byte| byte == 0).skip(1);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// A row as a JSON object; empty for a plain value.
    pub fn fields_json(&self) -> serde_json::Map<String, serde_json::Value> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.fields().map(|(column, cell)| (text(column), text(cell).into())).collect()
    }

    /// A key that is equal for inputs that are the same work. The order, case and spacing of
    /// columns do not count, and nor do the names of staged files.
    pub fn identity(&self) -> Cow<'_, [u8]> {
        let is_plain =
            |name: &[u8]| name.iter().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
        let is_a_value = !self.0.contains(&0);
        if is_a_value || (self.pairs().all(|(name, _)| is_plain(name)) && self.pairs().is_sorted())
        {
            return Cow::Borrowed(&self.0);
        }
        let keyed = |(name, cell)| (column_key(&String::from_utf8_lossy(name)).into_bytes(), cell);
        let mut pairs: Vec<(Vec<u8>, &[u8])> = self.fields().map(keyed).collect();
        pairs.sort_unstable();
        if pairs.windows(2).any(|two| two[0].0 == two[1].0) {
            pairs = self.fields().map(|(name, cell)| (name.to_vec(), cell)).collect();
            pairs.sort_unstable();
        }
        let staged = self.pairs().filter(|(name, _)| name.starts_with(&[STAGED]));
        pairs.extend(staged.map(|(_, about)| (vec![STAGED], about)));
        let pairs =
            pairs.into_iter().flat_map(|(name, cell)| [&[0], &name[..], &[0], cell].concat());
        self.plain_value().iter().copied().chain(pairs).collect()
    }
}

/// A column's name in a form that is equal for `Learning Rate`, `learning_rate` and
/// `LEARNING-RATE`.
pub fn column_key(name: &str) -> String {
    let letters = name.chars().filter(|letter| !(letter.is_whitespace() || "_-".contains(*letter)));
    letters.flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_the_same_work_whatever_the_order_of_its_columns() {
        let one = Input::row([("a", "1"), ("b", "")]).unwrap();
        let other = Input::row([("b", ""), ("a", "1")]).unwrap();
        assert_eq!(one.identity(), other.identity());
        assert_eq!(one.identity(), Input::row([("B", ""), (" a_", "1")]).unwrap().identity());
        let cased = |a, b| Input::row([("n", a), ("N", b)]).unwrap();
        assert_ne!(cased("1", "2").identity(), cased("2", "1").identity());
        assert_ne!(one.identity(), Input::row([("a", ""), ("b", "1")]).unwrap().identity());
        assert_eq!((one.value(), other.value()), (&b"1"[..], &b""[..]));
    }

    #[test]
    fn staged_content_is_part_of_the_work_and_of_nothing_that_the_task_sees() {
        let file = |name: &str, digest: &str| {
            [Staged { name: name.into(), digest: digest.into(), bytes: 3 }]
        };
        for plain in
            [Input::default(), Input::value_of(b"\xff").unwrap(), Input::row([("a", "1")]).unwrap()]
        {
            let input = plain.with_staged(&file("w", "1f"));
            assert!(input.values().eq(plain.values()) && input.is_none() == plain.is_none());
            assert!(input.staged().eq(file("w", "1f")) && input.fields().eq(plain.fields()));
            assert_eq!(input.identity(), plain.with_staged(&file("other", "1f")).identity());
            assert_ne!(input.identity(), plain.with_staged(&file("w", "2e")).identity());
            assert_ne!(input.identity(), plain.identity());
        }
    }
}
