//! What a keeper waits for. It has one thread and no runtime, as each of its calls is paid for
//! with every task.

use super::{KeeperMessage, KeeperOrder, frame};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{
    SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU,
};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

pub struct Poller {
    worker: BufReader<UnixStream>,
    deaths: SignalFd,
}

/// What has happened during a wait.
pub struct PollResult {
    pub has_order: bool,
    pub has_child_exit: bool,
    /// Whether each of the pipes that were given is ready.
    pub are_ready: [bool; 3],
}

impl Poller {
    /// Takes the worker's socket from standard input, and leaves /dev/null there for commands.
    pub fn listen() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(false)?;
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
        // Schedulers may send their warnings to every process of a job.
        let warnings = [SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGXCPU];
        SigSet::from_iter(warnings.into_iter().chain([SIGHUP, SIGPIPE, SIGCHLD])).thread_block()?;
        super::spawn::drop_handlers();
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let deaths = SignalFd::with_flags(&SIGCHLD.into(), flags)?;
        Ok(Self { worker: BufReader::with_capacity(32 << 10, socket), deaths })
    }

    /// Waits for a child's death, for one of `pipes`, for `deadline`, and for an order if it
    /// `listens`.
    pub fn wait(
        &self,
        pipes: [Option<PollFd>; 3],
        deadline: Option<Instant>,
        listens: bool,
    ) -> PollResult {
        let is_buffered = listens && !self.worker.buffer().is_empty();
        let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            left.as_micros().div_ceil(1000).try_into().unwrap_or(PollTimeout::MAX)
        });
        let [first, second, third] = pipes;
        let worker = listens.then(|| readable(self.worker.get_ref()));
        let wanted = [first, second, third, Some(readable(&self.deaths)), worker];
        let are_wanted = wanted.each_ref().map(Option::is_some);
        let mut polled: Vec<PollFd> = wanted.into_iter().flatten().collect();
        let _ = poll(&mut polled, if is_buffered { PollTimeout::ZERO } else { timeout });
        let mut answers = polled.iter().map(|it| it.any() != Some(false));
        let [first, second, third, has_child_exit, has_order] =
            are_wanted.map(|is_wanted| is_wanted && answers.next() == Some(true));
        if has_child_exit {
            let _ = self.deaths.read_signal();
        }
        PollResult {
            has_order: has_order || is_buffered,
            has_child_exit,
            are_ready: [first, second, third],
        }
    }

    /// Reads the worker's next order. `None` when the worker has gone.
    pub fn order(&mut self) -> Option<KeeperOrder> {
        let mut length = [0; 4];
        self.worker.read_exact(&mut length).ok()?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.worker.read_exact(&mut body).ok()?;
        rmp_serde::from_slice(&body).ok()
    }

    pub(super) fn tell(&mut self, news: &KeeperMessage) {
        let _ = self.worker.get_mut().write_all(&frame(news));
    }
}

pub fn readable(file: &impl AsFd) -> PollFd<'_> {
    PollFd::new(file.as_fd(), PollFlags::POLLIN)
}

pub fn writable(file: &impl AsFd) -> PollFd<'_> {
    PollFd::new(file.as_fd(), PollFlags::POLLOUT)
}

/// Appends what the pipe holds now, without waiting for more.
pub fn read_available(pipe: &impl AsFd, bytes: &mut Vec<u8>) {
    if let Ok(waiting @ 1..) = rustix::io::ioctl_fionread(pipe) {
        bytes.reserve(waiting as usize);
        let _ = rustix::io::read(pipe, rustix::buffer::spare_capacity(bytes));
    }
}
