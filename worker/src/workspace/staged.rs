//! Copying a staged file from the pool to the node's own disk.

use super::Workspaces;
use scavenge_common::ids::Name;
use scavenge_common::input::Staged;
use scavenge_common::{fresh, tree};
use std::fs;
use std::path::PathBuf;
use tokio::task::spawn_blocking;

impl Workspaces {
    /// Copies a staged file into `folder`, which is new. Returns the copy, which is read-only like
    /// the pool's.
    pub async fn copy_staged(
        &self,
        batch: &Name,
        file: &Staged,
        folder: PathBuf,
    ) -> Result<PathBuf, String> {
        let source = self.pool.staged(batch).join(&file.digest);
        let target = folder.join(file.name.path().file_name().unwrap_or("file".as_ref()));
        let copying = spawn_blocking(move || {
            let copied = fs::create_dir(&folder)
                .and_then(|()| fresh::retrying(&source, || fs::copy(&source, &target)));
            copied.map(|bytes| (target, bytes)).inspect_err(|_| _ = tree::remove(&folder))
        });
        let (name, place) = (&file.name, self.node_scratch.display());
        match copying.await.unwrap_or_else(|error| Err(error.into())) {
            Ok((target, bytes)) if bytes == file.bytes => Ok(target),
            Ok(_) => Err(format!("the pool's copy of the staged file {name} is damaged")),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(format!(
                "the pool's copy of the staged file {name} is gone; the same command stages it again"
            )),
            Err(error) => Err(format!("cannot copy the staged file {name} to {place}: {error}")),
        }
    }
}
