//! A command's processes, from its start until the last of them is gone.

use super::activity::ActivityMonitor;
use super::descendants::{self, PidAndParent, StepMark};
use super::leftovers::{Finding, Leftovers, Outputs};
use super::mps::Clients;
use super::peak_memory::PeakMemory;
use super::poller::{PollResult, Poller, read_available, readable};
use super::signal_targets::Candidate;
use super::warning::Delivery;
use super::{KeeperMessage, KeeperOrder, News, Program, spawn};
use crate::machine::{Exit, ExitDetails, Status, Warning};
use crate::recorder::Recorder;
use crate::workspace::Log;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFd;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use scavenge_common::files;
use scavenge_common::spec::CONTINUE;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Failure;
use scavenge_deploy::types::SignalScope;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

/// Slurm's SIGTERM can kill a shell wrapper a moment before the worker passes the warning on. The
/// program below the wrapper is left alive for this long, as it may be saving.
const SAVING_TIME: Duration = seconds(1);

pub struct ProcessTree {
    pid: Pid,
    depth: usize,
    warning_file: Option<Text>,
    step_mark: Option<StepMark>,
    activity: ActivityMonitor,
    peak_memory: PeakMemory,
    delivery: Option<Delivery>,
    mps: Option<Clients>,
    streams: [Output; 2],
    outputs: Option<Outputs>,
    /// The processes that are waited for, once the command has succeeded.
    leftovers: Option<Leftovers>,
    /// Why some of the standard output could not be written.
    lost_output: Option<io::Error>,
    status: Option<Status>,
    kill_at: Option<Instant>,
    is_warned: bool,
    is_killed: bool,
}

/// Why [`ProcessTree::poll_once`] has returned.
#[derive(PartialEq)]
pub enum Wakeup {
    /// No descendant is left.
    Gone,
    PipeReady,
    Order,
    Other,
}

struct Output {
    pipe: PipeReader,
    /// The writing end, held open so that the pipe wakes us for output alone. An end of file would
    /// prove nothing: an unrelated process may have been handed the pipe.
    inlet: PipeWriter,
    log: Log,
}

impl ProcessTree {
    pub fn spawn(program: &Program) -> Result<Self, String> {
        let stream = |at| {
            Output::new(log_of(&program.logs, at)).map_err(|error| format!("no pipes: {error}"))
        };
        let (out, err) = (stream(0)?, stream(1)?);
        Ok(Self {
            pid: program.spawn(&out.inlet, &err.inlet)?,
            depth: program.depth,
            warning_file: program.warning_file.clone(),
            step_mark: program.step_mark.clone(),
            activity: ActivityMonitor::new(program.step_mark.is_some()),
            peak_memory: PeakMemory::default(),
            delivery: None,
            mps: program.mps.clone().map(Clients::new),
            streams: [out, err],
            outputs: program.outputs.clone(),
            leftovers: None,
            lost_output: None,
            status: None,
            kill_at: None,
            is_warned: false,
            is_killed: false,
        })
    }

    /// Obeys orders until `pipe` is ready or no descendant is left. True if no descendant is left.
    pub fn watch(
        &mut self,
        poller: &mut Poller,
        pipe: Option<PollFd>,
        recorder: &mut Recorder,
    ) -> bool {
        loop {
            let steps =
                || self.step_mark.iter().flat_map(descendants::of_steps).map(|it| it.0).collect();
            if let Some(sample) = self.activity.look(steps, &mut self.peak_memory) {
                poller.tell(&KeeperMessage::News(News::Activity(sample)));
            }
            if recorder.deadline().is_some_and(|it| it <= Instant::now()) {
                self.record(recorder);
            }
            let deadline =
                recorder.deadline().into_iter().fold(self.activity.deadline(), Instant::min);
            match self.poll_once(poller, pipe.clone(), Some(deadline)) {
                Wakeup::Gone => return true,
                Wakeup::PipeReady => return false,
                Wakeup::Order => {
                    // Which files are open can be seen only before the order ends their processes.
                    self.record(recorder);
                    match poller.order() {
                        Some(KeeperOrder::Record) => poller.tell(&KeeperMessage::News(
                            News::Receipt(recorder.for_a_save().into()),
                        )),
                        order => self.apply_order(order),
                    }
                }
                Wakeup::Other => {}
            }
        }
    }

    fn record(&self, recorder: &mut Recorder) {
        let is_dying =
            self.kill_at.is_some() || self.status.as_ref().is_some_and(|it| *it != Status::Code(0));
        recorder.look((!is_dying).then_some(descendants::own));
    }

    fn apply_order(&mut self, order: Option<KeeperOrder>) {
        match order {
            Some(KeeperOrder::Warn(warning)) => self.warn(warning),
            Some(KeeperOrder::Signal(number, scope)) => self.signal(number, scope),
            _ => self.kill_after(Duration::ZERO),
        }
    }

    fn warn(&mut self, Warning { signal, grace }: Warning) {
        (self.kill_at, self.is_warned) = (None, true);
        // The file comes first, so that a handler can tell a warning from any other signal.
        if let Some(file) = &self.warning_file {
            let _ = std::fs::write(file.path(), "");
        } else if let Some(mps) = &mut self.mps {
            // It cannot save, so the signal is likely to end it at once.
            mps.take_off(&descendants::own());
        }
        if let Some(Ok(signal)) = signal.map(Signal::try_from) {
            self.delivery = Some(Delivery::begin(signal, self.family(), grace));
        }
    }

    fn signal(&self, number: i32, scope: SignalScope) {
        let Ok(signal) = Signal::try_from(number) else { return };
        let family = self.family();
        let first_child = |parent, _| family.iter().find(|it| it.1 == parent).map_or(0, |it| it.0);
        let top = (0..self.depth).fold(self.pid.as_raw(), first_child);
        let is_meant = |&(pid, parent): &PidAndParent| match scope {
            SignalScope::Top => pid == top,
            SignalScope::Catchers => {
                Candidate::read(pid, parent).is_some_and(|it| it.handles(number))
            }
            SignalScope::Steps => {
                descendants::is_in_a_step(pid) && !descendants::is_in_a_step(parent)
            }
            SignalScope::All => true,
        };
        descendants::signal(family.iter().copied().filter(is_meant).map(|(pid, _)| pid), signal);
    }

    /// The command's processes, with those of its steps as if they were below their `srun`.
    fn family(&self) -> Vec<PidAndParent> {
        let mut family = descendants::all_of(Pid::this().as_raw());
        let launcher =
            family.iter().map(|(pid, _)| *pid).find(|pid| descendants::is_step_launcher(*pid));
        if let (Some(mark), Some(launcher)) = (&self.step_mark, launcher) {
            for (pid, parent) in descendants::of_steps(mark) {
                let knows = |pid| family.iter().any(|(known, _)| *known == pid);
                if !knows(pid) {
                    family.push((pid, if knows(parent) { parent } else { launcher }));
                }
            }
        }
        family
    }

    /// Waits once, and then logs, reaps and kills what is due.
    pub fn poll_once(
        &mut self,
        poller: &Poller,
        pipe: Option<PollFd>,
        deadline: Option<Instant>,
    ) -> Wakeup {
        let [out, err] = self.streams.each_ref().map(|it| Some(readable(&it.pipe)));
        let delivery = self.delivery.as_ref().and_then(Delivery::deadline);
        let look = self
            .leftovers
            .as_ref()
            .filter(|_| self.kill_at.is_none() && !self.is_warned)
            .map(Leftovers::deadline);
        let sharing = self.streams.iter().map(|it| it.log.deadline());
        let deadline = sharing.chain([deadline, self.kill_at, delivery, look]).flatten().min();
        let PollResult { has_order, has_child_exit, are_ready } =
            poller.wait([out, err, pipe], deadline, !self.is_killed);
        for (stream, _) in self.streams.iter_mut().zip(are_ready).filter(|(_, is_ready)| *is_ready)
        {
            stream.drain();
            self.activity.note_printing();
        }
        self.streams.iter_mut().for_each(|it| it.log.share_if_due());
        if has_child_exit && !self.reap() {
            self.end_steps();
            return Wakeup::Gone;
        }
        self.delivery.iter_mut().for_each(Delivery::go_on);
        // After a warning, the worker says when the grace is over.
        if !self.is_warned
            && !self.waits_for_leftovers()
            && let Some(status) = &self.status
        {
            let may_be_saving = self.warning_file.is_some() && *status != Status::Code(0);
            let delay = if may_be_saving { SAVING_TIME } else { Duration::ZERO };
            self.kill_at.get_or_insert(Instant::now() + delay);
        }
        if self.kill_at.is_some_and(|time| time <= Instant::now()) {
            // The kill is repeated, as a process may fork between the look and the signal.
            let pids = descendants::own();
            self.activity.look_for_a_step(&pids);
            self.mps.iter_mut().for_each(|it| it.take_off(&pids));
            descendants::signal(pids, Signal::SIGKILL);
            self.kill_at = Some(Instant::now() + Duration::from_millis(50));
        }
        match (are_ready[2], has_order) {
            (true, _) => Wakeup::PipeReady,
            (false, true) => Wakeup::Order,
            (false, false) => Wakeup::Other,
        }
    }

    /// Whether the command has succeeded, and processes of its are still at work. If those take too
    /// long, it has failed.
    fn waits_for_leftovers(&mut self) -> bool {
        let has_succeeded =
            matches!(self.status, Some(Status::Code(0 | CONTINUE))) && self.kill_at.is_none();
        let Some(outputs) = self.outputs.as_ref().filter(|_| has_succeeded) else { return false };
        match self.leftovers.get_or_insert_with(|| Leftovers::new(outputs)).look() {
            Finding::AtWork => return true,
            Finding::Idle => {}
            Finding::Overdue(process) => {
                self.status = Some(Status::Failed(Failure::LeftAtWork(process)))
            }
        }
        false
    }

    /// `status`, unless it is a task's success and some of its standard output was lost.
    pub fn unless_cut_short(&mut self, status: Status) -> Status {
        let has_succeeded = self.outputs.is_some() && matches!(status, Status::Code(0 | CONTINUE));
        match self.lost_output.take().filter(|_| has_succeeded) {
            Some(error) if files::means_full(&error) => Status::DiskFull,
            Some(error) => {
                Status::Failed(Failure::UnreadableOutput(format!("its standard output: {error}")))
            }
            None => status,
        }
    }

    /// Kills the processes of the command's steps, as a step outlives an `srun` that was killed.
    fn end_steps(&self) {
        let Some(mark) = &self.step_mark else { return };
        if !self.activity.has_step() {
            return;
        }
        loop {
            let left = descendants::of_steps(mark);
            if left.is_empty() {
                return;
            }
            descendants::signal(left.into_iter().map(|(pid, _)| pid), Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Arranges to kill whatever is left after `delay`.
    pub fn kill_after(&mut self, delay: Duration) {
        let time = Instant::now() + delay;
        self.kill_at = Some(self.kill_at.map_or(time, |earlier| earlier.min(time)));
        self.is_killed |= delay.is_zero();
    }

    pub fn was_ordered(&self) -> bool {
        self.is_warned || self.is_killed
    }

    /// Whether the command has been warned, told to die, or has begun to end by itself.
    pub fn is_disturbed(&self) -> bool {
        self.is_warned || self.kill_at.is_some() || self.status.is_some()
    }

    /// Reaps the children that have ended. True if any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match spawn::reap() {
                Ok(Some((pid, status, peak))) => {
                    self.peak_memory.note(peak);
                    if pid == self.pid {
                        let killed = status.signal().map(Status::Signal);
                        self.status =
                            self.status.take().or(status.code().map(Status::Code)).or(killed);
                        self.mps
                            .iter_mut()
                            .zip(&self.status)
                            .for_each(|(mps, it)| mps.note_end(it));
                    }
                }
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Adds `text` to the command's standard error, after all that it has printed.
    pub fn add_to_log(&mut self, text: &str) {
        self.streams[1].drain();
        self.streams[1].log.append(format!("{}\n", text.trim_end()).as_bytes());
    }

    /// Starts a warm process on the task that has these `logs`, with a fresh activity monitor.
    pub fn begin_task(&mut self, logs: &[Text; 2]) {
        self.switch_logs(logs);
        self.activity = ActivityMonitor::new(self.step_mark.is_some());
    }

    /// The peak memory of a warm process since its start, in MiB.
    pub fn peak_memory(&mut self) -> u32 {
        self.peak_memory.measure(descendants::own);
        self.peak_memory.peak_mib()
    }

    /// Closes the command's logs and goes on in `paths`. Returns the last that it printed.
    pub fn switch_logs(&mut self, paths: &[Text; 2]) -> String {
        let [(out, error), (err, _)] = [0, 1].map(|at| {
            self.streams[at].drain();
            std::mem::replace(&mut self.streams[at].log, log_of(paths, at)).finish()
        });
        self.lost_output = error;
        if err.trim().is_empty() { out } else { err }
    }

    pub fn finish(mut self) -> Exit {
        if let (Some(file), true) = (&self.warning_file, self.is_warned) {
            let _ = std::fs::remove_file(file.path());
        }
        let log_tail = self.switch_logs(&Default::default());
        let details = ExitDetails {
            peak_memory: self.peak_memory.peak_mib(),
            has_upset_mps: self.mps.as_ref().is_some_and(Clients::may_have_harmed_others),
            ..ExitDetails::default()
        };
        let status = self.status.take().unwrap_or(Status::KeeperLost);
        Exit { log_tail, details, ..self.unless_cut_short(status).into() }
    }
}

/// The log of standard output, which is the first stream, or of standard error.
fn log_of(paths: &[Text; 2], stream: usize) -> Log {
    Log::new(paths[stream].clone(), stream == 1)
}

impl Output {
    fn new(log: Log) -> io::Result<Self> {
        let (pipe, inlet) = io::pipe()?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { pipe, inlet, log })
    }

    fn drain(&mut self) {
        let mut bytes = Vec::new();
        read_available(&self.pipe, &mut bytes);
        self.log.append(&bytes);
    }
}
