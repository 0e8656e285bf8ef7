//! Hosting a warm process: one request and one reply a line, over two named pipes.
//!
//! The keeper holds both ends of each pipe, so that the program may open them in any order, and as
//! often as it likes.

use super::poller::{Poller, read_available, readable, writable};
use super::process_tree::{ProcessTree, Wakeup};
use super::receipt::add_receipt;
use super::{Program, Request, WARM_FILES};
use crate::machine::{Exit, ExitDetails, Status};
use crate::recorder::Recorder;
use nix::sys::stat::Mode;
use scavenge_common::output::parse_json;
use scavenge_common::spec::CONTINUE;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Failure;
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

const LONGEST_REPLY: usize = 64 << 20;
/// How long a warm process has to exit after its requests end, before it is killed.
const EXIT_TIME: Duration = seconds(3);

#[derive(Default)]
pub struct WarmHost {
    /// The warm command, with the folder for its pipes.
    program: Option<(Program, Text)>,
    process: Option<(ProcessTree, Pipes)>,
    /// Whether the task in hand was warned or killed.
    was_ordered: bool,
}

struct Pipes {
    requests: Option<File>,
    replies: File,
    in_hand: File,
    /// How much of the request in hand is in the pipe or past it.
    sent: usize,
    received: Vec<u8>,
}

impl WarmHost {
    pub fn set_program(&mut self, program: Program, folder: Text) {
        self.program = Some((program, folder));
    }

    /// Waits once between tasks, looking after the process if there is one. True if an order has
    /// come.
    pub fn idle(&mut self, poller: &Poller) -> bool {
        let Some((tree, _)) = &mut self.process else {
            return poller.wait([None, None, None], None, true).has_order;
        };
        let turn = tree.poll_once(poller, None, None);
        self.process.take_if(|_| turn == Wakeup::Gone).map(|(tree, _)| tree.finish());
        turn == Wakeup::Order
    }

    pub fn ask(
        &mut self,
        mut request: Request,
        poller: &mut Poller,
        recorder: &mut Recorder,
    ) -> Exit {
        let Some(plan) = request.plan.take() else { return Status::KeeperLost.into() };
        if self.process.is_some() && recorder.is_outdated(&plan) {
            self.end_process(poller);
        }
        if self.process.is_none() {
            recorder.forget_process();
        }
        if let Err(repeat) = recorder.begin(plan) {
            return Status::Repeat(repeat).into();
        }
        self.was_ordered = false;
        let exit = self.serve(&request, poller, recorder);
        add_receipt(exit, recorder, self.was_ordered, self.process.is_some())
    }

    fn serve(&mut self, request: &Request, poller: &mut Poller, recorder: &mut Recorder) -> Exit {
        if let Some((mut tree, mut pipes)) = self.process.take() {
            tree.begin_task(&request.logs);
            // A process that has died or replied out of turn since its last task is replaced, at no
            // cost to this task.
            if tree.is_disturbed() || pipes.has_stray_output() {
                tree.kill_after(Duration::ZERO);
                tree.watch(poller, None, recorder);
                tree.finish();
            } else if let Some(exit) = self.exchange(tree, pipes, request, poller, recorder, false)
            {
                return exit;
            }
            recorder.forget_process();
        }
        let Some((program, folder)) = &mut self.program else { return Status::KeeperLost.into() };
        program.logs = request.logs.clone();
        let pipes = Pipes::make(folder).map_err(|error| format!("no pipes: {error}"));
        match pipes.and_then(|pipes| Ok((ProcessTree::spawn(program)?, pipes))) {
            Ok((tree, pipes)) => {
                let exit = self.exchange(tree, pipes, request, poller, recorder, true);
                exit.unwrap_or_else(|| Status::KeeperLost.into())
            }
            Err(cause) => Status::CannotStart(cause).into(),
        }
    }

    /// Sends the request and waits for its outcome. `None` if a process that had served before
    /// ended without having read the request.
    fn exchange(
        &mut self,
        mut tree: ProcessTree,
        mut pipes: Pipes,
        request: &Request,
        poller: &mut Poller,
        recorder: &mut Recorder,
        is_new: bool,
    ) -> Option<Exit> {
        let is_gone = pipes.exchange(&request.line, &mut tree, poller, recorder);
        // This is checked before the replies are read: a reply that is there already cannot be to a
        // request still unread.
        let was_read = pipes.was_read();
        read_available(&pipes.replies, &mut pipes.received);
        let reply = pipes.take_line().map(|line| match was_read {
            true => parse(&line, &request.id),
            false => Err("replied before it had read a request".to_owned()),
        });
        if let Some(Ok((_, Some(error)))) = &reply {
            tree.add_to_log(error);
        }
        let (is_sound, was_ordered) = (matches!(reply, Some(Ok(_))), tree.was_ordered());
        self.was_ordered = was_ordered;
        if let (Some(Ok((exit, _))), false) = (&reply, is_gone || tree.is_disturbed()) {
            let log_tail = tree.switch_logs(&request.logs);
            let details = ExitDetails { peak_memory: tree.peak_memory(), ..exit.details.clone() };
            let status = tree.unless_cut_short(exit.status.clone());
            self.process = Some((tree, pipes));
            return Some(Exit { log_tail, details, status, ..exit.clone() });
        }
        if !is_gone {
            pipes.requests = None;
            tree.kill_after(if is_sound { EXIT_TIME } else { Duration::ZERO });
            tree.watch(poller, None, recorder);
        }
        let Exit { status, log_tail, details: ExitDetails { peak_memory, .. }, .. } = tree.finish();
        let broken = |cause: &str| Status::Failed(Failure::NoReply(cause.to_owned())).into();
        let exit = match (reply, status) {
            _ if !(was_read || is_new || was_ordered) => return None,
            (Some(Ok((exit, _))), _) => exit,
            (Some(Err(cause)), _) => broken(&cause),
            (None, Status::Code(0)) if was_read => broken("exited without a reply"),
            (None, Status::Code(0)) => broken("exited without reading $SCAVENGE_REQUESTS"),
            (None, status) => status.into(),
        };
        Some(Exit { log_tail, details: ExitDetails { peak_memory, ..exit.details }, ..exit })
    }

    fn end_process(&mut self, poller: &mut Poller) {
        if let Some((mut tree, mut pipes)) = self.process.take() {
            pipes.requests = None;
            tree.kill_after(EXIT_TIME);
            tree.watch(poller, None, &mut Recorder::default());
            tree.finish();
        }
    }

    pub fn retire(&mut self, poller: &mut Poller) {
        self.end_process(poller);
        if let Some((_, folder)) = self.program.take() {
            let _ = scavenge_common::tree::remove(folder.path());
        }
    }
}

impl Pipes {
    /// Makes the pipes afresh for each process, so that nothing of the last one's is left in them.
    fn make(folder: &Text) -> io::Result<Self> {
        scavenge_common::tree::remove(folder.path())?;
        fs::create_dir_all(folder.path().join("scratch"))?;
        let [requests, replies, in_hand] = WARM_FILES.map(|name| folder.path().join(name));
        for path in [&requests, &replies] {
            nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        }
        let mut options = File::options();
        options.read(true).write(true).custom_flags(nix::libc::O_NONBLOCK);
        Ok(Self {
            requests: Some(options.open(requests)?),
            replies: options.open(replies)?,
            in_hand: File::create(in_hand)?,
            sent: 0,
            received: Vec::new(),
        })
    }

    /// Sends the line, and waits for one back. True if no process is left instead.
    fn exchange(
        &mut self,
        line: &str,
        tree: &mut ProcessTree,
        poller: &mut Poller,
        recorder: &mut Recorder,
    ) -> bool {
        let _ = self.in_hand.write_all_at(line.as_bytes(), 0);
        self.sent = 0;
        while self.sent < line.len()
            && let Some(requests) = &mut self.requests
        {
            match requests.write(&line.as_bytes()[self.sent..]) {
                Ok(length) => self.sent += length,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return false,
                Err(_) if tree.watch(poller, Some(writable(requests)), recorder) => return true,
                Err(_) => {}
            }
        }
        let mut searched = 0;
        while !self.received[searched..].contains(&b'\n') && searched <= LONGEST_REPLY {
            searched = self.received.len();
            if tree.watch(poller, Some(readable(&self.replies)), recorder) {
                return true;
            }
            read_available(&self.replies, &mut self.received);
            let blank = self.received.len() - self.received.trim_ascii_start().len();
            self.received.drain(..blank);
        }
        false
    }

    fn was_read(&self) -> bool {
        let unread = self.requests.as_ref().and_then(|it| rustix::io::ioctl_fionread(it).ok());
        unread.is_some_and(|unread| unread < self.sent as u64)
    }

    fn has_stray_output(&mut self) -> bool {
        read_available(&self.replies, &mut self.received);
        !std::mem::take(&mut self.received).trim_ascii().is_empty()
    }

    /// The first line that is not blank, or all that there is of it.
    fn take_line(&mut self) -> Option<Vec<u8>> {
        let start = self.received.iter().position(|byte| !byte.is_ascii_whitespace())?;
        let length = self.received[start..].iter().take_while(|&&byte| byte != b'\n').count();
        Some(self.received.drain(..start + length).skip(start).collect())
    }
}

/// The ending that a reply stands for and its error message, or what is wrong with it.
fn parse(line: &[u8], id: &str) -> Result<(Exit, Option<String>), String> {
    if line.len() > LONGEST_REPLY {
        return Err("sent a reply of more than 64 MiB; write such data to the output".into());
    }
    let garbled = |cause: &dyn std::fmt::Display| {
        format!("sent a garbled reply ({cause}): {}", Text::from(&line[..line.len().min(80)]))
    };
    let reply: Value = parse_json(line).map_err(|error| garbled(&error))?;
    if reply.get("id").is_some_and(|theirs| theirs != id) {
        return Err(garbled(&"it names another task"));
    }
    Ok(match (reply["ok"].as_bool(), &reply["error"]) {
        (None, _) => return Err(garbled(&"\"ok\" is neither true nor false")),
        (Some(true), _) if reply["continue"] == true => (Status::Code(CONTINUE).into(), None),
        (Some(true), _) => {
            let mut exit = Exit::from(Status::Code(0));
            exit.details.result =
                Some(&reply["result"]).filter(|it| !it.is_null()).map(Value::to_string);
            (exit, None)
        }
        (Some(false), error) => {
            let other = || (!error.is_null()).then(|| error.to_string());
            let mut exit = Exit::from(Status::Failed(Failure::Declined));
            exit.details.forbids_retry = reply["retry"] == false;
            exit.details.keeps_process = exit.details.forbids_retry || reply["keep"] == true;
            (exit, error.as_str().map(Into::into).or_else(other))
        }
    })
}
