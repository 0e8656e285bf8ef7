//! Putting the recording library on the node, and into a command's variables.

use nix::sys::statvfs::{FsFlags, statvfs};
use scavenge_common::environment::{Environment, TRACE_LIBRARY, without_trace_library};
use scavenge_common::files;
use scavenge_common::receipt::digest;
use std::path::{Path, PathBuf};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/trace.so"));

/// Writes the library below the first of these folders from which it can be loaded.
pub fn install(folders: &[&Path]) -> Option<PathBuf> {
    let allows_code =
        |it: &Path| statvfs(it).is_ok_and(|it| !it.flags().contains(FsFlags::ST_NOEXEC));
    // The loader splits its list at these, and expands what follows a dollar.
    let can_be_listed =
        |it: &Path| !it.as_os_str().as_encoded_bytes().iter().any(|it| b" :$".contains(it));
    folders.iter().filter(|it| allows_code(it) && can_be_listed(it)).find_map(|folder| {
        let file = folder.join(format!("trace.{:016x}", digest(LIBRARY))).join(TRACE_LIBRARY);
        let write = || files::in_its_folder(&file, || files::write_whole(&file, LIBRARY));
        (file.exists() || write().is_ok()).then_some(file)
    })
}

/// Makes the processes that get these variables leave their records in `ring`.
pub fn preload(environment: &mut Environment, library: &Path, ring: &Path) {
    let own = environment.get("LD_PRELOAD").map(without_trace_library).unwrap_or_default();
    let gap: &[u8] = if own.bytes().is_empty() { b"" } else { b":" };
    environment
        .set("LD_PRELOAD", [own.bytes(), gap, library.as_os_str().as_encoded_bytes()].concat());
    environment.set("SCAVENGE_TRACE", ring);
}
