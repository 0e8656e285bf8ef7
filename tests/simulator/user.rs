//! Someone who submits a few batches, sometimes meddles, and asks again until they get an answer.

use crate::coordinator::Step::Apply;
use crate::plan::{Fault, Plan};
use crate::world::{Happening, World};
use fastrand::Rng;
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::{AttemptId, Name};
use scavenge_common::input::{Input, InputRef};
use scavenge_common::protocol::client::{
    FleetOrder, OnChange, ParentAttempt, Placement, Reply, Request, RequestId, Selection,
    Submission,
};
use scavenge_common::seats::{Capacity, Needs};
use scavenge_common::spec::Setting;
use scavenge_common::spec::{BatchSpec, Caps, Checkpoint, Options, Previous, Recipe};
use scavenge_common::time::seconds;
use scavenge_coordinator::machine::{Event, Ticket};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const PILOT: Capacity = Capacity { gpus: 2, cpus: 2, slots: None, memory: Some(1000) };
/// What a hungry task really needs. It takes two doublings.
pub const HUNGER: u32 = 2500;

/// What the row of the task with this number says that it needs. One in seven fits no usual pilot.
pub fn stated_memory(number: u32) -> u32 {
    [100, 300, 450, 700, 100, 1500, 250][number as usize % 7]
}

pub struct User {
    pub batches: Vec<Batch>,
    pub children: Batch,
    /// Those that have been acknowledged, and that it has not asked to have removed since.
    pub submitted: BTreeSet<Name>,
    /// The tasks that each command has listed.
    pub listed_by: Vec<BTreeSet<u32>>,
    /// For each task, the last command to list it that was acknowledged.
    pub given: BTreeMap<(Name, u32), BatchSpec>,
    fleet: FleetOrder,
    requests: VecDeque<Request>,
    ticket: Ticket,
    /// Of the first request.
    request_id: RequestId,
    /// The coordinator that has the first request.
    asked: Option<u32>,
    /// What it asks for once the faults have stopped, to undo its meddling.
    amends: Vec<Request>,
}

pub struct Batch {
    pub spec: BatchSpec,
    pub tasks: u32,
    /// Milliseconds of work in one round of one task.
    pub work: u64,
    pub is_silent: bool,
    /// The task that always fails.
    pub broken: Option<u32>,
    /// The task that runs out of memory on a pilot with less than [`HUNGER`].
    pub hungry: Option<u32>,
    /// Each attempt that starts adds a task to [`CHILDREN`], with its own number as the input.
    pub has_children: bool,
}

pub const CHILDREN: &str = "children";

#[derive(Debug)]
pub enum Step {
    Speak,
    Look,
    Hear(Ticket, Box<Reply>),
}

impl Batch {
    pub fn draw(name: Name, random: &mut Rng, plan: &Plan) -> Self {
        let mut options = Options::default();
        (options.retries.retries, options.resources.priority) = (2, random.i32(0..2));
        let gpus = [None, None, Some(500), Some(250), Some(0), Some(2000)];
        // A task that needs both GPUs of a node cannot avoid the bad one.
        options.resources.needs = Needs {
            gpus: gpus[random.usize(..if plan.has_bad_device { 4 } else { 6 })],
            ..Needs::default()
        };
        let largest_gang = PILOT.seats_for(options.resources.needs) * plan.pilots;
        match random.u8(..4) {
            0 => options.execution.warm = true,
            1 if largest_gang > 1 => {
                options.execution.gang = Some(random.u32(2..=largest_gang.min(5)))
            }
            _ => {}
        }
        options.execution.mps = random.u8(..4) == 0;
        let checkpoint = Checkpoint::on_warning(Some(15), seconds(3));
        match random.u8(..8) {
            0 | 1 => options.saving.checkpoint = Some(checkpoint),
            2 => {
                options.saving.checkpoint =
                    Some(Checkpoint { slice: Some(seconds(3)), ..checkpoint })
            }
            3 => options.saving.rounds = Some(3),
            4 => options.saving.until = Some("three rounds are done".into()),
            5 if options.execution.gang.is_none() && !options.execution.warm => {
                let (slice, save_every) = (random.bool().then_some(seconds(3)), Some(seconds(1)));
                options.saving.checkpoint = Some(Checkpoint {
                    grace: seconds(3),
                    slice,
                    save_every,
                    ..Checkpoint::OF_PROCESSES
                })
            }
            _ => {}
        }
        // Short enough to be sent ahead.
        let is_short =
            !options.saving.resumes() && options.execution.gang.is_none() && random.bool();
        let recipe =
            Recipe { setup: random.bool().then(|| "module load".into()), ..Recipe::default() };
        let may_vary = options.execution.gang.is_none() && !plan.has_bad_device;
        if may_vary && random.bool() {
            options.resources.columns.0.insert(Setting::Memory, "mem".into());
            options
                .resources
                .columns
                .0
                .extend(random.bool().then(|| (Setting::Priority, "n".into())));
        }
        let max_running = (random.u8(..6) == 0).then(|| random.u32(2..5));
        let notify = random.bool().then(|| "mail".into());
        let hungry = (may_vary && random.u8(..4) == 0).then_some(1);
        let tasks = if is_short { random.u32(10..60) } else { random.u32(2..10) };
        options.execution.race = !options.saving.resumes()
            && options.execution.gang.is_none()
            && max_running.is_none()
            && tasks % 2 == 0;
        let mut spec = BatchSpec::new(name, recipe, options);
        (spec.caps, spec.links.notify) = (Caps { max_failures: Some(0), max_running }, notify);
        Self {
            hungry,
            tasks,
            work: if is_short { random.u64(5..900) } else { random.u64(50..9000) },
            is_silent: !spec.options.saving.resumes() && random.u8(..4) == 0,
            broken: (!plan.has_bad_device && random.u8(..4) == 0).then_some(2),
            has_children: false,
            spec,
        }
    }

    /// Whose tasks do nothing but work.
    pub fn plain(name: &str, options: Options, tasks: u32, work: u64) -> Self {
        let spec = BatchSpec::new(name.parse().unwrap(), Recipe::default(), options);
        Self {
            spec,
            tasks,
            work,
            is_silent: false,
            broken: None,
            hungry: None,
            has_children: false,
        }
    }

    /// Whether the pilots that one of its tasks calls for have a GPU to spare.
    pub fn can_avoid_a_gpu(&self) -> bool {
        let (members, seats) = (
            self.spec.options.execution.members(),
            PILOT.seats_for(self.spec.options.resources.needs),
        );
        members.next_multiple_of(seats) - members >= seats / PILOT.gpus
    }

    pub fn rounds(&self) -> u32 {
        if self.spec.options.saving.rounds.is_some() || self.spec.options.saving.until.is_some() {
            3
        } else {
            1
        }
    }
}

/// The batch's task that never starts, as one before it always fails.
pub fn stranded(batches: &[Batch], batch: &Batch) -> Option<u32> {
    let link = batch.spec.links.after_each.as_ref()?;
    let earlier = batches.iter().find(|it| it.spec.name == link.batch)?;
    earlier.broken.or_else(|| stranded(batches, earlier))
}

pub fn number_in(row: &InputRef) -> u32 {
    str::from_utf8(row.value()).unwrap().parse().unwrap()
}

/// Which of the user's commands a spec is of. A child's is of none.
pub fn command_of(spec: &BatchSpec) -> Option<usize> {
    spec.environment.get("COMMAND")?.lossy().parse().ok()
}

fn row(number: u32) -> Input {
    Input::row([("n", &*number.to_string()), ("mem", &stated_memory(number).to_string())]).unwrap()
}

impl User {
    pub fn draw(random: &mut Rng, plan: &Plan) -> Self {
        let names = ["a", "b", "c"].into_iter().take(random.usize(1..=3));
        let mut batches: Vec<Batch> =
            names.map(|name| Batch::draw(name.parse().unwrap(), random, plan)).collect();
        let children =
            Batch { broken: None, ..Batch::draw(CHILDREN.parse().unwrap(), random, plan) };
        batches[0].has_children = random.u8(..3) == 0;
        for at in (1..batches.len()).filter(|_| plan.has_no_failures()) {
            let earlier = &batches[random.usize(..at)];
            let (name, tasks) = (earlier.spec.name.clone(), earlier.tasks);
            // One that waits for a failure waits for the user.
            let is_sound = earlier.broken.is_none() && stranded(&batches, earlier).is_none();
            let batch = &mut batches[at];
            match random.u8(..5) {
                0 | 1 if is_sound => batch.spec.links.after = vec![name],
                2 | 3 => {
                    let gives_inputs = random.bool();
                    batch.tasks = if gives_inputs { tasks } else { batch.tasks.min(tasks) };
                    batch.spec.links.after_each = Some(Previous { batch: name, gives_inputs });
                }
                4 => batch.spec.links.after_any = vec![name],
                _ => {}
            }
        }
        Self::new(batches, children, plan)
    }

    pub fn new(batches: Vec<Batch>, children: Batch, plan: &Plan) -> Self {
        let shape = PilotShape { capacity: PILOT, lifetime: plan.pilot_lifetime };
        let mut spec = FleetSpec {
            shape,
            idle_exit: seconds(10),
            heals: plan.heals,
            most_memory: Some(5000),
            ..FleetSpec::default()
        };
        spec.fallback = plan.has_a_fallback.then(|| spec.clone().into());
        let mut user = Self {
            batches,
            children,
            submitted: BTreeSet::new(),
            listed_by: Vec::new(),
            given: BTreeMap::new(),
            fleet: FleetOrder { name: None, spec, size: plan.pilots },
            requests: VecDeque::new(),
            ticket: Ticket(1),
            request_id: RequestId(1),
            asked: None,
            amends: Vec::new(),
        };
        user.requests =
            (0..user.batches.len()).map(|at| user.submission(at, None, OnChange::Refuse)).collect();
        user
    }

    /// A command that lists one task of a batch, or all. Its variables tell it from every other.
    fn submission(&mut self, at: usize, only: Option<u32>, on_change: OnChange) -> Request {
        let (batch, mut spec) = (&self.batches[at], self.batches[at].spec.clone());
        let numbers = only.map_or(1..=batch.tasks, |number| number..=number);
        spec.environment.set("COMMAND", self.listed_by.len().to_string());
        if only.is_some() {
            spec.options.resources.priority = 5;
            spec.links.after_each.iter_mut().for_each(|link| link.gives_inputs = false);
        }
        self.listed_by.push(numbers.clone().collect());
        Request::Submit(Box::new(Submission {
            spec,
            inputs: numbers.map(row).collect(),
            on_change,
            placement: Placement::Pilots(self.fleet.clone().into()),
            parent: None,
            parent_attempt: None,
            stale: Vec::new(),
            typed: None,
        }))
    }

    /// What this attempt submits.
    pub fn child_of(&self, attempt: AttemptId) -> Submission {
        let number = attempt.task.number;
        Submission {
            stale: Vec::new(),
            typed: None,
            spec: self.children.spec.clone(),
            inputs: FromIterator::from_iter([row(number)]),
            on_change: OnChange::Refuse,
            placement: Placement::AsBefore,
            parent: Some((self.batches[0].spec.name.clone(), number)),
            parent_attempt: Some(ParentAttempt { number: attempt.number, found_no_save: false }),
        }
    }

    pub fn has_finished(&self) -> bool {
        self.requests.is_empty() && self.amends.is_empty()
    }
}

impl World {
    pub fn step_user(&mut self, step: Step) {
        let user = &mut self.user;
        match step {
            Step::Speak => {
                let life = self.coordinator.as_ref().map(|coordinator| coordinator.life);
                if life != user.asked
                    && let Some(request) = user.requests.front()
                {
                    user.asked = life;
                    user.ticket.0 += 1;
                    match request {
                        Request::Remove(name) => _ = user.submitted.remove(name),
                        Request::Stop => self.disk.is_stopped = true,
                        Request::Resume => self.disk.is_stopped = false,
                        _ => {}
                    }
                    let request =
                        Event::Request(user.ticket, Some(user.request_id), request.clone());
                    self.for_coordinator(1..20, Apply(request));
                }
                if !self.is_stormy() {
                    self.user.requests.extend(self.user.amends.drain(..));
                }
                self.soon(100..3000, Happening::User(Step::Speak));
            }
            Step::Look => {
                self.look();
                let longest = if self.is_stormy() { 8000 } else { 120_000 };
                self.soon(100..longest, Happening::User(Step::Look));
            }
            Step::Hear(ticket, reply) if ticket == user.ticket => {
                (user.asked, user.request_id.0) = (None, user.request_id.0 + 1);
                match (user.requests.pop_front().unwrap(), *reply) {
                    (Request::Submit(submission), Ok(_)) => {
                        let given = |row| {
                            (
                                (submission.spec.name.clone(), number_in(row)),
                                submission.spec.clone(),
                            )
                        };
                        user.given.extend(submission.inputs.iter().map(given));
                        user.submitted.insert(submission.spec.name);
                    }
                    (Request::Submit(submission), Err(_)) if submission.spec.recipe.shell => {
                        self.note("other work refused");
                    }
                    // A batch stops waiting for one that is removed, so a later `--after` is new to it.
                    (Request::Submit(_), Err(it))
                        if self.plan.has(Fault::Remove)
                            && it.cause.contains("would also hold up") => {}
                    (request, reply) => assert!(reply.is_ok(), "{request:?} got {reply:?}"),
                }
            }
            Step::Hear(..) => {}
        }
    }

    pub fn meddle(&mut self, fault: Fault) {
        let (user, random) = (&mut self.user, &mut self.random);
        let at = random.usize(..user.batches.len());
        let (name, number) =
            (user.batches[at].spec.name.clone(), random.u32(1..=user.batches[at].tasks));
        let tasks = match random.u8(..4) {
            0 => Selection::Batch(name.clone()),
            _ => Selection::Tasks(name.clone(), vec![number..=number]),
        };
        let requests = match fault {
            Fault::Cancel => {
                user.amends.push(Request::Retry { tasks: Selection::Pool, redo: false });
                let retry =
                    random.bool().then(|| Request::Retry { tasks: tasks.clone(), redo: false });
                [Request::Cancel(tasks)].into_iter().chain(retry).collect()
            }
            Fault::Redo => {
                let cancel = random.bool().then(|| Request::Cancel(tasks.clone()));
                user.amends.extend(
                    cancel.iter().map(|_| Request::Retry { tasks: Selection::Pool, redo: false }),
                );
                [Request::Retry { tasks, redo: true }].into_iter().chain(cancel).collect()
            }
            Fault::Remove => {
                let removal = match tasks {
                    Selection::Tasks(..) if random.bool() => Request::RemoveTasks(tasks),
                    _ => Request::Remove(name),
                };
                vec![removal, user.submission(at, None, OnChange::KeepDone)]
            }
            Fault::Stop => vec![Request::Stop, Request::Resume],
            Fault::Scale => {
                let fleet: Name = "default".parse().unwrap();
                user.amends.push(Request::ScaleFleet(fleet.clone(), user.fleet.size));
                vec![Request::ScaleFleet(fleet, random.u32(..=user.fleet.size))]
            }
            Fault::ChangeCommand => {
                let on_change =
                    [OnChange::Refuse, OnChange::KeepDone, OnChange::Redo][random.usize(..3)];
                let BatchSpec { recipe, options, .. } = &mut user.batches[at].spec;
                recipe.command = vec![random.u8(..2).to_string().into()];
                // This marks the submissions that may be refused.
                recipe.shell = on_change == OnChange::Refuse;
                options.resources.priority = random.i32(0..2);
                options.resources.timeout = random.bool().then_some(seconds(86_400));
                let is_apart = on_change != OnChange::Refuse && random.bool();
                let listed = [
                    (!is_apart || random.bool()).then_some(None),
                    is_apart.then_some(Some(number)),
                ];
                listed
                    .into_iter()
                    .flatten()
                    .map(|only| user.submission(at, only, on_change))
                    .collect()
            }
            other => unreachable!("{other:?} is not the user's doing"),
        };
        user.requests.extend(requests);
    }
}
