//! Records in sled, with the workarounds that make it keep them.

use super::unlocked;
use crate::machine::format::{Record, RecordKey, Write};
use scavenge_common::ids::TaskId;
use scavenge_common::{files, fresh, tree};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::ops::{Bound, RangeBounds};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The most bytes in a chunk. sled moves large pages into blob files that it never syncs, so a
/// record is cut into chunks. Each is stored under the record's key and its index, behind a byte
/// that says if more follow.
const CHUNK: usize = 3500;
/// sled takes many times the size of a `sled::Batch` in memory, so none may be large.
const CHUNKS_AT_ONCE: usize = 100;
const CHUNKS_DELETED_AT_ONCE: usize = 1000;
/// The tally's key, which sorts before the key of any record.
const TALLY_KEY: &[u8] = &[0];

#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    file: Arc<File>,
}

/// The tally: what the store should hold. It changes with every write, and is needed because sled
/// takes damage for the end of its log, or passes over it.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub commits: u64,
    /// The last commit that went into the ledger too.
    pub ledger: u64,
    /// The sum of the chunks' checksums.
    digest: u64,
    /// From these tasks on, each batch's inputs are written ahead of a commit that has yet to come.
    ahead: Vec<TaskId>,
    /// Whether sled's log may still hold records of a removed batch.
    #[serde(default)]
    pub holds_removed: bool,
}

/// A chunk's key and value, as sled reads them.
type Chunk = sled::Result<(sled::IVec, sled::IVec)>;

/// New values by key; `None` deletes.
type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl Store {
    /// Opens the store in `folder`, which no other process may have open.
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // A kill while opening leaves `*.generating` files, and sled then refuses to open.
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().ends_with(".generating") {
                fs::remove_file(entry.path())?;
            }
        }
        let config = sled::Config::new().path(folder).cache_capacity(8 << 20).flush_every_ms(None);
        let db = unlocked::without_flock(|| config.open())?;
        let file = File::open(folder.join("db"))?;
        // The file holds the submitters' environments. Its folder is private too.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        let store = Self { db, file: Arc::new(file) };
        store.drop_uncommitted_inputs()?;
        Ok(store)
    }

    /// Reads the tally. A store from before format 4 has none, and is taken as it is.
    pub fn tally(&self) -> io::Result<Tally> {
        match self.db.get(TALLY_KEY)? {
            Some(bytes) => decode(&bytes),
            None => Ok(Tally { digest: self.digest()?, ..Tally::default() }),
        }
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.db.first()?.is_none())
    }

    /// Whether the records' checksums add up to the tally's digest. This reads the whole store.
    pub fn matches_its_tally(&self) -> io::Result<bool> {
        Ok(self.tally()?.digest == self.digest()?)
    }

    fn digest(&self) -> io::Result<u64> {
        self.walk(RecordKey::first().0..).try_fold(0_u64, |sum, chunk| {
            let (key, value) = chunk?;
            Ok(sum.wrapping_add(checksum(&key, &value)))
        })
    }

    /// Returns once all of `writes` are on disk, with the `tally` that the caller has brought up to
    /// date. After a crash, all or none of them are. `meanwhile` is called now and then.
    pub fn commit(
        &self,
        writes: Vec<Write>,
        mut tally: Tally,
        mut meanwhile: impl FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut inputs, mut others) = (Changes::new(), Changes::new());
        let mut so_far = self.tally()?;
        for write in writes {
            match write {
                Write::Put(record) => {
                    let Record::Inputs(first, _) = *record else {
                        put(&mut others, &record)?;
                        continue;
                    };
                    if so_far.ahead.iter().all(|other| other.batch != first.batch) {
                        so_far.ahead.push(first);
                    }
                    put(&mut inputs, &record)?;
                    if inputs.len() >= CHUNKS_AT_ONCE {
                        self.apply(std::mem::take(&mut inputs), &mut so_far)?;
                        meanwhile()?;
                    }
                }
                Write::Delete(RecordKey(prefix)) => {
                    let unwritten = others.range_mut(prefix.clone()..);
                    let unwritten = unwritten.take_while(|(key, _)| key.starts_with(&prefix));
                    unwritten.for_each(|(_, value)| *value = None);
                    for key in self.db.scan_prefix(&prefix).keys() {
                        others.insert(key?.to_vec(), None);
                    }
                }
            }
        }
        others.append(&mut inputs);
        tally.digest = so_far.digest;
        self.apply(others, &mut tally)?;
        self.sync()
    }

    fn apply(&self, changes: Changes, tally: &mut Tally) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            let [old, new] = [self.db.get(&key)?.as_deref(), value.as_deref()]
                .map(|value| value.map_or(0, |value| checksum(&key, value)));
            tally.digest = tally.digest.wrapping_sub(old).wrapping_add(new);
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        batch.insert(TALLY_KEY, encode(tally)?);
        self.db.apply_batch(batch)?;
        Ok(self.db.flush().map(drop)?)
    }

    /// sled's `flush` only calls sync_file_range, which does not make data durable.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        match self.file.metadata()?.nlink() {
            0 => Err(io::Error::new(io::ErrorKind::NotFound, "its file has been deleted")),
            _ => Ok(()),
        }
    }

    fn drop_uncommitted_inputs(&self) -> io::Result<()> {
        let Some(bytes) = self.db.get(TALLY_KEY)? else { return Ok(()) };
        for first in decode::<Tally>(&bytes)?.ahead {
            let keys = RecordKey::inputs_from(first);
            while self.delete_some(self.db.range(keys.start.0.clone()..keys.end.0.clone()))? {}
            let mut tally = self.tally()?;
            tally.ahead.retain(|other| *other != first);
            self.apply(Changes::new(), &mut tally)?;
        }
        Ok(())
    }

    /// Deletes some of the records whose keys start with one of the `prefixes`, in their order.
    /// Returns false once there are none.
    pub fn thin_out(&self, prefixes: &[RecordKey]) -> io::Result<bool> {
        let chunks = prefixes.iter().flat_map(|prefix| self.db.scan_prefix(&prefix.0));
        self.apply(Changes::new(), &mut Tally { holds_removed: true, ..self.tally()? })?;
        let had_any = self.delete_some(chunks)?;
        self.sync().map(|()| had_any)
    }

    /// Writes the present records, and nothing that was deleted, to a new store in `folder`.
    pub fn rewrite(
        &self,
        folder: &Path,
        mut meanwhile: impl FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let (new, mut changes, mut bytes) = (Self::open(folder)?, Changes::new(), 0);
        let mut tally = Tally { digest: 0, holds_removed: false, ..self.tally()? };
        for chunk in self.walk(RecordKey::first().0..) {
            let (key, value) = chunk?;
            bytes += key.len() + value.len();
            changes.insert(key.to_vec(), Some(value.to_vec()));
            if bytes >= CHUNKS_AT_ONCE * CHUNK {
                new.apply(std::mem::take(&mut changes), &mut tally)?;
                (bytes, ()) = (0, meanwhile()?);
            }
        }
        new.apply(changes, &mut tally)?;
        // A copy of a store that has lost records must not pass for whole.
        if tally.digest != self.tally()?.digest {
            return Err(damaged());
        }
        new.sync()
    }

    fn delete_some(&self, chunks: impl Iterator<Item = Chunk>) -> io::Result<bool> {
        let (mut changes, mut bytes, mut is_within_a_record) = (Changes::new(), 0, false);
        for chunk in chunks {
            let is_enough =
                changes.len() >= CHUNKS_DELETED_AT_ONCE || bytes >= CHUNKS_AT_ONCE * CHUNK;
            if is_enough && !is_within_a_record {
                break;
            }
            let (key, value) = chunk?;
            (bytes, is_within_a_record) = (bytes + value.len(), value.first() != Some(&0));
            changes.insert(key.to_vec(), None);
        }
        let had_any = !changes.is_empty();
        self.apply(changes, &mut self.tally()?).map(|()| had_any)
    }

    /// Iterates over the chunks in `keys`. sled trims its cache only after thousands of accesses,
    /// and an iterator makes one for each page. So this seeks afresh after each large chunk, or the
    /// cache would come to hold them all.
    fn walk(&self, keys: impl RangeBounds<Vec<u8>>) -> impl Iterator<Item = Chunk> {
        let end = keys.end_bound().cloned();
        let mut chunks = self.db.range(keys);
        std::iter::from_fn(move || {
            let chunk = chunks.next()?;
            if let Ok((key, value)) = &chunk
                && value.len() > CHUNK
            {
                chunks = self.db.range((Bound::Excluded(key.to_vec()), end.clone()));
            }
            Some(chunk)
        })
    }

    /// Passes on every record that the machine keeps in memory, in the order of their keys.
    pub fn load(&self, mut each: impl FnMut(Record)) -> io::Result<()> {
        let skipped = RecordKey::on_demand();
        assemble(self.walk(RecordKey::first().0..skipped.start.0), &mut each)?;
        assemble(self.walk(skipped.end.0..), each)
    }

    /// Passes on every record whose key starts with `key`.
    pub fn scan(&self, key: &RecordKey, each: impl FnMut(Record)) -> io::Result<()> {
        assemble(self.db.scan_prefix(&key.0), each)
    }
}

fn put(changes: &mut Changes, record: &Record) -> io::Result<()> {
    let bytes = encode(record)?;
    let (key, count) = (record.key().0, bytes.len().div_ceil(CHUNK) as u32);
    for (index, chunk) in (0_u32..).zip(bytes.chunks(CHUNK)) {
        let value = [&[u8::from(index + 1 < count)], chunk].concat();
        changes.insert([&key, &index.to_be_bytes()[..]].concat(), Some(value));
    }
    Ok(())
}

fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key);
    sum.update(value);
    sum.finalize().into()
}

pub fn encode(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    // The decoder's own error can quote the record, which may hold secrets.
    rmp_serde::from_slice(bytes).map_err(|_| damaged())
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record is damaged")
}

fn assemble(chunks: impl Iterator<Item = Chunk>, mut each: impl FnMut(Record)) -> io::Result<()> {
    let (mut bytes, mut is_open) = (Vec::new(), false);
    for chunk in chunks {
        let (key, value) = chunk?;
        let (&more, chunk) = value.split_first().ok_or_else(damaged)?;
        // A record that has shrunk leaves chunks past its end.
        if is_open || key.ends_with(&[0; 4]) {
            bytes.extend(chunk);
            is_open = more != 0;
            if !is_open {
                each(decode(&bytes)?);
                bytes.clear();
            }
        }
    }
    Ok(())
}

/// Copies a store that its owner may still write to, trying again until it held still throughout.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let state = || -> io::Result<(u64, SystemTime)> {
        let db = File::open(from.join("db"))?.metadata()?;
        Ok((db.len(), db.modified()?))
    };
    for _ in 0..20 {
        tree::remove(to)?;
        fresh::folder(from);
        let Some(before) = files::if_present(state())? else {
            // The owner was killed before sled wrote anything, unless the store has just moved.
            return fs::metadata(from).and_then(|_| fs::create_dir_all(to));
        };
        if files::if_present(tree::copy(from, to, &|| false))?.is_some() && state()? == before {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Err(io::Error::new(io::ErrorKind::ResourceBusy, "a coordinator is still writing to it"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::BatchId;
    use scavenge_common::input::Input;

    fn task(number: u32) -> TaskId {
        TaskId { batch: BatchId(1), number }
    }

    fn put(number: u32, length: usize) -> Write {
        Write::Put(Box::new(Record::Result(task(number), "x".repeat(length))))
    }

    fn commit(store: &Store, writes: Vec<Write>) {
        store.commit(writes, store.tally().unwrap(), || Ok(())).unwrap();
    }

    fn length(store: &Store, number: u32) -> Option<usize> {
        let mut length = None;
        let measure = |record| match record {
            Record::Result(_, json) => length = Some(json.len()),
            other => panic!("{other:?}"),
        };
        store.scan(&RecordKey::result(task(number)), measure).unwrap();
        length
    }

    #[test]
    fn large_records_can_shrink_be_deleted_and_be_copied() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("a")).unwrap();
        commit(&store, vec![put(1, 1 << 20), put(2, 20_000), put(3, 20_000)]);
        let delete = |number| Write::Delete(RecordKey::result(task(number)));
        commit(&store, vec![put(2, 5), delete(3), put(4, 9_000), delete(4), delete(5), put(5, 1)]);
        assert_eq!(fs::read_dir(folder.path().join("a/blobs")).unwrap().count(), 0);

        copy(&folder.path().join("a"), &folder.path().join("b")).unwrap();
        fs::write(folder.path().join("b/snap.0000000000000000.generating"), "torn").unwrap();
        let store = Store::open(&folder.path().join("b")).unwrap();
        let lengths: Vec<_> = (1..=5).map(|number| length(&store, number)).collect();
        assert_eq!(lengths, [Some(1 << 20), Some(5), None, None, Some(1)]);
        assert!(store.matches_its_tally().unwrap());
        store.db.pop_max().unwrap();
        assert!(!store.matches_its_tally().unwrap());
    }

    #[test]
    fn inputs_that_went_ahead_of_a_commit_that_never_came_are_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("a")).unwrap();
        let input = Input::value_of(&[b'x'; 60_000]).unwrap();
        let inputs = |number| Write::Put(Box::new(Record::Inputs(task(number), (&*input).into())));
        commit(&store, (1..=20).map(inputs).collect());
        let mut slices = 0;
        let die_later = || {
            slices += 1;
            if slices < 3 { Ok(()) } else { Err(io::Error::other("killed")) }
        };
        store
            .commit((21..=99).map(inputs).collect(), store.tally().unwrap(), die_later)
            .unwrap_err();

        copy(&folder.path().join("a"), &folder.path().join("b")).unwrap();
        let (store, mut count) = (Store::open(&folder.path().join("b")).unwrap(), 0);
        store.load(|_| count += 1).unwrap();
        assert_eq!((count, store.matches_its_tally().unwrap()), (20, true));
    }
}
