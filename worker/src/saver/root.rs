//! The root of the tree that is saved. It adopts orphans, which a dump would otherwise leave out.

use super::{PROGRAM, Place, write_outcome};
use crate::archive;
use crate::keeper::{self, Program};
use crate::machine::Status;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, raise};
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub fn main(folder: &Path) -> io::Result<()> {
    SigSet::all().thread_block()?;
    keeper::drop_handlers();
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let program: Program = archive::read_value(&mut File::open(folder.join(PROGRAM))?)?;
    let command = program.spawn(&io::stdout(), &io::stderr()).unwrap_or_else(|cause| {
        write_outcome(folder, &Status::CannotStart(cause));
        std::process::exit(127)
    });
    std::env::set_current_dir("/")?;
    loop {
        match rustix::process::wait(rustix::process::WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_pid() == command.as_raw() => {
                let _ = File::create(sign_of_an_end());
                end_like(ExitStatus::from_raw(status.as_raw()))
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// The file which shows that the root has ended as the command did, and was not killed itself.
pub fn sign_of_an_end() -> PathBuf {
    Place::Node("ended".into()).path()
}

/// Ends this process as another has ended. It must have dropped its handlers.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(Ok(signal)) = status.signal().map(Signal::try_from) {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = nix::sys::prctl::set_dumpable(false);
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
    }
    std::process::exit(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1))
}
