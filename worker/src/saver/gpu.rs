//! Moving a task's GPU memory into its processes for a dump, and back onto a card.
//!
//! The driver may hang, so it is called from a helper process, which can be killed.

use super::{VERB, criu, freeze, open_files};
use crate::archive::{read_value, write_value};
pub use crate::dump::Parked;
use crate::node::cuda::{Cuda, Uuid};
use crate::node::devices::CUDA;
use scavenge_common::text::Text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// How long a process may take to finish the work that it has given its GPU.
const LOCKING_TIME: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
enum Call {
    Cards,
    Park(Vec<i32>),
    /// The pairs are each card then, and the one that takes its place.
    Unpark(Vec<i32>, Vec<[Uuid; 2]>),
}

/// Takes the task off its GPUs, if it is on any.
pub fn park(devices: &Text, deadline: Instant) -> Result<Option<Parked>, criu::Failure> {
    let has_the_driver = |pid: &i32| {
        let is_it = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"libcuda.so");
        open_files::mappings(*pid).iter().any(|it| it.0.file_name().is_some_and(is_it))
    };
    let candidates =
        Vec::from_iter(freeze::processes().iter().map(|it| it.pid).filter(has_the_driver));
    if candidates.is_empty() || devices.bytes().is_empty() {
        return Ok(None);
    }
    let cards = cards(devices, deadline).map_err(criu::Failure::Refused)?;
    let answer: Result<Vec<i32>, String> =
        ask(&Call::Park(candidates), None, deadline).map_err(criu::Failure::Broke)?;
    Ok(Some(Parked { pids: answer.map_err(criu::Failure::Refused)?, cards })
        .filter(|it| !it.pids.is_empty()))
}

impl Parked {
    /// Puts the task on the GPUs that `devices` lists. Its threads must be running.
    pub fn unpark(&self, devices: &Text, has_moved: bool, deadline: Instant) -> Result<(), String> {
        let cards = if has_moved { cards(devices, deadline)? } else { self.cards.clone() };
        if cards.len() != self.cards.len() {
            return Err(format!(
                "its driver showed {} cards, and this one shows {}",
                self.cards.len(),
                cards.len()
            ));
        }
        // Before version 580, a driver takes no pairs at all.
        let pairs = self
            .cards
            .iter()
            .zip(&cards)
            .map(|(then, now)| [*then, *now])
            .filter(|_| cards != self.cards);
        ask(&Call::Unpark(self.pids.clone(), pairs.collect()), None, deadline)
    }
}

/// A move must give a new place to every card that the driver shows, and not only to the task's.
fn cards(devices: &Text, deadline: Instant) -> Result<Vec<Uuid>, String> {
    let own: Vec<Uuid> = ask(&Call::Cards, Some(devices), deadline)?;
    let all: Vec<Uuid> = ask(&Call::Cards, None, deadline)?;
    Ok(own.iter().chain(all.iter().filter(|it| !own.contains(it))).copied().collect())
}

fn ask<T: DeserializeOwned>(
    call: &Call,
    devices: Option<&Text>,
    deadline: Instant,
) -> Result<T, String> {
    let mut command = Command::new("/proc/self/exe");
    command.args([VERB, "gpu"]).env_remove(CUDA).envs(devices.map(|it| (CUDA, it.os())));
    let mut talk = || {
        let mut helper =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        helper.stdin.iter_mut().try_for_each(|it| write_value(it, call))?;
        if criu::wait_until(&mut helper, deadline)?.is_none() {
            return helper.kill().and(Err(io::ErrorKind::TimedOut.into()));
        }
        read_value(&mut &helper.wait_with_output()?.stdout[..])
    };
    talk()
        .unwrap_or_else(|error: io::Error| Err(format!("NVIDIA's driver did not answer: {error}")))
}

/// The helper.
pub fn main() -> io::Result<()> {
    let (call, cuda, out) = (read_value(&mut io::stdin())?, Cuda::load(), &mut io::stdout());
    match call {
        Call::Cards => write_value(out, &cuda.map(|it| it.cards())),
        Call::Park(pids) => write_value(out, &cuda.and_then(|it| park_all(&it, pids))),
        Call::Unpark(pids, pairs) => {
            write_value(out, &cuda.and_then(|it| unpark_all(&it, &pids, &pairs)))
        }
    }?;
    io::Write::flush(out)
}

/// The inner error is a refusal, after which every process is as it was.
fn park_all(cuda: &Cuda, mut pids: Vec<i32>) -> Result<Result<Vec<i32>, String>, String> {
    pids.retain(|it| cuda.is_used_by(*it));
    let (mut locked, mut parked) = (0, 0);
    // All are locked first, as one may be waiting for another's work.
    let outcome = pids
        .iter()
        .try_for_each(|it| cuda.lock(*it, LOCKING_TIME).map(|()| locked += 1))
        .and_then(|()| pids.iter().try_for_each(|it| cuda.checkpoint(*it).map(|()| parked += 1)));
    if outcome.is_err() {
        pids[..parked].iter().try_for_each(|it| cuda.restore(*it, &[]))?;
        pids[..locked].iter().try_for_each(|it| cuda.unlock(*it))?;
    }
    Ok(outcome.map(|()| pids))
}

fn unpark_all(cuda: &Cuda, pids: &[i32], pairs: &[[Uuid; 2]]) -> Result<(), String> {
    pids.iter().try_for_each(|it| cuda.restore(*it, pairs))?;
    pids.iter().try_for_each(|it| cuda.unlock(*it))
}
