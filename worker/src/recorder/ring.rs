//! The keeper's end of the file in which the preloaded library leaves its records.
//!
//! `library/ring.h` has the layout.

use scavenge_common::receipt::Stamp;
use scavenge_common::text::Text;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const DRAINED: u64 = 8;
const IS_FULL: usize = 16;
const SALT: usize = 32;
const HAS_DOUBTS: usize = 40;
const SLOTS_TAKEN: usize = 44;
const DOUBTED: usize = 48;
const JOURNAL: usize = 512;
const IGNORED: usize = 4096;
const TEMPORARY: usize = 10240;
const SEEN: usize = 16384;
const SLOTS: usize = 32768;
const RECORDS: u64 = (SEEN + SLOTS * 8) as u64;
const RING_BYTES: u64 = 2 << 20;
const OVERRUN: u64 = 8192;
const RECORD_HEAD: usize = 48;

pub struct Ring {
    file: File,
    /// How much the library has written, and how much of that has been taken.
    written: u64,
    drained: u64,
    slots_taken: u32,
    /// Whether records have been lost since the attempt began.
    pub has_overflowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    Listed,
    /// Files like this one were read, down to `detail` levels below a folder above it.
    Folder,
    /// The file was created or emptied, and is open as the descriptor `detail`.
    Created,
    Appended,
    /// The file was opened for writing, with its content.
    Updated,
    Renamed,
    Closed,
    HandedOn,
    Missed,
    LookedAt,
    Program,
    /// A library that a process had loaded by its end.
    LoadedLate,
    Argument,
    Unwatched,
}

pub struct Record {
    pub kind: Kind,
    pub process: i32,
    pub detail: u32,
    pub inode: u64,
    pub stamp: Stamp,
    pub path: PathBuf,
}

impl Ring {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
        // A mapped page that finds no room would kill the task.
        let size = (RECORDS + RING_BYTES + OVERRUN) as i64;
        if let Err(error) = nix::fcntl::posix_fallocate(&file, 0, size) {
            return std::fs::remove_file(path).and(Err(error.into()));
        }
        Ok(Self { file, written: 0, drained: 0, slots_taken: 0, has_overflowed: false })
    }

    /// Has the library leave out all that is in `folders`, and what is written in `temporary` ones.
    pub fn ignore(&self, folders: &[Text], temporary: &[Text]) {
        for (folders, place) in [(folders, IGNORED), (temporary, TEMPORARY)] {
            let list = Vec::from_iter(
                folders.iter().flat_map(|it| [it.bytes(), b"/\0"].concat()).chain([0]),
            );
            let _ = self.file.write_all_at(
                if list.len() < SEEN - TEMPORARY { &list } else { &[0] },
                place as u64,
            );
        }
    }

    /// Starts an attempt. The library tells of looks at the `doubted` files.
    pub fn begin<'a>(&mut self, journal: Option<&Path>, doubted: impl Iterator<Item = &'a Path>) {
        let mut head = vec![0; JOURNAL];
        if self.slots_taken as usize > SLOTS / 8 {
            let _ = self.file.write_all_at(&vec![0; SLOTS * 8], SEEN as u64);
            self.slots_taken = 0;
        }
        head[SALT..SALT + 8].copy_from_slice(&fastrand::u64(..).to_ne_bytes());
        head[SLOTS_TAKEN..SLOTS_TAKEN + 4].copy_from_slice(&self.slots_taken.to_ne_bytes());
        for name in doubted.filter_map(Path::file_name) {
            let mix =
                |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
            let hash = name.as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix);
            let bit = (hash % ((JOURNAL - DOUBTED) * 8) as u64) as usize;
            head[DOUBTED + bit / 8] |= 1 << (bit % 8);
            head[HAS_DOUBTS] = 1;
        }
        let journal = journal.map(|it| it.as_os_str().as_encoded_bytes());
        head.extend(journal.filter(|it| it.len() < IGNORED - JOURNAL).unwrap_or_default());
        head.push(0);
        let _ = self.file.write_all_at(&head[IS_FULL..], IS_FULL as u64);
        self.has_overflowed = false;
    }

    /// Takes the records so far. One that is unfinished is waited for, unless its process `is_gone`.
    pub fn drain(&mut self, is_gone: bool) -> Vec<Record> {
        let (mut head, mut records) = ([0; DOUBTED], Vec::new());
        if self.file.read_exact_at(&mut head, 0).is_err() {
            return records;
        }
        self.written = u64::from_ne_bytes(field(&head, 0));
        self.slots_taken = u32::from_ne_bytes(field(&head, SLOTS_TAKEN));
        self.has_overflowed |= field::<4>(&head, IS_FULL) != [0; 4];
        while self.drained < self.written {
            let start = self.drained % RING_BYTES;
            let length = (self.written - self.drained).min(RING_BYTES + OVERRUN - start) as usize;
            let (mut bytes, mut at) = (vec![0; length], 0);
            // The first reading shows which records are finished, and so whole in the second.
            let mut kinds = bytes.clone();
            let read = |into: &mut [u8]| self.file.read_exact_at(into, RECORDS + start);
            if read(&mut kinds).and_then(|()| read(&mut bytes)).is_err() {
                break;
            }
            while at < length && start + (at as u64) < RING_BYTES {
                let size = u32::from_ne_bytes(field(&bytes, at + 4)) as usize;
                let record = bytes.get(at..at + size).filter(|_| field::<4>(&kinds, at) != [0; 4]);
                match record.and_then(Record::parse) {
                    Some(record) => records.push(record),
                    None if !is_gone => break,
                    None => {}
                }
                at = (at + size.max(8)).min(length);
            }
            if at == 0 {
                break;
            }
            self.drained += at as u64;
            let _ = self.file.write_all_at(&vec![0; at], RECORDS + start);
            let _ = self.file.write_all_at(&self.drained.to_ne_bytes(), DRAINED);
        }
        records
    }
}

impl Record {
    /// Stands for the creation of a file that a restored task had made before its save.
    pub fn inherited(path: &Path) -> Option<Self> {
        let about = path.metadata().ok().filter(|it| it.is_file())?;
        let (inode, stamp) = (about.ino(), Stamp::of(&about));
        Some(Self { kind: Kind::Created, process: 0, detail: 0, inode, stamp, path: path.into() })
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        use Kind::*;
        const KINDS: [Kind; 15] = [
            Read, Listed, Folder, Created, Appended, Updated, Renamed, Closed, HandedOn, Missed,
            LookedAt, Program, LoadedLate, Argument, Unwatched,
        ];
        let path = bytes.get(RECORD_HEAD..)?.split(|it| *it == 0).next()?;
        let time = |at| i64::from_ne_bytes(field(bytes, at));
        Some(Self {
            kind: *KINDS.get((u32::from_ne_bytes(field(bytes, 0)) as usize).checked_sub(1)?)?,
            process: i32::from_ne_bytes(field(bytes, 8)),
            detail: u32::from_ne_bytes(field(bytes, 12)),
            inode: u64::from_ne_bytes(field(bytes, 16)),
            stamp: Stamp(u64::from_ne_bytes(field(bytes, 24)), time(32), time(40)),
            path: super::places::tidied(Text::from(path).path()),
        })
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}
