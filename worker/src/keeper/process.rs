//! The keeper itself. Its standard input is a socket to the worker.

use super::logs::Log;
use super::{Command, Order, family, read_frame, write_frame};
use crate::machine::{Exit, Status};
use nix::sys::signal::Signal;
use rustix::process::{WaitOptions, wait};
use scavenge_common::process::find_program;
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, sleep_until};

/// Slurm's SIGTERM can kill a shell wrapper a moment before the worker passes the warning on. The
/// program below the wrapper is left alive for this long, as it may be saving.
const LINGER: Duration = seconds(1);

pub async fn main() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let _ = nix::sys::prctl::set_name(c"keeper");
    // Slurm may signal every process of the job. Handlers, unlike SIG_IGN, are not inherited.
    let survived = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let _handlers = survived.map(unix::signal);
    let mut deaths = unix::signal(SignalKind::child())?;
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (mut from_worker, mut to_worker) = UnixStream::from_std(socket)?.into_split();
    let (forward, mut orders) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(order) = read_frame(&mut from_worker).await {
            let _ = forward.send(order);
        }
    });
    while let Some(order) = orders.recv().await {
        if let Order::Run(command) = order {
            let exit = match Kept::spawn(*command) {
                Ok(kept) => kept.watch(&mut orders, &mut deaths).await,
                Err(cause) => Status::CannotStart(cause).into(),
            };
            write_frame(&mut to_worker, &exit).await;
        }
    }
    Ok(())
}

struct Kept {
    pid: u32,
    saves: bool,
    streams: [Stream; 2],
    status: Option<Status>,
}

struct Stream {
    pipe: Option<pipe::Receiver>,
    log: Log,
    buffer: Vec<u8>,
}

impl Kept {
    fn spawn(command: Command) -> Result<Self, String> {
        let Command { argv, environment, folder, logs: [out_log, err_log], saves } = command;
        let (name, arguments) = argv.split_first().ok_or("the command is empty")?;
        // With an absolute path, std uses posix_spawn, which is several times faster than fork.
        let path = environment.get("PATH").map(|path| path.os());
        let program = find_program(name.path(), path, folder.path());
        let explain = |cause: &dyn std::fmt::Display| match folder.path().is_dir() {
            true => format!("{name}: {cause}"),
            false => format!("the working folder {folder} is not on this node"),
        };
        let program = program.ok_or_else(|| explain(&"no such program"))?;
        let spawn = || -> io::Result<Self> {
            let ((out, out_end), (err, err_end)) =
                (Stream::new(Log::new(out_log))?, Stream::new(Log::new(err_log))?);
            let mut process = std::process::Command::new(program);
            process.arg0(name.os()).args(arguments.iter().map(|argument| argument.os()));
            process
                .env_clear()
                .envs(environment.iter().map(|(name, value)| (name.os(), value.os())));
            process.current_dir(folder.path()).process_group(0);
            let pid = process.stdin(Stdio::null()).stdout(out_end).stderr(err_end).spawn()?.id();
            Ok(Self { pid, saves, streams: [out, err], status: None })
        };
        spawn().map_err(|error| match error.raw_os_error() {
            Some(nix::libc::ENOEXEC) => explain(&"not a program; a script needs a #! line"),
            Some(nix::libc::ENOENT) => explain(&"the interpreter on its #! line is missing"),
            _ => explain(&error),
        })
    }

    /// Returns only when no descendant is left.
    async fn watch(
        mut self,
        orders: &mut UnboundedReceiver<Order>,
        deaths: &mut unix::Signal,
    ) -> Exit {
        let everyone = || family::descendants(&BTreeSet::new());
        let (mut kill_at, mut is_warned, mut is_doomed) = (None, false, false);
        loop {
            let [out, err] = &mut self.streams;
            tokio::select! {
                () = out.pump(), if out.pipe.is_some() => {}
                () = err.pump(), if err.pipe.is_some() => {}
                _ = deaths.recv() => {
                    if !self.reap() {
                        break;
                    }
                    // After a warning, the worker says when the grace is over.
                    if let (Some(status), false) = (&self.status, is_warned) {
                        let may_be_saving = self.saves && *status != Status::Code(0);
                        let linger = if may_be_saving { LINGER } else { Duration::ZERO };
                        kill_at.get_or_insert(Instant::now() + linger);
                    }
                }
                order = orders.recv(), if !is_doomed => match order {
                    Some(Order::Signal(number)) => {
                        (kill_at, is_warned) = (None, true);
                        family::signal(&everyone(), Signal::try_from(number).unwrap_or(Signal::SIGTERM));
                    }
                    _ => (kill_at, is_doomed) = (Some(Instant::now()), true),
                },
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    // Again and again, as one may fork between the look and the signal.
                    family::signal(&everyone(), Signal::SIGKILL);
                    kill_at = Some(Instant::now() + Duration::from_millis(50));
                }
            }
        }
        let [out, err] = self.streams.map(Stream::finish);
        let status = self.status.unwrap_or(Status::KeeperLost);
        Exit { status, last_words: if err.trim().is_empty() { out } else { err } }
    }

    /// Whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_nonzero().get() as u32 == self.pid => {
                    let killed = status.terminating_signal().map(Status::Signal);
                    self.status =
                        self.status.take().or(status.exit_status().map(Status::Code)).or(killed);
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

impl Stream {
    fn new(log: Log) -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        Ok((Self { pipe, log, buffer: Vec::with_capacity(1 << 16) }, writer))
    }

    async fn pump(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        self.buffer.clear();
        match pipe.read_buf(&mut self.buffer).await {
            Ok(1..) => self.log.append(&self.buffer),
            _ => self.pipe = None,
        }
    }

    /// Takes what is in the pipe without waiting for its end: a stranger may have been handed it.
    fn finish(mut self) -> String {
        if let Some(Ok(pipe)) = self.pipe.map(pipe::Receiver::into_nonblocking_fd) {
            self.buffer.clear();
            let mut rest = io::Read::take(io::PipeReader::from(pipe), 1 << 20);
            let _ = io::Read::read_to_end(&mut rest, &mut self.buffer);
            self.log.append(&self.buffer);
        }
        self.log.finish()
    }
}
