//! What tells one task of a batch from another.

use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The most tasks that a batch holds.
pub const MOST_TASKS: usize = 10_000_000;
/// The most bytes in one input, with its columns.
pub const LONGEST_INPUT: usize = 64 << 10;

/// A value, or a table's row. No argument can hold a NUL, so a row is packed as
/// `NUL column NUL cell…`, which keeps a million inputs small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input(Text);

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
        Self::checked(value.to_vec())
    }

    pub fn row<'a>(cells: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, BadInput> {
        let mut packed = Vec::new();
        for part in cells.into_iter().flat_map(<[&str; 2]>::from) {
            if part.contains('\0') {
                return Err(BadInput::HoldsNul);
            }
            packed.push(0);
            packed.extend(part.bytes());
        }
        Self::checked(packed)
    }

    fn checked(packed: Vec<u8>) -> Result<Self, BadInput> {
        match packed.len() {
            0 => Err(BadInput::Empty),
            1..=LONGEST_INPUT => Ok(Self(packed.into())),
            _ => Err(BadInput::TooLong),
        }
    }

    /// True for the single task of a batch with no source.
    pub fn is_none(&self) -> bool {
        self.0.bytes().is_empty()
    }

    /// What `{}` stands for: the value, or a row's first cell.
    pub fn value(&self) -> &[u8] {
        self.fields().next().map_or(self.0.bytes(), |(_, cell)| cell)
    }

    /// A row's columns and cells; nothing for a plain value.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut parts = self.0.bytes().split(|&byte| byte == 0).skip(1);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// A row as a JSON object; empty for a plain value.
    pub fn fields_json(&self) -> serde_json::Map<String, serde_json::Value> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.fields().map(|(column, cell)| (text(column), text(cell).into())).collect()
    }

    /// Equal for inputs that are the same work. The order of columns does not count.
    pub fn identity(&self) -> Cow<'_, [u8]> {
        let mut fields: Vec<_> = self.fields().collect();
        if fields.is_sorted() {
            return self.0.bytes().into();
        }
        fields.sort_unstable();
        fields.into_iter().flat_map(|(name, cell)| [&[0], name, &[0], cell].concat()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_the_same_work_whatever_the_order_of_its_columns() {
        let one = Input::row([("a", "1"), ("b", "")]).unwrap();
        let other = Input::row([("b", ""), ("a", "1")]).unwrap();
        assert_eq!(one.identity(), other.identity());
        assert_ne!(one.identity(), Input::row([("a", ""), ("b", "1")]).unwrap().identity());
        assert_eq!((one.value(), other.value()), (&b"1"[..], &b""[..]));
    }
}
