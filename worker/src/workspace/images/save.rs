//! Adding a task's files to its dump, and sending the two to the pool as an image.

use super::file::{self, Manifest};
use super::{IN_PLACE, OUTPUT, SETBACKS};
use crate::archive;
use crate::dump::{Access, Dump};
use crate::node::is_local;
use crate::workspace::Workspace;
use scavenge_common::files;
use scavenge_common::pool::images;
use scavenge_common::receipt::{Form, Read, Role, Stamp};
use scavenge_common::tree::{self, size};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::time::Instant;

/// What the files of a task that stands still were like.
pub struct Captured {
    in_place: super::changes::Saved,
    open: Vec<Read>,
}

/// The versions of open files whose content has been looked at, so that each is read once.
#[derive(Default)]
pub struct Digests(BTreeMap<(scavenge_common::text::Text, Stamp), Read>);

impl Workspace {
    /// About how many bytes of files a save would hold now.
    pub fn bytes_to_save(&self) -> u64 {
        let in_place = self
            .survey_in_place(&[])
            .unwrap_or_default()
            .paths
            .into_values()
            .flatten()
            .map(|it| it.0);
        size(&self.paths.output) + size(&self.paths.scratch) + in_place.sum::<u64>()
    }

    /// Copies the task's files into the `folder` of its dump. It sees its output folder at `output`.
    pub fn capture(&self, dump: &Dump, output: &Path, folder: &Path) -> io::Result<Captured> {
        let log = self.change_log().0;
        let outside = dump
            .open
            .iter()
            .map(|(path, access)| (path.path(), *access))
            .filter(|it| !it.0.starts_with(output) && it.0 != log);
        let (read, written): (Vec<_>, Vec<_>) = outside.partition(|it| it.1 == Access::Read);
        let in_place = self.survey_in_place(&written)?;
        let to = |name| File::create(folder.join(name)).map(BufWriter::new);
        archive::pack(
            &mut to(IN_PLACE)?,
            "/".as_ref(),
            in_place.paths.keys().map(|it| it.path().to_owned()),
        )?;
        let own = tree::list(&self.paths.output)?.into_iter().map(|it| it.0);
        archive::pack(&mut to(OUTPUT)?, &self.paths.output, own)?;
        let version = |(path, _): (&Path, _)| {
            Some(Read {
                path: path.into(),
                role: Role::Data,
                form: Form::File,
                stamp: Stamp::at(path)?,
                digest: None,
            })
        };
        let open = read
            .into_iter()
            .filter_map(version)
            .filter(|it| !in_place.paths.contains_key(&it.path))
            .collect();
        Ok(Captured { in_place, open })
    }

    /// Makes an image of the dump in `folder`, and returns its size. The attempt has run `since` then.
    pub fn ship(
        &self,
        manifest: &Manifest,
        folder: &Path,
        since: Instant,
        is_abandoned: &dyn Fn() -> bool,
    ) -> io::Result<u64> {
        let (pool, images, bytes) = (&self.shared.pool, self.images(), size(folder));
        if self.shared.space.was_short_since(since) {
            return Err(io::Error::other(
                "the pool has been full while it ran, so its files may be cut short",
            ));
        }
        let mut earlier = images::list(&images);
        let number = earlier.pop().map_or(1, |it| it.0 + 1);
        earlier.iter().for_each(|it| _ = fs::remove_file(&it.1));
        let has_room = || pool.has_room_for_images(bytes);
        match file::write(
            &images.join(format!("{number}.image")),
            manifest,
            folder,
            &has_room,
            is_abandoned,
        ) {
            Err(error) if files::means_full(&error) => {
                pool.give_up_images(bytes);
                return Err(io::Error::other(file::NO_ROOM));
            }
            written => written?,
        }
        if self.notes.lock().restored.is_some() {
            let _ = fs::remove_file(images.join(SETBACKS));
        }
        Ok(bytes)
    }
}

impl Captured {
    /// Adds the files to a manifest. Those of the system have other times on other nodes, and are
    /// known by their content.
    pub fn complete(self, manifest: &mut Manifest, digests: &mut Digests) {
        let mut known = |it: Read| match is_local(it.path.path()) {
            true => digests
                .0
                .entry((it.path.clone(), it.stamp))
                .or_insert_with(|| it.clone().with_digest(it.path.path()))
                .clone(),
            false => it,
        };
        (manifest.open, manifest.in_place) =
            (self.open.into_iter().map(&mut known).collect(), self.in_place);
    }
}
