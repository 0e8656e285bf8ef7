//! `clean` changes no record, so it needs neither a coordinator nor any room in the pool.

use crate::client::Client;
use crate::kept::{entries, folders};
use crate::locate::Location;
use crate::render::{self, bytes, say, shown_path};
use clap::Args;
use scavenge_common::files::{self, if_present};
use scavenge_common::pool::{Pool, kept};
use scavenge_common::problem::Problem;
use scavenge_common::text::{counted, harmless};
use scavenge_common::{fresh, tree};
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Args)]
pub struct Clean {
    /// A batch's name, or a job's id or name [default: the whole pool]
    #[arg(value_name = "BATCH")]
    batches: Vec<String>,
    /// List what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Clean {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let pool = location.open()?;
        fresh::ways_to([&*pool.all_kept()]);
        let (mut freed, mut tasks, mut trouble) = (0, 0_u64, None);
        let batches = self.folders_of_batches(&pool).await?;
        for folder in folders(batches.clone()) {
            let items = kept::list(&folder);
            tasks += u64::from(!items.is_empty());
            for (_, path) in items {
                let size = kept::size(&path);
                let done = match self.dry_run {
                    true => render::print(format!("{}  {}", shown_path(&path), bytes(size))),
                    false => delete(&pool, &path),
                };
                match done {
                    Ok(()) => freed += size,
                    Err(error) if self.dry_run => return Err(error.into()),
                    Err(error) => {
                        trouble = Some(format!("cannot delete {}: {error}", shown_path(&path)))
                    }
                }
            }
            if !self.dry_run {
                tidy(&folder);
            }
        }
        batches.iter().filter(|_| !self.dry_run).for_each(|folder| _ = fs::remove_dir(folder));
        let verb = if self.dry_run { "would free" } else { "freed" };
        say(match tasks {
            0 => "nothing is kept beside the results".to_owned(),
            _ => format!("{verb} {}, which was kept for {}", bytes(freed), counted(tasks, "task")),
        });
        trouble
            .map_or(Ok(()), |cause| Err(Problem::pool(cause, "mend that, and clean again").into()))
    }

    async fn folders_of_batches(&self, pool: &Pool) -> anyhow::Result<Vec<PathBuf>> {
        if self.batches.is_empty() {
            return Ok(entries(pool.all_kept()));
        }
        let (known, mut all) = (Client::new(pool.clone()).status().await?.batches, Vec::new());
        for word in &self.batches {
            let is_the_batch = |name: &str| name == word.strip_suffix('/').unwrap_or(word);
            let meant = known.iter().filter(|it| {
                is_the_batch(it.name.as_str())
                    || it.job_name.as_ref().is_some_and(|it| it.as_str() == word)
            });
            let count = all.len();
            all.extend(meant.map(|it| pool.kept_of(&it.name)));
            if all.len() == count {
                let cause = format!("there is no batch named {}", harmless(word));
                return Err(Problem::usage(
                    cause,
                    "`scavenge status` lists the batches; nothing was deleted",
                )
                .into());
            }
        }
        all.sort();
        all.dedup();
        Ok(all)
    }
}

/// Deletes something that is kept. It loses its name first, so that half of a result never comes
/// back.
fn delete(pool: &Pool, path: &Path) -> io::Result<()> {
    if !path.starts_with(pool.all_kept()) {
        return tree::remove(path);
    }
    let doomed = files::sibling(path);
    let renamed = fs::rename(path, &doomed).or_else(|error| {
        files::means_full(&error).then(|| pool.spend_reserve()).ok_or(error)?;
        fs::rename(path, &doomed)
    });
    if_present(renamed).and_then(|_| tree::remove(&doomed))
}

/// Deletes links that lead nowhere and what an interrupted `clean` has left, and then the task's
/// folder if that was all.
fn tidy(folder: &Path) {
    let is_left_over =
        |path: &PathBuf| files::is_a_sibling(path) || (path.is_symlink() && !path.exists());
    entries(folder.into())
        .into_iter()
        .filter(is_left_over)
        .for_each(|path| _ = tree::remove(&path));
    let _ = fs::remove_dir(folder);
}
