//! Reaching the pool's coordinator, and starting or replacing it.

use super::Client;
use crate::render::{self, say};
use anyhow::bail;
use nix::libc::SIGABRT;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use scavenge_common::files;
use scavenge_common::link::{HOW_TO_UPGRADE, Link, Unreachable};
use scavenge_common::pool::{Pool, unwritable};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::process;
use scavenge_common::text::{Text, last_lines, quoted};
use scavenge_common::time::seconds;
use scavenge_coordinator::check;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use tokio::process::Child;
use tokio::time::sleep;

/// How long a coordinator may be alive and yet out of reach before we say so.
const OUT_OF_REACH: Duration = seconds(15);
/// How long a command waits for room. A worker deletes an output that has filled the disk
/// within this time.
const PASSING_SHORTAGE: Duration = seconds(10);
/// The pause between tries to reach a coordinator that is starting grows with the wait, between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

impl Client {
    /// Returns whether a coordinator answers. It never starts one.
    pub async fn connect(&mut self) -> Result<bool, Problem> {
        Ok(self.try_to_connect().await?.is_none())
    }

    /// Waits until the coordinator closes the link.
    pub async fn wait_for_coordinator_exit(&mut self) {
        if let Some(mut link) = self.link.take() {
            while link.receive().await.is_ok() {}
        }
    }

    /// Connects if there is no link yet. Returns why the coordinator is out of reach, if it is.
    async fn try_to_connect(&mut self) -> Result<Option<Unreachable>, Problem> {
        if self.link.is_none() {
            match Link::connect(&self.pool, Duration::ZERO).await {
                Ok(link) => (self.link, self.replica) = (Some(link), None),
                Err(error @ Unreachable::Older(_)) if !self.may_upgrade => {
                    return Err(Problem::pool(error.to_string(), HOW_TO_UPGRADE));
                }
                Err(ref error @ Unreachable::Newer { ref program, .. }) => {
                    let program = Text::from(quoted(program.bytes()));
                    let hint = format!(
                        "stop the pool with `{program} stop`, or use that program in place of this one"
                    );
                    return Err(Problem::pool(error.to_string(), hint));
                }
                Err(error) => return Ok(Some(error)),
            }
        }
        Ok(None)
    }

    /// Replaces the coordinator if it is of an earlier release, and otherwise starts none.
    pub async fn upgrade(&mut self) -> anyhow::Result<()> {
        self.may_upgrade = true;
        match self.try_to_connect().await? {
            Some(Unreachable::Older(_)) => self.connect_or_start().await,
            _ => Ok(()),
        }
    }

    pub async fn connect_or_start(&mut self) -> anyhow::Result<()> {
        let (mut child, mut since, mut has_said): (Option<Child>, _, _) =
            (None, Instant::now(), false);
        let (mut exits, mut looked) = (0, Instant::now());
        while let Some(why) = self.try_to_connect().await? {
            let exit = child.as_mut().map(Child::try_wait).transpose()?.flatten();
            // An abort counts as a failure: Rust aborts a program that runs out of memory.
            let has_failed = |it: ExitStatus| {
                it.code().is_some_and(|code| code != 0) || it.signal() == Some(SIGABRT)
            };
            if exit.is_some_and(has_failed) {
                let damage =
                    check::in_child(&self.pool).err().filter(|it| it.kind == ProblemKind::Damaged);
                bail!(damage.unwrap_or_else(|| self.coordinator_problem("cannot start")));
            }
            exits += usize::from(exit.is_some());
            if exits >= 3 && since.elapsed() > OUT_OF_REACH {
                bail!(Problem::pool(
                    format!("the pool has a live coordinator, but it is out of reach: {why}"),
                    "run this on the coordinator's host, or `scavenge stop` and `resume` here",
                ));
            }
            // The coordinator that owns the pool may itself be waiting for room on the disk.
            if self.waits && since.elapsed() > seconds(4) && looked.elapsed() > seconds(2) {
                if self.wait_for_room().await? {
                    (since, exits) = (Instant::now(), 0);
                }
                looked = Instant::now();
            }
            if child.is_none() && matches!(why, Unreachable::Older(_)) {
                say(
                    "replacing a coordinator of an earlier release; running tasks go back in the queue",
                );
                has_said = true;
            }
            if child.is_none() || exit.is_some() {
                if self.wait_for_room().await? {
                    (child, since) = (None, Instant::now());
                    continue;
                }
                let command = process::detached(
                    "coordinator",
                    self.pool.root(),
                    &self.pool.coordinator_log(),
                );
                let started = command.and_then(|mut command| command.spawn());
                child = Some(started.map_err(|error| unwritable(self.pool.root(), &error))?);
            }
            if since.elapsed() > seconds(4) && !std::mem::replace(&mut has_said, true) {
                say(
                    "waiting for a coordinator; one that has gone silent is replaced after its lease",
                );
            }
            sleep((since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        // If our coordinator lost the race for the pool, it would wait in case the winner died.
        let winner = self.pool.contact().map(|contact| contact.pid);
        if let Some(mut loser) = child.filter(|child| winner.is_some() && child.id() != winner) {
            let _ = loser.kill().await;
        }
        Ok(())
    }

    pub(super) fn make_room(&self) {
        if self.may_spend_reserve && self.pool.is_full() {
            self.pool.spend_reserve();
        }
    }

    /// Waits until the pool's disk has room. Returns whether it had to wait.
    async fn wait_for_room(&self) -> Result<bool, Problem> {
        self.make_room();
        let Err(error) = self.pool.probe(Pool::WORKING_SPACE) else { return Ok(false) };
        let problem = unwritable(self.pool.root(), &error);
        if !files::means_full(&error) {
            return Err(problem);
        }
        let cause = "the pool's disk or quota is full, so no task starts".into();
        if self.waits {
            render::warn(&Problem { cause, ..problem.clone() });
        }
        let began = Instant::now();
        while self.pool.is_full() {
            if self.may_spend_reserve || (!self.waits && began.elapsed() > PASSING_SHORTAGE) {
                return Err(problem.about(ProblemKind::DiskFull));
            }
            sleep(seconds(1)).await;
        }
        Ok(true)
    }

    pub(super) fn coordinator_problem(&self, what: &str) -> Problem {
        let log = self.pool.coordinator_log();
        let tail = last_lines(&files::tail(&log), 4);
        let is_capped = |it| getrlimit(it).is_ok_and(|(soft, _)| soft != RLIM_INFINITY);
        let cap = [Resource::RLIMIT_DATA, Resource::RLIMIT_AS].into_iter().any(is_capped).then_some(
            "; `ulimit` caps its memory here, so submit fewer inputs, or run it on another host",
        );
        let hint = format!("its log is {}{}", log.display(), cap.unwrap_or_default());
        Problem::pool(format!("the coordinator {what}:\n{tail}"), hint)
    }
}
