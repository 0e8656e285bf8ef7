//! Putting a saver in front of a task's command, and giving the task paths that hold on every node.

use super::saves::Saves;
use super::{Enclosure, Folder, Runner, Running};
use crate::attempt::launch;
use crate::keeper::Command;
use crate::machine::Launch;
use crate::node::devices::CUDA;
use crate::recorder;
use crate::saver::{self, Listener, Place, Setup};
use crate::workspace::Workspace;
use scavenge_common::environment::{Environment, TRACE_LIBRARY};
use scavenge_common::text::Text;
use scavenge_common::tree;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

/// The saver, `init` and the root stand between the keeper and the command.
const DEPTH: usize = 3;

/// A command that runs under a saver.
pub struct Enclosed {
    pub command: Command,
    /// The task's `SCAVENGE_SCRATCH`.
    pub scratch: PathBuf,
    pub folder: Folder,
}

impl Enclosure {
    /// Starts the thread that saves the task, and returns the command for the keeper with this `pid`.
    /// `ring` is where the task's records go, if it is watched.
    pub fn wrap(
        self,
        runner: &Arc<Runner>,
        launch: &Launch,
        workspace: &Arc<Workspace>,
        mut command: Command,
        pid: i32,
        ring: Option<&Path>,
    ) -> io::Result<Enclosed> {
        let (node, paths, attempt) =
            (&runner.node, workspace.paths(), launch.work.assignment.attempt);
        let manifest = self.start.manifest.as_ref();
        let scratch = Place::Saved(
            format!("scratch.{}.{}", attempt.task.batch.0, attempt.task.number).into(),
        );
        let mut places = vec![(scratch.clone(), Text::from(&*paths.scratch))];
        for (at, file) in launch::staged_files(launch).into_iter().enumerate() {
            let name = Path::new(&format!("staged{at}")).join(file.file_name().unwrap_or_default());
            places.push((Place::Node(name.into()), file.into()));
        }
        relocate(&mut command, places.iter().chain([&(Place::shims(), Text::from(&*node.shims))]));
        let (library, records) = (Place::Node(TRACE_LIBRARY.into()), Place::Node("records".into()));
        recorder::preload(
            &mut command.environment,
            &library.path(),
            ring.map(|_| records.path()).as_deref(),
        );
        places.push((library, Text::from(&*self.tools.library)));
        places.extend(ring.map(|it| (records, it.into())));
        let output = manifest.map_or(Text::from(&*paths.output), |it| it.output.clone());
        if output.path() != paths.output {
            places.push((Place::At(output.clone()), Text::from(&*paths.output)));
            command.outputs.iter_mut().for_each(|it| it.paths.push(output.clone()));
        }
        let temporary = command.environment.get("TMPDIR").cloned().unwrap_or("/tmp".into());
        command.environment.set("TMPDIR", Place::temporary().path());
        command.environment.remove("SCAVENGE_DEADLINE");
        let present = command.environment.get(CUDA).cloned().unwrap_or_default();
        let first = manifest.map_or(present.clone(), |it| it.devices.clone());
        let (listener, checkpoint) = (Listener::new()?, launch.work.spec.options.saving.checkpoint);
        let setup = Setup {
            criu: Text::from(&*self.tools.criu),
            socket: listener.path().into(),
            patience: super::saves::patience(
                checkpoint,
                manifest.map_or(0, |_| tree::size(self.folder.path())),
            ),
            places,
            shims: Some(Text::from(&*node.shims)),
            temporary: launch.work.spec.recipe.setup.as_ref().map(|_| temporary),
            accounts: self.tools.accounts.clone(),
            devices: [first.clone(), present],
            changes: workspace.change_log_paths(),
            first_pid: u64::from(attempt.task.batch.0) * 7919 + u64::from(attempt.task.number),
            dump: manifest.map(|it| it.dump.clone()),
        };
        let outer = Command {
            environment: Environment::current(|_| true),
            folder: "/".into(),
            logs: command.logs.clone(),
            umask: command.umask,
            step_mark: command.step_mark.take().map(|(_, job)| (scratch.path().into(), job)),
            outputs: command.outputs.take(),
            plan: command.plan.take(),
            depth: DEPTH,
            ..Command::default()
        };
        let argv = saver::prepare(self.folder.path(), &setup, &command.into())?;
        let (folder, (orders, heard), is_abandoned) =
            (self.folder.clone(), mpsc::channel(), Arc::default());
        let saves = Saves::new(
            self,
            runner.clone(),
            workspace.clone(),
            pid,
            [output, first],
            heard,
            Arc::clone(&is_abandoned),
        );
        let thread = tokio::task::spawn_blocking(move || saves.serve(listener));
        runner.savers.running.lock().insert(attempt, Running { orders, is_abandoned, thread });
        Ok(Enclosed { command: Command { argv, ..outer }, scratch: scratch.path(), folder })
    }
}

/// Puts the path of each place for that of its source, in the command's words and variables.
fn relocate<'a>(command: &mut Command, places: impl Iterator<Item = &'a (Place, Text)>) {
    for (place, source) in places {
        let (from, to) = (source.bytes(), Text::from(place.path()));
        let moved = |text: &Text| {
            let (mut rest, mut new) = (text.bytes(), Vec::new());
            while let Some(at) = rest.windows(from.len()).position(|it| it == from) {
                new.extend([&rest[..at], to.bytes()].concat());
                rest = &rest[at + from.len()..];
            }
            Text::from([&new, rest].concat())
        };
        command.argv = command.argv.iter().map(moved).collect();
        command.environment =
            command.environment.iter().map(|(name, value)| (name.clone(), moved(value))).collect();
    }
}
