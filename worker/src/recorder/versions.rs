//! What a keeper knows of the files that its tasks have used, so that it reads each version once.

use super::variables::names_in;
use elf::ElfStream;
use elf::endian::AnyEndian;
use scavenge_common::receipt::{Form, Read, Role, Stamp};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MOST_KNOWN: usize = 20_000;

#[derive(Default)]
pub struct Versions {
    digests: HashMap<PathBuf, (Stamp, u64)>,
    /// The variables that each piece of code names, by its digest.
    names: HashMap<u64, Rc<BTreeSet<String>>>,
    programs: HashMap<PathBuf, (Stamp, bool)>,
}

impl Versions {
    /// Gives `read` its digest. Reading takes from `budget`, and stops when that is spent.
    pub fn complete(&mut self, read: Read, place: &Path, budget: &mut u64) -> Read {
        if let Some((_, digest)) =
            self.digests.get(place).filter(|it| it.0 == read.stamp && read.form == Form::File)
        {
            return Read { digest: Some(*digest), ..read };
        } else if read.form == Form::File && read.role != Role::Code {
            let Some(left) = budget.checked_sub(read.stamp.0) else { return read };
            *budget = left;
        }
        if self.digests.len() > MOST_KNOWN {
            *self = Self::default();
        }
        let read = read.with_digest(place);
        self.digests.extend(read.digest.map(|digest| (place.to_owned(), (read.stamp, digest))));
        read
    }

    pub fn names_in(&mut self, read: &Read, place: &Path) -> Option<Rc<BTreeSet<String>>> {
        let scan = || names_in(&read.content(place).unwrap_or_default()).into();
        Some(self.names.entry(read.digest?).or_insert_with(scan).clone())
    }

    /// Whether the file is a program that takes no preloaded library: a static one, or one for 32 bits.
    pub fn is_unwatchable(&mut self, program: &Path, stamp: Stamp) -> bool {
        if let Some((_, known)) = self.programs.get(program).filter(|it| it.0 == stamp) {
            return *known;
        }
        let file =
            File::open(program).ok().and_then(|it| ElfStream::<AnyEndian, _>::open_stream(it).ok());
        let is_unwatchable = file.is_some_and(|it| {
            let has_a_loader = it.segments().iter().any(|it| it.p_type == elf::abi::PT_INTERP);
            it.ehdr.class == elf::file::Class::ELF32 || (it.ehdr.e_entry != 0 && !has_a_loader)
        }) && !program.to_string_lossy().contains(".so");
        self.programs.insert(program.to_owned(), (stamp, is_unwatchable));
        is_unwatchable
    }
}
