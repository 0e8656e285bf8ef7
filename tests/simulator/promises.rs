//! The promises, as checks on what really happened in the world.

use crate::disk::Folder;
use crate::plan::Fault;
use crate::user::{Batch, CHILDREN, command_of, number_in, stated_memory, stranded};
use crate::world::{START, World};
use scavenge_common::ids::{AttemptId, Name, TaskId, WorkerId};
use scavenge_common::protocol::client::{Query, Selection};
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::spec::BatchSpec;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Verdict;
use scavenge_coordinator::machine::Machine;
use scavenge_coordinator::machine::format::{Notice, Record, Restart, Turn, Write};
use scavenge_coordinator::machine::format::{StoredState as State, StoredTask};
use scavenge_worker::machine::{Launch, Step};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Ledger {
    seated: BTreeSet<AttemptId>,
    started: BTreeSet<AttemptId>,
    finished: BTreeSet<AttemptId>,
    /// Those that started beside another attempt of their task.
    copies: BTreeSet<AttemptId>,
    finished_rounds: BTreeSet<(TaskId, u32)>,
    /// For each line of descent of a task's folders: its latest attempt, and the work saved.
    saved: BTreeMap<(TaskId, u32), (u32, u64)>,
    /// Attempts of which a process has ended before its work did.
    pub broken_gangs: BTreeSet<AttemptId>,
    /// The letter that each attempt has put in the inbox.
    pub letters: BTreeMap<AttemptId, String>,
    /// How many evictions each task had when it last finished a round.
    forgiven: BTreeMap<TaskId, u32>,
    /// How often a worker has vanished with no preemption to explain it.
    pub unexplained_losses: u32,
    /// The attempts whose outputs have been published.
    published: BTreeSet<AttemptId>,
    /// When each summary was first told.
    notices: BTreeMap<String, Timestamp>,
}

impl Ledger {
    pub fn have_started(&self, attempt: AttemptId, members: u32) -> bool {
        (0..members).all(|rank| self.started.contains(&AttemptId { rank, ..attempt }))
    }

    pub fn note_save(&mut self, assignment: &Assignment, work: u64) {
        let (latest, saved) =
            self.saved.entry((assignment.attempt.task, assignment.folders.oldest)).or_default();
        if *latest == assignment.attempt.number {
            *saved = work;
        }
    }
}

impl World {
    pub fn batch_of(&self, task: TaskId) -> &Batch {
        self.batch_named(&self.disk.names[&task.batch])
    }

    pub fn batch_named(&self, name: &Name) -> &Batch {
        self.user.batches.iter().find(|it| it.spec.name == *name).unwrap_or(&self.user.children)
    }

    fn acknowledged_tasks(&self) -> Vec<TaskId> {
        let tasks = |batch: &Batch| {
            let stored = self.disk.tasks_of(batch.spec.name.as_str());
            assert_eq!(stored.len(), batch.tasks as usize, "an acknowledged task is not on disk");
            stored.into_iter().map(|(id, _)| id)
        };
        self.user
            .batches
            .iter()
            .filter(|it| self.user.submitted.contains(&it.spec.name))
            .flat_map(tasks)
            .collect()
    }

    /// A task starts only when those that it waits for are done, with all that they added.
    fn check_turn(&self, spec: &BatchSpec) -> bool {
        let adds = |name: &&Name| **name == self.user.batches[0].spec.name;
        let after = &spec.links.after;
        let names = after.iter().map(Name::as_str).chain(after.iter().find(adds).map(|_| CHILDREN));
        // A task that is redone starts afresh, and the children that it had are its no longer.
        for (other, _) in names
            .filter(|it| *it != CHILDREN || !self.plan.starts_over())
            .flat_map(|it| self.disk.tasks_of(it))
        {
            assert_eq!(
                self.disk.task(other).state,
                State::Done,
                "{} did not wait for {other:?}",
                spec.name
            );
        }
        !after.is_empty()
    }

    /// For a task that starts.
    fn check_links(&mut self, id: TaskId) {
        let BatchSpec { name, links, caps, .. } = self.disk.spec(id.batch).unwrap().clone();
        let states = |name: &Name| {
            let tasks = self.disk.tasks_of(name.as_str()).into_iter();
            Vec::from_iter(tasks.map(|(id, _)| (id.number, self.disk.task(id).state)))
        };
        let running = states(&name).into_iter().filter(|(_, it)| matches!(it, State::Running(_)));
        assert!(
            caps.max_running.is_none_or(|most| running.count() < most as usize),
            "{id:?} is one too many"
        );
        for other in &links.after_any {
            let batch = self.user.batches.iter().find(|it| it.spec.name == *other).unwrap();
            // A cancelled task strands those after it too.
            let may_be_stranded = |number| {
                stranded(&self.user.batches, batch) == Some(number)
                    || (batch.spec.links.after_each.is_some() && self.plan.has(Fault::Cancel))
            };
            for (number, state) in states(other) {
                let has_ended = matches!(state, State::Done | State::Failed | State::Cancelled);
                let is_stranded = matches!(state, State::Waiting(_)) && may_be_stranded(number);
                assert!(has_ended || is_stranded, "{id:?} did not wait for {other}/{number}");
            }
        }
        if let Some(link) = &links.after_each {
            let before = states(&link.batch).into_iter().find(|(number, _)| *number == id.number);
            assert_eq!(before.map(|it| it.1), Some(State::Done), "{id:?} started early");
            self.note("step followed");
        }
    }

    /// A chore may be done again, but nothing is told in two.
    pub fn check_notice(&mut self, notice: &Notice) {
        self.note("notice");
        let first = *self.ledger.notices.entry(notice.summary.clone()).or_insert(notice.time);
        let may_repeat =
            self.plan.starts_over() || self.plan.has(Fault::Cancel) || !self.plan.has_no_failures();
        assert!(first == notice.time || may_repeat, "told twice: {}", notice.summary);
    }

    /// What was acknowledged survives a crash.
    pub fn check_restored(&self, machine: &Machine) {
        for id in
            self.acknowledged_tasks().chunk_by(|a, b| a.batch == b.batch).flat_map(<[_]>::last)
        {
            let name = self.disk.names[&id.batch].clone();
            let query = Query::Progress(Selection::Tasks(name, vec![id.number..=id.number]));
            assert!(machine.answer(&query).is_ok(), "{id:?} was acknowledged, and is lost");
        }
    }

    pub fn check_write(&mut self, write: &Write) {
        let Write::Put(record) = write else { return };
        let Record::Task(id, task) = &**record else { return };
        if task.attempts > self.disk.task(*id).attempts
            && self.check_turn(self.disk.spec(id.batch).unwrap())
        {
            self.note("dependency met");
        }
        if task.attempts > self.disk.task(*id).attempts {
            self.check_links(*id);
        }
        if let State::Running(run) = &task.state
            && let [first, others @ ..] = &run.racers[..]
            && !others.is_empty()
        {
            assert!(self.batch_of(*id).spec.options.execution.race, "{id:?} races unasked");
            assert!(others.len() == 1 && others[0].seat.0 != first.seat.0, "{id:?} has {run:?}");
            self.ledger.copies.insert(id.attempt(others[0].attempt));
            self.note("race");
        }
        if task.rounds_done > self.disk.task(*id).rounds_done && task.failures == 0 {
            self.ledger.forgiven.insert(*id, task.evictions);
        }
        if task.is_removed {
            self.note("task removed");
        }
        if task.is_abandoned {
            // Its parent has started over, so what it has finished is of no use.
            self.ledger.finished_rounds.retain(|(finished, _)| finished != id);
        }
        let (batch, before) = (self.batch_of(*id), self.disk.task(*id));
        let was_accepted = matches!(before.state, State::Publishing | State::Done);
        let is_accepted = matches!(task.state, State::Publishing | State::Done);
        assert!(
            !was_accepted || is_accepted || task.is_abandoned || self.plan.starts_over(),
            "{id:?} lost its result"
        );
        assert!(
            before.state != State::Cancelled || !is_accepted || before.earlier.is_some(),
            "{id:?} was cancelled, and is done"
        );
        if task.state == State::Done {
            let result = self.disk.results.get(&(batch.spec.name.clone(), id.number));
            let made_by = result.and_then(|it| it.finished_by).map(|it| it.number);
            assert!(
                made_by.is_some_and(|it| (task.built_from..=task.accepted).contains(&it))
                    || batch.is_silent,
                "{id:?} is shown done, and its result is of {made_by:?}"
            );
        }
        let was_returning = before.earlier.as_ref().is_some_and(|it| it.cause == Restart::Asked)
            || before.state == State::Publishing;
        // `remove` cancels the tasks that run before it deletes their batch.
        let may_go = task.is_abandoned || self.plan.has(Fault::Remove);
        assert!(
            !was_returning || task.state != State::Cancelled || may_go,
            "{id:?} did not get its result back"
        );
        if is_accepted && batch.has_children {
            let has_child =
                self.disk.tasks_of(CHILDREN).iter().any(|(_, input)| *input == id.number);
            assert!(has_child, "{id:?} is done before its task has been added");
        }
        let may_fail = batch.broken == Some(id.number) || self.plan.has_bad_device;
        assert!(
            task.failures == 0 || may_fail || self.may_blame(*id, task),
            "an eviction cost {id:?} a retry: {task:?}"
        );
    }

    /// Ten unexplained losses with no round finished between them do fail a task, and lost
    /// heartbeats look like one.
    fn may_blame(&self, id: TaskId, task: &StoredTask) -> bool {
        task.evictions >= 10 + self.ledger.forgiven.get(&id).unwrap_or(&0)
            && (self.ledger.unexplained_losses >= 10 || self.plan.loses_messages)
    }

    pub fn check_publication(&mut self, task: TaskId, generation: u32, output: &Folder) {
        let batch = self.batch_of(task);
        let all_rounds = (1..=batch.rounds()).all(|round| output.rounds >> round & 1 == 1);
        let has_finished =
            |attempt, rank| self.ledger.finished.contains(&AttemptId { rank, ..attempt });
        let members = batch.spec.options.execution.members();
        let all_members =
            output.finished_by.is_some_and(|it| (0..members).all(|rank| has_finished(it, rank)));
        assert!(all_members && all_rounds, "half of {task:?} was published: {output:?}");
        let is_in_use = self.users_of(task, generation).next().is_some();
        assert!(!is_in_use, "{task:?} was published with a process inside");
        let is_a_copy = output.finished_by.is_some_and(|it| self.ledger.copies.contains(&it));
        self.ledger.published.extend(output.finished_by);
        self.outcome.last_result = self.now.since(START);
        if is_a_copy {
            self.note("race won by the copy");
        }
        if members > 1 {
            self.note("gang done");
            if self.plan.has_bad_device && self.disk.task(task).failures > 0 {
                self.note("gang got past a bad GPU");
            }
        }
    }

    /// The numbers of the attempts that have a process in these folders.
    fn users_of(&self, task: TaskId, generation: u32) -> impl Iterator<Item = u32> {
        let processes = self.workers.values().flat_map(|worker| &worker.processes);
        let own = processes.filter(move |(id, it)| {
            id.task == task && it.work.assignment.folders.current == generation
        });
        own.map(|(id, _)| id.number)
    }

    pub fn check_start(&mut self, worker: WorkerId, launch: &Launch, folder: &Folder) {
        let Assignment { attempt, folders, gang, .. } = launch.work.assignment;
        assert!(
            self.disk.task(attempt.task).attempts >= attempt.number
                || self.disk.spec(attempt.task.batch).is_none(),
            "{attempt:?} is not on disk"
        );
        self.ledger.seated.insert(attempt);
        let command = command_of(&launch.work.spec);
        assert!(
            command.is_none_or(|it| self.user.listed_by[it].contains(&attempt.task.number)),
            "{attempt:?} runs as a command says that did not list it"
        );
        if launch.step == Step::Command {
            assert!(self.ledger.started.insert(attempt), "{attempt:?} started twice");
            let mut members = (0..gang.unwrap_or(1)).map(|rank| AttemptId { rank, ..attempt });
            assert!(
                members.all(|it| self.ledger.seated.contains(&it)),
                "{attempt:?} started early"
            );
        }
        assert!(
            self.users_of(attempt.task, folders.current).all(|other| other == attempt.number),
            "{attempt:?} shares its folders"
        );
        self.check_seat(worker, launch);
        let task = self.disk.task(attempt.task);
        let is_wanted = matches!(task.state, State::Running(_)) && task.attempts == attempt.number;
        let (latest, saved) = self.ledger.saved.entry((attempt.task, folders.oldest)).or_default();
        if attempt.number > *latest && launch.work.leads() {
            assert!(folder.saved >= *saved || !is_wanted, "{attempt:?} lost its checkpoint");
            (*latest, *saved) = (attempt.number, folder.saved);
        }
    }

    /// A warm process holds its seat while it is idle too.
    fn check_seat(&self, worker: WorkerId, Launch { work, step, warm, .. }: &Launch) {
        let (worker, Assignment { attempt, seat, .. }) = (&self.workers[&worker], &work.assignment);
        if let Some(first) = warm.and_then(|warm| worker.warm.get(&warm)) {
            let is_free = worker.processes.values().all(|process| process.warm != *warm);
            let is_its_own = first.assignment.attempt.task.batch == attempt.task.batch
                && (&first.spec.recipe, first.assignment.seat) == (&work.spec.recipe, *seat);
            return assert!(is_free && is_its_own, "{attempt:?} went to the wrong warm process");
        }
        // The check of a warm task runs beside its warm process, in the same seat.
        let cold = worker
            .processes
            .values()
            .map(|it| &it.work)
            .filter(|it| !it.spec.options.execution.warm);
        let own = if work.spec.options.execution.warm && *step == Step::Until {
            None
        } else {
            Some(work)
        };
        let works = Vec::from_iter(cold.chain(worker.warm.values()).chain(own));
        let seats = Vec::from_iter(works.iter().map(|it| it.assignment.seat));
        let stating = works.iter().filter(|it| !it.spec.options.resources.columns.is_empty());
        let memory: u32 = stating.map(|it| stated_memory(number_in(&it.assignment.input))).sum();
        assert!(memory <= worker.memory, "{attempt:?} overfills its worker");
        for device in 0..2 {
            let load: u32 =
                seats.iter().filter(|it| it.devices.contains(device)).map(|it| it.share).sum();
            assert!(load <= WHOLE_GPU, "{attempt:?} got a seat that was not free");
        }
        assert!(seats.iter().map(|it| it.cpus).sum::<u32>() <= 2, "{attempt:?} got a busy CPU");
    }

    pub fn check_finish(&mut self, assignment: &Assignment) {
        let Assignment { attempt, round, .. } = *assignment;
        self.ledger.finished.insert(attempt);
        let is_given_up = attempt.number < self.disk.task(attempt.task).built_from
            && self.batch_of(attempt.task).spec.name.as_str() == CHILDREN;
        let is_first = attempt.rank > 0
            || is_given_up
            || self.ledger.finished_rounds.insert((attempt.task, round));
        // One that finishes just as its slice ends runs again, and finds nothing left to do.
        let is_sliced = self
            .batch_of(attempt.task)
            .spec
            .options
            .saving
            .checkpoint
            .is_some_and(|it| it.slice.is_some());
        // A single task is taken back from a worker that returns after its lease; a gang restarts.
        let gang_was_lost = assignment.gang.is_some() && self.disk.task(attempt.task).evictions > 0;
        let has_raced = self.ledger.copies.iter().any(|it| it.task == attempt.task);
        assert!(
            is_first || is_sliced || gang_was_lost || has_raced || !self.plan.spares_workers(),
            "{attempt:?} repeated finished work"
        );
    }

    pub fn check_verdict(&self, assignment: &Assignment, verdict: &Verdict) {
        let went_well = matches!(verdict, Verdict::Done | Verdict::NextRound);
        let attempt = assignment.attempt;
        assert!(
            !went_well || self.ledger.finished.contains(&attempt),
            "half of {attempt:?} passed as whole"
        );
    }

    pub fn check_log(&mut self, line: &str) {
        if line.contains("is quarantined") {
            self.note("quarantine");
            assert!(
                self.plan.has_bad_device && line.contains("GPU 0 of n1"),
                "wrongly blamed: {line}"
            );
        }
    }

    pub fn check_the_end(&self) {
        assert_eq!(self.user.submitted.len(), self.user.batches.len());
        let is_orphan = |record: &&Record| match record {
            Record::Inputs(id, _) | Record::Task(id, _) => self.disk.spec(id.batch).is_none(),
            _ => false,
        };
        assert_eq!(
            self.disk.store.values().filter(is_orphan).count(),
            0,
            "a removed batch remains"
        );
        for batch in self.user.batches.iter().filter(|it| it.spec.links.notify.is_some()) {
            let headline = format!("batch {} has ended", batch.spec.name);
            assert!(
                self.ledger.notices.keys().any(|it| it.starts_with(&headline)),
                "no {headline}"
            );
        }
        let held = BTreeSet::from_iter(
            self.disk
                .results
                .values()
                .chain(self.disk.kept.values())
                .filter_map(|it| it.finished_by),
        );
        for attempt in
            self.ledger.published.iter().filter(|it| self.disk.spec(it.task.batch).is_some())
        {
            assert!(held.contains(attempt), "the result of {attempt:?} is lost");
        }
        for id in self.acknowledged_tasks() {
            let (given, own) = (
                &self.user.given[&(self.disk.names[&id.batch].clone(), id.number)],
                self.disk.spec_of(id).unwrap(),
            );
            let terms =
                |it: &BatchSpec| (it.recipe.clone(), command_of(it), it.options.resources.clone());
            assert_eq!(
                terms(own),
                terms(given),
                "{id:?} is not as the last command that listed it says"
            );
        }
        let children = self.disk.tasks_of(CHILDREN);
        let parents: BTreeSet<u32> = children.iter().map(|(_, input)| *input).collect();
        assert_eq!(parents.len(), children.len(), "a task was added twice");
        for id in self.acknowledged_tasks().into_iter().chain(children.iter().map(|it| it.0)) {
            let (batch, task) = (self.batch_of(id), self.disk.task(id));
            let is_broken = batch.broken == Some(id.number);
            let expected = match is_broken {
                _ if stranded(&self.user.batches, batch) == Some(id.number) => {
                    State::Waiting(Turn::Fresh)
                }
                true => State::Failed,
                false => State::Done,
            };
            // A child is added again by whichever attempt of its parent's succeeds.
            if task.is_abandoned {
                let input = children.iter().find(|it| it.0 == id).unwrap().1;
                let parent = self.disk.tasks_of(self.user.batches[0].spec.name.as_str())
                    [input as usize - 1]
                    .0;
                assert_ne!(self.disk.task(parent).state, State::Done, "{id:?} was left abandoned");
                continue;
            }
            let mut failed_at = task.trouble.iter().flat_map(|trouble| &trouble.failed_at);
            let had_no_choice = self.plan.has_bad_device
                && !batch.can_avoid_a_gpu()
                && task.state == State::Failed
                && failed_at.all(|seat| seat.node == "n1" && seat.devices == ["0"]);
            assert!(
                task.state == expected || had_no_choice || self.may_blame(id, &task),
                "{id:?} ended as {task:?}"
            );
            let has_result = self.disk.results.contains_key(&(batch.spec.name.clone(), id.number));
            assert_eq!(has_result, task.state == State::Done && !batch.is_silent, "{id:?}");
            let leftovers = self.disk.work.keys().filter(|(task, _)| *task == id).count();
            assert!(
                leftovers == 0 || is_broken || !self.plan.spares_workers(),
                "{id:?} left folders"
            );
        }
    }
}
