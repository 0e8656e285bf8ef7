//! Receipts: what an attempt was made from, and what it wrote outside its own folders.
//!
//! A keeper writes one, the coordinator stores it, and a command that asks for the work again
//! compares it with what is there now.

mod names;
mod read;
mod reported;
mod terms;

pub use names::{extension, is_code, is_expendable, keys_of_written, path_key};
pub use read::{Comparison, Form, Read, Role, Stamp, listing_digest};
pub use reported::{note_results_read, results_read};
pub use terms::Terms;

use crate::ids::Name;
use crate::output::FolderSize;
use crate::text::Text;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// What other tasks are likely to have too. Each set is stored once.
    pub sets: Vec<Set>,
    pub own: Vec<Item>,
    /// How long the attempt ran, with those that it went on from.
    pub seconds: u32,
    /// A digest of the paths of the outputs that it wrote in place, and the first of them.
    pub outputs: Option<(u64, Text)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Item {
    Terms(Terms),
    Read(Read),
    /// A variable that the task's code names, with a digest of its value if it was set.
    Variable(String, Option<u64>),
    /// A search path, such as `PYTHONPATH`, and a folder of it from which the task took code.
    SearchFolder(String, Text),
    /// A batch whose results the task asked Scavenge for, and their version.
    Results(Name, u64),
    /// A batch that a task which could not be watched ran after, and the version of its results.
    Awaited(Name, u64),
    /// A `--makes` path, and how much it held.
    Made(Text, FolderSize),
    Wrote(Text),
    /// A file that the task read and then wrote, as it has left it: its own input, or settings that it
    /// has written back unchanged.
    Rewrote(Read),
    /// A file that a task of the batch had made, and a source of it that had changed before it was used.
    Outdated(Text, Text),
    /// A file or variable of which the task used more than one version.
    Mixed(Text),
    /// Why the receipt has only the files that were named.
    Unwatched(String),
    /// A change since the result was made, which its user has accepted.
    Accepted(String),
}

/// Items in their encoded form, which passes from the keeper to the store without being read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Set {
    pub id: SetId,
    items: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SetId(pub u64);

impl Set {
    pub fn of(mut items: Vec<Item>) -> Self {
        items.sort();
        items.dedup();
        let bytes = rmp_serde::to_vec_named(&items).expect("items encode into memory");
        Self { id: SetId(digest(&bytes)), items: bytes.into() }
    }

    pub fn bytes(&self) -> usize {
        self.items.bytes().len()
    }

    /// The items, or `None` if the set is damaged.
    pub fn items(&self) -> Option<Vec<Item>> {
        rmp_serde::from_slice(self.items.bytes()).ok()
    }
}

impl Receipt {
    /// Takes in what another member of the gang has used.
    pub fn add(&mut self, other: &Self) {
        self.sets.extend(other.sets.iter().cloned());
        self.sets.sort_by_key(|it| it.id);
        self.sets.dedup_by_key(|it| it.id);
        self.own.extend(other.own.iter().cloned());
        self.own.sort();
        self.own.dedup();
    }
}

/// The first 64 bits of the SHA-256, which tell versions of one thing apart.
pub fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
