//! `pipefail`, but for a command that ends only because its reader has had enough.
//!
//! Bash counts `yes | head` as failed under `pipefail`, and has no option that spares it. So each
//! stage that writes to a pipe is wrapped in a group that takes death by SIGPIPE for success.

use tree_sitter::{Node, Parser};

/// The stage keeps the line's `-e`, which the group around it must not have.
const BEFORE: &[u8] = b"{ _scavenge=$-; set +e; ( [[ $_scavenge != *e* ]] || set -e; ";
const AFTER: &[u8] = b" ); exit $(($? == 141 ? 0 : $?)); }";

/// `line`, with each such stage wrapped. One that the parser does not understand stays as it is, so
/// that SIGPIPE fails it.
pub fn sparing_early_readers(line: &[u8]) -> Vec<u8> {
    let mut parser = Parser::new();
    let is_ready =
        line.contains(&b'|') && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
    let tree = is_ready.then(|| parser.parse(line, None)).flatten();
    let mut unvisited =
        Vec::from_iter(tree.iter().map(|it| it.root_node()).filter(|it| !it.has_error()));
    let mut insertions = Vec::new();
    while let Some(node) = unvisited.pop() {
        let children = Vec::from_iter(node.children(&mut node.walk()));
        for [stage, pipe] in children.windows(2).map(|two| [two[0], two[1]]) {
            let (start, end) = (start_of(stage), stage.end_byte());
            let text = line.get(start..end).unwrap_or_default();
            // A here-document's text comes after the stage, and could be cut off from it.
            let has_a_document = text.chunk_by(|a, b| a == b).any(|run| run == b"<<");
            if node.kind() == "pipeline" && ["|", "|&"].contains(&pipe.kind()) && !has_a_document {
                insertions.extend([(start, BEFORE), (end, AFTER)]);
            }
        }
        unvisited.extend(children);
    }
    insertions.sort();
    let mut wrapped = line.to_vec();
    insertions
        .into_iter()
        .rev()
        .for_each(|(at, text)| drop(wrapped.splice(at..at, text.iter().copied())));
    wrapped
}

/// Where a stage starts. The parser hangs a redirection on all that comes before it, so that it takes
/// `a && b 2>&1` for one stage.
fn start_of(mut node: Node) -> usize {
    loop {
        let inner = match node.kind() {
            "redirected_statement" => node.child_by_field_name("body"),
            "list" | "pipeline" | "negated_command" => node.named_children(&mut node.walk()).last(),
            _ => None,
        };
        match inner {
            Some(inner) => node = inner,
            None => return node.start_byte(),
        }
    }
}
