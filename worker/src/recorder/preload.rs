//! Putting the recording library on the node, and into a command's variables.

use nix::sys::statvfs::{FsFlags, statvfs};
use scavenge_common::environment::{Environment, TRACE_LIBRARY, without_trace_library};
use scavenge_common::files;
use scavenge_common::receipt::digest;
use std::path::{Path, PathBuf};

pub const TRACING: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/trace.so"));
/// The same library, with the hooks for a task whose processes are saved.
pub const SAVING: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/saving.so"));

/// Writes the library below the first of these folders from which it can be loaded.
pub fn install(library: &[u8], folders: &[&Path]) -> Option<PathBuf> {
    let allows_code =
        |it: &Path| statvfs(it).is_ok_and(|it| !it.flags().contains(FsFlags::ST_NOEXEC));
    // The loader splits its list at these, and expands what follows a dollar.
    let can_be_listed =
        |it: &Path| !it.as_os_str().as_encoded_bytes().iter().any(|it| b" :$".contains(it));
    folders.iter().filter(|it| allows_code(it) && can_be_listed(it)).find_map(|folder| {
        let file = folder.join(format!("trace.{:016x}", digest(library))).join(TRACE_LIBRARY);
        let write = || files::in_its_folder(&file, || files::write_whole(&file, library));
        (file.exists() || write().is_ok()).then_some(file)
    })
}

/// Makes the processes that get these variables load the library, and leave their records in `ring` if there is one.
pub fn preload(environment: &mut Environment, library: &Path, ring: Option<&Path>) {
    let own = environment.get("LD_PRELOAD").map(without_trace_library).unwrap_or_default();
    let gap: &[u8] = if own.bytes().is_empty() { b"" } else { b":" };
    environment
        .set("LD_PRELOAD", [own.bytes(), gap, library.as_os_str().as_encoded_bytes()].concat());
    ring.into_iter().for_each(|it| environment.set("SCAVENGE_TRACE", it));
}
