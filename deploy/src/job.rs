//! What a pilot knows of itself.

use crate::slurm::{job, listener::GraceListener, site};
use crate::terms::{Job, Prospect};
use scavenge_common::fleet::Site;
use scavenge_common::inheritance::Ulimit;

impl Job {
    pub fn current() -> Option<Self> {
        job::current()
    }

    pub async fn prospect(&self) -> Prospect {
        job::prospect(self.id).await
    }

    /// Whether its node is being taken back. `None` if the scheduler does not say.
    pub async fn is_preempted(&self) -> Option<bool> {
        job::is_preempted(self.id).await
    }

    /// `None` if this process is sent the warning itself.
    pub fn listen_for_grace(&self) -> Option<GraceListener> {
        (!job::is_in_a_step()).then(GraceListener::start)
    }

    /// Those of a submitter's `ulimit`s that a job here would inherit.
    pub async fn propagated_ulimits(&self) -> Vec<Ulimit> {
        site::configuration(&Site::default()).await.map_or(Vec::new(), |it| site::propagated(&it))
    }
}
