//! A batch's inputs, by number and by identity.

use hashbrown::HashTable;
use scavenge_common::input::Input;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

#[derive(Default)]
pub struct Inputs {
    list: Vec<Input>,
    /// Their numbers, at five to ten bytes each.
    index: HashTable<u32>,
    hasher: RandomState,
}

impl Inputs {
    pub fn all(&self) -> &[Input] {
        &self.list
    }

    pub fn get(&self, number: u32) -> Option<&Input> {
        self.list.get(number.checked_sub(1)? as usize)
    }

    pub(super) fn extend(&mut self, inputs: Vec<Input>) {
        let Self { list, index, hasher } = self;
        let (first, count) = (list.len() as u32 + 1, inputs.len());
        list.extend(inputs);
        let hash = |number: &u32| hasher.hash_one(&*list[*number as usize - 1].identity());
        index.reserve(count, hash);
        for number in first..=list.len() as u32 {
            index.insert_unique(hash(&number), number, hash);
        }
    }

    /// The number that each of `inputs` has, or would get. New ones follow in order.
    pub fn numbers_for(&self, inputs: &[Input]) -> Vec<u32> {
        let mut new = HashMap::new();
        let number = |input| {
            let (identity, next) =
                (Input::identity(input), (self.list.len() + new.len()) as u32 + 1);
            self.find(&identity).unwrap_or_else(|| *new.entry(identity).or_insert(next))
        };
        inputs.iter().map(number).collect()
    }

    fn find(&self, identity: &[u8]) -> Option<u32> {
        let is_it = |number: &&u32| *self.list[**number as usize - 1].identity() == *identity;
        // Pools of format 1 may hold rows that differ only in the case of their columns.
        self.index.iter_hash(self.hasher.hash_one(identity)).filter(is_it).max().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_inputs_keep_their_numbers_even_if_two_are_alike() {
        let row = |column, cell| Input::row([(column, cell)]).unwrap();
        let mut known = Inputs::default();
        known.extend(vec![row("n", "1"), row("N", "1"), row("n", "2")]);
        let inputs = [row("n", "4"), row("n", "2"), row("n", "4"), row("n", "1"), row("n", "5")];
        assert_eq!(known.numbers_for(&inputs), [4, 3, 4, 2, 5]);
        known.extend(vec![row("n", "5")]);
        assert_eq!(known.numbers_for(&inputs), [5, 3, 5, 2, 4]);
    }
}
