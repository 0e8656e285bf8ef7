//! Files as one stream of bytes, and back.
//!
//! It differs from `tar` in keeping times to the nanosecond, by which `make` and our receipts go.

use nix::sys::stat::Mode;
use scavenge_common::files::{self, if_present};
use scavenge_common::text::Text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

#[derive(Serialize, Deserialize)]
struct Header {
    path: Text,
    kind: Kind,
    mode: u32,
    modified: SystemTime,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Folder,
    /// This many bytes follow the header.
    File(u64),
    Link(Text),
    Pipe,
}

/// Packs those of `paths` that exist, which are all below `base`. Sockets are left out, as CRIU
/// makes them anew.
pub fn pack(
    to: &mut impl Write,
    base: &Path,
    paths: impl IntoIterator<Item = PathBuf>,
) -> io::Result<()> {
    for path in paths {
        pack_one(to, base, &path).map_err(about(&path))?;
    }
    write_value(to, &None::<Header>)?;
    to.flush()
}

fn pack_one(to: &mut impl Write, base: &Path, path: &Path) -> io::Result<()> {
    let Some(about) = if_present(path.symlink_metadata())? else { return Ok(()) };
    let kind = match about.file_type() {
        it if it.is_dir() => Kind::Folder,
        it if it.is_file() => Kind::File(about.len()),
        it if it.is_symlink() => Kind::Link(fs::read_link(path)?.into()),
        it if it.is_fifo() => Kind::Pipe,
        _ => return Ok(()),
    };
    let within = path.strip_prefix(base).map_err(io::Error::other)?.into();
    let (mode, modified) = (about.permissions().mode(), about.modified()?);
    write_value(to, &Some(Header { path: within, kind, mode, modified }))?;
    if about.is_file() { copy_exactly(&mut File::open(path)?, to, about.len()) } else { Ok(()) }
}

/// Unpacks below `base` what `is_wanted`, and reads no further than the archive's end.
pub fn unpack(
    from: &mut impl Read,
    base: &Path,
    is_wanted: impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let mut folders = Vec::new();
    while let Some(header) = read_value::<Option<Header>>(from)? {
        if !header.path.path().components().all(|it| matches!(it, Component::Normal(_))) {
            return Err(ErrorKind::InvalidData.into());
        }
        let path = base.join(header.path.path());
        match header.kind {
            Kind::File(size) if !is_wanted(&path) => copy_exactly(from, &mut io::sink(), size)?,
            _ if !is_wanted(&path) => {}
            // Filling a folder changes its time, and may need more than its permissions.
            Kind::Folder => {
                fs::create_dir_all(&path).map_err(about(&path))?;
                folders.push((path, header));
            }
            _ => unpack_one(from, &path, &header).map_err(about(&path))?,
        }
    }
    for (path, header) in folders.iter().rev() {
        let _ = File::open(path).and_then(|it| finish(&it, header));
    }
    Ok(())
}

fn unpack_one(from: &mut impl Read, path: &Path, header: &Header) -> io::Result<()> {
    if if_present(fs::remove_file(path))?.is_none() {
        path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    }
    match &header.kind {
        Kind::File(size) => {
            let mut file = File::create(path)?;
            copy_exactly(from, &mut file, *size)?;
            // A network file system reports a refused write no sooner.
            finish(&file, header).and_then(|()| Ok(nix::unistd::close(file)?))
        }
        Kind::Link(target) => symlink(target.path(), path),
        Kind::Pipe => Ok(nix::unistd::mkfifo(path, Mode::from_bits_truncate(header.mode))?),
        Kind::Folder => Ok(()),
    }
}

fn finish(file: &File, header: &Header) -> io::Result<()> {
    // Some file systems have no permissions to set, and only a file's owner may set its time.
    let _ = file.set_permissions(Permissions::from_mode(header.mode));
    file.set_modified(header.modified)
        .or_else(|it| if files::means_full(&it) { Err(it) } else { Ok(()) })
}

fn copy_exactly(from: &mut impl Read, to: &mut impl Write, size: u64) -> io::Result<()> {
    let is_whole = io::copy(&mut from.take(size), to)? == size;
    if is_whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// Writes a value behind its length.
pub fn write_value(to: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let bytes = rmp_serde::to_vec_named(value).map_err(io::Error::other)?;
    to.write_all(&[&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat())
}

pub fn read_value<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    from.read_exact(&mut length)?;
    // A damaged length must not fill the memory.
    copy_exactly(from, &mut bytes, u32::from_be_bytes(length).min(256 << 20).into())?;
    rmp_serde::from_slice(&bytes).map_err(|it| io::Error::new(ErrorKind::InvalidData, it))
}

/// Makes an error name the file that it is about.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::tree;

    #[test]
    fn a_folder_comes_back_with_its_times_links_and_permissions() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::create_dir(from.path().join("closed")).unwrap();
        fs::write(from.path().join("closed/file"), "text").unwrap();
        symlink("closed/file", from.path().join("link")).unwrap();
        nix::unistd::mkfifo(&from.path().join("pipe"), Mode::S_IRUSR).unwrap();
        fs::set_permissions(from.path().join("closed"), Permissions::from_mode(0o500)).unwrap();
        let mut bytes = Vec::new();
        pack(&mut bytes, from.path(), tree::list(from.path()).unwrap().into_iter().map(|it| it.0))
            .unwrap();
        unpack(&mut &bytes[..], to.path(), |_| true).unwrap();
        let seen = |folder: &Path| {
            let entries = tree::list(folder).unwrap().into_iter();
            Vec::from_iter(entries.map(|(_, it)| {
                (it.permissions(), (it.is_file() || it.is_dir()).then(|| it.modified().unwrap()))
            }))
        };
        assert_eq!(seen(from.path()), seen(to.path()));
        assert_eq!(fs::read_to_string(to.path().join("link")).unwrap(), "text");
        assert!(unpack(&mut &bytes[..bytes.len() - 1], to.path(), |_| false).is_err());
        [from, to].iter().for_each(|it| tree::remove(it.path()).unwrap());
    }
}
