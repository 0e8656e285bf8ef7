//! A list that holds millions of inputs, at four bytes each beyond their own size.

use super::{Input, InputRef};
use hashbrown::{DefaultHashBuilder, HashTable};
use ref_cast::RefCast;
use serde::de::{SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

const INPUTS_PER_PAGE: usize = 1024;
const BYTES_PER_PAGE: usize = 256 << 10;

/// A list of inputs in pages, which clones share. It is encoded as a `Vec<Input>` is.
#[derive(Clone, Default)]
pub struct InputList {
    /// The pages, each with the position of its first input.
    pages: Vec<(usize, Arc<Page>)>,
}

#[derive(Default)]
struct Page {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Page {
    fn get(&self, at: usize) -> Option<&InputRef> {
        let end = *self.ends.get(at)? as usize;
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        Some(InputRef::ref_cast(&self.bytes[start..end]))
    }

    fn is_full(&self) -> bool {
        self.ends.len() >= INPUTS_PER_PAGE || self.bytes.len() >= BYTES_PER_PAGE
    }

    fn push(&mut self, input: &InputRef) {
        self.bytes.extend(&input.0);
        self.ends.push(self.bytes.len() as u32);
        if self.is_full() {
            // A copy leaves one gap that the next page can grow in. Shrinking would leave many.
            self.bytes = self.bytes.to_vec();
        }
    }
}

impl InputList {
    pub fn len(&self) -> usize {
        self.pages.last().map_or(0, |(first, page)| first + page.ends.len())
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn get(&self, position: usize) -> Option<&InputRef> {
        let begun = self.pages.partition_point(|(first, _)| *first <= position);
        let (first, page) = self.pages[..begun].last()?;
        page.get(position - first)
    }

    pub fn first(&self) -> Option<&InputRef> {
        self.get(0)
    }

    pub fn last(&self) -> Option<&InputRef> {
        self.get(self.len().checked_sub(1)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &InputRef> + Clone {
        self.pages.iter().flat_map(|(_, page)| (0..).map_while(|at| page.get(at)))
    }

    pub fn push(&mut self, input: &InputRef) {
        match self.pages.last_mut().and_then(|(_, page)| Arc::get_mut(page)) {
            Some(page) if !page.is_full() => page.push(input),
            _ => {
                let mut page = Page::default();
                page.push(input);
                self.pages.push((self.len(), Arc::new(page)));
            }
        }
    }

    pub fn append(&mut self, other: Self) {
        for (_, page) in other.pages {
            self.pages.push((self.len(), page));
        }
    }

    /// Splits the list into parts that are small enough for one message or record.
    pub fn into_pages(self) -> impl Iterator<Item = Self> {
        self.pages.into_iter().map(|(_, page)| Self { pages: vec![(0, page)] })
    }

    /// Keeps the inputs for which the next of `marks` is true. It never holds both lists whole.
    pub fn filtered(self, mut marks: impl Iterator<Item = bool>) -> Self {
        let mut kept = Self::default();
        for page in self.into_pages() {
            let marks = Vec::from_iter(marks.by_ref().take(page.len()));
            if marks.contains(&false) {
                page.iter().zip(marks).filter(|it| it.1).for_each(|(input, _)| kept.push(input));
            } else {
                kept.append(page);
            }
        }
        kept
    }

    /// For each input, the position of an earlier one that is the same work, if there is one.
    pub fn repeats(&self) -> impl Iterator<Item = Option<usize>> {
        let (mut seen, hasher) =
            (HashTable::<u32>::with_capacity(self.len()), DefaultHashBuilder::default());
        let identity_at = |position: &u32| self.get(*position as usize).map(InputRef::identity);
        (0..).zip(self.iter()).map(move |(position, input)| {
            let identity = Some(input.identity());
            let is_it = |other: &u32| identity_at(other) == identity;
            let hash = |other: &u32| hasher.hash_one(identity_at(other));
            let entry = seen.entry(hasher.hash_one(&identity), is_it, hash);
            let first = *entry.or_insert(position).get();
            (first < position).then_some(first as usize)
        })
    }
}

impl FromIterator<Input> for InputList {
    fn from_iter<I: IntoIterator<Item = Input>>(inputs: I) -> Self {
        let mut list = Self::default();
        inputs.into_iter().for_each(|input| list.push(&input));
        list
    }
}

impl From<&InputRef> for InputList {
    fn from(only: &InputRef) -> Self {
        Self::from_iter([only.into()])
    }
}

impl PartialEq for InputList {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for InputList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(Input::from)).finish()
    }
}

impl Serialize for InputList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|input| list.serialize_element(input))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for InputList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Inputs;
        impl<'de> Visitor<'de> for Inputs {
            type Value = InputList;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("inputs")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut inputs: A) -> Result<InputList, A::Error> {
                let mut list = InputList::default();
                while let Some(bytes) = inputs.next_element::<&[u8]>()? {
                    list.push(InputRef::ref_cast(bytes));
                }
                Ok(list)
            }
        }
        deserializer.deserialize_seq(Inputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_filters_and_encodes_what_a_vector_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut plain, mut list) = (vec![Input::default()], InputList::from(&*Input::default()));
        for count in [0, 1, 1024, 3000, 2] {
            let draw = |_| Input::value_of(random.u32(..4000).to_string().as_bytes()).unwrap();
            let more: Vec<Input> = (0..count).map(draw).collect();
            plain.extend(more.clone());
            list.append(more.into_iter().collect());
        }
        assert!((0..=plain.len()).all(|at| list.get(at) == plain.get(at).map(|it| &**it)));
        let bytes = rmp_serde::to_vec_named(&plain).unwrap();
        assert_eq!(rmp_serde::to_vec_named(&list).unwrap(), bytes);
        assert_eq!(rmp_serde::from_slice::<InputList>(&bytes).unwrap(), list);

        let earlier = |at: usize| plain[..at].iter().position(|it| *it == plain[at]);
        assert!(list.repeats().eq((0..plain.len()).map(earlier)));
        let every_third = list.filtered([true, false, false].into_iter().cycle());
        assert_eq!(every_third, plain.into_iter().step_by(3).collect());
    }
}
