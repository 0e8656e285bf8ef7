//! A task's steps: their numbers, and a step of one process, which runs in the task's own seat.

use crate::node::devices::{ROCR, is_amd, is_within_rocr};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use scavenge_common::environment::DEVICE_LISTS;

use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::{OneProcess, OwnJob, located};
use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// The number of a new step, which counts from 0 in each attempt. Where tasks share their pilot's id,
/// it is this process's id, which tells their files apart.
pub fn next_number(job: &OwnJob) -> u32 {
    let count = || {
        let mut file = File::options().create(true).append(true).open(in_scratch("steps")?)?;
        file.write_all(b".")?;
        file.stream_position()
    };
    let own = job.id.is_made_up().then(count).and_then(Result::ok);
    own.map_or(std::process::id(), |count| count as u32 - 1)
}

/// Whether the calling attempt has started a step.
pub fn has_started_any() -> bool {
    in_scratch("steps").is_ok_and(|count| count.exists())
}

/// Keeps a step's list of programs where `srun` can read it, and returns where.
pub fn keep(programs: &[u8]) -> io::Result<PathBuf> {
    let file = in_scratch(&format!("programs{}", std::process::id()))?;
    std::fs::write(&file, programs).map(|()| file)
}

fn in_scratch(name: &str) -> io::Result<PathBuf> {
    let scratch = std::env::var_os("SCAVENGE_SCRATCH").ok_or(io::ErrorKind::NotFound)?;
    Ok(Path::new(&scratch).join(format!(".scavenge-{name}")))
}

/// Replaces this process with the step's. Returns only with an error.
pub fn exec(process: OneProcess) -> io::Result<()> {
    let OneProcess { argv, folder, variables, streams: [input, output, error], appends, gpus } =
        process;
    if let Some(folder) = folder {
        std::env::set_current_dir(&folder).map_err(about(&folder))?;
    }
    let name = Path::new(&argv[0]);
    let mut command = Command::new(located(name, Path::new(".")));
    command.args(&argv[1..]).envs(variables.iter());

    let open = |file: &PathBuf| {
        let mut options = File::options();
        options.create(true).write(true).append(appends).truncate(!appends);
        options.open(file).map_err(about(file))
    };
    if let Some(file) = &input {
        command.stdin(File::open(file).map_err(about(file))?);
    }
    let opened = output.as_ref().map(open).transpose()?;
    match (&error, &opened) {
        (Some(_), Some(both)) if error == output => _ = command.stderr(both.try_clone()?),
        (Some(file), _) => _ = command.stderr(open(file)?),
        (None, _) => {}
    }
    if let Some(file) = opened {
        command.stdout(file);
    }
    let _claims = gpus.map(|count| claim_gpus(count as usize, &mut command)).transpose()?;
    Err(about(name)(command.exec()))
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    let path = Text::from(path);
    move |error| io::Error::new(error.kind(), format!("{path}: {error}"))
}

/// A script may start a step on each of its GPUs. As under Slurm, each waits for GPUs that the
/// others have left. The locks that are returned last for as long as the step's processes do.
fn claim_gpus(count: usize, command: &mut Command) -> io::Result<Vec<File>> {
    let list = |name| Some(std::env::var(name).ok()?.split(',').map(String::from).collect());
    let lists: Vec<(&str, Vec<String>)> =
        DEVICE_LISTS.into_iter().filter_map(|name| Some((name, list(name)?))).collect();
    let seated = lists.iter().map(|(_, devices)| devices.len()).min().unwrap_or(0);
    if !(1..seated).contains(&count) || in_scratch("").is_err() {
        return Ok(vec![]);
    }
    let claims = loop {
        let mut claims = Vec::new();
        for at in 0..seated {
            let lock = File::create(in_scratch(&format!("gpu{at}"))?)?;
            if claims.len() < count && !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
                fcntl(&lock, FcntlArg::F_SETFD(FdFlag::empty()))?;
                claims.push((at, lock));
            }
        }
        if claims.len() == count {
            break claims;
        }
        drop(claims);
        std::thread::sleep(Duration::from_millis(fastrand::u64(50..150)));
    };
    let has_rocr = std::env::var_os(ROCR).is_some();
    for (name, devices) in lists {
        let is_relative = has_rocr && is_within_rocr(name, is_amd());
        let own = (0..).zip(&claims).map(|(nth, (at, _))| if is_relative { nth } else { *at });
        command.env(name, own.map(|at| &*devices[at]).collect::<Vec<_>>().join(","));
    }
    Ok(claims.into_iter().map(|(_, lock)| lock).collect())
}
