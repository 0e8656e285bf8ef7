//! The worker's end of its socket to `init`.

use super::{Dump, Request};
use crate::archive::{read_value, write_value};
use scavenge_common::node_dir::NodeDir;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

pub struct Listener {
    folder: NodeDir,
    socket: UnixListener,
}

/// Each call blocks. Its outer error means that `init` is gone, and the inner one is its refusal.
pub struct Link(UnixStream);

impl Listener {
    pub fn new() -> io::Result<Self> {
        let folder = NodeDir::for_socket()?;
        let socket = UnixListener::bind(folder.path().join("saver"))?;
        socket.set_nonblocking(true)?;
        Ok(Self { folder, socket })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("saver")
    }

    /// Waits until the task runs. Fails if it never will, which `is_over` may say too.
    pub fn accept(self, mut is_over: impl FnMut() -> bool) -> io::Result<Link> {
        loop {
            match self.socket.accept() {
                Ok((stream, _)) => return Ok(Link(stream)),
                Err(error) if error.kind() != ErrorKind::WouldBlock || is_over() => {
                    return Err(error);
                }
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }
}

impl Link {
    /// Dumps the task into its saver's folder. After a success, the task stands still.
    pub fn dump(&mut self, patience: Duration) -> io::Result<Result<Dump, String>> {
        self.ask(&Request::Dump(patience))
    }

    pub fn resume(&mut self) -> io::Result<()> {
        self.ask(&Request::Resume)
    }

    /// Whether the task stood still from its dump until the next request, and was left alone.
    pub fn confirm(&mut self) -> io::Result<Result<(), String>> {
        self.ask(&Request::Confirm)
    }

    /// Kills a task that has been saved.
    pub fn end(&mut self) -> io::Result<()> {
        write_value(&mut self.0, &Request::End)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        write_value(&mut self.0, request)?;
        read_value(&mut self.0)
    }
}
