//! One HTML page that holds its own data, script and style, and may fetch nothing.

use crate::render::{self, error_in_brief};
use crate::secrets::Secrets;
use scavenge_common::ids::Name;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::view::{AttemptView, Counts, GpuHours, Status, TaskView};
use scavenge_common::text::{Text, harmless};
use scavenge_common::time::Timestamp;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::collections::HashMap;

/// The most tasks on a page. More would make one that no browser opens.
const MOST_TASKS: usize = 250_000;
const LONGEST_TEXT: usize = 200;

/// The page's data, as `page.js` reads it. Rows are arrays, and repeated texts are
/// indices into `words`.
#[derive(Serialize)]
pub struct Page {
    pool: Text,
    made: Timestamp,
    status: Value,
    counts: Counts,
    words: Vec<String>,
    /// A row for each task: batch, number, input, state, attempts, evictions, and error or result.
    tasks: Vec<(usize, u32, String, usize, u32, u32, String)>,
    /// A row for each attempt and lane: task, number, lane, start, milliseconds, verdict, ending.
    attempts: Vec<(usize, u32, usize, u64, u64, usize, usize)>,
    saves: SaveTotals,
    pub batches: BTreeMap<Name, BatchFigures>,
    #[serde(skip)]
    places: HashMap<String, usize>,
    #[serde(skip)]
    pub secrets: Secrets,
}

#[derive(Default, Serialize)]
pub struct BatchFigures {
    hours: GpuHours,
    pub command: Option<String>,
}

/// How often processes were saved and restored, and the milliseconds that they stood still for it.
#[derive(Default, Serialize)]
struct SaveTotals {
    count: u64,
    paused: u128,
    restores: u64,
    restoring: u128,
}

impl Page {
    pub fn new(pool: &Pool, status: Status, counts: Counts, secrets: Secrets) -> Self {
        let mut status = serde_json::to_value(status).unwrap_or_default();
        secrets.mask_within(&mut status);
        let (words, tasks, attempts, saves, batches, places) = Default::default();
        Self {
            pool: pool.root().into(),
            made: Timestamp::now(),
            status,
            counts,
            words,
            tasks,
            attempts,
            saves,
            batches,
            places,
            secrets,
        }
    }

    /// Adds a task and its attempts. Returns false once the page is full.
    pub fn add(&mut self, task: &TaskView) -> bool {
        for attempt in task.history.iter().flatten() {
            self.add_attempt(attempt);
        }
        crate::spent::add(&mut self.batches.entry(task.batch.clone()).or_default().hours, task);
        let note = task
            .error
            .as_deref()
            .map(error_in_brief)
            .or(render::call::returned(task))
            .or(task.result.clone())
            .or(task.reason.clone());
        let (batch, state) = (self.word(task.batch.as_str()), self.word(task.state.word()));
        let (input, note) = (
            short(&self.secrets.mask(&render::input(task))),
            short(&self.secrets.mask(&note.unwrap_or_default())),
        );
        self.tasks.push((batch, task.id.number, input, state, task.attempts, task.evictions, note));
        self.tasks.len() < MOST_TASKS
    }

    fn add_attempt(&mut self, attempt: &AttemptView) {
        if let Some(saves) = attempt.saves {
            self.saves.count += u64::from(saves.count);
            self.saves.paused += saves.paused.as_millis();
            self.saves.restores += u64::from(saves.restore.is_some());
            self.saves.restoring += saves.restore.unwrap_or_default().as_millis();
        }
        let node = attempt.node.as_deref().unwrap_or("unknown");
        let mut lanes: Vec<String> =
            attempt.devices.iter().map(|it| format!("{node} GPU {it}")).collect();
        lanes.extend(lanes.is_empty().then(|| format!("{node} CPU")));
        let verdict = self.word(attempt.verdict.as_ref().map_or("running", |it| it.word()));
        let ending =
            self.word(&self.secrets.mask(attempt.ending().as_deref().unwrap_or("still running")));
        for lane in lanes {
            let (lane, took) = (self.word(&lane), attempt.took.as_millis() as u64);
            self.attempts.push((
                self.tasks.len(),
                attempt.number,
                lane,
                attempt.started.0,
                took,
                verdict,
                ending,
            ));
        }
    }

    fn word(&mut self, text: &str) -> usize {
        *self.places.entry(short(text)).or_insert_with_key(|word| {
            self.words.push(word.clone());
            self.words.len() - 1
        })
    }

    pub fn html(&self) -> String {
        // With every `<` escaped, nothing in the data can end its HTML element.
        let data = serde_json::to_string(self).unwrap_or_default().replace('<', "\\u003c");
        let page = include_str!("page.html").replace("/* style */", include_str!("page.css"));
        let script =
            [include_str!("charts.js"), include_str!("timeline.js"), include_str!("page.js")]
                .concat();
        page.replace("/* script */", &script).replacen("/* data */", &data, 1)
    }
}

fn short(text: &str) -> String {
    let cut = text.char_indices().nth(LONGEST_TEXT).map(|(at, _)| format!("{}…", &text[..at]));
    harmless(cut.as_deref().unwrap_or(text))
}
