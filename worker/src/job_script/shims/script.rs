//! What the shims do for a job script alone.

use super::client::{ask_worker, real};
use super::{JOB, SCRIPT};
use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::Call;
use scavenge_deploy::slurm::calls::script::{ScriptCall, ScriptJob};
use scavenge_deploy::slurm::steps;
use scavenge_deploy::types::JobAction;
use scavenge_deploy::variables;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The job of the script that is running, if any. `None` also in a real job that a script has
/// submitted, and that has inherited its variables.
pub fn own_job() -> Option<ScriptJob> {
    let job: ScriptJob = serde_json::from_str(&variable(JOB)?).ok()?;
    job.is_current(variable).then_some(job)
}

/// Answers a job script's call. Returns the call if it is still to be made, as for any other task.
pub fn answer(job: &ScriptJob, command: &str, arguments: &[OsString]) -> io::Result<Option<Call>> {
    match job.interpret(command, arguments, variable, |file| is_itself(job, file)) {
        ScriptCall::Usual(Call::OneProcess(mut process)) => {
            let _ = ask_worker(JobAction::OwnStep);
            steps::mark(&mut process.variables, std::process::id());
            return Ok(Some(Call::OneProcess(process)));
        }
        ScriptCall::Usual(call) => return Ok(Some(call)),
        ScriptCall::Resubmit(mut action, line) => {
            if let JobAction::Resubmit(resubmission, _) = &mut action {
                let exported =
                    std::mem::replace(&mut resubmission.variables, variables::of_submitter(true));
                resubmission.variables.extend(&exported);
            }
            ask_worker(action)?;
            writeln!(io::stdout(), "{line}")?;
        }
        ScriptCall::Show(for_slurm) => {
            let ask = |words| real(command)?.args(words).stderr(Stdio::inherit()).output();
            let answer = for_slurm.map(ask).transpose()?;
            if answer.as_ref().is_some_and(|it| !it.status.success()) {
                return Err(io::Error::other("Slurm does not show this task's pilot"));
            }
            let answer = answer.as_ref().map(|it| String::from_utf8_lossy(&it.stdout));
            io::stdout().write_all(job.rewrite_answer(answer.as_deref()).as_bytes())?;
        }
        ScriptCall::CancelArray => {
            let task = variable("SCAVENGE_TASK").unwrap_or_default();
            let batch = task.split('/').next().unwrap_or_default();
            return Err(scavenge("cancel").arg(batch).exec());
        }
        ScriptCall::SubmitArray(words) => {
            return Err(scavenge("sbatch").args(words.iter().map(Text::os)).exec());
        }
        ScriptCall::Ignored(reason) => writeln!(io::stderr(), "{command}: {reason}")?,
        ScriptCall::Refused(reason) => return Err(io::Error::other(reason)),
    }
    Ok(None)
}

fn scavenge(verb: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("scavenge").arg(verb);
    command
}

/// Whether `file` is a copy of the running script, or the file that was submitted, even if that has
/// changed since.
fn is_itself(job: &ScriptJob, file: &Text) -> bool {
    let copy = Path::new(&std::env::var_os("SCAVENGE_SCRATCH").unwrap_or_default()).join(SCRIPT);
    let submitted = job.submitted_path().and_then(|path| Path::new(path).canonicalize().ok());
    let Some(file) = file.path().canonicalize().ok().filter(|it| it.is_file()) else {
        return false;
    };
    Some(&file) == submitted.as_ref() || std::fs::read(file).ok() == std::fs::read(copy).ok()
}
