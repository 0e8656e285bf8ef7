//! `--stage`: a file as it is at submission, stored once by its content.

use crate::render;
use scavenge_common::files;
use scavenge_common::ids::Name;
use scavenge_common::input::{InputList, InputRef, Staged};
use scavenge_common::pool::{Pool, unwritable};
use scavenge_common::problem::Problem;
use scavenge_common::spec::Recipe;
use scavenge_common::template::staged_name;
use scavenge_common::text::Text;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub struct Stage {
    pub path: PathBuf,
    pub staged: Staged,
}

/// Attaches the staged files to each input. A word of the command that names one of them is
/// replaced by the placeholder for its copy.
pub fn attach(
    files: &[PathBuf],
    recipe: &mut Recipe,
    inputs: &mut InputList,
) -> Result<Vec<Stage>, Problem> {
    let stages: Vec<Stage> = files.iter().map(|file| Stage::of(file)).collect::<Result<_, _>>()?;
    for (at, file) in files.iter().enumerate() {
        let (placeholder, real) = (format!("{{{}}}", staged_name(at)), file.canonicalize().ok());
        let is_it = |text: &[u8]| {
            let text = Text::from(text);
            text.path().file_name() == file.file_name() && text.path().canonicalize().ok() == real
        };
        let replaced = |word: &[u8]| {
            let (flag, value) = match word.iter().position(|it| *it == b'=') {
                Some(at) if word.starts_with(b"-") => word.split_at(at + 1),
                _ => word.split_at(0),
            };
            [flag, if is_it(value) { placeholder.as_bytes() } else { value }].concat()
        };
        if !recipe.no_placeholders {
            for word in &mut recipe.command {
                let parts = word.bytes().split(|byte| recipe.shell && *byte == b' ');
                *word = parts.map(replaced).collect::<Vec<_>>().join(&b' ').into();
            }
        }
        let words = recipe
            .command
            .iter()
            .flat_map(|it| it.bytes().split(|it| b" \t\n=<>;|&()'\"".contains(it)));
        if words.chain(inputs.iter().flat_map(InputRef::values)).any(is_it) {
            let cause = format!(
                "where the task reads {} by that path, it reads the live file",
                Text::from(&**file)
            );
            render::warn(&Problem::usage(cause, format!("its frozen copy is {placeholder}")));
        }
    }
    let staged: Vec<Staged> = stages.iter().map(|stage| stage.staged.clone()).collect();
    if !staged.is_empty() {
        *inputs = inputs.iter().map(|input| input.with_staged(&staged)).collect();
    }
    Ok(stages)
}

impl Stage {
    fn of(path: &Path) -> Result<Self, Problem> {
        let shown = Text::from(path);
        if path.metadata().is_ok_and(|about| !about.is_file()) {
            let hint = "stage an archive of it, or freeze code with --snapshot";
            return Err(Problem::usage(
                format!("--stage takes a file, and {shown} is not one"),
                hint,
            ));
        }
        let (digest, bytes) = read(path, &mut io::sink()).map_err(|error| {
            Problem::usage(
                format!("cannot read {shown} to stage it: {error}"),
                "check the path given to --stage",
            )
        })?;
        let name = Path::new(path.file_name().unwrap_or_default()).into();
        Ok(Self { path: path.to_owned(), staged: Staged { name, digest, bytes } })
    }

    /// Stores the file in the pool. Returns its path there, if it is new.
    pub fn store(&self, pool: &Pool, batch: &Name) -> Result<Option<PathBuf>, Problem> {
        let (folder, digest) = (pool.staged(batch), &self.staged.digest);
        let target = folder.join(digest);
        if target.exists() {
            return Ok(None);
        }
        let draft = files::sibling(&target);
        let store = || {
            fs::create_dir_all(&folder)?;
            let mut batches = fs::read_dir(folder.parent().unwrap_or(&folder))?.flatten();
            if !batches.any(|other| fs::hard_link(other.path().join(digest), &draft).is_ok()) {
                let mode = fs::metadata(&self.path)?.permissions().mode() & 0o555 | 0o400;
                let mut copy =
                    File::options().write(true).create_new(true).mode(mode).open(&draft)?;
                if read(&self.path, &mut copy)?.0 != *digest {
                    return Ok(false);
                }
                copy.sync_all()?;
            }
            fs::rename(&draft, &target)?;
            folder.ancestors().take(3).try_for_each(files::sync).map(|()| true)
        };
        let stored = store();
        let _ = fs::remove_file(&draft);
        match stored {
            Ok(true) => Ok(Some(target)),
            Ok(false) => Err(Problem::usage(
                format!("{} changed while it was being staged", Text::from(self.path.clone())),
                "submit it once it has been written",
            )),
            Err(error) => Err(unwritable(pool.root(), &error)),
        }
    }
}

/// Copies the file to `copy`, and returns its digest and its size in bytes.
fn read(path: &Path, copy: &mut impl Write) -> io::Result<(String, u64)> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 20]);
    let (mut content, mut bytes) = (Sha256::new(), 0);
    while let length @ 1.. = file.read(&mut buffer)? {
        content.update(&buffer[..length]);
        copy.write_all(&buffer[..length])?;
        bytes += length as u64;
    }
    Ok((super::name_of(content), bytes))
}
