//! What a keeper's recorder must know of an attempt, and of the pool.

use super::{Workspace, Workspaces};
use crate::machine::Work;
use crate::node::Node;
use crate::recorder::{self, Brief, Plan};
use scavenge_common::pool::kept::Kept;
use scavenge_common::receipt::{Terms, digest};
use scavenge_common::template::templates;
use scavenge_common::text::{Text, command_line};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::task::spawn_blocking;

impl Workspaces {
    /// Notes the files that the batch's `--setup` names, before it runs.
    pub async fn note_setup(&self, Work { assignment, spec }: &Work) {
        let spec = spec.clone();
        let files = move || {
            recorder::files_in(
                &spec.recipe.setup.clone().unwrap_or_default(),
                spec.recipe.folder.path(),
            )
        };
        let files = spawn_blocking(files).await.unwrap_or_default();
        self.setup_files.lock().insert((assignment.attempt.task.batch, assignment.revision), files);
    }
}

impl Workspace {
    /// Why the attempt's processes cannot be watched, if they cannot.
    pub fn unwatched(&self, node: &Node) -> Option<&'static str> {
        let spec = &self.work.spec;
        match () {
            () if spec.options.execution.no_trace => Some("it ran with --no-trace"),
            () if spec.recipe.container.is_some() => Some("it ran in a container"),
            () if node.trace_library.is_none() => {
                Some("its node had no folder from which a library can be loaded")
            }
            () => None,
        }
    }

    pub fn brief(&self, node: &Node, ring: &Path) -> Brief {
        let (Work { assignment, spec }, pool) = (&*self.work, &self.shared.pool);
        let (batch, recipe, folder) =
            (assignment.attempt.task.batch, &spec.recipe, spec.recipe.folder.path());
        let temporary = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()].into_iter();
        let is_apart = |it: &PathBuf| !folder.starts_with(it) && !pool.root().starts_with(it);
        let name = spec.job_name().unwrap_or(&spec.name).as_str().into();
        let likeness = command_line(&[recipe.original_folder().into(), name]);
        let values = recipe.variables.iter().map(|(_, value)| value);
        Brief {
            terms: Terms::of(spec),
            folder: recipe.folder.clone(),
            environment: spec.environment.clone(),
            words: recipe.command.iter().chain(values).cloned().collect(),
            runs_its_input: recipe.runs_its_input,
            script: spec.script().map(|it| it.text.clone()),
            of_setup: self
                .shared
                .setup_files
                .lock()
                .get(&(batch, assignment.revision))
                .cloned()
                .unwrap_or_default(),
            image: recipe.container.as_ref().map(|it| it.image.clone()),
            ring: Some(ring.into()),
            unwatched: self.unwatched(node).map(String::from),
            is_warm: spec.options.execution.warm,
            is_on_a_cluster: node.is_remote,
            pool: pool.root().into(),
            results: pool.all_results().into(),
            own_folders: vec![pool.work().into(), Text::from(&*node.scratch)],
            temporary: temporary.filter(is_apart).map(Text::from).collect(),
            notes: (!spec.options.execution.race)
                .then(|| (pool.unfinished_lists().into(), pool.journals(batch).into())),
            kept_as: Kept::Made.word().into(),
            kept: pool.kept_of(&spec.name).into(),
            likeness: digest(likeness.bytes()),
        }
    }

    pub fn plan(self: &Arc<Self>) -> Plan {
        let work @ Work { assignment, spec } = &*self.work;
        let (values, resumes) = (self.paths.values(work), spec.options.saving.resumes());
        let words = templates(&spec.recipe)
            .filter(|it| !spec.options.execution.warm && !values.input_values(it).is_empty());
        let has_saved_in_place =
            spec.saves_in_place() && assignment.past.as_ref().is_some_and(|it| it.starts > 0);
        let receipt = || {
            self.shared
                .pool
                .receipt_of_saves(assignment.attempt.task, assignment.folders.current)
                .into()
        };
        let goes_on = has_saved_in_place || (resumes && !self.notes.lock().found_no_save);
        let background = assignment.background.clone();
        Plan {
            attempt: assignment.attempt,
            input: assignment.input.clone(),
            words: words.map(|it| values.expand(it)).collect(),
            made: self.paths.made.iter().map(|it| Text::from(&**it)).collect(),
            output: Text::from(&*self.paths.output),
            asked: background.asked,
            awaited: background.awaited,
            goes_on,
            restored: self.notes.lock().restored.as_ref().map(|it| it.created.clone()),
            saves_receipt: (resumes && work.leads()).then(receipt),
            may_start_over: !background.keeps_its_saves,
            written: background.written,
            is_a_trial: false,
        }
    }
}
