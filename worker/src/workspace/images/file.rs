//! An image as one file in the pool: its manifest, and then the folder of its dump, each with a checksum.

use super::changes::Saved;
use crate::archive::{self, read_value, write_value};
use crate::dump::Dump;
use scavenge_common::protocol::saves::Cost;
use scavenge_common::receipt::Read as Version;
use scavenge_common::text::Text;
use scavenge_common::{files, tree};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

pub const NO_ROOM: &str = "its image would take too much of the pool's disk or quota";
const BUFFER_BYTES: usize = 1 << 20;
/// Pages that wait to be written count against the job's memory.
const MOST_UNSYNCED: u64 = 64 << 20;

/// What a node must have in common with the one that an image was made on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fit {
    pub cpu: String,
    pub gpus: String,
    pub criu: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub fit: Fit,
    pub dump: Dump,
    /// The number of the attempt that made it.
    pub attempt: u32,
    /// How long the task had run, in all its attempts.
    pub ran: Duration,
    pub cost: Cost,
    /// The task's output folder and its GPUs, as it was told at its start.
    pub output: Text,
    pub devices: Text,
    pub receipt: Text,
    /// The files that the task had open only to read.
    pub open: Vec<Version>,
    pub in_place: Saved,
}

/// Sums up all that passes, and stops once its work is abandoned.
struct Summed<'a, T> {
    inner: T,
    sum: crc32fast::Hasher,
    is_abandoned: &'a dyn Fn() -> bool,
}

struct Draft {
    file: File,
    unsynced: u64,
}

/// An image whose manifest has been read.
pub struct Reader<'a>(Summed<'a, BufReader<File>>);

/// Writes an image, which appears whole or not at all.
pub fn write(
    path: &Path,
    manifest: &Manifest,
    dump: &Path,
    has_room: &dyn Fn() -> bool,
    is_abandoned: &dyn Fn() -> bool,
) -> io::Result<()> {
    let draft = files::sibling(path);
    let fill = || {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        // Other tasks see by its size how much room it is going to take.
        file.set_len(tree::size(dump))?;
        if !has_room() {
            return Err(io::Error::other(NO_ROOM));
        }
        let inner = BufWriter::with_capacity(BUFFER_BYTES, Draft { file, unsynced: 0 });
        let mut to = Summed { inner, sum: crc32fast::Hasher::new(), is_abandoned };
        write_value(&mut to, manifest).and_then(|()| to.write_sum())?;
        archive::pack(&mut to, dump, tree::list(dump)?.into_iter().map(|it| it.0))?;
        to.write_sum()?;
        let mut file = to.inner.into_inner()?.file;
        let end = file.stream_position()?;
        file.set_len(end).and_then(|()| file.sync_all())?;
        fs::rename(&draft, path)
    };
    fill().inspect_err(|_| _ = fs::remove_file(&draft))?;
    path.parent().map_or(Ok(()), files::sync)
}

impl<'a> Reader<'a> {
    pub fn open(path: &Path, is_abandoned: &'a dyn Fn() -> bool) -> io::Result<(Manifest, Self)> {
        let inner = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
        let mut from = Summed { inner, sum: crc32fast::Hasher::new(), is_abandoned };
        let manifest = read_value(&mut from)?;
        from.check_sum().map(|()| (manifest, Self(from)))
    }

    pub fn unpack(mut self, folder: &Path) -> io::Result<()> {
        tree::remove(folder)?;
        archive::unpack(&mut self.0, folder, |_| true)?;
        self.0.check_sum()
    }
}

impl<T> Summed<'_, T> {
    fn go_on(&self) -> io::Result<()> {
        if (self.is_abandoned)() { Err(io::Error::other("it is no longer wanted")) } else { Ok(()) }
    }
}

impl<T: Write> Summed<'_, T> {
    fn write_sum(&mut self) -> io::Result<()> {
        self.inner.write_all(&self.sum.clone().finalize().to_be_bytes())
    }
}

impl<T: Read> Summed<'_, T> {
    fn check_sum(&mut self) -> io::Result<()> {
        let mut stated = [0; 4];
        self.inner.read_exact(&mut stated)?;
        if stated == self.sum.clone().finalize().to_be_bytes() {
            Ok(())
        } else {
            Err(ErrorKind::InvalidData.into())
        }
    }
}

impl<T: Write> Write for Summed<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.go_on()?;
        self.inner.write(bytes).inspect(|count| self.sum.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read> Read for Summed<'_, T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.go_on()?;
        self.inner.read(bytes).inspect(|count| self.sum.update(&bytes[..*count]))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced > MOST_UNSYNCED {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        self.file.write(bytes).inspect(|count| self.unsynced += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
