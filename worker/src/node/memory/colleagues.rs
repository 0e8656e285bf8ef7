//! Other workers that go by the same count of kills, as two that one job script has started do.
//!
//! Each keeps a note in its own folder of how far its tasks explain that count.

use std::fs;
use std::path::PathBuf;

pub struct Colleagues {
    note: PathBuf,
}

impl Colleagues {
    pub fn join(note: PathBuf) -> Self {
        let colleagues = Self { note };
        colleagues.tell(0);
        colleagues
    }

    pub fn tell(&self, explained: u64) {
        let _ = scavenge_common::files::write_whole(&self.note, explained.to_string().as_bytes());
    }

    /// The count up to which the others explain the kills. `None` if there are no others.
    pub fn explained(&self) -> Option<u64> {
        let (name, folders) =
            (self.note.file_name()?, fs::read_dir(self.note.parent()?.parent()?).ok()?);
        let folders = folders.flatten().filter(scavenge_common::node_dir::is_ours);
        let notes = folders.map(|it| it.path().join(name)).filter(|it| *it != self.note);
        notes.filter_map(|it| fs::read_to_string(it).ok()?.parse().ok()).max()
    }
}
