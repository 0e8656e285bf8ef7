//! The files of a job script: its own copy, and those that it writes in place of logs.

use super::shims::SCRIPT;
use crate::keeper::Command;
use crate::machine::{Exit, Status};
use crate::workspace::Workspace;
use scavenge_common::files;
use scavenge_common::text::Text;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use tokio::task::spawn_blocking;

pub struct Files {
    output: Text,
    error: Text,
}

impl Files {
    /// Puts the script in the workspace, and leads the workspace's logs to the script's own. `None`
    /// if the command is no job script.
    pub async fn provide(
        workspace: &Arc<Workspace>,
        command: &Command,
    ) -> Result<Option<Self>, String> {
        let Some((script, redirects)) =
            workspace.work().spec.script().zip(command.redirects.as_ref())
        else {
            return Ok(None);
        };
        let [_, output, error] = redirects.files.clone();
        let (workspace, text, umask) = (workspace.clone(), script.text.clone(), command.umask);
        let provide = move || {
            let (copy, mut options) =
                (Text::from(workspace.paths().scratch.join(SCRIPT)), File::options());
            options.write(true).create(true).truncate(true).mode(0o700);
            let written = options.open(copy.path()).and_then(|mut it| it.write_all(text.bytes()));
            written.map_err(|error| format!("{copy}: {error}"))?;
            workspace.link_logs([&output, &error], umask);
            Ok(Some(Self { output, error }))
        };
        spawn_blocking(provide).await.map_err(|error| error.to_string())?
    }

    /// Reads the log tail of a script that has ended. What the files hold is not the script's own
    /// unless it has started.
    pub async fn read_log_tail(self, exit: &mut Exit) {
        if let Status::Code(_) | Status::Signal(_) = exit.status {
            let read = move || {
                let logs = [self.error, self.output].into_iter().filter(|it| it.path().is_file());
                logs.map(|it| files::tail(it.path())).find(|it| !it.trim().is_empty())
            };
            exit.log_tail = spawn_blocking(read).await.ok().flatten().unwrap_or_default();
        }
    }
}
