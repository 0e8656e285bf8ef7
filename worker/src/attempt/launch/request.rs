//! A task as a line for a warm process.

use super::prepared::staged_files;
use super::variables::of_own_job;
use crate::keeper::Request;
use crate::machine::{Launch, Work};
use crate::node::Node;
use crate::recorder::Plan;
use crate::workspace::Paths;
use scavenge_common::text::Text;
use std::fmt::{self, Write};
use std::path::Path;

/// What a warm process is sent in place of a task's variables.
pub fn request(node: &Node, launch: &Launch, paths: &Paths, plan: Option<Plan>) -> Request {
    let work @ Work { assignment, spec } = &*launch.work;
    let (id, input) = (work.task_name(), &assignment.input);
    let staged: Vec<_> = staged_files(launch).iter().map(|it| path(it).to_string()).collect();
    let pair = |(name, it): (&Text, &Text)| {
        format!("{}:{}", Json(Some(name.bytes())), Json(Some(it.bytes())))
    };
    let variables = Vec::from_iter(of_own_job(node, work).iter().map(pair));
    let mut line = String::with_capacity(512);
    let _ = writeln!(
        line,
        r#"{{"id":{},"input":{},"fields":{},"output":{},"checkpoint":{},"scratch":{},"staged":[{}],"attempt":{},"round":{},"previous":{},"variables":{{{}}}}}"#,
        Json(Some(id.as_bytes())),
        Json((!input.is_none()).then(|| input.value())),
        serde_json::Value::from(input.fields_json()),
        path(&paths.output),
        if spec.options.saving.resumes() { path(&paths.checkpoint) } else { Json(None) },
        path(&paths.scratch),
        staged.join(","),
        assignment.attempt.number,
        assignment.round,
        paths.previous.as_deref().map_or(Json(None), path),
        variables.join(","),
    );
    Request { id, line, logs: paths.logs.clone(), plan }
}

/// A string or null. A byte that is not UTF-8 becomes a lone surrogate, which Python turns back
/// into that byte.
struct Json<'a>(Option<&'a [u8]>);

fn path(path: &Path) -> Json<'_> {
    Json(Some(path.as_os_str().as_encoded_bytes()))
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(bytes) = self.0 else { return f.write_str("null") };
        f.write_char('"')?;
        for chunk in bytes.utf8_chunks() {
            let quoted = serde_json::to_string(chunk.valid()).map_err(|_| fmt::Error)?;
            f.write_str(&quoted[1..quoted.len() - 1])?;
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\udc{byte:02x}"))?;
        }
        f.write_char('"')
    }
}
