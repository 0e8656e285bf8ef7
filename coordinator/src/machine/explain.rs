//! Why work waits, and what to do about it.

use super::Machine;
use super::fleet::{Cause, Fleet};
use super::queue::batch::Batch;
use super::queue::task::{State, Task, Turn};
use scavenge_common::fleet::PilotShape;
use scavenge_common::problem::Problem;
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::answers::{JobState, Refusal, never_clears};
use std::time::Duration;

/// After this many tries, pilots that are rejected or die before connecting are not bad luck.
const SETBACKS_THAT_END_HOPE: u32 = 3;
const SLOW_SETUP: Duration = seconds(10);
const MOST_TASKS_LOOKED_AT: usize = 1000;

#[derive(Clone)]
pub(super) struct Obstacle {
    pub problem: Problem,
    /// Only the user can remove it.
    pub is_final: bool,
    /// It is in the normal course of things, and calls for no warning.
    is_routine: bool,
}

fn passing(cause: impl Into<String>, hint: impl Into<String>) -> Obstacle {
    Obstacle { problem: Problem::pool(cause, hint), is_final: false, is_routine: false }
}

fn lasting(cause: impl Into<String>, hint: impl Into<String>) -> Obstacle {
    Obstacle { is_final: true, ..passing(cause, hint) }
}

impl Machine {
    /// All that the user should know of these batches and of the pool around them.
    pub(super) fn notices<'a>(
        &self,
        batches: impl Iterator<Item = &'a Batch>,
        with_routine: bool,
    ) -> Vec<Problem> {
        let mut notices = Vec::new();
        let mut add = |problem: Problem| {
            if !notices.contains(&problem) {
                notices.push(problem);
            }
        };
        if let Some(cause) = &self.queue.stuck_chore {
            add(Problem::pool(cause, "mend that; the coordinator keeps trying, and loses nothing"));
        }
        for (place, _) in self.queue.quarantines() {
            add(Problem::pool(
                format!("{place} is quarantined: it failed tasks that succeeded elsewhere"),
                format!(
                    "this ends within an hour, or with `scavenge quarantine lift {}`",
                    place.node
                ),
            ));
        }
        for batch in batches {
            self.slow_setup(batch)
                .into_iter()
                .chain(batch.record.refusal.clone())
                .for_each(&mut add);
            if batch.counts.unfinished() > 0 {
                self.remarks_on(batch).for_each(&mut add);
            }
            if batch.counts.waiting == 0 {
                continue;
            }
            let troubles = self.fleets_for(batch).filter_map(|fleet| self.trouble_of(fleet));
            self.obstacle(batch)
                .filter(|it| with_routine || !it.is_routine)
                .into_iter()
                .chain(troubles)
                .for_each(|it| add(it.problem));
        }
        notices
    }

    pub(super) fn remarks_on(&self, batch: &Batch) -> impl Iterator<Item = Problem> {
        self.queue.remarks.iter().filter(|_| batch.limits().mps).cloned()
    }

    /// Set when nothing of the batch runs, and nothing will until somebody acts.
    pub(super) fn dead_end(&self, batch: &Batch) -> Option<Problem> {
        let is_stuck = batch.counts.running == 0 && batch.counts.waiting > 0;
        is_stuck.then(|| self.obstacle(batch))?.filter(|it| it.is_final).map(|it| it.problem)
    }

    fn slow_setup(&self, batch: &Batch) -> Option<Problem> {
        let (id, name) = (batch.record.id, batch.name());
        let preparing = self.queue.workers.values().filter(|worker| worker.preparing.contains(&id));
        let waiting = preparing.flat_map(|it| it.attempts.iter()).filter(|it| it.task.batch == id);
        let since =
            waiting.filter_map(|it| Some(self.queue.task(it.task)?.lease()?.since)).min()?;
        (self.queue.now.since(since) > SLOW_SETUP).then(|| {
            Problem::pool(
                format!("tasks of {name} are waiting for their --setup, which is still running"),
                format!("what it prints is in the pool's logs/{name}/setup.NODE.log"),
            )
        })
    }

    /// What keeps all of the batch's waiting tasks from starting, other than busy seats.
    pub(super) fn obstacle(&self, batch: &Batch) -> Option<Obstacle> {
        if self.queue.stopped {
            return Some(lasting("the pool is stopped", "`scavenge resume` starts it again"));
        }
        if self.queue.disk_is_full() {
            return Some(passing(
                "the pool's disk or quota is full, so no task starts",
                "free some space, as with `scavenge remove BATCH`; the work then goes on by itself",
            ));
        }
        if batch.is_paused() {
            return Some(Obstacle { problem: pause_of(batch), is_final: true, is_routine: false });
        }
        if let Some(obstacle) = self.wait_for_others(batch) {
            return Some(obstacle);
        }
        let ready = batch.ready().take(MOST_TASKS_LOOKED_AT).map(|(_, _, task)| task);
        let (ready, search) = (ready.collect::<Vec<_>>(), self.queue.search());
        let first = ready.first()?;
        if ready.iter().any(|task| search.has_home(batch, task)) {
            return None;
        }
        let suits = |fleet: &&Fleet| ready.iter().any(|task| batch.fits(task, fleet.shape()));
        let suitable: Vec<&Fleet> = self.fleets_for(batch).filter(suits).collect();
        if suitable.is_empty() {
            return Some(self.lack_of_workers(batch, first));
        }
        if !self.queue.can_gather(batch) {
            return Some(Obstacle { is_final: true, ..self.too_few_seats(batch) });
        }
        let troubles: Option<Vec<_>> = suitable.iter().map(|it| self.trouble_of(it)).collect();
        let trouble = troubles.and_then(|all| all.into_iter().min_by_key(|it| it.is_final));
        let size = batch.limits().gang;
        let gathering = || {
            let (size, there) =
                (size?, Some(search.free_seats(batch, first)).filter(|it| *it > 0)?);
            Some(passing(
                format!("a gang of {} has {there} of its {size} seats", batch.name()),
                "it starts when Slurm has started enough pilots; `scavenge pilots list` shows them",
            ))
        };
        trouble.or_else(gathering).or_else(|| self.wait_for_slurm(&suitable))
    }

    fn wait_for_slurm(&self, fleets: &[&Fleet]) -> Option<Obstacle> {
        let mut pilots = fleets.iter().flat_map(|fleet| self.fleets.of(&fleet.record.name));
        let (job, pilot) = pilots.find(|(_, pilot)| pilot.is_pending())?;
        let why = match &pilot.state {
            JobState::Pending { reason } if !["", "None"].contains(&reason.as_str()) => {
                format!(" ({reason})")
            }
            _ => String::new(),
        };
        let obstacle = passing(
            format!("Slurm has yet to start the pilots of fleet {}{why}", pilot.fleet),
            format!(
                "`squeue --start --job {job}` estimates when; another --partition or a shorter --time may be sooner"
            ),
        );
        Some(Obstacle { is_routine: true, ..obstacle })
    }

    fn wait_for_others(&self, batch: &Batch) -> Option<Obstacle> {
        let name = batch.name();
        let awaited = match self.queue.awaited(batch) {
            Ok(awaited) => awaited,
            Err(removed) => {
                let cause =
                    format!("{name} waits for batch {removed}, which was removed unfinished");
                return Some(lasting(
                    cause,
                    format!("submit {removed} again, or {name} without that --after"),
                ));
            }
        };
        let explain = |other: &&Batch| {
            let (cause, counts) =
                (format!("{name} waits for batch {}", other.name()), other.counts);
            if let Some(Problem { cause: refusal, hint, .. }) = &other.record.refusal {
                let problem = Problem::tasks(format!("{cause}, and {refusal}"), hint);
                return Obstacle { problem, is_final: true, is_routine: false };
            } else if counts.unfinished() == 0 {
                let cause = format!(
                    "{cause}, of which {} failed or cancelled",
                    counted(counts.failed + counts.cancelled, "task")
                );
                let hint = format!(
                    "`scavenge retry {}` runs them again; {name} follows by itself",
                    other.name()
                );
                return Obstacle {
                    problem: Problem::tasks(cause, hint),
                    is_final: true,
                    is_routine: false,
                };
            }
            match self.obstacle(other).filter(|_| counts.running == 0) {
                Some(mut inner) => {
                    inner.problem.cause = format!("{cause}, and {}", inner.problem.cause);
                    inner
                }
                None => Obstacle {
                    is_routine: true,
                    ..passing(cause, "it starts when that one is done")
                },
            }
        };
        awaited.iter().map(explain).max_by_key(|it| (it.is_final, !it.is_routine))
    }

    fn too_few_seats(&self, batch: &Batch) -> Obstacle {
        let (name, size, most) =
            (batch.name(), batch.limits().members(), self.queue.most_seats(batch));
        passing(
            format!(
                "a gang of {name} needs {size} seats at once, but its workers have at most {most}"
            ),
            "provide more, as with `scavenge pilots scale FLEET N`, or ask for a smaller --gang",
        )
    }

    fn fleets_for(&self, batch: &Batch) -> impl Iterator<Item = &Fleet> {
        let fleets = self.fleets.fleets.values().filter(|fleet| fleet.record.size > 0);
        fleets.filter(|fleet| batch.may_use(Some(&fleet.record.name)))
    }

    fn lack_of_workers(&self, batch: &Batch, task: &Task) -> Obstacle {
        let name = batch.name();
        if let Some(fleet) = self.fleets_for(batch).next() {
            let pilots = format!("the pilots of fleet {}", fleet.record.name);
            return Obstacle { is_final: true, ..misfit(batch, task, fleet.shape(), &pilots) };
        }
        let workers = self.queue.workers.values().filter(|worker| worker.takes_tasks());
        let workers = workers.filter(|worker| batch.may_run_on(&worker.info));
        if let Some(worker) =
            workers.max_by_key(|it| (it.info.capacity.gpus, it.info.capacity.cpus))
        {
            let shape =
                PilotShape { capacity: worker.info.capacity, lifetime: worker.info.lifetime };
            if !batch.fits(task, shape) {
                return misfit(batch, task, shape, "the largest workers");
            }
            if !self.queue.can_gather(batch) {
                return self.too_few_seats(batch);
            }
            return passing(
                format!("the workers that could run {name} are about to end, or are set aside"),
                "start another worker, or look for a quarantine in `scavenge status`",
            );
        }
        let mut connected = self.queue.workers.values().filter(|worker| worker.takes_tasks());
        if connected.any(|worker| worker.info.edition < batch.record.spec.edition()) {
            return passing(
                format!("{name} uses options that its workers are too old to know"),
                "they leave when idle, and new ones follow; `scavenge stop`, then the same command, is quicker",
            );
        }
        match &batch.limits().fleet {
            Some(fleet) => passing(
                format!("{name} runs only on fleet {fleet}, which has no pilots"),
                format!("`scavenge pilots add N --fleet {fleet}` provides some"),
            ),
            None => passing(
                format!("no worker is connected to run {name}"),
                "`scavenge pilots add N --partition P` or `scavenge worker` provides some",
            ),
        }
    }

    /// What keeps the fleet from getting the pilots that it wants.
    fn trouble_of(&self, fleet: &Fleet) -> Option<Obstacle> {
        let name = &fleet.record.name;
        let mend = "correct the fleet options, and run the same command again";
        if let Some(error) = &self.fleets.listing_error {
            let cause = format!("Slurm does not answer:\n{error}");
            return Some(passing(cause, "running tasks go on, and pilots follow when it does"));
        }
        let hopeless = self.fleets.of(name).find_map(|(_, pilot)| match &pilot.state {
            JobState::Pending { reason } if never_clears(reason) => Some(reason),
            _ => None,
        });
        if let Some(reason) = hopeless {
            let cause = format!("the pilots of fleet {name} will never start: Slurm says {reason}");
            return Some(lasting(cause, mend));
        }
        let setback = fleet.setback.as_ref()?;
        let (problem, may_last) = match &setback.cause {
            Cause::Refused(Refusal::Rejected(words)) => (
                Problem::pool(format!("Slurm rejects the pilots of fleet {name}:\n{words}"), mend),
                true,
            ),
            Cause::Refused(Refusal::NotNow(words) | Refusal::Unanswered(words)) => {
                let cause =
                    format!("Slurm takes no more pilots for fleet {name} just now:\n{words}");
                (
                    Problem::pool(cause, "nothing is lost; they are submitted again after a pause"),
                    false,
                )
            }
            Cause::TooFewForGang => {
                let cause = format!(
                    "Slurm has not run enough pilots of fleet {name} at once for a gang, so those \
                     that it ran gave their GPUs back"
                );
                let hint = "they are submitted again after a pause; a longer --idle-exit makes \
                            them wait longer for each other";
                (Problem::pool(cause, hint), false)
            }
            Cause::Stillborn { job, story } => {
                let hint = "pilots are tried again at growing intervals; after mending the cause, run \
                            the same command again";
                (Problem::pool(format!("pilot {job} of fleet {name} {story}"), hint), true)
            }
        };
        Some(Obstacle {
            problem,
            is_final: may_last && setback.count >= SETBACKS_THAT_END_HOPE,
            is_routine: false,
        })
    }

    /// The one reason for which a waiting task waits, given its batch's obstacle.
    pub(super) fn reason(&self, task: &Task, obstacle: Option<&Obstacle>) -> Option<String> {
        let turn = match task.state {
            State::Waiting(turn) => Some(turn),
            _ => task.is_spare().then_some(Turn::First),
        };
        let Some(turn) = turn else {
            let is_finished = task.state == State::Publishing;
            return is_finished.then(|| "finished; a coordinator has yet to publish it".to_owned());
        };
        Some(match (obstacle, turn) {
            (Some(obstacle), _) => obstacle.problem.cause.lines().next()?.to_owned(),
            (None, Turn::After(time)) => {
                format!("retries in {}", brief(time.since(self.queue.now)))
            }
            (None, _) => "waits for a seat".to_owned(),
        })
    }
}

fn pause_of(batch: &Batch) -> Problem {
    if let Some(cause) = &batch.record.breakdown {
        return Problem::tasks(
            format!("batch {} is paused, as its container cannot start: {cause}", batch.name()),
            "if a module provides the runtime, add --setup 'module load apptainer'; then run the \
             same command again",
        );
    }
    let mut failed = (1..).zip(batch.tasks()).filter(|(_, task)| task.state == State::Failed);
    let example = failed.next().map(|(number, task): (u32, _)| {
        let error = task.trouble().error.as_deref().unwrap_or_default();
        format!("\n{}/{number}: {error}", batch.name())
    });
    let why = match batch.limits().max_failures {
        Some(most) => format!("--max-failures is {most}"),
        None => "none has succeeded".to_owned(),
    };
    Problem::tasks(
        format!(
            "batch {} is paused: {} failed and {why}{}",
            batch.name(),
            counted(batch.counts.failed, "task"),
            example.unwrap_or_default()
        ),
        format!(
            "mend the cause, then run the same command or `scavenge retry {}`; --max-failures 0 never pauses",
            batch.name()
        ),
    )
}

fn misfit(batch: &Batch, task: &Task, shape: PilotShape, who: &str) -> Obstacle {
    let (name, needs) = (batch.name(), batch.limits().needs);
    match shape.lifetime.filter(|_| shape.capacity.seats_for(needs) > 0) {
        Some(lifetime) => passing(
            format!(
                "tasks of {name} need {} or more and cannot checkpoint, but {who} live for {}",
                brief(batch.time_needed(task, lifetime)),
                brief(lifetime)
            ),
            "`scavenge run` it again with a longer --time or with --checkpoint; if they are shorter, say so with --estimate",
        ),
        None => passing(
            format!("tasks of {name} need {needs}, but {who} have {}", shape.capacity),
            "submit it again asking for less, or provide larger workers, as with `scavenge pilots add N --gres gpu:K`",
        ),
    }
}
