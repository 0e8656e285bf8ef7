//! A batch's inputs, by number and by identity.

use crate::machine::numbers::Numbers;
use hashbrown::{DefaultHashBuilder, HashTable};
use scavenge_common::input::{InputList, InputRef};
use std::hash::BuildHasher;

#[derive(Default)]
pub struct Inputs {
    list: InputList,
    /// The inputs' numbers, hashed by identity, at five to ten bytes each.
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Inputs {
    pub fn all(&self) -> &InputList {
        &self.list
    }

    pub fn get(&self, number: u32) -> Option<&InputRef> {
        self.list.get(number.checked_sub(1)? as usize)
    }

    pub(super) fn extend(&mut self, inputs: InputList) {
        let Self { list, index, hasher } = self;
        let (mut first, mut unindexed) = (list.len() as u32 + 1, inputs.clone());
        list.append(inputs);
        // The index is rebuilt, as growing it would hold both tables and read the inputs at random.
        if list.len() > index.capacity() {
            *index = HashTable::new();
            (*index, first, unindexed) = (HashTable::with_capacity(list.len()), 1, list.clone());
        }
        let hash = |input: Option<&InputRef>| hasher.hash_one(input.map(InputRef::identity));
        let hash_of = |number: &u32| hash(list.get(*number as usize - 1));
        for (number, input) in (first..).zip(unindexed.iter()) {
            index.insert_unique(hash(Some(input)), number, hash_of);
        }
    }

    /// The number that each of `inputs` has, or would get. New ones follow in order.
    pub fn numbers_for(&self, inputs: &InputList) -> Vec<u32> {
        let (mut numbers, mut last) = (Vec::with_capacity(inputs.len()), self.list.len() as u32);
        for (input, earlier) in inputs.iter().zip(inputs.repeats()) {
            let known = earlier.map(|position| numbers[position]).or_else(|| self.find(input));
            last += u32::from(known.is_none());
            numbers.push(known.unwrap_or(last));
        }
        numbers
    }

    /// The numbers that this batch gives to the inputs that have these `numbers` in `other`.
    pub fn alike(&self, other: &Self, numbers: impl IntoIterator<Item = u32>) -> Numbers {
        numbers.into_iter().filter_map(|number| self.find(other.get(number)?)).collect()
    }

    /// Those of `inputs` that this batch does not have.
    pub fn lacking(&self, inputs: &InputList) -> InputList {
        inputs.clone().filtered(inputs.iter().map(|input| self.find(input).is_none()))
    }

    pub fn find(&self, input: &InputRef) -> Option<u32> {
        let identity = Some(input.identity());
        let is_it = |number: &&u32| self.get(**number).map(InputRef::identity) == identity;
        // Pools of format 1 may hold rows that differ only in the case of their columns.
        self.index.iter_hash(self.hasher.hash_one(&identity)).filter(is_it).max().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::input::Input;

    #[test]
    fn known_inputs_keep_their_numbers_even_if_two_are_alike() {
        let row = |column, cell| Input::row([(column, cell)]).unwrap();
        let mut known = Inputs::default();
        known.extend(InputList::from_iter([row("n", "1"), row("N", "1"), row("n", "2")]));
        let inputs = [row("n", "4"), row("n", "2"), row("n", "4"), row("n", "1"), row("n", "5")];
        let inputs = InputList::from_iter(inputs);
        assert_eq!(known.numbers_for(&inputs), [4, 3, 4, 2, 5]);
        known.extend(InputList::from_iter([row("n", "5")]));
        assert_eq!(known.numbers_for(&inputs), [5, 3, 5, 2, 4]);
    }
}
