//! The ways in which an attempt ends.

use crate::text::{counted, spelt_memory};
use crate::time::brief;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Done,
    /// This round is over and another follows.
    NextRound,
    /// The attempt's slice ran out; the same round goes on later.
    Sliced,
    /// The task asked Slurm to requeue its job; the same round goes on later.
    Requeued,
    Evicted(Eviction),
    Failed(Failure),
    /// The attempt failed while the pool's disk or quota was full, which is not its fault.
    DiskFull,
    /// The attempt was handed back before its command started.
    Unstarted,
    /// What the attempt made, or would have made, is of no use, which is not its fault.
    Repeat(Repeat),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Repeat {
    /// It succeeded by skipping this file of an earlier attempt's, which has been moved aside.
    Skipped(String),
    /// Its saves were made from another version of this file, so the task starts over.
    OtherData(String),
    /// Under MPS, a task on its GPU has crashed or was killed, which can spoil the others' work.
    GpuFault,
    /// Its image could not be restored, for this reason.
    Unrestored(String),
    /// It was restored and then failed in this way, which the restore may have caused.
    FailedAfterRestore(Box<Failure>),
    /// A save has left its processes in a state that cannot be trusted, for this reason.
    SaveBroke(String),
    /// It has started a step in Slurm, whose processes no save would hold.
    RealStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Eviction {
    /// The scheduler or a person ended the worker.
    Preempted,
    /// The worker reached its time limit.
    TimeLimit,
    /// The coordinator no longer wanted the attempt.
    Recalled,
    /// The worker or the keeper vanished, and nothing explains it.
    Lost,
    /// The attempt's pilot was ended, and Slurm says that no preemption did it. The task itself may
    /// have.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Exit(i32),
    Signal(i32),
    TimedOut(Duration),
    CannotStart(String),
    Setup(String),
    MissingOutput(String),
    UnreadableOutput(String),
    UntilCannotRun,
    RoundsSpent(u32),
    NoProgress(u32),
    KillsWorkers(u32),
    /// A warm process answered `"ok": false`.
    Declined,
    /// A warm process broke the protocol.
    NoReply(String),
    /// No address of a gang's first member, which is on this node, is reached by all the others.
    CannotMeet(String),
    /// The worker cannot start the batch's container, whatever the task.
    Container(String),
    /// The task asked Slurm to cancel its job.
    CancelledItself,
    /// The task filled the pool's disk each time, last with this many bytes. Only the coordinator
    /// gives this verdict.
    TooLarge(u64),
    /// An earlier attempt wrote to this file during a disk shortage, and none has since.
    CutShort(String),
    /// The task was evicted, and its script forbids a second start. Only the coordinator gives this
    /// verdict.
    NotRequeued,
    /// The result of this task, which is the step before, is gone or incomplete.
    PreviousGone(String),
    /// The command ended, and this process of its was still at work when it had to be killed.
    LeftAtWork(String),
    /// Another task has written this file too, and the task has no other output. Only the
    /// coordinator gives this verdict.
    Overwritten(String),
    /// The command exited 0, and a process of its or of another worker's task was killed for memory.
    KillNearby,
}

/// What a failed attempt ran out of, in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryShortage {
    Memory {
        /// The worker's memory limit.
        limit: u32,
        /// The attempt's own peak memory, as far as it was seen.
        peak: u32,
        /// How many other commands ran on the worker at the same time.
        others: u32,
    },
    /// The attempt ran out of GPU memory. This is the size of its card, if that is known.
    GpuMemory(Option<u32>),
}

impl fmt::Display for MemoryShortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Memory { limit, peak, others } => {
                let company = match others {
                    0 => "alone".to_owned(),
                    _ => format!("beside {}", counted(others, "other task")),
                };
                let (limit, peak) = (spelt_memory(limit), spelt_memory(peak));
                write!(
                    f,
                    "ran out of memory {company}: the limit is {limit}, and its peak was {peak}"
                )
            }
            Self::GpuMemory(Some(card)) => {
                write!(f, "ran out of GPU memory, on a card of {}", spelt_memory(card))
            }
            Self::GpuMemory(None) => write!(f, "ran out of GPU memory"),
        }
    }
}

impl Failure {
    pub fn output_deleted() -> Self {
        Self::UnreadableOutput("its output folder was deleted or moved while it ran".into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(code) => write!(f, "exit code {code}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(*number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
            Self::TimedOut(limit) => write!(f, "timed out after {}", brief(*limit)),
            Self::CannotStart(cause) => write!(f, "could not start: {cause}"),
            Self::Setup(cause) => write!(f, "--setup failed: {cause}"),
            Self::MissingOutput(file) => write!(f, "the required output {file} is missing"),
            Self::UnreadableOutput(cause) => write!(f, "its output could not be saved: {cause}"),
            Self::Container(cause) => write!(f, "its container cannot start: {cause}"),
            Self::CancelledItself => write!(f, "it called scancel on its own job"),
            Self::TooLarge(bytes) => write!(
                f,
                "its output does not fit: it filled the pool's disk or quota each time that it \
                 ran, last with {}; it needs more room than that",
                bytesize::ByteSize(*bytes)
            ),
            Self::CutShort(file) => write!(
                f,
                "{file} may be cut short: it was last written while the pool's disk or quota was \
                 full; `scavenge retry --redo` starts the task over; or, if the file is good \
                 enough, touch it and use `scavenge retry`"
            ),
            Self::NotRequeued => write!(f, "it was evicted, and its script has --no-requeue"),
            Self::PreviousGone(task) => write!(
                f,
                "the result of {task}, its step before, is gone or incomplete; `scavenge retry \
                 {task}` computes that again, and this task then follows"
            ),
            Self::LeftAtWork(process) => write!(
                f,
                "the command ended while its process `{process}` was still at work, and that had \
                 to be killed; end the script with `wait`, or kill that process first"
            ),
            Self::Overwritten(path) => {
                write!(
                    f,
                    "another task has written {path} too, so this one's output is lost; have each write to {{out}}, or to a path with its input in it"
                )
            }
            Self::KillNearby => write!(
                f,
                "a process in its job was killed for memory while it ran, and may have been its own"
            ),
            Self::Declined => write!(f, "the warm process reported an error"),
            Self::NoReply(cause) => write!(f, "the warm process {cause}"),
            Self::CannotMeet(node) => write!(
                f,
                "the gang's members cannot all reach its first one, on {node}; a firewall may \
                 block ports 20000 to 29999 between the nodes"
            ),
            Self::UntilCannotRun => write!(f, "the --until command could not be run"),
            Self::RoundsSpent(rounds) => {
                write!(f, "still not finished after {rounds} rounds, the cap that --rounds sets")
            }
            Self::NoProgress(times) => {
                write!(f, "came back {times} times in a row with an unchanged checkpoint")
            }
            Self::KillsWorkers(count) => {
                write!(f, "took {count} workers down, with no preemption to explain it")
            }
        }
    }
}

impl Verdict {
    /// One word for the verdict, shared by those that a user would group. Scripts depend on these
    /// words.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::NextRound | Self::Sliced | Self::Requeued | Self::Repeat(_) => "continued",
            Self::Evicted(_) | Self::DiskFull | Self::Unstarted => "evicted",
            Self::Failed(_) => "failed",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Done => "done",
            Self::NextRound => "finished a round",
            Self::Sliced => "its slice ran out",
            Self::Evicted(Eviction::Preempted) => "evicted: its worker was preempted or stopped",
            Self::Evicted(Eviction::TimeLimit) => "evicted: its worker's time was up",
            Self::Evicted(Eviction::Recalled) => "stopped: it was no longer needed",
            Self::Evicted(Eviction::Lost) => "evicted: its worker vanished",
            Self::Evicted(Eviction::Cancelled) => "evicted: its pilot was ended, not by preemption",
            Self::Requeued => "it requeued itself with scontrol",
            Self::DiskFull => "the pool's disk was full",
            Self::Unstarted => "handed back before it started",
            Self::Repeat(Repeat::Skipped(path)) => {
                return write!(f, "repeated: it skipped {path}, which an earlier attempt had left");
            }
            Self::Repeat(Repeat::OtherData(path)) => {
                return write!(f, "started over: {path} has changed since its checkpoint");
            }
            Self::Repeat(Repeat::Unrestored(cause)) => {
                return write!(f, "its image could not be restored: {cause}");
            }
            Self::Repeat(Repeat::FailedAfterRestore(failure)) => {
                return write!(f, "started over, as it failed after a restore: {failure}");
            }
            Self::Repeat(Repeat::SaveBroke(cause)) => {
                return write!(f, "evicted, as saving it went wrong: {cause}");
            }
            Self::Repeat(Repeat::RealStep) => {
                "started over unsaved, as it runs a step that needs Slurm"
            }
            Self::Repeat(Repeat::GpuFault) => {
                "repeated on a card of its own: a task on its GPU crashed or was killed"
            }
            Self::Failed(failure) => return write!(f, "failed: {failure}"),
        })
    }
}
