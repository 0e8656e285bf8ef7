//! Which report and which folders count: what keeps a task to one accepted result.

use scavenge_common::protocol::worker::Folders;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attempts {
    /// The number of the latest attempt, or zero before the first.
    pub(super) latest: u32,
    /// A success of an earlier attempt than this is too late: it was cancelled or beaten, or its
    /// folders were handed on.
    pub(super) accept_from: u32,
    /// The latest attempt has not been reported, so its processes may live.
    pub(super) may_live: bool,
    pub(super) folders: Option<Folders>,
}

impl Attempts {
    pub fn latest(&self) -> u32 {
        self.latest
    }

    pub fn folders(&self) -> Option<Folders> {
        self.folders
    }

    /// Whether a success of this attempt would count.
    pub fn accepts(&self, attempt: u32) -> bool {
        (self.accept_from..=self.latest).contains(&attempt)
    }

    /// Whether this is the latest attempt, and nothing says that its processes are gone.
    pub fn may_live(&self, attempt: u32) -> bool {
        self.may_live && attempt == self.latest
    }

    pub fn needs_folder(&self, generation: u32) -> bool {
        self.folders.is_some_and(|folders| folders.generations().contains(&generation))
    }

    /// Begins an attempt. One that `resumes` inherits the folders of the earlier attempts, whose
    /// success is then too late.
    pub(super) fn begin(&mut self, resumes: bool) {
        self.latest += 1;
        self.folders = Some(match self.folders {
            Some(folders) if resumes && !self.may_live => folders,
            // The attempt gets new folders, as renaming would not stop a process that is inside the
            // old ones.
            Some(folders) => Folders { current: self.latest, ..folders },
            None => Folders::only(self.latest),
        });
        if resumes {
            self.accept_from = self.latest;
        }
        self.may_live = true;
    }

    /// Notes that the latest attempt has ended without success.
    pub(super) fn end(&mut self, is_gone: bool, left_folders: bool) {
        self.may_live = !is_gone;
        if is_gone && !left_folders && self.folders == Some(Folders::only(self.latest)) {
            self.folders = None;
        }
    }

    pub(super) fn note_gone(&mut self, attempt: u32) {
        self.may_live &= attempt != self.latest;
    }

    /// Makes every attempt before this one too late.
    pub(super) fn close_before(&mut self, attempt: u32) {
        self.accept_from = self.accept_from.max(attempt);
    }

    /// Makes every attempt so far too late.
    pub(super) fn close(&mut self) {
        self.accept_from = self.latest + 1;
    }

    /// Makes every attempt so far too late, and returns the folders, which no later attempt will
    /// use.
    pub(super) fn close_and_release(&mut self) -> Option<Folders> {
        self.close();
        self.folders.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{BTreeMap, BTreeSet};

    /// Attempts begin, end, vanish, succeed and are cancelled in any order.
    #[test]
    fn no_folder_is_shared_and_no_success_counts_too_late() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut attempts = Attempts::default();
            // The folder of each attempt whose processes live.
            let mut alive = BTreeMap::new();
            let (mut too_late, mut released) = (BTreeSet::new(), BTreeSet::new());
            for _ in 0..40 {
                let (latest, any) = (attempts.latest(), random.u32(1..=attempts.latest().max(1)));
                match random.u8(..6) {
                    0 | 1 => {
                        let resumes = random.bool();
                        attempts.begin(resumes);
                        let folder = attempts.folders().unwrap().current;
                        assert!(alive.values().all(|other| *other != folder), "seed {seed}");
                        assert!(!released.contains(&folder), "seed {seed}");
                        assert!(attempts.accepts(latest + 1) && attempts.needs_folder(folder));
                        alive.insert(latest + 1, folder);
                        if resumes {
                            too_late.extend(1..=latest);
                        }
                    }
                    2 if alive.contains_key(&latest) => {
                        let is_gone = random.bool();
                        attempts.end(is_gone, random.bool());
                        alive.retain(|attempt, _| !(is_gone && *attempt == latest));
                    }
                    3 => {
                        attempts.note_gone(any);
                        alive.remove(&any);
                    }
                    4 => {
                        let folders = attempts.close_and_release();
                        released.extend(folders.into_iter().flat_map(Folders::generations));
                        too_late.extend(1..=latest);
                    }
                    _ => {
                        attempts.close();
                        too_late.extend(1..=latest);
                    }
                }
                for attempt in 1..=attempts.latest() + 1 {
                    let counts = attempt <= attempts.latest() && !too_late.contains(&attempt);
                    assert_eq!(attempts.accepts(attempt), counts, "seed {seed}");
                }
                assert!(released.iter().all(|folder| !attempts.needs_folder(*folder)));
            }
        }
    }
}
