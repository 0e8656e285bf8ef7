//! Following tasks until they end, for `run` and `wait`.

use crate::client::{Client, Detail};
use crate::exit::{Interrupted, ignore_broken_pipe};
use crate::kept::added_to_snapshot;
use crate::local::LocalWorker;
use crate::parent::Parent;
use crate::render::progress::ProgressDisplay;
use crate::render::{self, say, shown_path};
use crate::selection::first_page;
use crate::stale::{Check, Depth, Kind, Stale};
use scavenge_common::fresh;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{Progress, TaskState, TaskView};
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::scheduler;
use scavenge_deploy::types::Job;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};

/// How long notices are held back. It is normal for a pool to have no worker while one starts.
const NOTICE_DELAY: Duration = seconds(2);
const FAILURES_SHOWN: usize = 3;

pub struct Watch {
    pub client: Client,
    pub tasks: Selection,
    pub local: Option<LocalWorker>,
    pub json: bool,
    /// Whether the command has asked for the work, and so answers for its being current.
    pub has_asked: bool,
    /// Whether the user has chosen what becomes of stale results, and has listed only some of the batch.
    pub has_chosen: bool,
    /// Whether the command is `sbatch --wait`, whose end leaves its job alone.
    pub is_a_job: bool,
}

impl Watch {
    pub fn new(client: Client, tasks: Selection) -> Self {
        let (local, json, has_asked, has_chosen, is_a_job) = Default::default();
        Self { client, tasks, local, json, has_asked, has_chosen, is_a_job }
    }

    pub async fn until_the_end(mut self) -> anyhow::Result<()> {
        self.client.waits = true;
        let results = match &self.tasks {
            Selection::Batch(name) | Selection::Tasks(name, _) => self.client.pool.results(name),
            Selection::Named(word) if let Ok(name) = word.parse() => {
                self.client.pool.results(&name)
            }
            _ => self.client.pool.all_results(),
        };
        self.tasks = Selection::Family(Box::new(self.tasks.clone()));
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let started = Instant::now();
        let followed = tokio::select! {
            followed = self.follow(started) => Some(followed),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        };
        self.client.waits = false;
        let Some(followed) = followed else {
            if let Some(local) = self.local.as_ref().filter(|_| !self.is_a_job) {
                say("interrupted: running tasks go back to the queue; the same command resumes");
                tokio::select! {
                    () = local.end() => {}
                    _ = interrupt.recv() => {}
                }
            } else {
                say("stopped watching; the work goes on. `scavenge wait` watches again, and \
                     `scavenge stop` stops it");
            }
            return Err(Interrupted.into());
        };
        if let Some(local) = &self.local {
            local.dismiss(&mut self.client).await;
        }
        self.conclude(followed?, results, started.elapsed()).await
    }

    async fn follow(&mut self, started: Instant) -> anyhow::Result<Progress> {
        let (mut display, mut told, mut remarks) = (ProgressDisplay::new(), Vec::new(), Vec::new());
        let mut looked = started;
        let (mut before, mut stalled) = ((Duration::ZERO, 0), BTreeSet::new());
        loop {
            let mut progress = self.client.progress(&self.tasks).await?;
            if progress.needs_another_host
                && scheduler::installed().is_some()
                && Job::current().is_none()
            {
                display
                    .say("the coordinator's node cannot submit pilots, so it moves to this host");
                self.client.move_coordinator_here().await?;
                continue;
            }
            // Each look at the pool's `stopped` file is a call to the file server.
            let looks = !self.client.is_connected() || looked.elapsed() > seconds(1);
            if looks {
                looked = Instant::now();
            }
            if progress.tasks.unfinished() > 0 && looks && self.client.pool.is_stopped() {
                let hint = "`scavenge resume` starts it again";
                progress.dead_end =
                    Some(Problem::pool("the pool is stopped", hint).about(ProblemKind::Stopped));
            }
            for remark in std::mem::take(&mut progress.remarks) {
                if !remarks.contains(&remark) {
                    display.say(&render::problem("warning", &remark));
                    remarks.push(remark);
                }
            }
            for stall in &progress.stalls {
                if stalled.insert((stall.task.clone(), stall.attempt)) {
                    display.say(&render::problem("warning", &stall.problem()));
                }
            }
            progress.notices.retain(|notice| !remarks.contains(notice));
            if progress.tasks.unfinished() == 0 || progress.dead_end.is_some() {
                return Ok(progress);
            }
            if let Some(local) = &mut self.local
                && progress.tasks.waiting > progress.finishing
            {
                local.provide()?;
            }
            display.show(&progress);
            if started.elapsed() > NOTICE_DELAY {
                for notice in progress.notices.iter().filter(|notice| !told.contains(*notice)) {
                    display.say(&render::problem("warning", notice));
                }
                told = progress.notices;
            }
            let now = (started.elapsed(), progress.tasks.unfinished());
            tokio::time::sleep(pause_between_looks(std::mem::replace(&mut before, now), now)).await;
        }
    }

    async fn conclude(
        mut self,
        progress: Progress,
        results: PathBuf,
        took: Duration,
    ) -> anyhow::Result<()> {
        if progress.is_moving_files {
            self.client.wait_for_kept(&self.tasks).await?;
        }
        let counts = progress.tasks;
        fresh::ways_to([&*results]);
        let results = Some(results).filter(|folder| folder.exists());
        if self.json {
            let results = results.as_ref().map(|folder| folder.to_string_lossy());
            let document = serde_json::json!({ "tasks": counts, "results": results });
            ignore_broken_pipe(render::json(&document))?;
        }
        say(format!("{} after {}", render::counts(counts, progress.finishing), brief(took)));
        if let Some(results) = results {
            say(format!("results are in {}", shown_path(&results)));
        }
        if let Some(file) =
            progress.snapshots.iter().find_map(|it| added_to_snapshot(&self.client.pool, it))
        {
            say(format!(
                "what tasks wrote by relative paths is kept in their snapshot, such as {}",
                shown_path(&file)
            ));
        }
        let mut faults = self.faults(progress.mixed).await?;
        let fault = faults.pop_if(|_| {
            progress.dead_end.is_none()
                && progress.refusal.is_none()
                && counts.done == counts.total()
        });
        faults.iter().for_each(render::warn);
        if progress.unreturned_results > 0 {
            let tasks = counted(progress.unreturned_results, "task");
            say(format!(
                "warning: the result.json of {tasks} was not returned; `scavenge tasks` says why"
            ));
        }
        if let Some(problem) = progress.dead_end.or(progress.refusal) {
            return Err(problem.into());
        }
        if counts.failed > 0 {
            return Err(self.failures(counts.failed).await?.into());
        }
        if counts.cancelled > 0 {
            let cause = format!("{} cancelled", counted(counts.cancelled, "task"));
            let jobs = jobs_of(&self.examples(TaskState::Cancelled).await?).unwrap_or_default();
            return Err(
                Problem::tasks(cause, format!("`scavenge retry{jobs}` requeues them")).into()
            );
        }
        fault.map_or(Ok(()), |it| Err(it.into()))
    }

    /// What is wrong with the results. What is not for this command to fail for is only told.
    async fn faults(&mut self, mixed: Vec<Problem>) -> anyhow::Result<Vec<Problem>> {
        // A purge may have deleted early results while the other tasks ran, or an input may have changed.
        let stale = Stale::among(
            &mut self.client,
            &self.tasks,
            Check { depth: Depth::Quick, ..Check::default() },
        )
        .await?;
        // An edit must not fail a task that waits for its children.
        let is_in_a_task = Parent::current().is_some();

        let kinds = [
            (mixed, !is_in_a_task && !self.has_chosen),
            (stale.problems(Kind::Own), self.has_asked && !is_in_a_task),
            (stale.problems(Kind::Missing), true),
        ];
        let (faults, notes): (Vec<_>, Vec<_>) = kinds.into_iter().partition(|it| it.1);
        notes.iter().flat_map(|it| &it.0).for_each(render::warn);
        Ok(faults.into_iter().flat_map(|it| it.0).collect())
    }

    async fn examples(&mut self, state: TaskState) -> anyhow::Result<Vec<TaskView>> {
        first_page(&mut self.client, &self.tasks, Some(state), Detail::Brief).await
    }

    async fn failures(&mut self, count: u64) -> anyhow::Result<Problem> {
        let examples = self.examples(TaskState::Failed).await?;
        let mut cause = format!("{} failed", counted(count, "task"));
        for task in examples.iter().take(FAILURES_SHOWN) {
            let error = task.error.as_deref().unwrap_or_default().replace('\n', "\n  ");
            let input =
                Some(render::input(task)).filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
            cause += &format!("\n{}{}: {error}", render::task_id(task), input.unwrap_or_default());
        }
        let first = examples.first().map_or("TASK".to_owned(), render::task_id);
        let again = match jobs_of(&examples) {
            Some(jobs) => format!("`scavenge retry{jobs}`"),
            None => "`scavenge retry` or the same command".to_owned(),
        };
        let hint = format!("`scavenge why {first}` tells more; {again} tries again");
        Ok(Problem::tasks(cause, hint))
    }
}

/// The words that name the jobs of these tasks, each after a space: their ids, or else their names.
/// `None` unless all the tasks are of jobs.
fn jobs_of(tasks: &[TaskView]) -> Option<String> {
    let names = tasks.iter().map(|task| Some(&task.job.as_ref()?.name));
    let names = names.collect::<Option<BTreeSet<_>>>()?;
    let ids = BTreeSet::from_iter(tasks.iter().map(|task| &task.batch));
    let words = [ids, names].into_iter().find(|it| it.len() <= FAILURES_SHOWN).unwrap_or_default();
    Some(words.iter().map(|word| format!(" {word}")).collect())
}

/// The pause before the next look, from the time and the number of unfinished tasks at the last
/// two. It grows gradually as the wait does, but never runs past the end that the tasks' pace predicts.
fn pause_between_looks(before: (Duration, u64), (waited, left): (Duration, u64)) -> Duration {
    let ended = before.1.saturating_sub(left) as f64;
    let to_the_end =
        Duration::try_from_secs_f64((waited - before.0).as_secs_f64() * left as f64 / ended);
    let grown = (waited / 20).min((waited - before.0) * 5 / 4);
    let pause = to_the_end.into_iter().fold(grown, Duration::min);
    pause.clamp(Duration::from_millis(10), Duration::from_millis(500))
}
