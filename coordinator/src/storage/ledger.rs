//! A second copy of the records that `repair` could not work out from the pool's files.
//!
//! The ledger is one file that only grows, until most of it is out of date and it is written anew.
//! Each entry has a length and a checksum, and a commit's entries count once its seal follows them.

use super::store::{Store, decode, encode};
use crate::machine::format::{Record, RecordKey, Write};
use scavenge_common::files::{self, if_present};
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write as _};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

const LEAST_WASTE: u64 = 1 << 20;

pub struct Ledger {
    file: File,
    /// The length and checksum of each current record.
    current: BTreeMap<RecordKey, (u64, u32)>,
    current_bytes: u64,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    /// A key and its record.
    Put(Text, Text),
    Delete(Text),
    /// The end of the commit with this number.
    Seal(u64),
}

/// What a ledger holds, up to any damage.
#[derive(Default)]
pub struct Content {
    pub records: BTreeMap<RecordKey, Record>,
    pub last_commit: u64,
    pub is_whole: bool,
}

impl Ledger {
    /// Opens the ledger, and cuts off what follows `commit`. `None` unless it is whole up to there.
    pub fn open(path: &Path, commit: u64) -> io::Result<Option<Self>> {
        let opened = File::options().read(true).append(true).open(path);
        let Some(file) = if_present(opened)? else { return Ok(None) };
        let (mut reader, mut length) = (BufReader::new(file.try_clone()?), 0);
        let mut ledger = Self::empty(file);
        while let Some((entry, bytes)) = read_entry(&mut reader)? {
            length += bytes;
            ledger.note(&entry);
            if matches!(entry, Entry::Seal(number) if number == commit) {
                if ledger.file.metadata()?.len() > length {
                    ledger.file.set_len(length)?;
                }
                return Ok(Some(ledger));
            }
        }
        Ok(None)
    }

    /// Writes a new ledger from the store's records, whole or not at all.
    pub fn of(store: &Store, draft: &Path, path: &Path, commit: u64) -> io::Result<Self> {
        if_present(fs::remove_file(draft))?;
        let write = || {
            let file = File::options().append(true).create_new(true).mode(0o600).open(draft)?;
            let (mut out, mut written) = (BufWriter::new(file.try_clone()?), Ok(false));
            let mut ledger = Self::empty(file);
            store.load(|record| {
                if written.is_ok() {
                    written = ledger.put(&mut out, &record);
                }
            })?;
            written.and_then(|_| ledger.seal(out, commit))?;
            fs::rename(draft, path)?;
            path.parent().map_or(Ok(()), files::sync).map(|()| ledger)
        };
        write().inspect_err(|_| _ = fs::remove_file(draft))
    }

    fn empty(file: File) -> Self {
        Self { file, current: BTreeMap::new(), current_bytes: 0 }
    }

    /// Whether the ledger's file has been deleted, or is mostly out of date.
    pub fn needs_rewriting(&self) -> bool {
        let most = self.current_bytes * 2 + LEAST_WASTE;
        !self.file.metadata().is_ok_and(|about| about.nlink() > 0 && about.len() <= most)
    }

    /// Appends those of `writes` that belong in the ledger, and waits until they are on disk.
    /// Returns false if there were none.
    pub fn append(&mut self, writes: &[Write], commit: u64) -> io::Result<bool> {
        let (mut out, mut has_news) = (Vec::new(), false);
        for write in writes {
            match write {
                Write::Put(record) => has_news |= self.put(&mut out, record)?,
                Write::Delete(key) => {
                    for key in key.with_dependents() {
                        has_news |= self.write(&mut out, &Entry::Delete(key.0.into()))?;
                    }
                }
            }
            if out.len() as u64 >= LEAST_WASTE {
                self.file.write_all(&std::mem::take(&mut out))?;
            }
        }
        if has_news {
            self.file.write_all(&out)?;
            self.seal(&self.file, commit)?;
        }
        Ok(has_news)
    }

    fn put(&mut self, out: &mut impl io::Write, record: &Record) -> io::Result<bool> {
        if !record.is_irreplaceable() {
            return Ok(false);
        }
        let bytes = encode(record)?;
        self.write(out, &Entry::Put(record.key().0.into(), bytes.into()))
    }

    /// Writes the entry, unless it would change nothing. Returns whether it was written.
    fn write(&mut self, out: &mut impl io::Write, entry: &Entry) -> io::Result<bool> {
        let is_news = self.note(entry);
        if is_news {
            write_entry(out, entry)?;
        }
        Ok(is_news)
    }

    fn seal(&self, mut out: impl io::Write, commit: u64) -> io::Result<()> {
        write_entry(&mut out, &Entry::Seal(commit))?;
        out.flush()?;
        self.file.sync_data()
    }

    /// Applies the entry to `current`, and returns whether it changes anything.
    fn note(&mut self, entry: &Entry) -> bool {
        match entry {
            Entry::Put(key, record) => {
                let mark = (record.bytes().len() as u64, crc32fast::hash(record.bytes()));
                let old = self.current.insert(RecordKey(key.bytes().into()), mark);
                self.current_bytes = self.current_bytes + mark.0 - old.map_or(0, |old| old.0);
                old != Some(mark)
            }
            Entry::Delete(prefix) => {
                let gone = take_prefix(&mut self.current, prefix.bytes());
                self.current_bytes -= gone.iter().map(|(bytes, _)| bytes).sum::<u64>();
                !gone.is_empty()
            }
            Entry::Seal(_) => true,
        }
    }
}

impl Content {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut content = Self::default();
        let Some(file) = if_present(File::open(path))? else { return Ok(content) };
        let (mut unread, mut unsealed) = (file.metadata()?.len(), Vec::new());
        let mut reader = BufReader::new(file);
        while let Some((entry, bytes)) = read_entry(&mut reader)? {
            unread = unread.saturating_sub(bytes);
            match entry {
                Entry::Put(_, record) => unsealed.push(Write::Put(decode(record.bytes())?)),
                Entry::Delete(key) => unsealed.push(Write::Delete(RecordKey(key.bytes().into()))),
                Entry::Seal(commit) => {
                    unsealed.drain(..).for_each(|write| content.apply(write));
                    (content.last_commit, content.is_whole) = (commit, unread == 0);
                }
            }
        }
        Ok(content)
    }

    fn apply(&mut self, write: Write) {
        match write {
            Write::Put(record) => _ = self.records.insert(record.key(), *record),
            Write::Delete(prefix) => _ = take_prefix(&mut self.records, &prefix.0),
        }
    }
}

fn take_prefix<T>(map: &mut BTreeMap<RecordKey, T>, prefix: &[u8]) -> Vec<T> {
    let from_there = map.range(RecordKey(prefix.into())..).map(|(key, _)| key);
    let keys: Vec<_> = from_there.take_while(|key| key.0.starts_with(prefix)).cloned().collect();
    keys.iter().filter_map(|key| map.remove(key)).collect()
}

fn write_entry(out: &mut impl io::Write, entry: &Entry) -> io::Result<()> {
    let body = encode(entry)?;
    let head = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes);
    out.write_all(&[head.as_flattened(), &body].concat())
}

/// Reads the next entry, and returns it with its length in bytes. `None` at the end, or at damage.
fn read_entry(reader: &mut impl Read) -> io::Result<Option<(Entry, u64)>> {
    let (mut head, mut body) = (Vec::new(), Vec::new());
    reader.take(8).read_to_end(&mut head)?;
    let ([length, sum], []) = head.as_chunks() else { return Ok(None) };
    reader.take(u32::from_be_bytes(*length).into()).read_to_end(&mut body)?;
    if [body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes) != [*length, *sum] {
        return Ok(None);
    }
    Ok(decode(&body).ok().map(|entry| (entry, (head.len() + body.len()) as u64)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::{BatchId, TaskId};
    use scavenge_common::input::Input;

    fn inputs(batch: u32) -> Write {
        let first = TaskId { batch: BatchId(batch), number: 1 };
        Write::Put(Box::new(Record::Inputs(first, (&*Input::default()).into())))
    }

    #[test]
    fn it_yields_whole_commits_wherever_it_is_cut_or_flipped() {
        let folder = tempfile::tempdir().unwrap();
        let (store, path) =
            (Store::open(&folder.path().join("s")).unwrap(), folder.path().join("l"));
        let mut ledger = Ledger::of(&store, &path.with_extension("draft"), &path, 1).unwrap();
        assert!(ledger.append(&[inputs(1), inputs(2)], 2).unwrap());
        assert!(!ledger.append(&[inputs(1)], 3).unwrap());
        assert!(ledger.append(&[Write::Delete(RecordKey::batch(BatchId(1)))], 4).unwrap());
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            for damaged in [&whole[..at], &flipped] {
                fs::write(&path, damaged).unwrap();
                let Content { records, last_commit, .. } = Content::of(&path).unwrap();
                assert!([(0, 0), (1, 0), (2, 2)].contains(&(last_commit, records.len())), "{at}");
                assert!(Ledger::open(&path, 4).unwrap().is_none());
            }
        }
        fs::write(&path, &whole).unwrap();
        assert_eq!(Content::of(&path).unwrap().records.len(), 1);
        Ledger::open(&path, 2).unwrap().unwrap();
        let Content { records, is_whole, .. } = Content::of(&path).unwrap();
        assert_eq!((records.len(), is_whole), (2, true));
    }
}
