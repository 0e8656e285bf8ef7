//! `results --from`: reading each result from a JSON file that the task's program has named.

use crate::render;
use scavenge_common::output::{read_json, with_final_paths};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::text::{Text, counted};
use std::cell::{Cell, OnceCell};

pub struct ResultFile {
    pool: Pool,
    /// The file's path within each output folder, which may have placeholders.
    name: Text,
    unread: Cell<u64>,
    first_cause: OnceCell<String>,
}

impl ResultFile {
    pub fn new(pool: Pool, name: Text) -> Result<Self, Problem> {
        if name.path().is_absolute() || name.bytes().is_empty() {
            let hint = "name it as it is within each output folder, as in metrics.json";
            return Err(Problem::usage(format!("--from {name} is in no output folder"), hint));
        }
        Ok(Self { pool, name, unread: Cell::default(), first_cause: OnceCell::new() })
    }

    /// Replaces a done task's own result with the content of the file.
    pub fn read_into(&self, task: &mut TaskView) {
        if task.state != TaskState::Done {
            return;
        }
        let name = task.values().expand(&self.name);
        let json = read_json(&self.pool.result(&task.batch, task.id.number), name.path());
        (task.result, task.error) = match json.unwrap_or_else(|| Err(format!("there is no {name}")))
        {
            Ok(json) => {
                let result = format!("results/{}/{}", task.batch, task.id.number);
                let json = with_final_paths(
                    json.as_bytes(),
                    task.id,
                    &result,
                    &format!("{result}/checkpoint"),
                );
                (Some(String::from_utf8_lossy(&json).into()), None)
            }
            Err(cause) => {
                self.unread.set(self.unread.get() + 1);
                self.first_cause.get_or_init(|| format!("{}: {cause}", render::task_id(task)));
                (None, Some(cause))
            }
        };
    }

    pub fn warn(&self) {
        if let Some(example) = self.first_cause.get() {
            let cause = format!(
                "--from gives nothing for {}, such as {example}",
                counted(self.unread.get(), "task")
            );
            render::warn(&Problem::tasks(
                cause,
                "--all shows the cause for each, in the column error",
            ));
        }
    }
}
