//! Running a script on a host, through the user's own `ssh`.

use crate::backend::SchedulerInfo;
use crate::running::{call, command};
use crate::types::Refusal;
use scavenge_common::text::{Text, command_line, last_lines};
use std::path::Path;

pub(super) const INFO: SchedulerInfo = SchedulerInfo {
    name: "ssh",
    title: "SSH",
    submitter: "ssh",
    lister: "ssh",
    options: &["ssh", "time", "yield"],
    if_rejected: "`ssh HOST true` must work without a question, and each host must see this program and the pool at the same paths",
    if_too_small: "ask for less, or name a host that has more",
};

/// These options outrank the user's configuration, which may be meant for a person at a terminal.
const OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=2",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "RemoteCommand=none",
];
/// The line that marks the start of our output, as a login's own scripts may print before it.
const BEGINNING: &str = "scavenge begins";
/// The signs of a failure that waiting does not mend.
const LASTING: [&str; 6] = [
    "Permission denied",
    "Host key verification",
    "Name or service not known",
    "Bad configuration",
    "it does not see",
    "it ends your processes",
];

/// Runs `script` on `host`, and returns what it prints. A refusal names the host.
pub(super) async fn run(host: &str, script: &[u8]) -> Result<String, Refusal> {
    // `setsid` drops the terminal, on which the ssh to a jump host would still ask for a password.
    let mut ssh = command("setsid");
    ssh.args(["--wait", "ssh"]);
    ssh.envs(std::env::var_os("SSH_AUTH_SOCK").map(|it| ("SSH_AUTH_SOCK", it)));
    // The script goes to `sh`, as the login shell could be any shell.
    ssh.args(OPTIONS.iter().flat_map(|it| ["-o", it])).args(["-T", "--", host, "exec sh"]);
    // With the braces, a script that is cut short does nothing.
    let script = [format!("{{\necho {BEGINNING}\n").as_bytes(), script, b"\n}\n"].concat();
    let complaint = match call(ssh, &script, &[]).await {
        Ok(printed) => match printed.split_once(BEGINNING) {
            Some((_, own)) => return Ok(own.trim().to_owned()),
            None => return Err(Refusal::Rejected(format!("{host}: its login runs no command"))),
        },
        Err(complaint) => complaint,
    };
    let words = format!("{host}: {}", last_lines(&complaint, 1));
    Err(match LASTING.iter().any(|sign| complaint.contains(sign)) {
        true => Refusal::Rejected(words),
        false => Refusal::NotNow(words),
    })
}

/// A script that runs `words` with the variable `mark` (`NAME=VALUE`), if the host sees their
/// program and `folder`. `rest` is appended to that command's line.
pub(super) fn exec_script(
    folder: &Path,
    mark: &str,
    words: &[Text],
    rest: impl AsRef<[u8]>,
) -> Vec<u8> {
    let needed = Vec::from_iter([folder.into()].into_iter().chain(words.first().cloned()));
    let passed = ["SCAVENGE_LISTEN", "SCAVENGE_LEASE"].into_iter();
    let passed =
        passed.filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?).into()));
    let line = ["env".into(), mark.into()].into_iter().chain(passed).chain(["setsid".into()]);
    let line = command_line(&Vec::from_iter(line.chain(words.iter().cloned())));
    let check =
        b"; do [ -e \"$it\" ] || { echo \"it does not see $it\" >&2; exit 1; }; done\ncd /\n";
    [b"for it in ", command_line(&needed).bytes(), check, line.bytes(), b" ", rest.as_ref()]
        .concat()
}

/// Merges several refusals into one, which is a rejection only if all of them are.
pub(super) fn merge_refusals(refusals: &[Refusal]) -> Refusal {
    let words = Vec::from_iter(refusals.iter().map(Refusal::message)).join("\n");
    match refusals.iter().all(|it| matches!(it, Refusal::Rejected(_))) {
        true => Refusal::Rejected(words),
        false => Refusal::NotNow(words),
    }
}
