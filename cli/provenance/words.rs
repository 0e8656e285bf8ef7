//! A task's command and receipt, for `why`.

use super::{Provenance, Receipt};
use crate::render::shown_path;
use scavenge_common::text::{Text, first_few, harmless};

const MOST_NAMED: usize = 8;

pub fn words(provenance: &Provenance) -> String {
    let Provenance { command, working_folder: folder, setup, container, snapshot, receipt } =
        provenance;
    let mut rows = vec![("command", command.to_string()), ("folder", folder.to_string())];
    rows.extend(setup.iter().map(|it| ("setup", it.to_string())));
    rows.extend(container.iter().map(|it| ("container", it.to_string())));
    rows.extend(snapshot.iter().map(|it| ("snapshot", it.clone())));
    rows.extend(receipt.iter().flat_map(rows_of));
    let shown = rows.iter().filter(|it| !it.1.is_empty());
    Vec::from_iter(
        shown.map(|(name, value)| format!("{:<11}{}", format!("{name}:"), harmless(value))),
    )
    .join("\n")
}

fn rows_of(receipt: &Receipt) -> Vec<(&'static str, String)> {
    let paths = |all: Vec<&Text>| {
        first_few(&all, MOST_NAMED, |it| shown_path(it.path()).to_string()).join(", ")
    };
    let read =
        |role| paths(receipt.read.iter().filter(|it| it.role == role).map(|it| &it.path).collect());
    let mut rows = Vec::new();
    if let Some((started, ended)) = receipt.started.as_ref().zip(receipt.ended.as_ref()) {
        let node = receipt.node.as_ref().map(|it| format!(", on {it}")).unwrap_or_default();
        rows.push(("ran", format!("from {started} to {ended}{node}")));
    }
    if let Some(commit) = &receipt.git_commit {
        let edits = match paths(receipt.uncommitted.iter().collect()) {
            none if none.is_empty() => none,
            files => format!(", but with edits to {files}"),
        };
        rows.push(("commit", format!("{commit:.12}{edits}")));
    }
    rows.extend([
        ("input", read("input")),
        ("results", read("result")),
        ("code", read("code")),
        ("data", read("data")),
        ("variables", first_few(&receipt.variables, MOST_NAMED, String::clone).join(", ")),
        ("wrote", paths(receipt.wrote.iter().collect())),
        ("accepted", receipt.accepted_changes.join("; ")),
    ]);
    rows
}
