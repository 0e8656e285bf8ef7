//! Job ids, and which batches are jobs.

use crate::machine::effects::Outbox;
use crate::machine::format::{BatchRecord, Record};
use scavenge_common::ids::{BatchId, JobId};
use scavenge_common::time::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// How many ids one write to the store makes ready. A restart skips those that are left.
const IDS_PER_WRITE: u64 = 1000;

/// Gives out job ids in rising order, as scripts take the highest for the latest.
#[derive(Default)]
pub(super) struct JobIds {
    next: u64,
    stored: u64,
}

impl JobIds {
    pub fn restore(&mut self, JobId(next): JobId) {
        (self.next, self.stored) = (next, next);
    }

    /// The first of `count` ids in a row.
    pub fn take(&mut self, count: u64, now: Timestamp, out: &mut Outbox) -> JobId {
        let all = JobId::MADE_UP;
        if !JobId(self.next).is_made_up() || self.next + count > all.end {
            // Each pool starts elsewhere, so that the jobs of two pools can share a folder.
            let scattered = now.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            self.restore(JobId(all.start + scattered % ((all.end - all.start) / 2)));
        }
        let first = JobId(self.next);
        self.next += count;
        if self.next > self.stored {
            self.stored = self.next + IDS_PER_WRITE;
            out.put(Record::NextJob(JobId(self.stored)));
        }
        first
    }
}

/// The batches of job scripts, by id and by name.
#[derive(Default)]
pub(super) struct JobIndex {
    by_id: BTreeMap<JobId, BatchId>,
    by_name: BTreeMap<String, BTreeSet<BatchId>>,
}

impl JobIndex {
    pub fn add(&mut self, record: &BatchRecord) {
        let Some((id, names)) = keys(record) else { return };
        self.by_id.insert(id, record.id);
        names.into_iter().for_each(|it| _ = self.by_name.entry(it).or_default().insert(record.id));
    }

    pub fn remove(&mut self, record: &BatchRecord) {
        let Some((id, names)) = keys(record) else { return };
        self.by_id.remove(&id);
        for name in names {
            self.by_name.entry(name).and_modify(|jobs| _ = jobs.remove(&record.id));
        }
    }

    /// The job whose id is the nearest at or below `id`, and how far below it is.
    pub fn nearest(&self, id: JobId) -> Option<(BatchId, u64)> {
        self.by_id.range(..=id).next_back().map(|(first, batch)| (*batch, id.0 - first.0))
    }

    /// The jobs that have this name, oldest first.
    pub fn named(&self, name: &str) -> &BTreeSet<BatchId> {
        static NONE: BTreeSet<BatchId> = BTreeSet::new();
        self.by_name.get(name).unwrap_or(&NONE)
    }
}

/// A job's id, the name that commands show for it, and the name that Slurm would give it.
fn keys(record: &BatchRecord) -> Option<(JobId, [String; 2])> {
    let script = record.spec.script()?;
    let alias = script.alias.as_ref().unwrap_or(&record.spec.name);
    Some((script.array_id(1), [alias.to_string(), script.job_name.lossy().into()]))
}
