//! Letting an attempt see what other hosts have put in the pool, and in its working folder.

use crate::machine::Work;
use scavenge_common::fresh;
use scavenge_common::ids::BatchId;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::worker::Revision;
use scavenge_common::time::seconds;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// A batch, its revision, and the number of an attempt.
type Occasion = (BatchId, Revision, u32);

/// Short tasks of one batch share one refresh.
#[derive(Default)]
pub struct Freshness(Mutex<Option<(Occasion, Instant)>>);

impl Freshness {
    pub async fn ensure(&self, pool: &Pool, Work { assignment, spec }: &Work) {
        let occasion =
            (assignment.attempt.task.batch, assignment.revision, assignment.attempt.number);
        let lasts = seconds(if spec.links.awaited().next().is_none() { 10 } else { 1 });
        // The previous step's result may have been published, or made anew, a moment ago.
        if let Some(link) = &spec.links.after_each {
            let results = pool.results(&link.batch);
            let _ = spawn_blocking(move || fresh::ways_to([&*results])).await;
        }
        let mut last = self.0.lock().await;
        if last.is_some_and(|(earlier, time)| earlier == occasion && time.elapsed() < lasts) {
            return;
        }
        let (began, results) = (Instant::now(), pool.all_results());
        let folders = [pool.work(), pool.logs(&spec.name), spec.recipe.folder.path().into()];
        let refresh = move || {
            fresh::ways_to(folders.iter().map(PathBuf::as_path));
            fs::read_dir(results)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|it| fresh::folder(&it.path()));
        };
        let _ = spawn_blocking(refresh).await;
        *last = Some((occasion, began));
    }
}
