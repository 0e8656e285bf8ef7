//! Talking to the pool: through its coordinator, started on demand, or from a copy of its records.

mod connect;

use crate::locate::with_the_other_pool;
use crate::parent::Parent;
use scavenge_common::fresh;
use scavenge_common::ids::Name;
use scavenge_common::input::InputList;
use scavenge_common::link::{Link, reconnect_pauses};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{
    Answer, Query, Removal, Reply, Request, RequestId, Selection,
};
use scavenge_common::protocol::view::{Progress, Status, TaskState, TaskView};
use scavenge_common::protocol::{FromCoordinator, ToCoordinator};
use scavenge_common::receipt::note_results_read;
use scavenge_common::time::seconds;
use scavenge_coordinator::Replica;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const MOST_TRIES: usize = 20;
pub const WRONG_ANSWER: &str = "the coordinator gave an answer of the wrong kind";

pub struct Client {
    pub pool: Pool,
    link: Option<Link>,
    /// The copy of the records that is read when no coordinator answers. It is kept so that all
    /// pages of a listing come from one copy.
    replica: Option<Replica>,
    /// Whether the command waits for tasks. If so, a query starts a coordinator too, and a full
    /// disk is waited out.
    pub waits: bool,
    /// Whether the command may spend the pool's reserve, because it must work on a full disk.
    pub may_spend_reserve: bool,
    /// Whether a coordinator of an earlier release counts as none, and so may be replaced. That
    /// interrupts the tasks that are running, so most commands leave the moment to the user.
    may_upgrade: bool,
}

/// How much a listing says of each task. Each level includes those before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Brief,
    Results,
    History,
}

/// Unwraps an answer of the expected kind, and returns an error for any other kind.
macro_rules! answer_of {
    ($kind:ident, $answer:expr) => {
        match $answer {
            scavenge_common::protocol::client::Answer::$kind(inner) => inner,
            _ => anyhow::bail!($crate::client::WRONG_ANSWER),
        }
    };
}
pub(crate) use answer_of;

impl Client {
    pub fn new(pool: Pool) -> Self {
        // A command inside a task has no user to ask, and must not fail because of an upgrade.
        let may_upgrade = Parent::current().is_some_and(|parent| parent.is_in(pool.root()));
        Self {
            pool,
            link: None,
            replica: None,
            waits: false,
            may_spend_reserve: false,
            may_upgrade,
        }
    }

    /// Sends a request, and returns once the change is on disk. The request takes effect once,
    /// however often a reply is lost.
    pub async fn request(&mut self, request: Request) -> anyhow::Result<Answer> {
        if crate::parent::is_debugged() {
            let hint = "leave `scavenge debug`, and type the command there";
            return Err(
                Problem::usage("under `scavenge debug`, nothing changes the pool", hint).into()
            );
        }
        // These two need no request id, as the pool's `stopped` file says whether it is stopped.
        let is_repeatable = matches!(request, Request::Stop | Request::Resume);
        let message = ToCoordinator::Request((!is_repeatable).then(RequestId::random), request);
        self.make_room();
        for _ in 0..MOST_TRIES {
            self.connect_or_start().await?;
            if let Some(reply) = self.exchange(&message, seconds(120)).await {
                return self.answer_in(reply);
            }
        }
        Err(self.coordinator_problem("keeps going away before it answers").into())
    }

    /// Sends a request once, and starts no coordinator. Returns `None` if none answers in time.
    pub async fn try_request(
        &mut self,
        request: Request,
        patience: Duration,
    ) -> Option<anyhow::Result<Answer>> {
        let message = ToCoordinator::Request(None, request);
        if !timeout(patience, self.connect()).await.ok()?.ok()? {
            return None;
        }
        Some(self.exchange(&message, patience).await?.map_err(Into::into))
    }

    /// Asks the coordinator to leave, and starts the next on this host.
    pub async fn move_coordinator_here(&mut self) -> anyhow::Result<()> {
        self.exchange(&ToCoordinator::Yield, seconds(30)).await;
        self.connect_or_start().await
    }

    /// Sends a request whose answer is how many things it changed.
    pub async fn change(&mut self, request: Request) -> anyhow::Result<u64> {
        Ok(answer_of!(Changed, self.request(request).await?))
    }

    pub async fn query(&mut self, query: Query) -> anyhow::Result<Answer> {
        let message = ToCoordinator::Query(query.clone());
        for _ in 0..MOST_TRIES {
            if self.link.is_none() && self.waits && !self.pool.is_stopped() {
                self.connect_or_start().await?;
            }
            if self.replica.is_none() && !self.connect().await? {
                self.replica = Some(Replica::of(&self.pool)?);
            }
            if let Some(replica) = &self.replica {
                return self.answer_in(replica.answer(&query));
            }
            if let Some(reply) = self.exchange(&message, seconds(15)).await {
                return self.answer_in(reply);
            }
        }
        Err(self.coordinator_problem("keeps going away before it answers").into())
    }

    /// Waits until the files of the removals that `is_meant` accepts have gone. Returns what holds
    /// one up, if anything does.
    pub async fn wait_for_removals(
        &mut self,
        is_meant: impl Fn(&Removal) -> bool,
    ) -> anyhow::Result<Option<Problem>> {
        let mut pauses = reconnect_pauses(Duration::from_millis(200));
        loop {
            self.connect_or_start().await?;
            let mut removals = answer_of!(Removals, self.query(Query::Removals).await?);
            removals.retain(&is_meant);
            match removals.iter().find_map(|removal| removal.trouble.clone()) {
                None if !removals.is_empty() => sleep(pauses.next().unwrap_or_default()).await,
                trouble => return Ok(trouble),
            }
        }
    }

    /// Waits until the store holds nothing of any removed batch, or has no room to be rid of it.
    pub async fn wait_for_purges(&mut self) -> anyhow::Result<()> {
        let mut pauses = reconnect_pauses(Duration::from_millis(200));
        while answer_of!(IsPurging, self.query(Query::IsPurging).await?) {
            sleep(pauses.next().unwrap_or_default()).await;
        }
        Ok(())
    }

    /// Waits while something that these tasks made is on its way to or from `kept/`.
    pub async fn wait_for_kept(&mut self, tasks: &Selection) -> anyhow::Result<()> {
        let (tasks, mut pauses) =
            (Selection::Family(tasks.clone().into()), reconnect_pauses(Duration::from_millis(200)));
        while self.progress(&tasks).await?.is_moving_files && self.is_connected() {
            sleep(pauses.next().unwrap_or_default()).await;
        }
        Ok(())
    }

    pub async fn status(&mut self) -> anyhow::Result<Status> {
        Ok(*answer_of!(Status, self.query(Query::Status).await?))
    }

    pub async fn progress(&mut self, tasks: &Selection) -> anyhow::Result<Progress> {
        self.drop_replica();
        Ok(*answer_of!(Progress, self.query(Query::Progress(tasks.clone())).await?))
    }

    /// Passes the tasks to `each` a page at a time, for as long as it returns true.
    pub async fn tasks(
        &mut self,
        tasks: &Selection,
        state: Option<TaskState>,
        detail: Detail,
        mut each: impl FnMut(Vec<TaskView>) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let mut after = None;
        loop {
            let (results, history) = (detail != Detail::Brief, detail == Detail::History);
            let query = Query::Tasks { tasks: tasks.clone(), state, results, history, after };
            let page = answer_of!(Tasks, self.query(query).await?);
            after = page.rows.last().map(|row| row.id);
            if let Some(parent) =
                Parent::current().filter(|it| results && it.is_in(self.pool.root()))
            {
                page.versions.iter().for_each(|(batch, version)| {
                    note_results_read(&parent.scratch, batch, *version)
                });
            }
            // The caller will look for these output folders, so get past NFS's caches first.
            let batches: BTreeSet<_> =
                page.rows.iter().filter(|it| it.has_output).map(|it| &it.batch).collect();
            let results = Vec::from_iter(batches.into_iter().map(|it| self.pool.results(it)));
            fresh::ways_to(results.iter().map(|it| &**it));
            if !each(page.rows)? || !page.more {
                return Ok(());
            }
        }
    }

    pub async fn inputs(&mut self, batch: &Name) -> anyhow::Result<InputList> {
        let (mut all, mut next) = (InputList::default(), Some(0));
        while let Some(after) = next {
            let Answer::Inputs(page, more) =
                self.query(Query::Inputs(batch.clone(), after)).await?
            else {
                anyhow::bail!(WRONG_ANSWER);
            };
            page.iter().for_each(|input| all.push(input));
            next = more;
        }
        Ok(all)
    }

    pub fn drop_replica(&mut self) {
        self.replica = None;
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    fn answer_in(&self, reply: Reply) -> anyhow::Result<Answer> {
        Ok(reply.map_err(|problem| with_the_other_pool(problem, &self.pool))?)
    }

    /// Sends a message and waits for the reply. Returns `None` if the link broke or the time ran
    /// out, in which case the message may or may not have arrived.
    async fn exchange(&mut self, message: &ToCoordinator, patience: Duration) -> Option<Reply> {
        // The link is taken out of `self`, so that a cancelled exchange leaves no reply
        // for the next one.
        let mut link = self.link.take()?;
        link.send(message.clone()).await.ok()?;
        let FromCoordinator::Reply(reply) = timeout(patience, link.receive()).await.ok()?.ok()?
        else {
            return None;
        };
        self.link = Some(link);
        Some(reply)
    }
}
