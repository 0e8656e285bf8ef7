//! A task as a line for a warm process.

use super::{Node, staged_files, task_name};
use crate::keeper::Request;
use crate::machine::{Job, Launch};
use std::path::PathBuf;

impl Node {
    /// What a warm process is sent in place of a task's variables.
    pub fn request(&self, launch: &Launch) -> Request {
        let job = &*launch.job;
        let (Job { assignment, spec }, paths) = (job, self.paths(job));
        let path = |path: &PathBuf| json_string(path.as_os_str().as_encoded_bytes());
        let or_null = |json: Option<String>| json.unwrap_or("null".to_owned());
        let (id, input) = (task_name(job), &assignment.input);
        let members = [
            ("id", json_string(id.as_bytes())),
            ("input", or_null((!input.is_none()).then(|| json_string(input.value())))),
            ("fields", serde_json::Value::from(input.fields_json()).to_string()),
            ("output", path(&paths.output)),
            ("checkpoint", or_null(spec.limits.resumes().then(|| path(&paths.checkpoint)))),
            ("scratch", path(&paths.scratch)),
            (
                "staged",
                format!(
                    "[{}]",
                    staged_files(launch).iter().map(path).collect::<Vec<_>>().join(",")
                ),
            ),
            ("attempt", assignment.attempt.number.to_string()),
            ("round", assignment.round.to_string()),
        ];
        let members = members.map(|(name, json)| format!("\"{name}\":{json}"));
        Request { id, line: format!("{{{}}}\n", members.join(",")), logs: self.logs(job) }
    }
}

/// A byte that is not UTF-8 becomes a lone surrogate, which Python turns back into that byte.
fn json_string(bytes: &[u8]) -> String {
    let mut json = String::from('"');
    for chunk in bytes.utf8_chunks() {
        let valid = serde_json::Value::from(chunk.valid()).to_string();
        json += &valid[1..valid.len() - 1];
        json.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    json + "\""
}
