//! Submit descriptions, in which paths and arguments stay text.

use super::commands::{self, SITE_VARIABLES, command};
use crate::running::PASSED_VARIABLES;
use crate::types::Refusal;
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::JobId;
use scavenge_common::text::Text;
use std::path::Path;

/// The lines of a submit description. Of two lines with the same key, the later holds.
pub(super) struct Description(Vec<u8>);

impl Description {
    /// Describes a job that runs `words`, in the file system that it is submitted from.
    pub fn running(words: &[Text]) -> Result<Self, Refusal> {
        let inherited =
            Vec::from_iter(PASSED_VARIABLES.into_iter().chain(SITE_VARIABLES)).join(", ");
        // The job starts through a shell, which says in the log if the node lacks the program.
        let mut lines =
            b"executable = /bin/sh\narguments = \"-c 'exec \"\"$(DOLLAR)@\"\"' -".to_vec();
        for word in words {
            lines.push(b' ');
            lines.extend(argument(word)?);
        }
        lines.extend(b"\"\n");
        Ok(Self(lines).with("transfer_executable", "false").with("getenv", &inherited))
    }

    pub fn like_a_pilot(spec: &FleetSpec, words: &[Text]) -> Result<Self, Refusal> {
        let mut description = Self::running(words)?
            .with("should_transfer_files", "NO")
            .with("want_graceful_removal", "true");
        description.0.extend(spec.arguments.iter().flat_map(|line| line.bytes().chain([b'\n'])));
        Ok(description)
    }

    /// Adds a line. `value` is not quoted, as it is in HTCondor's own language.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.0.extend(format!("{key} = {value}\n").bytes());
        self
    }

    /// Sends the job's output and errors to a file in the folder that it is submitted from.
    pub fn logging_to(self, name: &str) -> Self {
        self.with("output", name).with("error", name)
    }

    pub async fn try_out(self, site: &Site) -> Result<(), Refusal> {
        self.hand_in(site, &["-dry-run", "/dev/null"], Path::new("/")).await.map(drop)
    }

    pub async fn submit(self, site: &Site, folder: &Path) -> Result<JobId, Refusal> {
        let printed = self.hand_in(site, &["-terse"], folder).await?;
        // The id is printed as in `19.0 - 19.0`. A site's wrapper may print other lines first.
        let id = printed.lines().rev().find_map(|line| line.split_once('.')?.0.parse().ok());
        id.map(JobId).ok_or_else(|| {
            Refusal::Unanswered(format!("condor_submit printed no job id: {printed}"))
        })
    }

    async fn hand_in(
        mut self,
        site: &Site,
        options: &[&str],
        folder: &Path,
    ) -> Result<String, Refusal> {
        self.0.extend(b"queue\n");
        let mut submit = command("condor_submit", site);
        submit.args(options).arg("-").current_dir(folder);
        commands::run(submit, &self.0).await
    }
}

fn argument(word: &Text) -> Result<Vec<u8>, Refusal> {
    // Neither can be quoted: a line break ends the line, and `$$(` is filled in when the job is
    // matched.
    if word.bytes().contains(&b'\n') || word.lossy().contains("$$(") {
        return Err(Refusal::Rejected(format!(
            "HTCondor takes no path with a line break or $$( in it: {word}"
        )));
    }
    let quoted = word.bytes().iter().flat_map(|byte| match byte {
        b'\'' => b"''",
        b'"' => b"\"\"",
        b'$' => &b"$(DOLLAR)"[..],
        other => std::slice::from_ref(other),
    });
    Ok([b"'", &Vec::from_iter(quoted.copied())[..], b"'"].concat())
}
