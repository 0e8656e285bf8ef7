//! Records in sled, with the workarounds that make it keep them.

use crate::machine::format::{Record, RecordKey, Write};
use scavenge_common::files;
use scavenge_common::tree;
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// sled moves large pages into blob files that it never syncs, so a record is cut into chunks.
/// Each is stored under the record's key and its index, behind a byte that says if more follow.
const CHUNK: usize = 3500;
/// While sled writes a commit, it takes five times its size in memory.
const LARGE_COMMIT: usize = 1 << 20;
const CHUNKS_DELETED_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    file: Arc<File>,
}

impl Store {
    /// Only for a folder that nobody else has open.
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // A kill while opening leaves these, and sled then refuses to open.
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().ends_with(".generating") {
                fs::remove_file(entry.path())?;
            }
        }
        let config = sled::Config::new().path(folder).cache_capacity(8 << 20).flush_every_ms(None);
        let db = config.open()?;
        let file = File::open(folder.join("db"))?;
        // It holds the submitters' environments. Its folder is private too.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(Self { db, file: Arc::new(file) })
    }

    /// Returns once all of `writes` are on disk. After a crash, all or none of them are.
    pub fn commit(&self, writes: Vec<Write>) -> io::Result<()> {
        let mut changes: BTreeMap<Vec<u8>, Option<Vec<u8>>> = BTreeMap::new();
        for write in writes {
            match write {
                Write::Put(record) => {
                    let bytes = rmp_serde::to_vec_named(&record).map_err(io::Error::other)?;
                    let (key, count) = (record.key().0, bytes.len().div_ceil(CHUNK) as u32);
                    for (index, chunk) in (0_u32..).zip(bytes.chunks(CHUNK)) {
                        let value = [&[u8::from(index + 1 < count)], chunk].concat();
                        changes.insert([&key, &index.to_be_bytes()[..]].concat(), Some(value));
                    }
                }
                Write::Delete(RecordKey(prefix)) => {
                    let unwritten = changes.range_mut(prefix.clone()..);
                    let unwritten = unwritten.take_while(|(key, _)| key.starts_with(&prefix));
                    unwritten.for_each(|(_, value)| *value = None);
                    for key in self.db.scan_prefix(&prefix).keys() {
                        changes.insert(key?.to_vec(), None);
                    }
                }
            }
        }
        let is_large = changes.values().flatten().map(Vec::len).sum::<usize>() > LARGE_COMMIT;
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.db.apply_batch(batch)?;
        // `flush` only calls sync_file_range, which does not make data durable.
        self.db.flush()?;
        self.file.sync_data()?;
        if is_large {
            // sled frees the buffers of a batch only in the course of later calls.
            (0..20_000).try_for_each(|_| self.db.get([]).map(drop))?;
            return_free_memory();
        }
        Ok(())
    }

    /// Deletes some of the records whose keys start with one of these, in their order. False once
    /// there are none.
    pub fn thin_out(&self, prefixes: &[RecordKey]) -> io::Result<bool> {
        let (mut batch, mut had_any) = (sled::Batch::default(), false);
        let mut is_within_a_record = false;
        let chunks = prefixes.iter().flat_map(|prefix| self.db.scan_prefix(&prefix.0));
        for (count, chunk) in chunks.enumerate() {
            if count >= CHUNKS_DELETED_AT_ONCE && !is_within_a_record {
                break;
            }
            let (key, value) = chunk?;
            (had_any, is_within_a_record) = (true, value.first() != Some(&0));
            batch.remove(key);
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        self.file.sync_data().map(|()| had_any)
    }

    /// Passes on every record that the machine keeps in memory, in the order of their keys.
    pub fn load(&self, mut each: impl FnMut(Record)) -> io::Result<()> {
        let skipped = RecordKey::on_demand();
        assemble(self.db.range(..skipped.start.0), &mut each)?;
        assemble(self.db.range(skipped.end.0..), each)
    }

    /// Passes on every record whose key starts with this one.
    pub fn scan(&self, key: &RecordKey, each: impl FnMut(Record)) -> io::Result<()> {
        assemble(self.db.scan_prefix(&key.0), each)
    }
}

/// glibc keeps what has been freed, and a login node counts it against the user.
#[allow(unsafe_code, reason = "there is no safe way to ask")]
fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

fn assemble(chunks: sled::Iter, mut each: impl FnMut(Record)) -> io::Result<()> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "a record is damaged");
    let (mut bytes, mut is_open) = (Vec::new(), false);
    for chunk in chunks {
        let (key, value) = chunk?;
        let (&more, chunk) = value.split_first().ok_or_else(damaged)?;
        // A record that has shrunk leaves chunks past its end.
        if is_open || key.ends_with(&[0; 4]) {
            bytes.extend(chunk);
            is_open = more != 0;
            if !is_open {
                each(rmp_serde::from_slice(&bytes).map_err(|_| damaged())?);
                bytes.clear();
            }
        }
    }
    Ok(())
}

/// Copies a store that its owner may still write to, trying again until it held still throughout.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let state = || -> io::Result<(u64, SystemTime)> {
        let db = fs::metadata(from.join("db"))?;
        Ok((db.len(), db.modified()?))
    };
    for _ in 0..20 {
        tree::remove(to)?;
        let Some(before) = files::if_present(state())? else {
            // Its owner was killed before sled had written anything, unless it has just moved.
            return fs::metadata(from).and_then(|_| fs::create_dir_all(to));
        };
        if files::if_present(tree::copy(from, to, &|| false))?.is_some() && state()? == before {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Err(io::Error::other("a coordinator is still writing to it"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::{BatchId, TaskId};

    fn task(number: u32) -> TaskId {
        TaskId { batch: BatchId(1), number }
    }

    fn put(number: u32, length: usize) -> Write {
        Write::Put(Box::new(Record::Result(task(number), "x".repeat(length))))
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
        store.commit(vec![put(1, 1 << 20), put(2, 20_000), put(3, 20_000)]).unwrap();
        let delete = |number| Write::Delete(RecordKey::result(task(number)));
        store
            .commit(vec![put(2, 5), delete(3), put(4, 9_000), delete(4), delete(5), put(5, 1)])
            .unwrap();
        assert_eq!(fs::read_dir(folder.path().join("a/blobs")).unwrap().count(), 0);

        copy(&folder.path().join("a"), &folder.path().join("b")).unwrap();
        fs::write(folder.path().join("b/snap.0000000000000000.generating"), "torn").unwrap();
        let store = Store::open(&folder.path().join("b")).unwrap();
        let lengths: Vec<_> = (1..=5).map(|number| length(&store, number)).collect();
        assert_eq!(lengths, [Some(1 << 20), Some(5), None, None, Some(1)]);
    }
}
