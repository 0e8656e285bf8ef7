//! A command's processes, from its start until the last of them is gone.

use super::logs::Log;
use super::{Command, Order, family};
use crate::machine::{Exit, Status};
use nix::sys::signal::Signal;
use rustix::process::{WaitOptions, wait};
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

/// Slurm's SIGTERM can kill a shell wrapper a moment before the worker passes the warning on. The
/// program below the wrapper is left alive for this long, as it may be saving.
const LINGER: Duration = seconds(1);
const CHUNK: usize = 1 << 16;

/// What a keeper waits for, besides output.
pub struct Cues {
    pub orders: UnboundedReceiver<Order>,
    pub deaths: unix::Signal,
}

pub struct Kept {
    pid: u32,
    saves: bool,
    streams: [Stream; 2],
    status: Option<Status>,
    kill_at: Option<Instant>,
    is_warned: bool,
    is_doomed: bool,
}

struct Stream {
    pipe: Option<pipe::Receiver>,
    log: Log,
    buffer: Vec<u8>,
}

impl Kept {
    pub fn spawn(command: &Command) -> Result<Self, String> {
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
            let ((out, out_end), (err, err_end)) = (Stream::new(out_log)?, Stream::new(err_log)?);
            let mut process = std::process::Command::new(program);
            process.arg0(name.os()).args(arguments.iter().map(|argument| argument.os()));
            process
                .env_clear()
                .envs(environment.iter().map(|(name, value)| (name.os(), value.os())));
            process.current_dir(folder.path()).process_group(0);
            Ok(Self {
                pid: process.stdin(Stdio::null()).stdout(out_end).stderr(err_end).spawn()?.id(),
                saves: *saves,
                streams: [out, err],
                status: None,
                kill_at: None,
                is_warned: false,
                is_doomed: false,
            })
        };
        spawn().map_err(|error| match error.raw_os_error() {
            Some(nix::libc::ENOEXEC) => explain(&"not a program; a script needs a #! line"),
            Some(nix::libc::ENOENT) => explain(&"the interpreter on its #! line is missing"),
            _ => explain(&error),
        })
    }

    /// Obeys orders until no descendant is left. Safe to cancel.
    pub async fn watch(&mut self, Cues { orders, deaths }: &mut Cues) {
        loop {
            let listens = !self.is_doomed;
            tokio::select! {
                () = self.tend(deaths) => return,
                order = orders.recv(), if listens => match order {
                    Some(Order::Signal(number)) => {
                        (self.kill_at, self.is_warned) = (None, true);
                        let mut warned = everyone();
                        warned.retain(|&pid| !family::is_a_mount(pid));
                        family::signal(&warned, Signal::try_from(number).unwrap_or(Signal::SIGTERM));
                    }
                    _ => self.doom(Duration::ZERO),
                },
            }
        }
    }

    /// Logs and reaps until no descendant is left. Safe to cancel.
    pub async fn tend(&mut self, deaths: &mut unix::Signal) {
        loop {
            let ([out, err], kill_at) = (&mut self.streams, self.kill_at);
            tokio::select! {
                () = out.pump(), if out.pipe.is_some() => {}
                () = err.pump(), if err.pipe.is_some() => {}
                _ = deaths.recv() => {
                    if !self.reap() {
                        return;
                    }
                    // After a warning, the worker says when the grace is over.
                    if let (Some(status), false) = (&self.status, self.is_warned) {
                        let may_be_saving = self.saves && *status != Status::Code(0);
                        let linger = if may_be_saving { LINGER } else { Duration::ZERO };
                        self.kill_at.get_or_insert(Instant::now() + linger);
                    }
                }
                () = async { sleep_until(kill_at.unwrap_or_else(Instant::now)).await }, if kill_at.is_some() => {
                    // Again and again, as one may fork between the look and the signal.
                    family::signal(&everyone(), Signal::SIGKILL);
                    self.kill_at = Some(Instant::now() + Duration::from_millis(50));
                }
            }
        }
    }

    /// Has whatever is left after `delay` killed.
    pub fn doom(&mut self, delay: Duration) {
        let time = Instant::now() + delay;
        self.kill_at = Some(self.kill_at.map_or(time, |earlier| earlier.min(time)));
        self.is_doomed |= delay.is_zero();
    }

    pub fn was_ordered(&self) -> bool {
        self.is_warned || self.is_doomed
    }

    /// Whether it has been warned, told to die, or has begun to end by itself.
    pub fn is_disturbed(&self) -> bool {
        self.is_warned || self.kill_at.is_some() || self.status.is_some()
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

    /// Adds to its standard error, after all that it has printed.
    pub fn add_to_log(&mut self, text: &str) {
        self.streams[1].drain();
        self.streams[1].log.append(format!("{}\n", text.trim_end()).as_bytes());
    }

    /// Closes its logs and goes on in these. Returns the last that it printed.
    pub fn switch_logs(&mut self, paths: &[Text; 2]) -> String {
        let [out, err] = [0, 1].map(|at| {
            self.streams[at].drain();
            std::mem::replace(&mut self.streams[at].log, Log::new(paths[at].clone())).finish()
        });
        if err.trim().is_empty() { out } else { err }
    }

    pub fn finish(mut self) -> Exit {
        let last_words = self.switch_logs(&Default::default());
        Exit { last_words, ..self.status.unwrap_or(Status::KeeperLost).into() }
    }
}

fn everyone() -> Vec<i32> {
    family::descendants(&BTreeSet::new())
}

impl Stream {
    fn new(log: &Text) -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        Ok((Self { pipe, log: Log::new(log.clone()), buffer: Vec::with_capacity(CHUNK) }, writer))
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
    fn drain(&mut self) {
        if let Some(pipe) = &self.pipe {
            self.buffer.clear();
            read_available(pipe, &mut self.buffer);
            self.log.append(&self.buffer);
        }
    }
}

/// Appends what the pipe holds now. Tokio's own reads would go by what it has last heard of it.
pub fn read_available(pipe: &pipe::Receiver, bytes: &mut Vec<u8>) {
    let (start, waiting) = (bytes.len(), rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize);
    if waiting > 0 {
        bytes.resize(start + waiting, 0);
        let length = rustix::io::read(pipe, &mut bytes[start..]).unwrap_or(0);
        bytes.truncate(start + length);
    }
}
